"""DerivedService: the messages of derived.proto, turned into calls on storage."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager

import grpc

from kalends.errors import SemanticError
from kalends.v1 import derived_pb2 as pb
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2_grpc import DerivedServiceServicer
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.schema import Table
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.derived.committing import Committer
from kalends_datanode.derived.excerpts import read_journal
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.table.snapshots import HeldSnapshots, TableSnapshot


class DerivedService(DerivedServiceServicer):
    """Answers the calls that read change journals and ledgers, or commit to derived tables."""

    def __init__(
        self,
        store: Store,
        committer: Committer,
        held: HeldSnapshots,
        catch_up: Callable[[int], None],
    ) -> None:
        self._store = store
        self._committer = committer
        self._held = held
        self._catch_up = catch_up

    def ReadJournals(
        self, request: pb.ReadJournalsRequest, context: grpc.ServicerContext
    ) -> pb.ReadJournalsResponse:
        self._catch_up(max((part.table.version for part in request.parts), default=0))
        response = pb.ReadJournalsResponse()
        for part in request.parts:
            table = admission.table_to_read(self._store.catalog, part.table)
            with self._snapshot(part.table, part.region_id, request.pin_id) as (snapshot,):
                response.journals.append(read_journal(snapshot, table, request, part))
        return response

    def Commit(
        self, requests: Iterator[pb.CommitRequest], context: grpc.ServicerContext
    ) -> pb.CommitResponse:
        first = next(requests, None)
        if first is None or not first.HasField("header"):
            raise SemanticError("A commit must start with its header.")
        self._catch_up(first.header.table.version)
        with self._store.reporting_damage():
            return pb.CommitResponse(superseded=self._committer.commit(first.header, requests))

    def CommitInSteps(
        self, steps: Iterator[pb.CommitStep], context: grpc.ServicerContext
    ) -> Iterator[pb.CommitStepResponse]:
        first = next(steps, None)
        if first is None or not first.begin.commit_id:
            raise SemanticError("A commit must start with its header and its id.")
        self._catch_up(first.begin.catalog_version)
        with self._store.reporting_damage():
            yield from self._committer.commit_in_steps(first, steps)

    def ReadOutcome(
        self, request: pb.ReadOutcomeRequest, context: grpc.ServicerContext
    ) -> pb.ReadOutcomeResponse:
        table = self._table(request.table_id)
        return self._committer.outcome(table, request.lead_region_id, request.commit_ids)

    def ResolveShares(
        self, request: pb.ResolveSharesRequest, context: grpc.ServicerContext
    ) -> pb.ResolveSharesResponse:
        table = self._table(request.table_id)
        prepared = self._committer.resolve(table, request.region_ids, request.outcome)
        return pb.ResolveSharesResponse(prepared=prepared)

    def ReadLedger(self, request: pb.ReadLedgerRequest, context: grpc.ServicerContext) -> pb.Ledger:
        self._catch_up(request.table.version)
        admission.table_to_read(self._store.catalog, request.table)
        with self._snapshot(request.table, request.region_id, request.pin_id) as (snapshot,):
            return snapshot.ledger.to_proto()

    def _table(self, table_id: int) -> Table:
        """Returns a table in whatever version it has, since a share outlasts changes to it."""
        self._catch_up(0)
        if (table := self._store.catalog.tables.get(table_id)) is None:
            raise StaleCatalogError("The table has been dropped, or is new here. Try again.")
        return table

    def _snapshot(
        self, table: TableVersion, region_id: int, pin_id: str
    ) -> AbstractContextManager[list[TableSnapshot]]:
        if pin_id:
            return self._held.borrowed(pin_id, [(table.id, region_id)])
        return self._store.snapshots(region_id, [table], ALL_TIME)

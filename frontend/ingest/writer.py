"""Sends rows to the regions that hold them.

A failure is UNAVAILABLE only if no row can have been stored; otherwise it gives the request id
under which sending everything again is safe.
"""

import dataclasses
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import grpc
import numpy as np

from common import names, rpc
from common.catalog import Catalog, Database
from common.fragments import TimeRange
from common.rows import Rows
from common.schema import Retention, Table
from frontend import commits
from frontend.cluster import Cluster, by_datanode, calling_datanode, table_version
from frontend.execution import Cancellation
from frontend.ingest.sharding import Sharding
from kalends.delivery import never_sent
from kalends.errors import Error, OutcomeUnknownError, SemanticError, UnavailableError
from kalends.v1 import datanode_pb2

_TIMEOUT_S = 60.0
_RETRY_TIMEOUT_S = 10.0
# In all, longer than a channel waits before it connects again.
_RETRY_PAUSES_S = (0.02, 0.1, 0.3, 0.6)
_MAX_INTERRUPTED = 1_024


@dataclass
class _Delivery:
    """One datanode's share of a write, and what has become of it."""

    datanode: str
    request: datanode_pb2.WriteRowsRequest | datanode_pb2.DeleteRequest
    region_ids: list[int]
    error: Error | None = None
    maybe_stored: bool = False

    @property
    def is_worth_repeating(self) -> bool:
        return isinstance(self.error, UnavailableError | OutcomeUnknownError) and not isinstance(
            self.error, rpc.StaleCatalogError
        )


class Writer:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._sharding = Sharding()
        self._silent: set[str] = set()
        """The datanodes that did not answer their last write."""
        self._interrupted: deque[str] = deque(maxlen=_MAX_INTERRUPTED)
        """The ids of failed writes that may have stored rows, and may be planned again."""

    def write(self, catalog: Catalog, table: Table, rows: Rows, request_id: str) -> list[str]:
        """Returns any warnings, once every row is durable.

        A region ignores a repeat of `request_id` for this table, so a caller that makes several
        writes to one table derives an id for each.
        """
        check_writable(table)
        database = catalog.databases[table.database]
        requests: dict[str, datanode_pb2.WriteRowsRequest] = {}
        for region, part in self._sharding.split(table, database.regions_of(table), rows):
            if region.primary not in requests:
                requests[region.primary] = datanode_pb2.WriteRowsRequest(
                    table=table_version(table), request_id=request_id
                )
            requests[region.primary].regions.add(region_id=region.id, rows=part.to_proto())
        deliveries = [
            _Delivery(name, request, [part.region_id for part in request.regions])
            for name, request in requests.items()
        ]
        self._send(catalog, deliveries, request_id)
        return _expiry_warnings(database, table, rows)

    def delete(
        self,
        catalog: Catalog,
        table: Table,
        deletions: Sequence[datanode_pb2.Deletion],
        request_id: str,
    ) -> None:
        check_writable(table)
        deliveries = []
        for name, ids in by_datanode(catalog.databases[table.database].regions_of(table)).items():
            request = datanode_pb2.DeleteRequest(
                table=table_version(table),
                request_id=request_id,
                region_ids=ids,
                deletions=deletions,
            )
            deliveries.append(_Delivery(name, request, ids))
        self._send(catalog, deliveries, request_id)

    def replace(
        self,
        catalog: Catalog,
        table: Table,
        token: int,
        windows: Sequence[TimeRange],
        rows: Rows,
        source_offsets: Mapping[int, int],
    ) -> bool:
        """Swaps the windows' rows in every region of the table. False if later ones are there."""
        regions = catalog.databases[table.database].regions_of(table)
        parts, done = dict(self._sharding.split(table, regions, rows)), True
        for region in regions:
            here = dataclasses.replace(table, home_region=region.id)
            replacement = commits.Replacement(here, parts.get(region), windows)
            change = commits.Commit(here, [replacement], windows, source_offsets)
            done &= commits.commit(self._cluster, catalog, change, Cancellation())
        return done

    def _send(self, catalog: Catalog, deliveries: Sequence[_Delivery], request_id: str) -> None:
        # Those that seem to be down go first, so that if they are, the write is stored nowhere.
        silent = self._silent.copy()
        doubtful = [delivery for delivery in deliveries if delivery.datanode in silent]
        for stage in (doubtful, [each for each in deliveries if each.datanode not in silent]):
            self._deliver(catalog, stage)
            if errors := [delivery.error for delivery in stage if delivery.error]:
                if any(delivery.maybe_stored for delivery in deliveries):
                    self._interrupted.append(request_id)
                raise verdict(errors, request_id in self._interrupted, request_id)

    def _deliver(self, catalog: Catalog, deliveries: Sequence[_Delivery]) -> None:
        self._attempt(catalog, deliveries, _TIMEOUT_S)
        deadline = time.monotonic() + _RETRY_TIMEOUT_S
        for pause_s in _RETRY_PAUSES_S:
            deliveries = [delivery for delivery in deliveries if delivery.is_worth_repeating]
            if not deliveries or time.monotonic() > deadline:
                return
            time.sleep(pause_s)
            # A datanode that has started again may listen elsewhere.
            newest = self._cluster.member.catalog
            if all(delivery.datanode in newest.nodes for delivery in deliveries):
                catalog = newest
            self._attempt(catalog, deliveries, _RETRY_TIMEOUT_S)

    def _attempt(self, catalog: Catalog, deliveries: Sequence[_Delivery], timeout_s: float) -> None:
        if not deliveries:
            return
        *others, last = deliveries
        name = "Delete" if isinstance(last.request, datanode_pb2.DeleteRequest) else "Write"
        methods = [getattr(self._cluster.datanode(catalog, d.datanode), name) for d in deliveries]
        calls = [
            method.future(delivery.request, timeout=timeout_s)
            for delivery, method in zip(others, methods, strict=False)
        ]
        # A future costs a thread, which one call can do without.
        try:
            methods[-1](last.request, timeout=timeout_s)
        except grpc.RpcError as failure:
            self._record(last, failure)
        else:
            self._record(last, None)
        for delivery, call in zip(others, calls, strict=True):
            self._record(delivery, call.exception())

    def _record(self, delivery: _Delivery, failure: Exception | None) -> None:
        delivery.error = None
        try:
            with calling_datanode(delivery.datanode, delivery.region_ids):
                if failure is not None:
                    raise failure
        except Error as error:
            delivery.error = error
        if isinstance(delivery.error, rpc.NoAnswerError) and isinstance(failure, grpc.RpcError):
            self._silent.add(delivery.datanode)
            delivery.maybe_stored |= not never_sent(failure)
        else:
            self._silent.discard(delivery.datanode)
            delivery.maybe_stored |= isinstance(delivery.error, OutcomeUnknownError | None)


def check_writable(table: Table) -> None:
    if table.writer:
        raise SemanticError(
            f"Only the continuous query {names.quote(table.writer)} writes "
            f"{names.quote(table.name)}. Write to its source, or drop the continuous query."
        )


def _expiry_warnings(database: Database, table: Table, rows: Rows) -> list[str]:
    if table.retention == Retention():
        return []
    calendar = database.calendar
    oldest_kept = table.retention.oldest_kept(calendar, calendar.from_nanos(time.time_ns()))
    if not (count := np.count_nonzero(rows.time < oldest_kept)):
        return []
    return [
        f"{count:,} of the rows are from before {calendar.format(oldest_kept)}, so the ttl of "
        f"{names.quote(table.name)} has already expired them."
    ]


def verdict(errors: Sequence[Error], maybe_stored: bool, request_id: str) -> Error:
    """The one error for a write whose parts failed with `errors`."""
    error = next((e for e in errors if not isinstance(e, rpc.StaleCatalogError)), errors[0])
    advice = f"Some rows may have been stored: send the write again with request_id = {request_id}."
    if not maybe_stored or isinstance(error, rpc.StaleCatalogError) or advice in error.message:
        return error
    kind = OutcomeUnknownError if isinstance(error, UnavailableError) else type(error)
    return kind(f"{error.message} {advice}")

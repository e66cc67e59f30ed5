"""Commits new rows to a derived table, atomically over its regions.

The rows are routed here, and the datanodes work out what differs and the changelog. The call to the
lead region's datanode holds the table's turn. The other datanodes prepare their shares, the lead
decides, and the shares are applied. `cluster/shares.py` finishes for a writer that stopped midway.
"""

import enum
import queue
import secrets
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kalends.errors import Error, SemanticError
from kalends.v1 import datanode_pb2
from kalends.v1.datanode_pb2 import DeleteRequest, WriteRowsRequest
from kalends.v1.derived_pb2 import (
    ClosedTimes,
    CommitRequest,
    CommitStep,
    CommitStepResponse,
    ReadOutcomeResponse,
)
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import ALL_TIME, Ranges
from kalends_common.catalog.catalog import Catalog, Region
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.columnar.arrays import encode_columns
from kalends_common.derived.ledger import Offsets
from kalends_common.limits import MIB
from kalends_common.rpc import StaleCatalogError
from kalends_common.writes.rows import Rows
from kalends_frontend.cluster import sharding, shares
from kalends_frontend.cluster.client import Cluster, table_version
from kalends_frontend.cluster.failover import calling_datanode
from kalends_frontend.execution import Cancellation

_MESSAGE_ROWS = 1 << 17
_STEP_BYTES = MIB
"""A datanode is sent what has been gathered for it once that is this large."""
_MAX_COMMIT_ID = 2**64 - 1


class Effect(enum.Enum):
    """What a commit does with one scope of a continuous query's target."""

    REPLACE = CommitRequest.Scope.REPLACE
    """The new rows take the place of the stored ones."""
    ADJUST = CommitRequest.Scope.ADJUST
    """The scope is closed, so its rows stay, and how the new ones differ becomes adjustments."""
    REOPEN = CommitRequest.Scope.REOPEN
    """The scope's adjustments are applied to its rows, and reversed. It brings no rows."""


@dataclass(frozen=True, eq=False)
class Replacement:
    """All the rows that a scope of a table is to hold, one for each key.

    The scope is some times and some series. Its rows must fit in a datanode's memory.
    """

    table: Table
    """The derived table, or a part of it."""
    rows: Rows | None
    times: Ranges = ALL_TIME
    series: Mapping[str, pa.Array] | None = None
    """Values of some or all of the table's tags. Only series that match a row are in scope."""
    instants: Ticks | None = None
    """A time within `times` for each row of `series`, which then has all the table's tags.

    Only those pairs of a series and a time are in scope.
    """
    effect: Effect = Effect.REPLACE
    request: WriteRowsRequest | DeleteRequest | None = None
    """A client's write of `rows`, or its delete, to carry out in place of replacing the scope."""


@dataclass(frozen=True, eq=False)
class DerivedCommit:
    """One atomic change to a derived table and its parts."""

    table: Table
    replacements: Iterable[Replacement] = ()
    """The new rows, read one at a time on the committing thread. No two may share a key."""
    windows: Ranges = ()
    source_offsets: Offsets | None = None
    """The log offsets of the sources at which `windows` were read."""
    checkpoint: bytes | None = None
    expected_sequence: int = 0
    """The sequence number of the checkpoint that `checkpoint` follows."""
    closed: Ranges | None = None
    """The ledger's new `closed`, or None to leave that as it is."""
    is_unfinished: bool = False


def commit(
    cluster: Cluster, catalog: Catalog, change: DerivedCommit, cancellation: Cancellation
) -> bool:
    """Sends a commit, and returns False if it was superseded, and so changed nothing.

    From cluster version 2 on, it holds the table's turn before it reads the first replacement, so a
    writer that is superseded computes nothing. After an error the commit may or may not have taken
    effect: read the ledger again.
    """
    with cancellation, closing(cancellation.child()) as calls:
        if catalog.has_reached(ClusterVersion.DECLARED_KEYS):
            return _CommitInSteps(cluster, catalog, change, calls).run()
        return _commit_at_version_1(cluster, catalog, change, calls)


class _CommitInSteps:
    """One commit, with a call to each datanode that it has reached."""

    def __init__(
        self, cluster: Cluster, catalog: Catalog, change: DerivedCommit, calls: Cancellation
    ) -> None:
        """Makes no call yet. Cancelling `calls` ends those that are made later."""
        self._cluster, self._catalog, self._change = cluster, catalog, change
        self._cancellation = calls
        self._database = catalog.databases[change.table.database]
        self._lead = self._database.lead_region(change.table)
        self._begin = CommitStep.Begin(
            header=_header(change, self._lead),
            commit_id=1 + secrets.randbelow(_MAX_COMMIT_ID),
            catalog_version=catalog.version,
            leads=True,
        )
        self._calls: dict[str, _DatanodeCall] = {}

    def run(self) -> bool:
        """Carries out the commit, and returns False if it was superseded."""
        try:
            return self._run()
        except StaleCatalogError:
            # A region refuses a commit while it has the share of one that was cut short.
            reached = {id_ for call in self._calls.values() for id_ in call.region_ids}
            with suppress(Error):
                table = self._change.table
                shares.clear(self._cluster, self._catalog, table, reached - {self._lead.id})
            raise

    def _run(self) -> bool:
        lead = self._call_to(self._lead)
        lead.send()
        first = lead.answer()
        if first.superseded:
            return False
        self._begin.leads = False
        self._begin.region_commits.update(first.region_commits)
        for replacement in self._change.replacements:
            self._send(replacement)
            del replacement  # Or it would be held while the next one is computed.
        others = [call for call in self._calls.values() if call is not lead]
        for call in others:
            call.send(CommitStep.End())
        prepared_ids = [id_ for call in others for id_ in call.answer().prepared_region_ids]
        lead.send(CommitStep.End(prepared_region_ids=prepared_ids))
        outcome = ReadOutcomeResponse(region_commits=lead.answer().region_commits)
        with suppress(Error):  # The commit stands, and whoever next finds a share applies it.
            shares.resolve(self._cluster, self._catalog, self._change.table, prepared_ids, outcome)
        return True

    def _send(self, replacement: Replacement) -> None:
        self._cancellation.check()
        for region, part in _by_region(replacement, self._database.regions_of(replacement.table)):
            call = self._call_to(region)
            for rows in _row_messages(part.rows, is_compressed=True):
                call.add(CommitStep.Piece(region_id=region.id, rows=rows))
            call.add(CommitStep.Piece(region_id=region.id, scope=_scope_message(part)))

    def _call_to(self, region: Region) -> "_DatanodeCall":
        if region.primary not in self._calls:
            service = self._cluster.derived_service(self._catalog, region)
            call = self._calls[region.primary] = _DatanodeCall(service, region, self._begin)
            self._cancellation.on_cancel(call.close)
        return self._calls[region.primary]


class _DatanodeCall:
    """A commit's call to one datanode, which has one step to work on while the next is gathered."""

    def __init__(self, service: DerivedServiceStub, region: Region, begin: CommitStep.Begin):
        self.region_ids = {region.id}
        """The regions that the commit has reached on this datanode."""
        self._name = region.primary
        self._step, self._step_bytes = CommitStep(begin=begin), 0
        self._is_answer_due = False
        self._steps: queue.SimpleQueue[CommitStep | None] = queue.SimpleQueue()
        self._call = service.CommitInSteps(iter(self._steps.get, None))

    def add(self, piece: CommitStep.Piece) -> None:
        """Adds a piece to the next step, and sends that if it is large enough."""
        self.region_ids.add(piece.region_id)
        self._step.pieces.append(piece)
        self._step_bytes += piece.ByteSize()
        if self._step_bytes >= _STEP_BYTES:
            self.send()

    def send(self, end: CommitStep.End | None = None) -> None:
        """Sends the next step, once the datanode has answered the one before."""
        if self._is_answer_due:
            self.answer()
        if end is not None:
            self._step.end.CopyFrom(end)
        self._steps.put(self._step)
        self._step, self._step_bytes, self._is_answer_due = CommitStep(), 0, True

    def answer(self) -> CommitStepResponse:
        """Waits for the answer to the step that was sent last."""
        self._is_answer_due = False
        with calling_datanode(self._name, sorted(self.region_ids)):
            response: CommitStepResponse = next(self._call)
        return response

    def close(self) -> None:
        self._call.cancel()
        self._steps.put(None)


def _commit_at_version_1(
    cluster: Cluster, catalog: Catalog, change: DerivedCommit, calls: Cancellation
) -> bool:
    """Sends a commit to a table of one region, by the call that the first release serves."""
    region = catalog.databases[change.table.database].lead_region(change.table)
    waiting: queue.SimpleQueue[CommitRequest | None] = queue.SimpleQueue()
    room = threading.Semaphore()

    def sent() -> Iterator[CommitRequest]:
        for message in iter(waiting.get, None):
            room.release()
            yield message

    def messages() -> Iterator[CommitRequest]:
        yield CommitRequest(header=_header(change, region))
        for replacement in change.replacements:
            yield CommitRequest(scope=_scope_message(replacement))
            for rows in _row_messages(replacement.rows, is_compressed=False):
                yield CommitRequest(rows=rows)
        yield CommitRequest(end=CommitRequest.End())

    call = cluster.derived_service(catalog, region).Commit.future(sent())
    call.add_done_callback(lambda _: room.release())
    calls.on_cancel(call.cancel)
    calls.on_cancel(lambda: waiting.put(None))
    for message in messages():
        room.acquire()
        if call.done():
            break
        waiting.put(message)
    waiting.put(None)
    with calling_datanode(region.primary, [region.id]):
        return not call.result().superseded


def _by_region(
    replacement: Replacement, regions: Sequence[Region]
) -> Iterator[tuple[Region, Replacement]]:
    """Yields each region that may hold a row of a scope, with its part of the replacement."""
    table, rows, series = replacement.table, replacement.rows, replacement.series or {}
    if len(regions) == 1:
        yield regions[0], replacement
        return
    rows_in = {} if rows is None else dict(sharding.split(table, regions, rows))
    if isinstance(replacement.request, WriteRowsRequest):
        for region, own in rows_in.items():
            yield region, replace(replacement, rows=own)
        return
    if not series.keys() >= set(table.shard_key or (tag.name for tag in table.tags)):
        for region in regions:
            yield region, replace(replacement, rows=rows_in.get(region))
        return
    # The scope is split as if it had a row for each of its series, at that series' instant.
    count = len(next(iter(series.values()))) if series else 1
    instants = replacement.instants
    times = np.zeros(count, np.int64) if instants is None else instants
    listed = Rows(series, np.arange(count, dtype=np.int32), times, {})
    for region, own in sharding.split(table, regions, listed):
        positions = pa.array(own.series)
        part = replace(
            replacement,
            rows=rows_in.pop(region, None),
            series={name: values.take(positions) for name, values in own.tags.items()},
            instants=None if instants is None else own.time,
        )
        yield region, part
    if rows_in:
        raise SemanticError("A commit has a row outside the series that it replaces.")


def _header(change: DerivedCommit, lead: Region) -> CommitRequest.Header:
    closed = None
    if change.closed is not None:
        closed = ClosedTimes(times=[times.to_proto() for times in change.closed])
    return CommitRequest.Header(
        table=table_version(change.table),
        region_id=lead.id,
        token=change.table.writer_token,
        windows=[window.to_proto() for window in change.windows],
        source_offsets=change.source_offsets,
        checkpoint=change.checkpoint,
        expected_sequence=change.expected_sequence,
        closed=closed,
        is_unfinished=change.is_unfinished,
    )


def _row_messages(rows: Rows | None, *, is_compressed: bool) -> Iterator[datanode_pb2.Rows]:
    if rows is None:
        return
    for first in range(0, len(rows), _MESSAGE_ROWS):
        some = rows.take(np.arange(first, min(first + _MESSAGE_ROWS, len(rows))))
        yield some.to_proto(is_compressed=is_compressed)


def _scope_message(replacement: Replacement) -> CommitRequest.Scope:
    instants, request = replacement.instants, replacement.request
    return CommitRequest.Scope(
        table=table_version(replacement.table),
        times=[times.to_proto() for times in replacement.times],
        series=encode_columns(replacement.series) if replacement.series else None,
        instants=None if instants is None else instants.astype("<i8").tobytes(),
        effect=replacement.effect.value,
        write=request if isinstance(request, WriteRowsRequest) else None,
        delete=request if isinstance(request, DeleteRequest) else None,
    )

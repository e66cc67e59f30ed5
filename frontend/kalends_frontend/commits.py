"""Commits new rows to a derived table. Its datanode works out the changelog."""

import enum
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kalends.v1.derived_pb2 import ClosedTimes, CommitRequest
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import ALL_TIME, Ranges
from kalends_common.catalog.catalog import Catalog, Region
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import encode_columns
from kalends_common.derived.ledger import Offsets
from kalends_common.writes.rows import Rows
from kalends_frontend.cluster.client import Cluster, home_region, table_version
from kalends_frontend.cluster.failover import calling_datanode
from kalends_frontend.execution import Cancellation

_MESSAGE_ROWS = 1 << 17


class Effect(enum.Enum):
    """What a commit does with one scope of a continuous query's target."""

    REPLACE = enum.auto()
    """The new rows take the place of the stored ones."""
    ADJUST = enum.auto()
    """The scope is closed, so its rows stay, and how the new ones differ becomes adjustments."""
    REOPEN = enum.auto()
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


@dataclass(frozen=True, eq=False)
class DerivedCommit:
    """One atomic change to a derived table and its parts."""

    table: Table
    replacements: Iterable[Replacement] = ()
    """The new rows, read on another thread as they are sent. No two may share a key."""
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

    After an error it may or may not have taken effect: read the ledger again.
    """
    region = home_region(catalog, change.table)
    failures: list[Exception] = []

    def messages() -> Iterator[CommitRequest]:
        try:
            yield from _messages(change, region)
        except Exception as error:  # gRPC would only log it. The stream ends without its `end`.
            failures.append(error)

    call = cluster.derived_service(catalog, region).Commit.future(messages())
    cancellation.on_cancel(call.cancel)
    with cancellation, calling_datanode(region.primary, [region.id]):
        if call.exception() and failures:
            raise failures[0]
        return not call.result().superseded


def _messages(change: DerivedCommit, region: Region) -> Iterator[CommitRequest]:
    closed = None
    if change.closed is not None:
        closed = ClosedTimes(times=[times.to_proto() for times in change.closed])
    yield CommitRequest(
        header=CommitRequest.Header(
            table=table_version(change.table),
            region_id=region.id,
            token=change.table.writer_token,
            windows=[window.to_proto() for window in change.windows],
            source_offsets=change.source_offsets,
            checkpoint=change.checkpoint,
            expected_sequence=change.expected_sequence,
            closed=closed,
            is_unfinished=change.is_unfinished,
        )
    )
    for each in change.replacements:
        scope = CommitRequest.Scope(
            table=table_version(each.table),
            times=[times.to_proto() for times in each.times],
            series=encode_columns(each.series) if each.series else None,
        )
        yield CommitRequest(scope=scope)
        if (rows := each.rows) is not None:
            for first in range(0, len(rows), _MESSAGE_ROWS):
                part = rows.take(np.arange(first, min(first + _MESSAGE_ROWS, len(rows))))
                yield CommitRequest(rows=part.to_proto())
    yield CommitRequest(end=CommitRequest.End())

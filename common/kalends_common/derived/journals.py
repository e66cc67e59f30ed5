"""Reads the change journals of datanodes, which say which series and times have changed.

Derived tables are brought up to date from them.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends.v1 import derived_pb2
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2 import ReadJournalsRequest, ReadJournalsResponse
from kalends.v1.derived_pb2_grpc import DerivedServiceStub
from kalends_common import rpc
from kalends_common.calendar import MIN_TICKS, Ticks
from kalends_common.calendar.ranges import Ranges, TimeRange
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import decode_columns
from kalends_common.derived.ledger import Offsets

EXACT_CHANGES = 64
"""How many of a table's newest changes a journal keeps one by one.

Older ones are merged, so a reader that lags by more may be told again of changes that it has seen.
"""

_TIMEOUT_S = 10.0


@dataclass(frozen=True, eq=False)
class CountedRanges:
    """The times that writes and deletes touched, as a few ranges that cover them all.

    The ranges ascend and are disjoint. Each has the number of rows that were written in it.
    """

    firsts: Ticks
    lasts: Ticks
    rows: NDArray[np.int64]

    @classmethod
    def of_rows(cls, time: Ticks, max_ranges: int) -> "CountedRanges":
        """Covers the times of some rows with at most `max_ranges`. There must be a row."""
        if (time[1:] < time[:-1]).any():
            time = np.sort(time)
        starts = np.flatnonzero(np.append(True, time[1:] != time[:-1]))
        exact = cls(time[starts], time[starts], np.diff(starts, append=len(time)))
        return exact.at_most(max_ranges)

    @classmethod
    def of_ranges(cls, ranges: Ranges) -> Self:
        """Returns these ranges with no rows in them, as a delete leaves them."""
        edges = np.array(ranges, dtype=np.int64).reshape(-1, 2)
        return cls(edges[:, 0], edges[:, 1], np.zeros(len(edges), np.int64))

    @classmethod
    def union(cls, parts: Sequence["CountedRanges"]) -> "CountedRanges":
        """Merges the ranges of all the parts, and adds up their rows. There must be a range."""
        firsts = np.concatenate([part.firsts for part in parts])
        order = firsts.argsort(kind="stable")
        lasts = np.maximum.accumulate(np.concatenate([part.lasts for part in parts])[order])
        sorted_ = cls(firsts[order], lasts, np.concatenate([part.rows for part in parts])[order])
        return sorted_._cut_after(np.flatnonzero(sorted_.firsts[1:] > lasts[:-1]))

    def __len__(self) -> int:
        return len(self.firsts)

    @property
    def ranges(self) -> list[TimeRange]:
        return list(map(TimeRange, self.firsts.tolist(), self.lasts.tolist()))

    def at_most(self, count: int) -> "CountedRanges":
        """Merges neighbouring ranges, across the narrowest gaps, until at most `count` are left.

        So a row far from the others keeps a range of its own.
        """
        if len(self) <= count:
            return self
        gaps = (self.firsts[1:] - self.lasts[:-1]).view(np.uint64)
        # Only the few that can be among the widest are sorted.
        wide = np.flatnonzero(gaps >= np.partition(gaps, -count)[-count])
        widest = wide[gaps[wide].argsort(kind="stable")[len(wide) - count + 1 :]]
        return self._cut_after(np.sort(widest))

    def to_proto(self) -> derived_pb2.CountedRanges:
        edges = np.zeros(2 * len(self) + 1, np.int64)
        edges[1::2], edges[2::2] = self.firsts, self.lasts
        steps = edges[1:] - edges[:-1]
        return derived_pb2.CountedRanges(steps=steps.tolist(), rows=self.rows.tolist())

    @classmethod
    def from_proto(cls, message: derived_pb2.CountedRanges) -> Self:
        edges = np.array(message.steps, np.int64).cumsum()
        return cls(edges[0::2], edges[1::2], np.array(message.rows, np.int64))

    def _cut_after(self, positions: NDArray[np.intp]) -> "CountedRanges":
        """Merges every range with the next, except for those at these positions."""
        starts, ends = np.append(0, positions + 1), np.append(positions, len(self) - 1)
        rows = np.add.reduceat(self.rows, starts)
        return CountedRanges(self.firsts[starts], self.lasts[ends], rows)


@dataclass(frozen=True, eq=False)
class Change:
    """Some series by some times, which cover rows that log records wrote or deleted in one table.

    `offset` is that of the last record, and `expired_before` is the table's watermark when it was
    logged. See `ReadJournalsResponse.Change` in derived.proto.
    """

    offset: int
    times: CountedRanges
    expired_before: int
    series: Mapping[str, pa.Array] | None = None
    """The series that changed, with every tag of the table, or None if any series may have.

    They are decoded when a tag is first asked for. A table with no tags always has None.
    """


class _EncodedSeries:
    """The tags of the series that one journal lists, which are decoded at most once."""

    def __init__(self, found: ReadJournalsResponse.Journal) -> None:
        self._found = found

    @cached_property
    def tags(self) -> dict[str, pa.Array]:
        return decode_columns(self._found.series)

    def of(self, change: ReadJournalsResponse.Change) -> Mapping[str, pa.Array] | None:
        """Returns the series of one of the journal's changes, without decoding them."""
        if not change.HasField("series_count"):
            # The first release lists the series of all the changes together.
            return _SeriesSlice(self, 0, None) if self._found.HasField("series") else None
        if not change.series_count:
            return None
        return _SeriesSlice(self, change.series_start, change.series_count)


class _SeriesSlice(Mapping[str, pa.Array]):
    """The tags of `count` of a journal's series, from `start` on. None means all the rest."""

    def __init__(self, series: _EncodedSeries, start: int, count: int | None) -> None:
        self._series, self._start, self._count = series, start, count

    def __getitem__(self, name: str) -> pa.Array:
        return self._series.tags[name].slice(self._start, self._count)

    def __iter__(self) -> Iterator[str]:
        return iter(self._series.tags)

    def __len__(self) -> int:
        return len(self._series.tags)


@dataclass(frozen=True, eq=False)
class JournalExcerpt:
    """What one region's journal says of one table, since the offset that the reader gave.

    See `ReadJournalsResponse.Journal` in derived.proto.
    """

    table_id: int
    region_id: int
    offset: int
    changed_offset: int
    changes: tuple[Change, ...]
    """The changes in order of offset. Two may share an offset, a series or a time, but no row."""
    hidden_before: int
    expired_before: int
    """A query of a window that begins before this time may lack rows."""
    purged_before: int
    """A scan that includes held rows may lack some, in a window that begins before this time."""
    reopened_offset: int

    @classmethod
    def from_proto(
        cls, part: ReadJournalsRequest.Part, found: ReadJournalsResponse.Journal
    ) -> Self:
        series = _EncodedSeries(found)
        changes = (
            Change(
                each.offset,
                CountedRanges.from_proto(each.times),
                each.expired_before if each.HasField("expired_before") else MIN_TICKS,
                series.of(each),
            )
            for each in found.changes
        )
        hidden_before = found.expired_before if found.HasField("expired_before") else MIN_TICKS
        purged_before = found.purged_before if found.HasField("purged_before") else MIN_TICKS
        lost_before = found.lost_before if found.HasField("lost_before") else MIN_TICKS
        return cls(
            part.table.id,
            part.region_id,
            found.offset,
            found.changed_offset,
            tuple(changes),
            hidden_before,
            max(hidden_before, lost_before),
            max(purged_before, lost_before),
            found.reopened_offset,
        )


def offsets_of(journals: Iterable[JournalExcerpt]) -> dict[int, int]:
    """Returns, for each region, an offset up to which all these journals are complete."""
    offsets: dict[int, int] = {}
    for each in journals:
        offsets[each.region_id] = min(each.offset, offsets.get(each.region_id, each.offset))
    return offsets


def read_journals(
    channels: rpc.Channels,
    catalog: Catalog,
    tables: Collection[Table],
    since: Offsets | None = None,
    *,
    pin_id: str = "",
    with_series: bool = False,
    max_changes: int = 0,
) -> list[JournalExcerpt]:
    """Reads each table's journal in each of its regions, with one call to each datanode.

    Only changes after the offsets in `since` are listed, and a region that it leaves out is read
    from its start. Without `since` no change is listed, which makes this cheap enough to poll.

    With `pin_id`, the answer is as of the snapshots pinned under that id. `with_series` asks which
    series each change was of. With `max_changes`, the datanode merges a journal's changes until
    about that many are left. A datanode of the first release does not.
    """
    requests: dict[str, ReadJournalsRequest] = {}
    for table in tables:
        for region in catalog.databases[table.database].regions_of(table):
            if region.primary not in requests:
                requests[region.primary] = ReadJournalsRequest(
                    pin_id=pin_id,
                    with_series=with_series,
                    series_by_change=with_series,
                    max_changes=max_changes,
                )
            requests[region.primary].parts.add(
                table=TableVersion(id=table.id, version=table.version),
                region_id=region.id,
                since=None if since is None else since.get(region.id, 0),
            )
    journals: list[JournalExcerpt] = []
    for name, request in requests.items():
        with rpc.calling(f"The datanode {name}"):
            stub = channels.stub(DerivedServiceStub, catalog.nodes[name].address)
            response = stub.ReadJournals(request, timeout=_TIMEOUT_S)
        journals += map(JournalExcerpt.from_proto, request.parts, response.journals)
    return journals

"""Which occurrences of a continuous query have missed a change. It is the query's checkpoint.

Dirt is kept by occurrence, not by time, since running one of two overlapping windows does nothing
for the other. It may name occurrences that are yet to run: one that is then discarded stays dirty.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from kalends.v1.frontend_pb2 import ContinuousQueryCheckpoint
from kalends_common.calendar import MAX_TICKS, Schedule
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, subtract, union
from kalends_common.derived.journals import Change, CountedRanges, JournalExcerpt, offsets_of
from kalends_common.derived.ledger import Offsets

MAX_RANGES = 1_024
"""Past this the narrowest gaps are closed, so some clean windows are computed again."""

FIRST_INDEX, LAST_INDEX = -(1 << 62), MAX_TICKS - 1


@dataclass(frozen=True)
class Dirt:
    """See `ContinuousQueryCheckpoint` in frontend.proto."""

    offsets: Offsets
    frontier: int
    occurrences: Ranges = ()
    expired_late_rows: int = 0

    def after(
        self,
        journals: Sequence[JournalExcerpt],
        schedule: Schedule,
        source_id: int,
        joined_ids: Collection[int],
    ) -> Self:
        """With the changes in the journals of all the tables that the query reads."""
        offsets = offsets_of(journals)
        purged_before = max(journal.purged_before for journal in journals)
        found, expired_rows = [*self.occurrences], self.expired_late_rows
        for journal in journals:
            is_source, is_joined = journal.table_id == source_id, journal.table_id in joined_ids
            for change in _together_if_alike(journal.changes, schedule, purged_before):
                lost_before = max(change.expired_before, purged_before)
                first = min(first_whole(schedule, lost_before), self.frontier)
                touched = _touched(schedule, _onward(change.times) if is_joined else change.times)
                found += clip(touched, TimeRange(first, LAST_INDEX))
                is_late = touched and touched[0].first < first
                # One past the region's offset will be listed again, and is counted then.
                if is_late and is_source and change.offset <= offsets[journal.region_id]:
                    expired_rows += _rows_before(change.times, schedule.ends.at(first - 1))
        return replace(
            self,
            offsets={**self.offsets, **offsets},
            occurrences=CountedRanges.of_ranges(union(found)).at_most(MAX_RANGES).ranges,
            expired_late_rows=expired_rows,
        )

    def without(self, clean: Ranges) -> Self:
        return replace(self, occurrences=subtract(self.occurrences, clean))

    def due(self, first: int = FIRST_INDEX) -> list[TimeRange]:
        """Those from `first` on that the schedule will not come to."""
        return clip(self.occurrences, TimeRange(first, self.frontier - 1))

    def encode(self) -> bytes:
        return ContinuousQueryCheckpoint(
            offsets=self.offsets,
            frontier=self.frontier,
            occurrences=CountedRanges.of_ranges(self.occurrences).to_proto(),
            expired_late_rows=self.expired_late_rows,
        ).SerializeToString()

    @classmethod
    def decode(cls, checkpoint: bytes) -> Self:
        message = ContinuousQueryCheckpoint.FromString(checkpoint)
        occurrences = CountedRanges.from_proto(message.occurrences).ranges
        return cls(dict(message.offsets), message.frontier, occurrences, message.expired_late_rows)


def first_whole(schedule: Schedule, lost_before: int) -> int:
    """The first occurrence whose window has no instant before this one."""
    return max(FIRST_INDEX, schedule.starts.last_up_to(lost_before - 1) + 1)


def _together_if_alike(
    changes: Sequence[Change], schedule: Schedule, purged_before: int
) -> Sequence[Change]:
    """As one change if none touches a window that had lost rows, which is usual."""
    if len(changes) < 2:
        return changes
    times, last = CountedRanges.union([change.times for change in changes]), changes[-1]
    first = first_whole(schedule, max(last.expired_before, purged_before))
    is_whole = int(times.firsts[0]) >= schedule.ends.at(first - 1)
    return [replace(last, times=times)] if is_whole else changes


def _onward(times: CountedRanges) -> CountedRanges:
    return CountedRanges.of_ranges([TimeRange(int(times.firsts[0]), MAX_TICKS)])


def _touched(schedule: Schedule, times: CountedRanges) -> list[TimeRange]:
    """The occurrences whose windows share an instant with these. Neighbours may overlap."""
    touched, position = [], 0
    while position < len(times):
        found = schedule.overlapping(int(times.firsts[position]), int(times.lasts[position]) + 1)
        if found.start < found.stop:
            touched.append(TimeRange(found.start, found.stop - 1))
        following = min(schedule.starts.at(found.stop), MAX_TICKS)
        position = max(position + 1, int(times.lasts.searchsorted(following)))
    return touched


def _rows_before(times: CountedRanges, end: int) -> int:
    """A range that was coarsened across `end` counts whole."""
    return int(times.rows[times.firsts < end].sum(dtype=np.int64))

"""The change journal: which series and times each log record touched, in one table of one region.

It is derived from the log alone, and kept in the manifest, so a change is as durable as the write
that made it. It does not track its readers, so none of them can keep the log from being trimmed. To
bound its size, old entries are merged, more the older they are. A reader that is `n` records behind
may thus also be told of about `n / 3` that it has seen, and of wider ranges of time than changed.
It never misses a change.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from kalends.v1 import storage_pb2
from kalends_common.calendar import MIN_TICKS
from kalends_common.derived.journals import EXACT_CHANGES, CountedRanges
from kalends_datanode.storage.rows.runs import (
    SeriesIds,
    decode_series_ids,
    encode_series_ids,
    group_bounds,
)

MAX_RANGES = 256
MAX_SERIES = 1_024
"""The most series that an entry lists. An entry with more stands for every series."""

_ENTRIES_PER_LEVEL = 16
_MERGED_AT_ONCE = 4
_MERGED_RANGES = 32
_MERGED_SERIES = 128


@dataclass(frozen=True, eq=False)
class JournalEntry:
    """The series and times that some consecutive log records changed, and perhaps others.

    The message of the same name in storage.proto describes each field.
    """

    times: CountedRanges
    series: SeriesIds | None
    """The ids of the changed series in ascending order, or None for every series."""
    offset: int = 0
    expired_before: int = MIN_TICKS
    level: int = 0

    @classmethod
    def of_rows(cls, series: SeriesIds, time: np.ndarray) -> Self:
        """Makes the entry for some written rows, from each row's series and time."""
        return cls(CountedRanges.of_rows(time, MAX_RANGES), _few(series, MAX_SERIES))

    @classmethod
    def union(cls, entries: Sequence["JournalEntry"], max_ranges: int, max_series: int) -> Self:
        """Merges entries, oldest first, into one that covers them all, with a `level` one higher.

        Its times are widened to at most `max_ranges` ranges. With over `max_series` series, it
        stands for every series.
        """
        times = CountedRanges.union([each.times for each in entries]).at_most(max_ranges)
        return cls(
            times,
            series_of(entries, max_series),
            entries[-1].offset,
            entries[0].expired_before,
            entries[0].level + 1,
        )

    def to_proto(self) -> storage_pb2.JournalEntry:
        return storage_pb2.JournalEntry(
            offset=self.offset,
            times=self.times.to_proto(),
            series_steps=encode_series_ids(self.series),
            expired_before=self.expired_before if self.expired_before > MIN_TICKS else None,
            level=self.level,
        )

    @classmethod
    def from_proto(cls, message: storage_pb2.JournalEntry) -> Self:
        return cls(
            CountedRanges.from_proto(message.times),
            decode_series_ids(message.series_steps),
            message.offset,
            message.expired_before if message.HasField("expired_before") else MIN_TICKS,
            message.level,
        )


@dataclass(frozen=True, eq=False)
class TableJournal:
    """The change journal of one table in one region, as an immutable value."""

    entries: tuple[JournalEntry, ...] = ()
    """The entries, oldest first.

    Older ones have been merged more often, and have a higher `level`.
    """

    @property
    def changed_offset(self) -> int:
        """The log offset of the table's last change, or 0 if there has been none."""
        return self.entries[-1].offset if self.entries else 0

    def since(self, offset: int) -> list[JournalEntry]:
        """Returns the entries that hold a change made after a log offset."""
        return [entry for entry in self.entries if entry.offset > offset]

    def end_before(self, stop: int) -> int:
        """Returns where the changed times before `stop` end, which is at most `stop`.

        The journal has no change from that time up to `stop`. Returns MIN_TICKS if no time before
        `stop` has changed.
        """
        times = (entry.times for entry in self.entries)
        lasts = [int(last) for each in times for last in each.lasts[each.firsts < stop][-1:]]
        return min(max(lasts) + 1, stop) if lasts else MIN_TICKS

    def after(self, entry: JournalEntry) -> "TableJournal":
        """Returns the journal with an entry added.

        Where that leaves too many entries of one `level`, the oldest few are merged into one of the
        next.
        """
        entries, level, stop = [*self.entries, entry], 0, len(self.entries) + 1
        while True:
            start = stop - 1 - (_ENTRIES_PER_LEVEL if level else EXACT_CHANGES)
            if start < 0 or entries[start].level != level:
                return TableJournal(tuple(entries))
            oldest = slice(start, start + _MERGED_AT_ONCE)
            entries[oldest] = [JournalEntry.union(entries[oldest], _MERGED_RANGES, _MERGED_SERIES)]
            level, stop = level + 1, start + 1


def series_of(entries: Sequence[JournalEntry], at_most: int) -> SeriesIds | None:
    """Returns the series that any of the entries changed, or None if they may exceed `at_most`."""
    listed = [entry.series for entry in entries if entry.series is not None]
    if len(listed) < len(entries):
        return None
    return _few(np.concatenate([np.empty(0, np.int32), *listed]), at_most)


def _few(series: SeriesIds, at_most: int) -> SeriesIds | None:
    ascending = np.sort(series)  # Several times as fast as `np.unique`, which hashes.
    firsts = group_bounds(ascending)[:-1]
    return ascending[firsts] if len(firsts) <= at_most else None

"""The windows of a continuous query, and the operators that stand for them in its plan.

A body is planned once, for all its windows. Wherever it treats each window apart, its rows carry a
column with their window's start. The operators here have empty lists of windows and buckets, which
`backward` fills in for the windows that are to be computed.

Sets of occurrences are `Ranges` of their indexes.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Buckets, Duration, Schedule, Ticks
from kalends_common.calendar.ranges import Ranges, TimeRange, union
from kalends_common.plan.expressions import Expression, Ref
from kalends_frontend.plan import nodes as plans

FIRST_INDEX, LAST_INDEX = -(1 << 62), MAX_TICKS - 1
EVERY_OCCURRENCE = (TimeRange(FIRST_INDEX, LAST_INDEX),)

NOT_LISTED = Buckets(np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class Windows:
    """Converts between times and the occurrences of one schedule."""

    schedule: Schedule

    @property
    def overlap(self) -> bool:
        """Whether an instant can lie in two windows."""
        schedule = self.schedule
        return not schedule.every >= schedule.start_offset - schedule.end_offset

    @property
    def tile(self) -> bool:
        """Whether every instant lies in exactly one window."""
        schedule = self.schedule
        return schedule.every == schedule.start_offset - schedule.end_offset

    def start(self, index: int) -> int:
        """Returns the first instant of a window, or the nearest that a TIMESTAMP holds."""
        if index <= FIRST_INDEX:
            return MIN_TICKS
        return MAX_TICKS if index >= LAST_INDEX else saturated(self.schedule.starts.at(index))

    def last_instant(self, index: int) -> int:
        """Returns the last instant of a window, or the nearest that a TIMESTAMP holds."""
        if index <= FIRST_INDEX:
            return MIN_TICKS
        return MAX_TICKS if index >= LAST_INDEX else saturated(self.schedule.ends.at(index) - 1)

    def holding(self, times: Ranges) -> list[TimeRange]:
        """Returns the occurrences whose windows share an instant with the times."""
        ends = self.schedule.ends
        return _nonempty(
            (FIRST_INDEX if first == MIN_TICKS else ends.last_up_to(first) + 1, self._begun(last))
            for first, last in times
        )

    def starting_in(self, times: Ranges) -> list[TimeRange]:
        """Returns the occurrences whose windows start at one of the times."""
        return _nonempty(
            (FIRST_INDEX if first == MIN_TICKS else self._begun(first - 1) + 1, self._begun(last))
            for first, last in times
        )

    def starts(self, occurrences: Ranges) -> list[TimeRange]:
        """Returns times that hold the starts of these windows, and of no others."""
        return union(TimeRange(self.start(first), self.start(last)) for first, last in occurrences)

    def spans(self, occurrences: Ranges) -> list[TimeRange]:
        """Returns, for each run of occurrences, the time from its first window through its last."""
        spans = (TimeRange(self.start(a), self.last_instant(b)) for a, b in occurrences)
        return union(span for span in spans if span.first <= span.last)

    def replaced(self, occurrences: Ranges, last_run: int) -> list[TimeRange]:
        """Returns the times in the target that these occurrences write.

        Where windows overlap, each before the occurrence `last_run` gives way to its successor.
        """
        if self.tile:
            return self.spans(occurrences)
        indexes = indexes_of(occurrences)
        starts, ends = self.schedule.windows(indexes)
        following = self.schedule.starts.at_each(indexes + 1)
        ends = np.where(indexes < last_run, np.minimum(ends, following), ends)
        pairs = zip(starts.tolist(), ends.tolist(), strict=True)
        return union(TimeRange(start, end - 1) for start, end in pairs if start < end)

    def listed(self, occurrences: Ranges) -> Buckets:
        """Returns the windows as buckets, without any that a zone skipped altogether."""
        starts, ends = self.schedule.windows(indexes_of(occurrences))
        return Buckets(starts[starts < ends], ends[starts < ends])

    def image(self, times: TimeRange) -> TimeRange | None:
        """Returns a range with the start of each window that holds one of the times."""
        return next(iter(self.starts(self.holding([times]))), None)

    def preimage(self, starts: TimeRange) -> TimeRange | None:
        """Returns a range with every instant of the windows that start in a range."""
        return next(iter(self.spans(self.starting_in([starts]))), None)

    def _begun(self, instant: int) -> int:
        """Returns the last occurrence whose window starts at or before the instant."""
        return LAST_INDEX if instant == MAX_TICKS else self.schedule.starts.last_up_to(instant)


@dataclass(frozen=True, eq=False, kw_only=True)
class InWindows(plans.Bucket):
    """Gives each row once for each window that holds its `time`, with the window's `start`."""

    windows: Windows
    source_time: Expression
    """The time that decides a row's windows. It differs from `time` above `InBuckets`."""


@dataclass(frozen=True, eq=False, kw_only=True)
class InBuckets(plans.Bucket):
    """Gives each row once for each bucket that holds its `time`, where buckets form no grid.

    They then count from their window's start, and the last is cut at its end. No two of the windows
    that are computed together may overlap.
    """

    windows: Windows
    window_start: Ref
    """The column, of this operator's input or of one above it, that has each row's window."""
    width: Duration
    step: Duration | None


@dataclass(frozen=True, eq=False, kw_only=True)
class EachWindow(plans.Values):
    """Gives one row for each window, with its start."""

    schedule_windows: Windows


@dataclass(frozen=True, eq=False, kw_only=True)
class FillEachWindow(plans.Fill):
    """Fills each window apart. The first of `keys` is the window's start."""

    schedule_windows: Windows


def count_of(occurrences: Ranges) -> int:
    """Returns how many numbers the ranges hold."""
    return sum(last - first + 1 for first, last in occurrences)


def indexes_of(occurrences: Ranges) -> Ticks:
    """Lists the numbers in the ranges, which must be few enough to hold."""
    runs = [np.arange(first, last + 1, dtype=np.int64) for first, last in occurrences]
    return np.concatenate([np.empty(0, np.int64), *runs])


def first_few(occurrences: Ranges, count: int) -> list[TimeRange]:
    """Returns the least `count` numbers in the ranges, or all if there are no more."""
    taken = []
    for first, last in occurrences:
        if count > 0:
            taken.append(TimeRange(first, min(last, first + count - 1)))
        count -= last - first + 1
    return taken


def saturated(ticks: int) -> int:
    """Returns the instant nearest to `ticks` that a TIMESTAMP holds."""
    return min(max(ticks, MIN_TICKS), MAX_TICKS)


def _nonempty(runs: Iterable[tuple[int, int]]) -> list[TimeRange]:
    bounded = (TimeRange(max(first, FIRST_INDEX), min(last, LAST_INDEX)) for first, last in runs)
    return union(run for run in bounded if run.first <= run.last)

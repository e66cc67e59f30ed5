"""How the time of an output row follows from the times of the rows that it is made of."""

from contextlib import suppress
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Buckets, Grid
from kalends_common.calendar.ranges import Ranges, TimeRange
from kalends_frontend.plan.time_ranges import union


@dataclass(frozen=True)
class Instants:
    """It is their own."""

    def touched(self, times: Ranges) -> Ranges:
        """Times that hold every output row which a source row at these times is part of."""
        return times

    def reach(self, scope: Ranges) -> Ranges:
        """The times of all the source rows that make the output rows at these times."""
        return scope

    def start_of(self, instant: int) -> int:
        """The latest place, up to the instant, at which work can be cut in two."""
        return instant

    def count(self, times: TimeRange) -> int:
        return times.last - times.first + 1


@dataclass(frozen=True)
class Binned(Instants):
    """It is the start of their bucket."""

    grid: Grid

    def touched(self, times: Ranges) -> Ranges:
        widened: list[TimeRange] = []
        for first, last in times:
            if not widened or last > widened[-1].last:
                widened.append(TimeRange(self.start_of(first), self._last_of(last)))
        return union(widened)

    def start_of(self, instant: int) -> int:
        with suppress(OutOfRangeError):
            return self.grid.edge(self.grid.index_of(instant))
        return MIN_TICKS

    def count(self, times: TimeRange) -> int:
        with suppress(OutOfRangeError):
            return self.grid.count_between(*times)
        return super().count(times)

    def _last_of(self, instant: int) -> int:
        with suppress(OutOfRangeError):
            return self.grid.edge(self.grid.index_of(instant) + 1) - 1
        return MAX_TICKS


@dataclass(frozen=True)
class Listed(Instants):
    """It is the start of one of their buckets, which may overlap."""

    buckets: Buckets

    def touched(self, times: Ranges) -> Ranges:
        starts, ends = self.buckets.starts, self.buckets.ends
        return self._spans(times, ends - 1, starts)

    def reach(self, scope: Ranges) -> Ranges:
        starts, ends = self.buckets.starts, self.buckets.ends
        return self._spans(scope, starts, ends - 1)

    def _spans(self, times: Ranges, met_by: np.ndarray, ending_at: np.ndarray) -> Ranges:
        """For each range, from the first bucket whose `met_by` is not before it, through the
        `ending_at` of the last that does not start after it.
        """
        starts = self.buckets.starts
        runs = ((met_by.searchsorted(a), starts.searchsorted(b, "right") - 1) for a, b in times)
        return union(TimeRange(int(starts[a]), int(ending_at[b])) for a, b in runs if a <= b)


Periods: TypeAlias = Instants | Binned | Listed

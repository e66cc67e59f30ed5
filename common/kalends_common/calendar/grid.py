"""The endless buckets of one origin and one width. They never overlap and leave no instant out."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration, require_positive
from kalends_common.calendar.progression import Progression
from kalends_common.calendar.ticks import Ticks, checked, distinct


@dataclass(frozen=True)
class Grid:
    """Bucket `k` is `[edge(k), edge(k + 1))`."""

    calendar: Calendar
    origin: int
    width: Duration

    def __post_init__(self) -> None:
        require_positive(self.width, "A bucket's width", self.calendar.precision)

    @cached_property
    def _edges(self) -> Progression:
        return Progression(self.calendar, self.origin, Duration(), self.width)

    def edge(self, k: int) -> int:
        return checked(self._edges.at(k))

    def edges(self, ks: Ticks) -> Ticks:
        return self._edges.at_each(ks)

    def index_of(self, instant: int) -> int:
        """The bucket that holds the instant, which is never the empty one of a skipped day."""
        return self._edges.last_up_to(instant)

    def floor(self, instants: Ticks) -> Ticks:
        """The start of the bucket that holds each instant: `date_bin`."""
        if not instants.size:
            return instants
        earliest, latest = int(instants.min()), int(instants.max())
        low, high = self.index_of(earliest), self.index_of(latest)
        base = self.edge(low)
        if low == high:
            return np.full(instants.shape, base, np.int64)
        if self.width.is_fixed:
            # Unsigned, because the distance between two instants can exceed int64.
            width = np.uint64(self.width.ticks)
            return ((instants - base).view(np.uint64) // width * width).view(np.int64) + base
        if high - low <= instants.size:
            starts = self.edges(np.arange(low, high + 1, dtype=np.int64))
            return starts[np.searchsorted(starts[1:], instants, side="right")]
        return self._floor_sparse(instants, low, high)

    def starts_between(self, first: int, last: int) -> Ticks:
        """The starts from the bucket that holds `first` to the one that holds `last`."""
        if first > last:
            return np.empty(0, np.int64)
        # Counted from the first bucket, since with a tiny width `k` itself may not fit in int64.
        low = self.index_of(first)
        steps = np.arange(self.index_of(last) - low + 1, dtype=np.int64)
        starts = Progression(self.calendar, self.origin, self.width * low, self.width).at_each(
            steps
        )
        return distinct(starts)

    def count_between(self, first: int, last: int) -> int:
        """The length of `starts_between`, except that a skipped day counts too."""
        return self.index_of(last) - self.index_of(first) + 1 if first <= last else 0

    def _floor_sparse(self, instants: Ticks, low: int, high: int) -> Ticks:
        """For fewer rows than buckets: guess each row's bucket, then walk the step or two to it."""
        guesses = (instants - float(self.origin)) // float(self._edges.mean_step_ticks)
        ks = np.clip(guesses.astype(np.int64), low, high)
        while (early := (ks < high) & (self.edges(np.minimum(ks + 1, high)) <= instants)).any():
            ks += early
        while (late := (starts := self.edges(ks)) > instants).any():
            ks -= late
        return starts

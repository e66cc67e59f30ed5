"""The time buckets of `GROUP BY` and `date_bin`.

A `Progression` is the instants `apply(origin, offset + k·step)`, which give every bucket's edge and
every schedule's time. A `Grid` is the endless buckets between the instants of one progression.
`Buckets` is a finite list, whose buckets may overlap or leave holes.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kalends.errors import LimitError
from kalends_common.calendar.calendar import MAX_DAYS, MAX_MONTHS, Calendar
from kalends_common.calendar.duration import Duration, require_positive
from kalends_common.calendar.gregorian import MEAN_MONTH_SECONDS, SECONDS_PER_DAY
from kalends_common.calendar.ticks import Term, Ticks, checked, checked_sum, distinct, saturated_sum
from kalends_common.columnar.arrays import Mask

_FEW_BUCKETS = 8
"""Up to so many edges take less time one by one than as an array."""


class Progression:
    """The instants `Calendar.apply(origin, offset + k·step)`, for every integer `k`.

    Each is computed from the origin, never from the one before. So months from January 31 give
    February 28 and then March 31, not March 28. The caller has checked that `step` is positive, so
    the instants never decrease; two are equal where a zone skipped a whole day.
    """

    def __init__(self, calendar: Calendar, origin: int, offset: Duration, step: Duration) -> None:
        self._calendar, self._origin, self._offset, self._step = calendar, int(origin), offset, step
        self._first = calendar.move(self._origin, offset.months, offset.days) + offset.ticks
        self._is_fixed = step.is_fixed
        # The mean only says where to start looking; no result depends on it.
        seconds = step.months * MEAN_MONTH_SECONDS + step.days * SECONDS_PER_DAY
        self.mean_step_ticks = seconds * calendar.precision.ticks_per_second + step.ticks

    def at(self, k: int) -> int:
        """Returns instant number `k`, which may be outside int64."""
        k, offset, step = int(k), self._offset, self._step
        if self._is_fixed:
            return self._first + k * step.ticks
        months, days = offset.months + k * step.months, offset.days + k * step.days
        return self._calendar.move(self._origin, months, days) + offset.ticks + k * step.ticks

    def at_each(self, ks: Ticks) -> Ticks:
        """Returns the instant for each `k`, and raises if one is outside int64."""
        return checked_sum(*terms_of(self._calendar, self._origin, self._offset, (ks, self._step)))

    def last_up_to(self, instant: int) -> int:
        """Returns the greatest `k` whose instant is at or before `instant`."""
        k = (int(instant) - self._first) // self.mean_step_ticks
        if not self._is_fixed:
            while self.at(k) > instant:
                k -= 1
            while self.at(k + 1) <= instant:
                k += 1
        return k


def terms_of(
    calendar: Calendar, origin: int, offset: Duration, *multiples: tuple[Ticks, Duration]
) -> list[Term]:
    """Returns terms that sum to `calendar.apply(origin, offset + Σ ks·step)`, row by row.

    Each of `multiples` is a pair `(ks, step)`. The caller adds the terms up with `checked_sum` or
    `saturated_sum`, and so chooses what an overflow does.
    """
    ticks: list[Term] = [(offset.ticks, 1), *((ks, step.ticks) for ks, step in multiples)]
    if all(step.is_fixed for _, step in multiples):
        return [(calendar.move(int(origin), offset.months, offset.days), 1), *ticks]
    months = saturated_sum((offset.months, 1), *((ks, step.months) for ks, step in multiples))
    days = saturated_sum((offset.days, 1), *((ks, step.days) for ks, step in multiples))
    # A part that is held at its bound still leads out of range, and on the same side.
    moved = calendar.move_column(
        np.array([origin], np.int64),
        np.clip(months, -MAX_MONTHS, MAX_MONTHS),
        np.clip(days, -MAX_DAYS, MAX_DAYS),
    )
    return [*moved, *ticks]


@dataclass(frozen=True)
class Grid:
    """The endless buckets of one origin and one width, which never overlap and leave no hole.

    Bucket `k` is `[edge(k), edge(k + 1))`.
    """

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
        """Returns the number `k` of the bucket that holds the instant.

        Where a zone skipped a whole day, that day's bucket is empty, and is never the result.
        """
        return self._edges.last_up_to(instant)

    def floor(self, instants: Ticks) -> Ticks:
        """Returns the start of the bucket that holds each instant, as `date_bin` does."""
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
        """Returns the buckets' starts, from the one that holds `first` to the one that holds
        `last`.
        """
        if first > last:
            return np.empty(0, np.int64)
        low, high = self.index_of(first), self.index_of(last)
        if high - low < _FEW_BUCKETS:
            return distinct(np.array([self.edge(k) for k in range(low, high + 1)], np.int64))
        # Counted from the first bucket, since with a tiny width `k` itself may not fit in int64.
        steps = np.arange(high - low + 1, dtype=np.int64)
        edges = Progression(self.calendar, self.origin, self.width * low, self.width)
        return distinct(edges.at_each(steps))

    def count_between(self, first: int, last: int) -> int:
        """Returns the number of buckets from the one that holds `first` to that of `last`.

        Unlike `starts_between`, it includes the empty bucket of a day that the zone skipped.
        """
        return self.index_of(last) - self.index_of(first) + 1 if first <= last else 0

    def _floor_sparse(self, instants: Ticks, low: int, high: int) -> Ticks:
        """Does `floor` for fewer rows than buckets: guesses each row's bucket, and corrects it.

        `low` and `high` are the numbers of the earliest and the latest row's buckets.
        """
        guesses = (instants - float(self.origin)) // float(self._edges.mean_step_ticks)
        ks = np.clip(guesses.astype(np.int64), low, high)
        while (early := (ks < high) & (self.edges(np.minimum(ks + 1, high)) <= instants)).any():
            ks[early] += 1
        starts = self.edges(ks)
        while (late := starts > instants).any():
            ks[late] -= 1
            starts = self.edges(ks)
        return starts


@dataclass(frozen=True, eq=False)
class Buckets:
    """A list of time buckets, which may overlap or leave holes.

    Each is half-open and not empty. Starts ascend strictly and ends never descend, so the buckets
    that hold an instant are always consecutive.
    """

    starts: Ticks
    ends: Ticks

    @staticmethod
    def over(
        calendar: Calendar,
        start: int,
        end: int,
        width: Duration,
        step: Duration | None = None,
        *,
        limit: int,
    ) -> "Buckets":
        """Returns the buckets of `GROUP BY([start, end), width, step)`, none reaching past `end`.

        Raises `LimitError` if there would be more than `limit`.
        """
        step = step_of(calendar, width, step)
        progression = Progression(calendar, start, Duration(), step)
        count = progression.last_up_to(end - 1) + 1 if start < end else 0
        if count > limit:
            raise too_many_buckets(f"{count:,}", limit)
        ks = np.arange(count, dtype=np.int64)
        starts = progression.at_each(ks)
        ends = np.minimum(saturated_sum(*terms_of(calendar, start, width, (ks, step))), end)
        keep = real_buckets(starts, ends, ks)
        return Buckets(starts[keep], ends[keep])

    def __len__(self) -> int:
        return len(self.starts)

    def cuts(self) -> Ticks:
        """Returns every distinct start and end, in order.

        All the instants from one of these up to the next lie in the same buckets.
        """
        return distinct(np.sort(np.concatenate([self.starts, self.ends]), kind="stable"))

    def assign(self, instants: Ticks) -> tuple[Ticks, Ticks]:
        """Pairs each row with each bucket that holds it, as two columns of indexes.

        The pairs are in order of row, and then of bucket.
        """
        first, counts = self._holders(instants)
        rows, ranks = enumerate_runs(counts)
        return rows, first[rows] + ranks

    def count_assignments(self, instants: Ticks) -> Ticks:
        """Returns how many buckets hold each row, to size `assign` before calling it."""
        return self._holders(instants)[1]

    def _holders(self, instants: Ticks) -> tuple[Ticks, Ticks]:
        """Returns, for each instant, the first bucket that may hold it and how many do."""
        ended = np.searchsorted(self.ends, instants, side="right")
        return ended, np.searchsorted(self.starts, instants, side="right") - ended


def step_of(calendar: Calendar, width: Duration, step: Duration | None) -> Duration:
    """Returns the step between buckets, which defaults to the width. Both must be positive."""
    require_positive(width, "A bucket's width", calendar.precision)
    if step is None:
        return width
    require_positive(step, "The step between buckets", calendar.precision)
    return step


def real_buckets(starts: Ticks, ends: Ticks, ks: Ticks) -> Mask:
    """Returns a mask of the buckets to keep.

    It drops an empty bucket, and one that starts at the same instant as the next, as happens where
    a zone skipped a whole day. `ks` numbers the buckets from 0 within each range or window, so that
    the last of one window is not compared with the first of the next.
    """
    keep = starts < ends
    keep[:-1] &= (starts[:-1] != starts[1:]) | (ks[1:] == 0)
    return keep


def enumerate_runs(counts: Ticks) -> tuple[Ticks, Ticks]:
    """Returns every pair `(i, k)` with `0 <= k < counts[i]`, in order, as two columns."""
    owners = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    firsts = np.cumsum(counts) - counts
    return owners, np.arange(len(owners), dtype=np.int64) - firsts[owners]


def too_many_buckets(count: str, limit: int) -> LimitError:
    return LimitError(
        f"The range has {count} buckets, and max_buckets is {limit:,}. "
        "Use wider buckets or a shorter range, or raise max_buckets."
    )

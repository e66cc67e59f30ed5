"""When a continuous query runs, and on which window and buckets.

Durations are summed as vectors and then applied to the boundary once. So a window's end is exactly
a later window's start, whatever months and clock changes lie between.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from kalends.errors import OutOfRangeError, SemanticError
from kalends_common.calendar.buckets import (
    Progression,
    enumerate_runs,
    real_buckets,
    step_of,
    terms_of,
    too_many_buckets,
)
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration, require_positive
from kalends_common.calendar.gregorian import SECONDS_PER_DAY
from kalends_common.calendar.ticks import MAX_TICKS, Ticks, checked, checked_sum, saturated_sum


class ScheduledBuckets(NamedTuple):
    """The buckets of some occurrences, as three columns in order of occurrence and then of time."""

    occurrences: Ticks
    starts: Ticks
    ends: Ticks


@dataclass(frozen=True)
class Schedule:
    """The times at which a continuous query runs, and the window of each run.

    Occurrence `n` executes at `boundary + n·every`. Its window runs from `start_offset` before that
    time to `end_offset` before it. The constructor checks nothing; `check` says whether CREATE
    accepts the durations.
    """

    calendar: Calendar
    boundary: int
    every: Duration
    start_offset: Duration
    end_offset: Duration

    def execution_time(self, n: int) -> int:
        return checked(self._executions.at(n))

    def execution_times(self, ns: Ticks) -> Ticks:
        return self._executions.at_each(ns)

    def window(self, n: int) -> tuple[int, int]:
        """Returns the start and the exclusive end of occurrence `n`'s window."""
        return checked(self.starts.at(n)), checked(self.ends.at(n))

    def windows(self, ns: Ticks) -> tuple[Ticks, Ticks]:
        return self.starts.at_each(ns), self.ends.at_each(ns)

    def timeout_ms(self, n: int) -> int:
        """Returns the time from occurrence `n` until the next, rounded up."""
        ticks = self.execution_time(int(n) + 1) - self.execution_time(n)
        return checked(-(-ticks // self.calendar.precision.ticks_per_ms))

    def timeouts_ms(self, ns: Ticks) -> Ticks:
        following = self.execution_times(checked_sum((ns, 1), (1, 1)))
        ticks = checked_sum((following, 1), (self.execution_times(ns), -1))
        return -(-ticks // self.calendar.precision.ticks_per_ms)

    def lower_bound(self, t: int) -> int:
        """Returns the least `n >= 0` that executes at or after `t`."""
        return max(0, self._executions.last_up_to(int(t) - 1) + 1)

    def last_due(self, now: int) -> int:
        """Returns the greatest `n`, perhaps negative, that executes at or before `now`."""
        return self._executions.last_up_to(now)

    def frontier(self, next_index: int, now_ns: int) -> int:
        """Returns the number of the first occurrence that the scheduler has yet to deal with.

        Every earlier one has run, was discarded, or was due with nobody to run it. The result is
        `next_index`, the query's stored progress, unless that is 0 and the boundary is still ahead.
        Then it is the first occurrence that is not yet due, which may be negative.
        """
        return next_index or min(0, self.last_due(self.calendar.from_nanos(now_ns)) + 1)

    def overlapping(self, a: int, b: int) -> range:
        """Returns the occurrences, negative ones too, whose window overlaps `[a, b)`."""
        if a >= b:
            return range(0)
        return range(self.ends.last_up_to(a) + 1, self.starts.last_up_to(int(b) - 1) + 1)

    def buckets(
        self,
        first_n: int,
        last_n: int,
        interval: Duration,
        step: Duration | None = None,
        *,
        limit: int,
    ) -> ScheduledBuckets:
        """Returns the buckets in the windows of the occurrences `first_n` through `last_n`.

        Each is `interval` wide, but ends with its window. They start `step` apart, which defaults
        to `interval`. Raises `LimitError` if there would be more than `limit`.
        """
        step = step_of(self.calendar, interval, step)
        if last_n - first_n >= limit:
            raise too_many_buckets(f"at least {last_n - first_n + 1:,}", limit)
        ns = np.arange(first_n, last_n + 1, dtype=np.int64)
        window_starts, window_ends = self.windows(ns)
        counts = self._bucket_counts(ns, window_starts, window_ends, step)
        if (total := counts.sum(dtype=np.float64)) > limit:
            raise too_many_buckets(f"{total:,.0f}", limit)
        owners, ks = enumerate_runs(counts.astype(np.int64))
        ns = ns[owners]
        starts = self._bucket_edges(ns, ks, step, Duration())
        ends = np.minimum(self._bucket_edges(ns, ks, step, interval), window_ends[owners])
        keep = real_buckets(starts, ends, ks)
        return ScheduledBuckets(ns[keep], starts[keep], ends[keep])

    def divides_window(self, interval: Duration, step: Duration | None = None) -> bool:
        """Returns whether every window is a whole number of `interval`s, and of `step`s, long.

        It allows for the clock changes that the zone makes today, and not for past ones. So `2h`
        divides `1cd` in UTC, but not in a zone whose days can last 23 or 25 hours.
        """
        return self._fits(step_of(self.calendar, interval, step)) and self._fits(interval)

    def check(self, minimum_every_ticks: int, now: int) -> None:
        """Raises `SemanticError` unless CREATE CONTINUOUS QUERY accepts these durations.

        `every` must be positive and never last less than `minimum_every_ticks`. The offsets must
        not be negative, and `start_offset` must be above `end_offset` and at least `every`. The
        first occurrence from `now` on must fit in a TIMESTAMP.
        """
        self._check_order()
        precision = self.calendar.precision
        every, least = self.every.format(precision), self.every.least_ticks(precision)
        if least > MAX_TICKS:
            raise SemanticError(
                f"EVERY {every} overflows a 64-bit count of {precision.value}. Use a shorter EVERY."
            )
        if least < minimum_every_ticks:
            raise SemanticError(
                f"EVERY {every} can last as little as {Duration(ticks=least).format(precision)}, "
                "and continuous_query_minimum_every_interval is "
                f"{Duration(ticks=minimum_every_ticks).format(precision)}. Use a longer EVERY."
            )
        first = self.lower_bound(now)
        try:
            self.window(first)
            self.timeout_ms(first)
        except OutOfRangeError:
            raise SemanticError(
                f"The first occurrence of EVERY {every} with RANGE "
                f"{self.start_offset.format(precision)} overflows the range of a TIMESTAMP. "
                "Use shorter durations or a nearer BOUNDARY."
            ) from None

    def _check_order(self) -> None:
        precision = self.calendar.precision
        require_positive(self.every, "EVERY", precision)
        every = self.every.format(precision)
        start, end = self.start_offset.format(precision), self.end_offset.format(precision)
        if not (self.start_offset >= Duration() and self.end_offset >= Duration()):
            raise SemanticError(
                f"RANGE {start}, {end} has a negative part. The offsets count back from the "
                "execution time, so write them without a sign."
            )
        if not self.start_offset.comparable_with(self.end_offset):
            raise SemanticError(
                f"RANGE's start offset {start} and end offset {end} are incomparable: "
                f"{_why_incomparable(self.start_offset, self.end_offset)}. "
                "Give the start offset at least as much of each unit as the end offset."
            )
        if not self.start_offset > self.end_offset:
            raise SemanticError(
                f"RANGE's start offset {start} is not greater than its end offset {end}, "
                "so the window is empty. Use a greater start offset."
            )
        if not self.start_offset.comparable_with(self.every):
            raise SemanticError(
                f"RANGE {start} and EVERY {every} are incomparable: "
                f"{_why_incomparable(self.start_offset, self.every)}. Use RANGE {every}."
            )
        if not self.start_offset >= self.every:
            raise SemanticError(
                f"RANGE {start} is less than EVERY {every}, so some rows would be in no window. "
                f"Use RANGE {every} or more."
            )

    @cached_property
    def _executions(self) -> Progression:
        return self._earlier_by(Duration())

    @cached_property
    def starts(self) -> Progression:
        """The start of each occurrence's window."""
        return self._earlier_by(self.start_offset)

    @cached_property
    def ends(self) -> Progression:
        """The exclusive end of each occurrence's window."""
        return self._earlier_by(self.end_offset)

    def _earlier_by(self, offset: Duration) -> Progression:
        require_positive(self.every, "EVERY", self.calendar.precision)
        return Progression(self.calendar, self.boundary, -offset, self.every)

    def _bucket_edges(self, ns: Ticks, ks: Ticks, step: Duration, beyond: Duration) -> Ticks:
        """Returns the instant that lies `beyond` the start of bucket `k` in the window of `n`."""
        offset = beyond - self.start_offset
        return saturated_sum(
            *terms_of(self.calendar, self.boundary, offset, (ns, self.every), (ks, step))
        )

    def _bucket_counts(
        self, ns: Ticks, starts: Ticks, ends: Ticks, step: Duration
    ) -> NDArray[np.uint64]:
        """Returns how many buckets start within each window.

        The counts are unsigned, since a window's length in ticks can exceed int64.
        """
        lengths = (np.maximum(starts, ends) - starts).view(np.uint64)
        mean = Progression(self.calendar, self.boundary, Duration(), step).mean_step_ticks
        whole, rest = np.divmod(lengths, np.uint64(min(mean, 2**64 - 1)))
        if step.is_fixed:
            whole[rest > 0] += 1
            return whole
        # The mean length of a calendar step gives a guess that is out by one or two at most.
        counts = whole.astype(np.int64)
        while (short := self._bucket_edges(ns, counts, step, Duration()) < ends).any():
            counts[short] += 1
        while True:
            last_starts = self._bucket_edges(ns, counts - 1, step, Duration())
            too_many = (counts > 0) & (last_starts >= ends)
            if not too_many.any():
                return counts.view(np.uint64)
            counts[too_many] -= 1

    def _fits(self, part: Duration) -> bool:
        """Returns whether every window is a whole number of `part`s long."""
        window = self.start_offset - self.end_offset
        per_second = self.calendar.precision.ticks_per_second
        day = SECONDS_PER_DAY * per_second
        shift = self.calendar.zone.rules.seasonal_shift * per_second
        if not shift:
            window, part = (Duration(d.months, 0, d.days * day + d.ticks) for d in (window, part))
        if part.is_fixed:
            # Months differ by whole days, and days by the shift: the part must divide those too.
            lengths = (
                window.days * day + window.ticks,
                day if window.months else 0,
                0 if window.is_fixed else shift,
            )
            return all(length % part.ticks == 0 for length in lengths)
        if part == Duration(days=1):
            return not window.ticks
        times = window.months // part.months if part.months else window.days // part.days
        return part * times == window


def _why_incomparable(a: Duration, b: Duration) -> str:
    if a.months != b.months:
        return "a month has 28 to 31 days"
    return "a calendar day has 23 to 25 hours"

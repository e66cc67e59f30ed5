"""The instants `apply(origin, offset + k·step)`: every bucket's edge and every schedule's time.

Each comes from the origin, never from the one before, so a clamped day does not stick. With a
positive step they never decrease; two are equal where a zone skipped a whole day.
"""

import numpy as np

from kalends_common.calendar.calendar import MAX_DAYS, MAX_MONTHS, Calendar
from kalends_common.calendar.duration import Duration
from kalends_common.calendar.gregorian import MEAN_MONTH_SECONDS, SECONDS_PER_DAY
from kalends_common.calendar.ticks import Term, Ticks, checked_sum, saturated_sum


class Progression:
    """The caller has checked that `step` is positive."""

    def __init__(self, calendar: Calendar, origin: int, offset: Duration, step: Duration) -> None:
        self._calendar, self._origin, self._offset, self._step = calendar, int(origin), offset, step
        self._first = calendar.reach(self._origin, offset.months, offset.days) + offset.ticks
        # The mean only says where to start looking; no result depends on it.
        seconds = step.months * MEAN_MONTH_SECONDS + step.days * SECONDS_PER_DAY
        self.mean_step_ticks = seconds * calendar.precision.ticks_per_second + step.ticks

    def at(self, k: int) -> int:
        """Instant `k`, whether or not it is in range."""
        k, offset, step = int(k), self._offset, self._step
        if step.is_fixed:
            return self._first + k * step.ticks
        months, days = offset.months + k * step.months, offset.days + k * step.days
        return self._calendar.reach(self._origin, months, days) + offset.ticks + k * step.ticks

    def at_each(self, ks: Ticks) -> Ticks:
        return checked_sum(*terms_of(self._calendar, self._origin, self._offset, (ks, self._step)))

    def last_up_to(self, instant: int) -> int:
        """The greatest `k` whose instant is at or before this one."""
        k = (int(instant) - self._first) // self.mean_step_ticks
        if not self._step.is_fixed:
            while self.at(k) > instant:
                k -= 1
            while self.at(k + 1) <= instant:
                k += 1
        return k


def terms_of(
    calendar: Calendar, origin: int, offset: Duration, *multiples: tuple[Ticks, Duration]
) -> list[Term]:
    """Terms that sum to `apply(origin, offset + Σ ks·step)`, row by row."""
    ticks: list[Term] = [(offset.ticks, 1), *((ks, step.ticks) for ks, step in multiples)]
    if all(step.is_fixed for _, step in multiples):
        return [(calendar.reach(int(origin), offset.months, offset.days), 1), *ticks]
    months = saturated_sum((offset.months, 1), *((ks, step.months) for ks, step in multiples))
    days = saturated_sum((offset.days, 1), *((ks, step.days) for ks, step in multiples))
    # A part that is held at its bound still leads out of range, and on the same side.
    reached = calendar.reach_column(
        np.array([origin], np.int64),
        np.clip(months, -MAX_MONTHS, MAX_MONTHS),
        np.clip(days, -MAX_DAYS, MAX_DAYS),
    )
    return [*reached, *ticks]

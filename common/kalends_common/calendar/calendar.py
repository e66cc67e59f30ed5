"""A zone and a precision: all that is needed to apply a duration, or to read or write a time.

`reach` is the one definition of applying a duration, in unbounded ints. `reach_column` is its
vectorised twin.
"""

from dataclasses import dataclass
from fractions import Fraction

import numpy as np
import pyarrow as pa

from kalends_common.calendar import literals
from kalends_common.calendar.duration import Duration
from kalends_common.calendar.gregorian import SECONDS_PER_DAY, move_day, move_days
from kalends_common.calendar.ticks import (
    Precision,
    Term,
    Ticks,
    checked,
    checked_sum,
    divide,
    magnitude,
    out_of_range,
)
from kalends_common.calendar.zone import Zone
from kalends_common.columnar.arrays import Mask

# Each is about ten times the widest range of instants, yet leaves a count of seconds within int64.
MAX_MONTHS = 2**36
MAX_DAYS = 2**41

_MONDAY_BEFORE_EPOCH = -3 * SECONDS_PER_DAY


@dataclass(frozen=True, slots=True)
class Calendar:
    zone: Zone
    precision: Precision

    def from_nanos(self, ns: int) -> int:
        """The tick that holds a reading of a nanosecond clock."""
        return checked(ns // self.precision.nanos_per_tick)

    def default_origin(self, width: Duration) -> int:
        """The epoch for a fixed width; else local midnight, on a Monday for whole weeks."""
        if width.is_fixed:
            return 0
        local = _MONDAY_BEFORE_EPOCH if not width.months and width.days % 7 == 0 else 0
        return self.zone.rules.resolve(local) * self.precision.ticks_per_second

    def apply(self, instant: int, duration: Duration) -> int:
        """Add months, then days, on the wall clock; resolve that; then add the fixed ticks."""
        if abs(duration.months) > MAX_MONTHS or abs(duration.days) > MAX_DAYS:
            raise out_of_range()
        return checked(self.reach(int(instant), duration.months, duration.days) + duration.ticks)

    def apply_column(
        self, instants: Ticks, months: int | Ticks, days: int | Ticks, ticks: int | Ticks
    ) -> Ticks:
        if not instants.size:
            return instants
        if magnitude(months) > MAX_MONTHS or magnitude(days) > MAX_DAYS:
            raise out_of_range()
        return checked_sum(*self.reach_column(instants, months, days), (ticks, 1))

    def reach(self, instant: int, months: int, days: int) -> int:
        """Where the calendar parts of a duration lead, whether or not that is in range."""
        if not (months or days):
            return instant
        rules, per_second = self.zone.rules, self.precision.ticks_per_second
        second, fraction = divmod(instant, per_second)
        day, time = divmod(second + rules.offset_at(second), SECONDS_PER_DAY)
        if months:
            day = move_day(day, months)
        return rules.resolve((day + days) * SECONDS_PER_DAY + time) * per_second + fraction

    def reach_column(self, instants: Ticks, months: int | Ticks, days: int | Ticks) -> list[Term]:
        """`reach`, as terms still to be summed, for parts within `MAX_MONTHS` and `MAX_DAYS`."""
        moves = np.asarray((months != 0) | (days != 0))
        if not moves.any():
            return [(instants, 1), (months, 0), (days, 0)]
        rules, per_second = self.zone.rules, self.precision.ticks_per_second
        seconds, fractions = divide(instants, per_second)
        day, time = divide(seconds + rules.offsets_at(seconds), SECONDS_PER_DAY)
        if np.any(months):
            day = move_days(day, months)
        moved = rules.resolve_each((day + days) * SECONDS_PER_DAY + time)
        # A row that does not move keeps its instant, even in the second pass of an overlap.
        return [(np.where(moves, moved, seconds), per_second), (fractions, 1)]

    def to_local(self, instants: Ticks) -> Ticks:
        """What the wall clock shows, as ticks since it showed 1970-01-01 00:00."""
        per_second = self.precision.ticks_per_second
        offsets = self.zone.rules.offsets_at(instants // per_second)
        return checked_sum((instants, 1), (offsets, per_second))

    def resolve(self, local: Ticks, *, later: bool = False) -> Ticks:
        """The instants of wall-clock times: past a gap, and the first pass unless `later`."""
        per_second = self.precision.ticks_per_second
        seconds, fractions = divide(local, per_second)
        resolved = self.zone.rules.resolve_each(seconds, later=later)
        return checked_sum((resolved, per_second), (fractions, 1))

    def classify_local(self, local: Ticks) -> tuple[Mask, Mask]:
        """Which wall-clock times are in a gap, and which in an overlap."""
        return self.zone.rules.classify(local // self.precision.ticks_per_second)

    def parse_exact(self, text: str) -> Fraction:
        """A literal in ticks, however fine or distant, so that comparing with it is exact."""
        return literals.parse_exact(self.zone, self.precision, text)

    def parse(self, text: str) -> int:
        return literals.parse(self.zone, self.precision, text)

    def parse_column(self, texts: pa.StringArray, *, lenient: bool = False) -> pa.Int64Array:
        """NULL stays NULL. A bad value raises as in `parse`, or becomes NULL if `lenient`."""
        return literals.parse_column(self.zone, self.precision, texts, lenient=lenient)

    def format(self, instant: int) -> str:
        return literals.render(self.zone, self.precision, int(instant))

    def format_list(self, instants: list[int]) -> list[str]:
        return literals.render_list(self.zone, self.precision, instants)

    def format_column(self, instants: Ticks) -> pa.StringArray:
        return literals.render_column(self.zone, self.precision, instants)

"""`Calendar`, with which the rest of Kalends applies a duration, and reads or writes a time.

`Calendar.move` is the one definition of adding months and days, in unbounded ints.
`Calendar.move_column` is its vectorised twin.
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
    """A time zone and a precision: all that it takes to give ticks a date and a time of day."""

    zone: Zone
    precision: Precision

    def from_nanos(self, ns: int) -> int:
        """Converts nanoseconds since 1970 to ticks, rounding down."""
        return checked(ns // self.precision.nanos_per_tick)

    def default_origin(self, width: Duration) -> int:
        """Returns the instant from which buckets of this width count, unless a query gives one.

        That is 1970-01-01 00:00 UTC for a fixed width. Otherwise it is local midnight on that date,
        or on the Monday before it for a width of whole calendar weeks.
        """
        if width.is_fixed:
            return 0
        local = _MONDAY_BEFORE_EPOCH if not width.months and width.days % 7 == 0 else 0
        return self.zone.rules.resolve(local) * self.precision.ticks_per_second

    def apply(self, instant: int, duration: Duration) -> int:
        """Adds a duration: months and then days on the wall clock, and then the fixed ticks."""
        if abs(duration.months) > MAX_MONTHS or abs(duration.days) > MAX_DAYS:
            raise out_of_range()
        return checked(self.move(int(instant), duration.months, duration.days) + duration.ticks)

    def apply_column(
        self, instants: Ticks, months: int | Ticks, days: int | Ticks, ticks: int | Ticks
    ) -> Ticks:
        """Adds a duration to each instant. Each part is one number, or a column of them."""
        if not instants.size:
            return instants
        if magnitude(months) > MAX_MONTHS or magnitude(days) > MAX_DAYS:
            raise out_of_range()
        return checked_sum(*self.move_column(instants, months, days), (ticks, 1))

    def move(self, instant: int, months: int, days: int) -> int:
        """Adds months and days on the wall clock. The result may be outside int64."""
        if not (months or days):
            return instant
        rules, per_second = self.zone.rules, self.precision.ticks_per_second
        second, fraction = divmod(instant, per_second)
        day, time = divmod(second + rules.offset_at(second), SECONDS_PER_DAY)
        if months:
            day = move_day(day, months)
        return rules.resolve((day + days) * SECONDS_PER_DAY + time) * per_second + fraction

    def move_column(self, instants: Ticks, months: int | Ticks, days: int | Ticks) -> list[Term]:
        """Does `move` for a column, and returns the result as terms for `checked_sum` or the like.

        The result may be outside int64, so the caller's sum decides what an overflow does. `months`
        and `days` must be within `MAX_MONTHS` and `MAX_DAYS`.
        """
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
        """Returns what the wall clock shows at each instant, in ticks since 1970-01-01 00:00."""
        per_second = self.precision.ticks_per_second
        offsets = self.zone.rules.offsets_at(instants // per_second)
        return checked_sum((instants, 1), (offsets, per_second))

    def resolve(self, local: Ticks, *, later: bool = False) -> Ticks:
        """Returns the instants of wall-clock times, which are in ticks as `to_local` gives them.

        A time that the clocks skipped moves later by the length of the skip. A time that happened
        twice is the first of the two, unless `later`.
        """
        per_second = self.precision.ticks_per_second
        seconds, fractions = divide(local, per_second)
        resolved = self.zone.rules.resolve_each(seconds, later=later)
        return checked_sum((resolved, per_second), (fractions, 1))

    def classify_local(self, local: Ticks) -> tuple[Mask, Mask]:
        """Returns masks of the wall-clock times that never happened, and that happened twice."""
        return self.zone.rules.classify(local // self.precision.ticks_per_second)

    def parse_exact(self, text: str) -> Fraction:
        """Reads a timestamp literal as an exact number of ticks, to compare instants with.

        Unlike that of `parse`, the result may lie between two ticks, or outside int64.
        """
        return literals.parse_exact(self.zone, self.precision, text)

    def parse(self, text: str) -> int:
        """Reads a timestamp literal as an instant. One without an offset is local to the zone."""
        return literals.parse(self.zone, self.precision, text)

    def parse_column(self, texts: pa.StringArray, *, lenient: bool = False) -> pa.Int64Array:
        """Reads literals. NULL stays NULL, and a bad one raises, or becomes NULL if `lenient`."""
        return literals.parse_column(self.zone, self.precision, texts, lenient=lenient)

    def format(self, instant: int) -> str:
        """Writes an instant as RFC 3339, with the zone's offset."""
        return literals.render(self.zone, self.precision, int(instant))

    def offsets_to_write(self, instants: Ticks) -> Ticks:
        """Returns the offsets that the kernel's columns of timestamps take."""
        return literals.offsets_to_write(self.zone, self.precision, instants)

    def format_column(self, instants: Ticks) -> pa.StringArray:
        return literals.render_column(self.zone, self.precision, instants)

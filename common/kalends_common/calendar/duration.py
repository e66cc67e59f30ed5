"""A duration: a vector of calendar months, calendar days and fixed ticks.

The parts never convert into one another, so durations are only partly ordered. They are unbounded
ints: the range is checked on the instant that a duration leads to.
"""

from dataclasses import dataclass

from kalends.errors import SemanticError
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS, Precision


@dataclass(frozen=True, slots=True)
class Duration:
    months: int = 0
    days: int = 0
    ticks: int = 0

    def __add__(self, other: "Duration") -> "Duration":
        return Duration(
            self.months + other.months, self.days + other.days, self.ticks + other.ticks
        )

    def __sub__(self, other: "Duration") -> "Duration":
        return self + -other

    def __neg__(self) -> "Duration":
        return Duration(-self.months, -self.days, -self.ticks)

    def __mul__(self, factor: int) -> "Duration":
        factor = int(factor)  # a NumPy integer would wrap
        return Duration(self.months * factor, self.days * factor, self.ticks * factor)

    __rmul__ = __mul__

    def __bool__(self) -> bool:
        return bool(self.months or self.days or self.ticks)

    def __ge__(self, other: "Duration") -> bool:
        return self.months >= other.months and self.days >= other.days and self.ticks >= other.ticks

    def __gt__(self, other: "Duration") -> bool:
        return self >= other and self != other

    def comparable_with(self, other: "Duration") -> bool:
        return self >= other or other >= self

    @property
    def is_fixed(self) -> bool:
        return not (self.months or self.days)

    @property
    def is_positive(self) -> bool:
        """No part is negative, and some part is not zero."""
        return min(self.months, self.days, self.ticks) >= 0 and bool(self)

    def least_ticks(self, precision: Precision) -> int:
        """The least time that this can last, allowing for short months and clock changes."""
        if self.is_fixed:
            return self.ticks
        hours = 24 * (28 * self.months + self.days) - (36 if self.months else 12)
        return hours * 3_600 * precision.ticks_per_second + self.ticks

    def format(self, precision: Precision) -> str:
        """The literal, largest unit first. A sign holds until the next: `-1mo3d`, `1mo-3d`."""
        counts = [(self.months, "mo"), (self.days, "cd")]
        nanos = abs(self.ticks) * precision.nanos_per_tick
        for unit, length in FIXED_UNIT_NANOS.items():
            if unit != "w":  # 30d reads better than 4w2d
                count, nanos = divmod(nanos, length)
                counts.append((count if self.ticks > 0 else -count, unit))
        text, negative = "", False
        for count, unit in counts:
            if count:
                if (count < 0) != negative:
                    negative = not negative
                    text += "-" if negative else "+"
                text += f"{abs(count)}{unit}"
        return text or "0s"


def require_positive(duration: Duration, role: str, precision: Precision) -> None:
    if not duration.is_positive:
        raise SemanticError(
            f"{role} must be positive, and {duration.format(precision)} is not. "
            "Use a duration such as 1h or 1mo."
        )

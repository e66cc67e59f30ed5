"""Durations, the names of their units, and the two ways to write them.

A duration is a vector of calendar months, calendar days and fixed ticks. The parts never convert
into one another, so durations are only partly ordered. They are unbounded ints: the range is
checked on the instant that a duration leads to.

Literals (`1mo3d`) and standard SQL intervals (`'1 day 02:30:00'`) are both read exactly.
"""

import re
from dataclasses import dataclass
from fractions import Fraction

from kalends.errors import OutOfRangeError, SemanticError, SqlSyntaxError
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS, MAX_TICKS, MIN_TICKS, Precision

_SPELLINGS = {
    "century": "centuries",
    "decade": "decades",
    "year": "years yr yrs y",
    "quarter": "quarters",
    "month": "months mon mons mo",
    "week": "weeks w cw",
    "day": "days d cd",
    "hour": "hours hr hrs h",
    "minute": "minutes min mins m",
    "second": "seconds sec secs s",
    "millisecond": "milliseconds msec msecs ms",
    "microsecond": "microseconds usec usecs us",
    "nanosecond": "nanoseconds nsec nsecs ns",
}
_UNITS = {word: unit for unit, words in _SPELLINGS.items() for word in (unit, *words.split())}

UNIT_MONTHS = {"century": 1_200, "decade": 120, "year": 12, "quarter": 3, "month": 1}
UNIT_DAYS = {"week": 7, "day": 1}
UNIT_NANOS = {
    "hour": 3_600 * 10**9,
    "minute": 60 * 10**9,
    "second": 10**9,
    "millisecond": 10**6,
    "microsecond": 10**3,
    "nanosecond": 1,
}

_MONTH_UNITS = {"mo": 1, "y": 12}
_DAY_UNITS = {"cd": 1, "cw": 7}
_UNIT_FOR_WORD = {
    "year": "y",
    "month": "mo",
    "week": "cw (calendar weeks) or w (168 hours)",
    "day": "cd (calendar days) or d (24 hours)",
    "hour": "h",
    "minute": "m",
    "second": "s",
    "millisecond": "ms",
    "microsecond": "us",
    "nanosecond": "ns",
}
_MAX_NUMBER_LENGTH = 64

_LITERAL_TERM = re.compile(r"([+-]?)([0-9]+)([A-Za-z]+)")
_LITERAL = re.compile(rf"(?:{_LITERAL_TERM.pattern})+")
_NUMBER = r"[0-9]+(?:\.[0-9]*)?|\.[0-9]+"
_INTERVAL_TERM = re.compile(
    r"(?P<blank>\s*)(?:(?P<sign>[+-])\s*)?(?:"
    r"(?P<hours>[0-9]+):(?P<minutes>[0-5][0-9])(?::(?P<seconds>[0-5][0-9](?:\.[0-9]+)?))?(?!\S)"
    rf"|(?P<count>{_NUMBER})\s*(?P<unit>[A-Za-z]+))"
)

_MOST_HOURS_REPEATED = 2
"""The most that any zone's clocks go back with the seasons."""


@dataclass(frozen=True, slots=True)
class Duration:
    """A length of time in calendar months, calendar days and fixed ticks.

    One duration is at least another only if each of its parts is, so `1mo` and `30d` are
    incomparable.
    """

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
        """True if the duration has no calendar part, and so always lasts equally long."""
        return not (self.months or self.days)

    @property
    def is_positive(self) -> bool:
        """True if no part is negative, and some part is not zero."""
        return min(self.months, self.days, self.ticks) >= 0 and bool(self)

    def least_ticks(self, precision: Precision) -> int:
        """Returns a lower bound on the duration's length, whatever instant it is applied to.

        It is exact for a fixed duration. Otherwise it counts a month as 28 days, and leaves a
        margin for clock changes.
        """
        if self.is_fixed:
            return self.ticks
        # A month has at least 28 days, and the margin covers any change of the clocks.
        hours = 24 * (28 * self.months + self.days) - (36 if self.months else 12)
        return hours * 3_600 * precision.ticks_per_second + self.ticks

    def most_ticks(self, precision: Precision) -> int:
        """Returns an upper bound on the duration's length, whatever instant it is applied to.

        It is exact for a fixed duration. Otherwise it counts a month as 31 days, and leaves a
        margin for clock changes.
        """
        if self.is_fixed:
            return self.ticks
        hours = 24 * (31 * self.months + self.days) + _MOST_HOURS_REPEATED
        return hours * 3_600 * precision.ticks_per_second + self.ticks

    def format(self, precision: Precision) -> str:
        """Returns the duration's literal, largest unit first.

        A sign applies to every term up to the next sign. So both terms of `-1mo3d` are negative,
        and only the second of `1mo-3d`.
        """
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
    """Refuses a duration that is not positive. `role` names it in the message."""
    if not duration.is_positive:
        raise SemanticError(
            f"{role} must be positive, and {duration.format(precision)} is not. "
            "Use a duration such as 1h or 1mo."
        )


def unit_name(word: str) -> str:
    """Returns a unit's singular name, as `hour` for `HRS`. Any other word is put in lower case.

    INTERVAL, `date_trunc` and `extract` all read their units with this, so they spell them alike.
    """
    word = word.strip().lower()
    return _UNITS.get(word, word)


def parse_duration(text: str, precision: Precision) -> Duration:
    """Reads a literal such as `1mo3d`.

    A sign applies to every term up to the next sign, so both terms of `-1mo3d` are negative.
    """
    if not _LITERAL.fullmatch(text.strip()):
        raise SqlSyntaxError(
            f"{text!r} is not a duration. Write whole numbers and units without spaces, "
            "such as 1h30m or 1mo3d."
        )
    months = days = nanos = 0
    sign = "+"
    for own_sign, digits, word in _LITERAL_TERM.findall(text):
        _refuse_capital_m(digits, word, text)
        sign = own_sign or sign
        count, unit = int(_number(digits, text)) * (-1 if sign == "-" else 1), word.lower()
        if unit in _MONTH_UNITS:
            months += count * _MONTH_UNITS[unit]
        elif unit in _DAY_UNITS:
            days += count * _DAY_UNITS[unit]
        elif unit in FIXED_UNIT_NANOS:
            nanos += count * FIXED_UNIT_NANOS[unit]
        else:
            remedy = _UNIT_FOR_WORD.get(
                unit_name(unit), "ns, us, ms, s, m, h, d, w, cd, cw, mo or y"
            )
            raise SqlSyntaxError(f"Unknown unit {word!r} in the duration {text}. Use {remedy}.")
    return _duration(text, months, days, Fraction(nanos), precision)


def parse_interval(text: str, precision: Precision) -> Duration:
    """Reads the text of an INTERVAL. As in PostgreSQL, its days and weeks are calendar days."""
    months = days = nanos = Fraction(0)
    terms, at, sign = text.strip(), 0, 1
    while at == 0 or at < len(terms):
        term = _INTERVAL_TERM.match(terms, at)
        if not term:
            raise SqlSyntaxError(
                f"Cannot read the interval {text!r}. Write numbers and units, "
                "such as '3 days', '1 year 2 months' or '1 day 02:30:00'."
            )
        at = term.end()
        # Each term has its own sign, but '-1h30m' is one term, as it is in a duration literal.
        if term["sign"] or term["blank"]:
            sign = -1 if term["sign"] == "-" else 1
        if term["hours"]:
            for part in ("hour", "minute", "second"):
                nanos += sign * _number(term[f"{part}s"] or "0", text) * UNIT_NANOS[part]
            continue
        _refuse_capital_m(term["count"], term["unit"], text)
        count, unit = sign * _number(term["count"], text), unit_name(term["unit"])
        if unit in UNIT_MONTHS:
            months += count * UNIT_MONTHS[unit]
        elif unit in UNIT_DAYS:
            days += count * UNIT_DAYS[unit]
        elif unit in UNIT_NANOS:
            nanos += count * UNIT_NANOS[unit]
        else:
            raise SqlSyntaxError(
                f"Unknown unit {term['unit']!r} in the interval {text!r}. "
                f"Use one of {', '.join([*UNIT_MONTHS, *UNIT_DAYS, *UNIT_NANOS])}."
            )
    if months.denominator != 1:
        raise SemanticError(
            f"The interval {text!r} has a fraction of a month, and a month has no fixed length. "
            "Use whole months and days."
        )
    nanos += (days - int(days)) * FIXED_UNIT_NANOS["d"]
    return _duration(text, int(months), int(days), nanos, precision)


def _refuse_capital_m(count: str, unit: str, text: str) -> None:
    """Raises if the unit is `M`, which some systems read as a month and others as a minute.

    Either guess could lose rows, as a ttl of minutes that was meant as months would.
    """
    if unit == "M":
        raise SemanticError(
            f"The unit M in the duration {text} could mean minutes or months. "
            f"Use m for minutes or mo for months, as in {count}m or {count}mo."
        )


def _number(digits: str, text: str) -> Fraction:
    if len(digits) > _MAX_NUMBER_LENGTH:
        raise _too_long(text)
    return Fraction(digits)


def _duration(text: str, months: int, days: int, nanos: Fraction, precision: Precision) -> Duration:
    ticks = nanos / precision.nanos_per_tick
    if ticks.denominator != 1:
        raise SemanticError(
            f"The duration {text} is finer than the database's precision, {precision.value}. "
            f"Use a whole number of {precision.value}."
        )
    if not all(MIN_TICKS <= part <= MAX_TICKS for part in (months, days, ticks)):
        raise _too_long(text)
    return Duration(months, days, int(ticks))


def _too_long(text: str) -> OutOfRangeError:
    return OutOfRangeError(
        f"The duration {text[:_MAX_NUMBER_LENGTH]} does not fit in 64 bits. Use a shorter one."
    )

"""Reads duration literals (`1mo3d`) and standard SQL intervals (`'1 day 02:30:00'`), exactly."""

import re
from fractions import Fraction

from kalends.errors import OutOfRangeError, SemanticError, SqlSyntaxError
from kalends_common.calendar.duration import Duration
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS, MAX_TICKS, MIN_TICKS, Precision
from kalends_common.calendar.unit_names import UNIT_DAYS, UNIT_MONTHS, UNIT_NANOS, unit_name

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


def parse_duration(text: str, precision: Precision) -> Duration:
    """A duration literal. A sign holds until the next one, as `Duration.format` writes it."""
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
    """The text of an INTERVAL. As in PostgreSQL, days and weeks are calendar days."""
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
    """Some systems read `M` as a month and others as a minute, so either guess could lose rows."""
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

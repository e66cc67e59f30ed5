"""The fields of instants on a zone's wall clock, with DuckDB's names and meanings: `extract`."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kalends.errors import SemanticError
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.gregorian import (
    EPOCH_WEEKDAY,
    EPOCH_YEAR,
    SECONDS_PER_DAY,
    first_days,
    months_of,
)
from kalends_common.calendar.ticks import Ticks, divide
from kalends_common.calendar.unit_names import unit_name


class Fields:
    """One column's fields. What several of them share is computed once."""

    def __init__(self, calendar: Calendar, instants: Ticks) -> None:
        self.calendar = calendar
        seconds, fractions = divide(instants, calendar.precision.ticks_per_second)
        self.nanos = fractions * calendar.precision.nanos_per_tick
        self.offsets = calendar.zone.rules.offsets_at(seconds)
        self.days, self.times = divide(seconds + self.offsets, SECONDS_PER_DAY)

    def __getitem__(self, name: str) -> Ticks:
        return _FIELDS[name](self)

    @cached_property
    def months(self) -> Ticks:
        return months_of(self.days)

    @cached_property
    def thursdays(self) -> Ticks:
        """An ISO week belongs to the year that its Thursday is in."""
        return self.days + 4 - self["isodow"]


def _days_into_year(days: Ticks) -> Ticks:
    return days - first_days(months_of(days) // 12 * 12)


def _centuries(years: Ticks) -> Ticks:
    """There is no century 0: the first begins with year 1, and year 0 ends century -1."""
    return np.where(years > 0, (years + 99) // 100, -(-years // 100) - 1)


_FIELDS: dict[str, Callable[[Fields], Ticks]] = {
    "century": lambda f: _centuries(f["year"]),
    "decade": lambda f: np.sign(f["year"]) * (np.abs(f["year"]) // 10),
    "year": lambda f: EPOCH_YEAR + f.months // 12,
    "isoyear": lambda f: EPOCH_YEAR + months_of(f.thursdays) // 12,
    "quarter": lambda f: f.months % 12 // 3 + 1,
    "month": lambda f: f.months % 12 + 1,
    "week": lambda f: _days_into_year(f.thursdays) // 7 + 1,
    "day": lambda f: f.days - first_days(f.months) + 1,
    "doy": lambda f: _days_into_year(f.days) + 1,
    "dow": lambda f: (f.days + EPOCH_WEEKDAY) % 7,
    "isodow": lambda f: (f.days + EPOCH_WEEKDAY - 1) % 7 + 1,
    "hour": lambda f: f.times // 3_600,
    "minute": lambda f: f.times // 60 % 60,
    "second": lambda f: f.times % 60,
    "millisecond": lambda f: f["second"] * 10**3 + f.nanos // 10**6,
    "microsecond": lambda f: f["second"] * 10**6 + f.nanos // 10**3,
    "nanosecond": lambda f: f["second"] * 10**9 + f.nanos,
    "timezone": lambda f: f.offsets,
}
_ALIASES = {
    "dayofmonth": "day",
    "dayofweek": "dow",
    "weekday": "dow",
    "dayofyear": "doy",
    "weekofyear": "week",
}


def extract(calendar: Calendar, field: str, instants: Ticks) -> NDArray[Any]:
    """A field as int64, or `epoch` as float64 seconds."""
    name = unit_name(field)
    name = _ALIASES.get(name, name)
    if name == "epoch":
        # Split first, so that whole seconds are exact although the ticks exceed 53 bits.
        seconds, fractions = divide(instants, calendar.precision.ticks_per_second)
        return seconds + fractions / calendar.precision.ticks_per_second
    if name not in _FIELDS:
        raise SemanticError(
            f"extract has no field {field!r}. Use one of {', '.join(_FIELDS)} or epoch."
        )
    return Fields(calendar, instants)[name]

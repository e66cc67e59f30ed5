"""SQL's functions of dates: `extract`, `to_date`, `date_trunc` and `date_diff`.

Fields are those of a zone's wall clock, with DuckDB's names and meanings.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends.errors import OutOfRangeError, SemanticError
from kalends_common.calendar.buckets import Grid
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import UNIT_DAYS, UNIT_MONTHS, UNIT_NANOS, Duration, unit_name
from kalends_common.calendar.gregorian import (
    EPOCH_WEEKDAY,
    EPOCH_YEAR,
    SECONDS_PER_DAY,
    first_days,
    months_of,
)
from kalends_common.calendar.literals import render_dates
from kalends_common.calendar.ticks import (
    MAX_TICKS,
    MIN_TICKS,
    Precision,
    Ticks,
    checked_sum,
    divide,
    wide_sum,
)
from kalends_common.columnar.arrays import Mask

_ALIASES = {
    "dayofmonth": "day",
    "dayofweek": "dow",
    "weekday": "dow",
    "dayofyear": "doy",
    "weekofyear": "week",
}

_WIDTHS = {unit: Duration(months=UNIT_MONTHS[unit]) for unit in ("year", "quarter", "month")}
_WIDTHS |= {unit: Duration(days=days) for unit, days in UNIT_DAYS.items()}


class Fields:
    """The calendar fields of a column of instants, by name, as in `fields["year"]`.

    What several fields share is computed once.
    """

    def __init__(self, calendar: Calendar, instants: Ticks) -> None:
        self.calendar = calendar
        seconds, fractions = divide(instants, calendar.precision.ticks_per_second)
        self.nanos = fractions * calendar.precision.nanos_per_tick
        self.offsets = calendar.zone.rules.offsets_at(seconds)
        self.days, self.times = divide(seconds + self.offsets, SECONDS_PER_DAY)

    def __len__(self) -> int:
        return len(self.days)

    def __getitem__(self, name: str) -> Ticks:
        return _FIELDS[name](self)

    @cached_property
    def months(self) -> Ticks:
        """Each instant's month, counted from January 1970."""
        return months_of(self.days)

    @cached_property
    def thursdays(self) -> Ticks:
        """The Thursday of each instant's week, in days since 1970.

        An ISO week belongs to that Thursday's year.
        """
        return self.days + 4 - self["isodow"]


def _days_into_year(days: Ticks) -> Ticks:
    return days - first_days(months_of(days) // 12 * 12)


def _centuries(years: Ticks) -> Ticks:
    """Returns each year's century.

    There is no century 0: the years 1 to 100 are century 1, and -99 to 0 are century -1.
    """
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


def extract(calendar: Calendar, field: str, instants: Ticks) -> NDArray[Any]:
    """Returns a field of each instant as int64, or the field `epoch` as float64 seconds."""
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


def to_date(calendar: Calendar, instants: Ticks) -> pa.StringArray:
    """Returns each instant's local date, as `yyyy-MM-dd`."""
    return render_dates(Fields(calendar, instants).days)


def truncation_width(unit: str) -> Duration | None:
    """Returns the duration of a calendar unit: a year, quarter, month, week or day.

    `date_bin` with that width equals `date_trunc` with the unit. Any other unit gives None.
    """
    return _WIDTHS.get(unit_name(unit))


def truncate(calendar: Calendar, unit: str, instants: Ticks) -> Ticks:
    """Computes `date_trunc`.

    For a unit under a day, each instant keeps its own offset from UTC. So when the clocks go back,
    the two passes through the repeated hour have different results.
    """
    if width := truncation_width(unit):
        return Grid(calendar, calendar.default_origin(width), width).floor(instants)
    nanos = UNIT_NANOS.get(unit_name(unit))
    if nanos is None:
        raise SemanticError(
            f"date_trunc has no unit {unit!r}. Use one of {', '.join([*_WIDTHS, *UNIT_NANOS])}."
        )
    per_second = calendar.precision.ticks_per_second
    length = max(1, nanos // calendar.precision.nanos_per_tick)
    offsets = calendar.zone.rules.offsets_at(instants // per_second)
    _, past = divide(divide(instants, length)[1] + offsets * per_second, length)
    return checked_sum((instants, 1), (past, -1))


def count_units(calendar: Calendar, unit: str, starts: Ticks, ends: Ticks) -> Ticks:
    """Computes `date_diff`: how many whole units lie from each start to its end.

    That is the most that can be added to the start without passing the end. It is negative if the
    end is earlier.
    """
    width = truncation_width(unit)
    if width is None:
        return elapsed_units(calendar.precision, unit, starts, ends)
    signs = np.where(ends < starts, -1, 1)

    def passes(counts: Ticks) -> Mask:
        steps = signs * counts
        terms = calendar.move_column(starts, steps * width.months, steps * width.days)
        reached, excess = wide_sum(*terms)
        is_beyond = np.where(signs < 0, reached < ends, reached > ends)
        return is_beyond if excess is None else is_beyond | (excess != 0)

    # The local dates give a guess that is a step or two from the answer.
    first, last = Fields(calendar, starts), Fields(calendar, ends)
    apart = last.months - first.months if width.months else last.days - first.days
    counts: Ticks = np.abs(apart) // (width.months or width.days)
    while (too_many := passes(counts)).any():
        counts[too_many] -= 1
    while (too_few := ~passes(counts + 1)).any():
        counts[too_few] += 1
    return signs * counts


def elapsed_units(precision: Precision, unit: str, start: int | Ticks, end: int | Ticks) -> Ticks:
    """Returns the whole fixed units from `start` to `end`, rounded toward zero."""
    name = unit_name(unit)
    if name not in UNIT_NANOS:
        raise SemanticError(
            f"date_diff has no unit {unit!r}. Use one of {', '.join([*_WIDTHS, *UNIT_NANOS])}."
        )
    starts, ends = (np.atleast_1d(np.asarray(side, np.int64)) for side in (start, end))
    # Unsigned, because the distance between two instants can exceed int64.
    distances = (np.maximum(starts, ends) - np.minimum(starts, ends)).view(np.uint64)
    ticks_per_unit = max(1, UNIT_NANOS[name] // precision.nanos_per_tick)
    units_per_tick = max(1, precision.nanos_per_tick // UNIT_NANOS[name])
    counts = distances // np.uint64(ticks_per_unit)
    backward = ends < starts
    most = np.where(backward, np.uint64(-MIN_TICKS), np.uint64(MAX_TICKS))
    if (counts > most // np.uint64(units_per_tick)).any():
        raise OutOfRangeError(
            f"The number of {name}s between the two times does not fit in 64 bits. "
            "Use a coarser unit."
        )
    units = counts.view(np.int64) * units_per_tick
    return np.where(backward, -units, units)

"""The proleptic Gregorian calendar, for any year. Year 0 is 1 BC.

Days count from 1970-01-01 and months from January 1970. The calendar repeats every 400 years,
weekdays included, so a table of one cycle serves every date. Plural names take columns.
"""

from bisect import bisect_right

import numpy as np

from kalends_common.calendar.ticks import Ticks, divide

EPOCH_YEAR = 1970
EPOCH_WEEKDAY = 4
"""1970-01-01 was a Thursday; Sunday is 0."""

SECONDS_PER_DAY = 86_400
CYCLE_YEARS = 400
CYCLE_MONTHS = 12 * CYCLE_YEARS
CYCLE_DAYS = 146_097
CYCLE_SECONDS = CYCLE_DAYS * SECONDS_PER_DAY
MEAN_MONTH_SECONDS = CYCLE_SECONDS // CYCLE_MONTHS

MONTH_NAMES = (
    "January",
    "February",
    "March",
    "April",
    "May",
    "June",
    "July",
    "August",
    "September",
    "October",
    "November",
    "December",
)
WEEKDAY_NAMES = ("Sunday", "Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")

_FIRST_DAYS = np.arange(CYCLE_MONTHS + 1).astype("M8[M]").astype("M8[D]").astype(np.int64)
_FIRST_DAY_LIST: list[int] = _FIRST_DAYS.tolist()
_MONTH_OF_DAY = np.repeat(np.arange(CYCLE_MONTHS, dtype=np.int16), np.diff(_FIRST_DAYS))


def first_day(month: int) -> int:
    """Returns the first day of a month. Both count from 0 at the start of 1970."""
    cycles, within = divmod(month, CYCLE_MONTHS)
    return cycles * CYCLE_DAYS + _FIRST_DAY_LIST[within]


def first_days(months: Ticks) -> Ticks:
    cycles, within = divide(months, CYCLE_MONTHS)
    return cycles * CYCLE_DAYS + _FIRST_DAYS[within]


def month_of(day: int) -> int:
    """Returns the month that holds a day. Both count from 0 at the start of 1970."""
    cycles, within = divmod(day, CYCLE_DAYS)
    return cycles * CYCLE_MONTHS + bisect_right(_FIRST_DAY_LIST, within) - 1


def months_of(days: Ticks) -> Ticks:
    cycles, within = divide(days, CYCLE_DAYS)
    return cycles * CYCLE_MONTHS + _MONTH_OF_DAY[within]


def move_day(day: int, months: int) -> int:
    """Returns the same day of the month `months` later, or that month's last if it is shorter."""
    month = month_of(day)
    target = month + months
    return min(first_day(target) + day - first_day(month), first_day(target + 1) - 1)


def move_days(days: Ticks, months: int | Ticks) -> Ticks:
    month = months_of(days)
    target = month + months
    return np.minimum(first_days(target) + (days - first_days(month)), first_days(target + 1) - 1)

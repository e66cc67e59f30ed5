"""Reads the usual spellings of a date and a time of day, such as `31 Jan 2024 11:30 pm`.

The expressions here share one set of named groups, which `Captures` turns into numbers.
"""

import enum
import re
from contextlib import suppress
from datetime import date
from functools import lru_cache
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_cli.importing.cells import matches
from kalends_common.calendar import UTC, Calendar, Precision, Ticks
from kalends_common.calendar.captures import Captures
from kalends_common.calendar.gregorian import MONTH_NAMES, SECONDS_PER_DAY, WEEKDAY_NAMES
from kalends_common.calendar.ticks import MAX_TICKS
from kalends_common.columnar.arrays import Mask, mask_of, numbers_of

_Years = TypeVar("_Years", int, Ticks)


def _names(names: tuple[str, ...]) -> str:
    return "|".join([*names, *(name[:3] for name in names)])


DAY, MONTH, YEAR = r"(?P<day>\d\d?)", r"(?P<month>\d\d?)", r"(?P<year>\d{4}|\d\d)"
MONTH_NAME = rf"(?P<month_name>{_names(MONTH_NAMES)}|Sept)\.?"
WEEKDAY = rf"(?:{_names(WEEKDAY_NAMES)})\.?"
HOUR, MINUTE, SECOND = r"(?P<hour>\d\d?)", r"(?P<minute>\d\d)", r"(?P<second>\d\d)"
FRACTION, AM_PM = r"(?P<fraction>\d{1,40})", r"(?P<half>[ap])\.?m\.?"
OFFSET = (
    r"(?P<offset>z|utc|gmt|(?:utc|gmt)?(?P<offset_sign>[+-])(?P<offset_hour>2[0-3]|[01]?\d)"
    r"(?::?(?P<offset_minute>[0-5]\d))?)"
)
TIME_OF_DAY = rf"{HOUR}:{MINUTE}(?::{SECOND}(?:[.,]{FRACTION})?)?(?:\pZ?{AM_PM})?(?: ?{OFFSET})?"
AND_TIME_OF_DAY = rf"(?:(?:t|,?\pZ+|_| - | at ){TIME_OF_DAY})?"
COMPACT = (
    r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)"
    rf"(?:[t _]?(?P<hour>[0-2]\d):?{MINUTE}(?::?{SECOND})?{OFFSET}?)?"
)
"""Matches a date without separators, and perhaps a time, as in `20240131T2330`."""
SPAN = r".* \d\d?:\d\d-\d\d?:\d\d"
"""Matches `2024-01-31 01:00-02:00`, which may be a span of time or a time with an offset."""


class DateOrder(enum.Enum):
    """The order of the three numbers in a date whose first number has at most two digits."""

    DAY_FIRST = rf"{DAY}[-./]{MONTH}[-./]{YEAR}"
    MONTH_FIRST = rf"{MONTH}[-./]{DAY}[-./]{YEAR}"
    YEAR_FIRST = r"(?P<year>\d\d)[-./](?P<month>\d\d)[-./](?P<day>\d\d)"

    @property
    def word(self) -> str:
        """The order as `--time-format` names it, such as `day-first`."""
        return self.name.lower().replace("_", "-")


_UNAMBIGUOUS = (
    rf"(?P<year>\d{{4}})[-./]{MONTH}[-./]{DAY}",
    rf"(?:{WEEKDAY},? )?{DAY}(?:st|nd|rd|th|\.)?[-/ ]?{MONTH_NAME},?[-/ ]?{YEAR}",
    rf"(?:{WEEKDAY},? )?{MONTH_NAME}[-/ ]{DAY}(?:st|nd|rd|th)?,?[-/ ]{YEAR}",
    rf"(?P<year>\d{{4}})[-/ ]{MONTH_NAME}[-/ ]{DAY}",
)
ANY_DATE = "|".join([*_UNAMBIGUOUS, DateOrder.DAY_FIRST.value])
NUMERIC_CHARACTERS = len("31.12.2024")
"""The most characters that a date in a `DateOrder` can have."""

_ISO_OFFSET = r":\d\d(?:\.\d+)? ?(?i:z|utc|[+-][\d:]+)\s*$"
_LAST_TWO_DIGIT_YEAR = 2068  # as in POSIX


class WallClock(NamedTuple):
    """Times as they were written, before any zone is applied to those without an offset."""

    ticks: Ticks
    """Each time as ticks since 1970: as if in UTC if it has no offset, and else its true instant.
    """
    is_local: Mask
    """Which times have no offset."""
    failed: Mask
    """Which texts are no time. The other fields mean nothing for those."""


@lru_cache(maxsize=1 << 14)
def meanings(text: str) -> dict[DateOrder, date]:
    """Returns the date that begins a text such as `01/02/03`, in each order that can read it."""
    found = {}
    for order in DateOrder:
        if match := re.match(order.value + r"(?!\d)", text, re.ASCII):
            year = int(match["year"])
            if len(match["year"]) == 2:
                year = _full_year(year)
            with suppress(ValueError):
                found[order] = date(year, int(match["month"]), int(match["day"]))
    return found


def read(
    texts: pa.StringArray, precision: Precision, order: DateOrder | None, pattern: str | None
) -> WallClock:
    """Reads texts as dates and times, by the regular expression `pattern` or by a usual spelling.

    `pattern` is tried first. `order` says how to read a date such as `01/02/03`, which fails if it
    is None.
    """
    count = len(texts)
    clock = WallClock(np.zeros(count, np.int64), np.ones(count, np.bool_), np.ones(count, np.bool_))
    unread = mask_of(texts.is_valid()).copy()

    def claim(expression: str) -> tuple[Mask, pa.StringArray]:
        """Marks the unread texts that match as read. Returns a mask of them, and the texts."""
        rows = unread.copy()
        if unread.any():
            rows &= mask_of(matches(texts, expression))
        unread[rows] = False
        return rows, texts.filter(rows)

    def fill(rows: Mask, part: WallClock) -> None:
        for whole, own in zip(clock, part, strict=True):
            whole[rows] = own

    def read_matching(expression: str) -> None:
        rows, own = claim(expression)
        if len(own):
            fill(rows, _by_expression(own, precision, expression))

    if pattern:
        read_matching(pattern)
    claim(SPAN)  # No spelling may read these, so they stay failed.
    rows, own = claim(r"[+-]?\d{4,10}-\d\d-\d\d(?:[t ]\d\d:.*)?")
    if len(own):  # ISO 8601 has a faster reader, which leaves its loose spellings to the next.
        fill(rows, _by_iso(own, precision))
        unread |= rows & clock.failed
    if order:
        read_matching(order.value + AND_TIME_OF_DAY)
    for spelling in _UNAMBIGUOUS:
        read_matching(spelling + AND_TIME_OF_DAY)
    read_matching(COMPACT)
    return clock


def _by_iso(texts: pa.StringArray, precision: Precision) -> WallClock:
    ticks = Calendar(UTC, precision).parse_column(texts, lenient=True)
    has_offset = mask_of(pc.match_substring_regex(texts, _ISO_OFFSET))
    return WallClock(numbers_of(ticks), ~has_offset, mask_of(ticks.is_null()))


def _by_expression(texts: pa.StringArray, precision: Precision, expression: str) -> WallClock:
    found = Captures(texts, f"(?i)^{expression}$")
    year, hour = found.number("year"), found.number("hour")
    year = np.where(pc.binary_length(found.text("year")).to_numpy() == 2, _full_year(year), year)
    has_am_pm = ~found.equals("half", "")
    failed = has_am_pm & (hour > 12)
    is_afternoon = found.equals("half", "p") | found.equals("half", "P")
    hour = np.where(has_am_pm, hour % 12 + np.where(is_afternoon, 12, 0), hour)
    # Meters close a day at 24:00, which is the next one's midnight.
    is_24_00 = (hour == 24) & (found.number("minute") + found.number("second") == 0)
    reading = found.read(UTC, precision, year, np.where(is_24_00, 0, hour))
    day = SECONDS_PER_DAY * precision.ticks_per_second
    failed |= reading.failed | (is_24_00 & (reading.instants > MAX_TICKS - day))
    ticks = reading.instants + np.where(is_24_00, day, 0)
    return WallClock(ticks, found.equals("offset", ""), failed)


def _full_year(short: _Years) -> _Years:
    """Returns the year from 1969 to 2068 that ends in these two digits."""
    return _LAST_TWO_DIGIT_YEAR - (_LAST_TWO_DIGIT_YEAR - short) % 100

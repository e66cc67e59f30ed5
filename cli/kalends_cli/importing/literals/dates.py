"""The usual spellings of a date and a time of day, read as a wall clock."""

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
FRACTION, HALF = r"(?P<fraction>\d{1,40})", r"(?P<half>[ap])\.?m\.?"
OFFSET = (
    r"(?P<offset>z|utc|gmt|(?:utc|gmt)?(?P<offset_sign>[+-])(?P<offset_hour>2[0-3]|[01]?\d)"
    r"(?::?(?P<offset_minute>[0-5]\d))?)"
)
CLOCK = rf"{HOUR}:{MINUTE}(?::{SECOND}(?:[.,]{FRACTION})?)?(?:\pZ?{HALF})?(?: ?{OFFSET})?"
AND_CLOCK = rf"(?:(?:t|,?\pZ+|_| - | at ){CLOCK})?"
COMPACT = (
    r"(?P<year>(?:19|20)\d\d)(?P<month>0[1-9]|1[0-2])(?P<day>[0-3]\d)"
    rf"(?:[t _]?(?P<hour>[0-2]\d):?{MINUTE}(?::?{SECOND})?{OFFSET}?)?"
)
SPAN = r".* \d\d?:\d\d-\d\d?:\d\d"
"""From one time of day to another, or a time and its offset?"""


class DateOrder(enum.Enum):
    """Of three numbers of which the first has at most two digits."""

    DAY_FIRST = rf"{DAY}[-./]{MONTH}[-./]{YEAR}"
    MONTH_FIRST = rf"{MONTH}[-./]{DAY}[-./]{YEAR}"
    YEAR_FIRST = r"(?P<year>\d\d)[-./](?P<month>\d\d)[-./](?P<day>\d\d)"

    @property
    def word(self) -> str:
        return self.name.lower().replace("_", "-")


_CERTAIN = (
    rf"(?P<year>\d{{4}})[-./]{MONTH}[-./]{DAY}",
    rf"(?:{WEEKDAY},? )?{DAY}(?:st|nd|rd|th|\.)?[-/ ]?{MONTH_NAME},?[-/ ]?{YEAR}",
    rf"(?:{WEEKDAY},? )?{MONTH_NAME}[-/ ]{DAY}(?:st|nd|rd|th)?,?[-/ ]{YEAR}",
    rf"(?P<year>\d{{4}})[-/ ]{MONTH_NAME}[-/ ]{DAY}",
)
ANY_DATE = "|".join([*_CERTAIN, DateOrder.DAY_FIRST.value])
NUMERIC_CHARACTERS = len("31.12.2024")

_ISO_OFFSET = r":\d\d(?:\.\d+)? ?(?i:z|utc|[+-][\d:]+)\s*$"
_LAST_SHORT_YEAR = 2068  # as in POSIX


class WallClock(NamedTuple):
    ticks: Ticks
    """Since the clock showed 1970-01-01 00:00; for a time with an offset, its instant."""
    is_local: Mask
    failed: Mask


@lru_cache(maxsize=1 << 14)
def meanings(text: str) -> dict[DateOrder, date]:
    """The dates that a text may begin with, if that depends on the order of its numbers."""
    found = {}
    for order in DateOrder:
        if match := re.match(order.value + r"(?!\d)", text, re.ASCII):
            year = int(match["year"])
            year = _full_year(year) if len(match["year"]) == 2 else year
            with suppress(ValueError):
                found[order] = date(year, int(match["month"]), int(match["day"]))
    return found


def read(
    texts: pa.StringArray, precision: Precision, order: DateOrder | None, pattern: str | None
) -> WallClock:
    """By the expression `pattern` where it matches, and otherwise by the usual spellings."""
    clock = WallClock(np.zeros(len(texts), np.int64), *np.ones((2, len(texts)), np.bool_))
    unread = mask_of(texts.is_valid()).copy()

    def take(expression: str) -> tuple[Mask, pa.StringArray]:
        rows = unread & mask_of(matches(texts, expression)) if unread.any() else unread.copy()
        unread[rows] = False
        return rows, texts.filter(rows)

    def fill(rows: Mask, part: WallClock) -> None:
        for whole, own in zip(clock, part, strict=True):
            whole[rows] = own

    def try_(expression: str) -> None:
        rows, own = take(expression)
        if len(own):
            fill(rows, _by_expression(own, precision, expression))

    if pattern:
        try_(pattern)
    take(SPAN)
    rows, own = take(r"[+-]?\d{4,10}-\d\d-\d\d(?:[t ]\d\d:.*)?")
    if len(own):  # ISO 8601 has a faster reader, which leaves its loose spellings to the next.
        fill(rows, _by_iso(own, precision))
        unread |= rows & clock.failed
    for spelling in (*([order.value] if order else []), *_CERTAIN):
        try_(spelling + AND_CLOCK)
    try_(COMPACT)
    return clock


def _by_iso(texts: pa.StringArray, precision: Precision) -> WallClock:
    ticks = Calendar(UTC, precision).parse_column(texts, lenient=True)
    has_offset = mask_of(pc.match_substring_regex(texts, _ISO_OFFSET))
    return WallClock(numbers_of(ticks), ~has_offset, mask_of(ticks.is_null()))


def _by_expression(texts: pa.StringArray, precision: Precision, expression: str) -> WallClock:
    found = Captures(texts, f"(?i)^{expression}$")
    year, hour = found.number("year"), found.number("hour")
    year = np.where(pc.binary_length(found.text("year")).to_numpy() == 2, _full_year(year), year)
    has_half = ~found.equals("half", "")
    failed = has_half & (hour > 12)
    is_afternoon = found.equals("half", "p") | found.equals("half", "P")
    hour = np.where(has_half, hour % 12 + 12 * is_afternoon, hour)
    # Meters close a day at 24:00, which is the next one's midnight.
    closes = (hour == 24) & (found.number("minute") + found.number("second") == 0)
    reading = found.read(UTC, precision, year, np.where(closes, 0, hour))
    day = SECONDS_PER_DAY * precision.ticks_per_second
    failed |= reading.failed | (closes & (reading.instants > MAX_TICKS - day))
    return WallClock(reading.instants + day * closes, found.equals("offset", ""), failed)


def _full_year(short: _Years) -> _Years:
    return _LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - short) % 100

"""Reads texts by a Java or PostgreSQL date pattern: `to_timestamp`.

The pattern becomes one regular expression. A field that it lacks is that of 1970-01-01 00:00, and
a time without an offset is local.
"""

import re
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, SemanticError
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.captures import SHORT_MONTHS, Captures, first_failure
from kalends_common.calendar.gregorian import EPOCH_YEAR
from kalends_common.calendar.java_pattern import java_expression
from kalends_common.calendar.literals import quoted, too_fine
from kalends_common.calendar.postgres_pattern import postgres_expression
from kalends_common.calendar.ticks import Ticks, out_of_range

_MAX_PATTERN_LENGTH = 1_000
_JAVA_QUOTATION = re.compile(r"'[^']*'")
_ONLY_IN_POSTGRES = re.compile(r"YY|DD|(?i:HH24|HH12|MI)")


def parse_pattern(
    calendar: Calendar, texts: pa.StringArray, pattern: str, *, java_only: bool = False
) -> pa.Int64Array:
    """NULL stays NULL. The first text that does not match is an error."""
    if len(pattern) > _MAX_PATTERN_LENGTH:
        raise SemanticError(
            f"The pattern {quoted(pattern)} is too long. "
            f"Use at most {_MAX_PATTERN_LENGTH:,} characters."
        )
    captures = Captures(texts, java_expression(pattern) if java_only else _expression(pattern))
    reading = captures.read(
        calendar.zone, calendar.precision, _years(captures), _months(captures), _hours(captures)
    )
    failed = reading.failed
    row = first_failure(texts, failed)
    if row is None:
        return pa.array(reading.instants, mask=failed)
    text = texts[row].as_py()
    if reading.unreadable[row]:
        raise DataError(
            f"Cannot read {quoted(text)} as a time of the pattern {pattern!r}. "
            "Correct the value or the pattern."
        )
    if reading.too_fine[row]:
        raise too_fine(text, calendar.precision)
    raise out_of_range(quoted(text))


def is_java_pattern(pattern: str) -> bool:
    """Whether it is read as Java's."""
    with suppress(SemanticError):
        return java_expression(pattern) == _expression(pattern)
    return False


def _looks_like_java(pattern: str) -> bool:
    """Whether it has none of PostgreSQL's marks, and no `mm` that can only mean the month."""
    letters = _JAVA_QUOTATION.sub("", pattern)
    has_hour = "h" in letters.lower()
    lacks_only_month = "y" in letters and "d" in letters and "M" not in letters
    means_month = len(re.findall("m+", letters)) == 1 and (lacks_only_month or not has_hour)
    return not (means_month or _ONLY_IN_POSTGRES.search(letters))


def _expression(pattern: str) -> str:
    """Java's reading comes first. If neither holds, the error is that of the likelier one."""
    if not _looks_like_java(pattern):
        return postgres_expression(pattern)
    try:
        return java_expression(pattern)
    except SemanticError:
        with suppress(SemanticError):
            return postgres_expression(pattern)
        raise


def _years(captures: Captures) -> Ticks:
    if "short_year" in captures:
        return 2000 + captures.number("short_year")
    if "year_near_2020" in captures:
        return 1970 + (captures.number("year_near_2020") - 70) % 100
    return captures.number("year", EPOCH_YEAR)


def _months(captures: Captures) -> Ticks:
    if "month_name" not in captures:
        return captures.number("month", 1)
    names = pc.ascii_lower(pc.utf8_slice_codeunits(captures.text("month_name"), 0, 3))
    indexes = pc.index_in(names, pa.array(SHORT_MONTHS)).fill_null(-1)
    return np.asarray(indexes.to_numpy(), np.int64) + 1


def _hours(captures: Captures) -> Ticks:
    if "hour" in captures:
        return captures.number("hour")
    return captures.number("clock_hour") % 12 + np.where(captures.equals("afternoon", ""), 0, 12)

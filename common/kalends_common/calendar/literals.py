"""Reads timestamp literals such as `2024-01-31 23:30:00`, and writes instants as RFC 3339.

One regular expression defines the literals, for a single text and for a column. Whatever is written
here reads back as the same instant. Two cases go beyond the RFC: a year outside 0 to 9999 takes a
sign, as in ISO 8601, and the offset of an old local mean time keeps its seconds.
"""

import re
from collections.abc import Callable
from fractions import Fraction

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError
from kalends_common.calendar.captures import Captures, first_failure
from kalends_common.calendar.gregorian import (
    CYCLE_DAYS,
    EPOCH_YEAR,
    SECONDS_PER_DAY,
    first_day,
    month_of,
    months_of,
)
from kalends_common.calendar.ticks import (
    MAX_TICKS,
    MIN_TICKS,
    Precision,
    Ticks,
    divide,
    out_of_range,
)
from kalends_common.calendar.zone import Zone
from kalends_common.columnar.arrays import mask_of
from kalends_common.columnar.text_columns import strings
from kalends_common.kernels.row_text import Timestamps

# Written in what Python's `re` and Arrow's RE2 have in common.
_LITERAL = re.compile(
    r"[ \t\r\n]*(?P<year_sign>[+-]?)(?P<year>[0-9]{4,10})-(?P<month>[0-9]{2})-(?P<day>[0-9]{2})"
    r"(?:[Tt ](?P<hour>[0-9]{2}):(?P<minute>[0-9]{2})"
    r"(?::(?P<second>[0-9]{2})(?:\.(?P<fraction>[0-9]{1,40}))?)?"
    r"(?: ?(?P<offset>[Zz]|UTC|utc|(?P<offset_sign>[+-])(?P<offset_hour>[01][0-9]|2[0-3])"
    r"(?::?(?P<offset_minute>[0-5][0-9])(?::(?P<offset_second>[0-5][0-9]))?)?))?"
    r")?[ \t\r\n]*"
)
_MAX_QUOTED_LENGTH = 80

_FOUR_DIGIT_DAYS = range(first_day(12 * -EPOCH_YEAR), first_day(12 * (10_000 - EPOCH_YEAR)))
_NO_OFFSETS = np.empty(0, np.int64)


def has_offset(text: str) -> bool:
    """Returns whether a text is a timestamp literal that ends in an offset, `Z` or `UTC`."""
    match = _LITERAL.fullmatch(text)
    return bool(match and match["offset"])


def parse_exact(zone: Zone, precision: Precision, text: str) -> Fraction:
    """Reads a literal as an exact number of ticks, which may be fractional or outside int64."""
    second, fraction = _read(zone, text)
    scale = 10 ** len(fraction)
    return Fraction((second * scale + int(fraction or 0)) * precision.ticks_per_second, scale)


def parse(zone: Zone, precision: Precision, text: str) -> int:
    """Reads a literal as an instant, and refuses one that the precision cannot hold."""
    second, fraction = _read(zone, text)
    if len(fraction) > precision.fraction_digits:
        raise too_fine(text, precision)
    ticks = int(fraction.ljust(precision.fraction_digits, "0"))
    instant = second * precision.ticks_per_second + ticks
    if not MIN_TICKS <= instant <= MAX_TICKS:
        raise out_of_range(quoted(text))
    return instant


def parse_column(
    zone: Zone, precision: Precision, texts: pa.StringArray, *, lenient: bool
) -> pa.Int64Array:
    """Reads a column of literals. A bad one raises as in `parse`, or is NULL if `lenient`."""
    if isinstance(texts, pa.ChunkedArray):
        texts = texts.combine_chunks()
    texts = texts.cast(pa.string())
    if (instants := _parse_usual_column(zone, precision, texts)) is not None:
        return instants
    captures = Captures(texts, f"^{_LITERAL.pattern}$")
    year = captures.number("year") * np.where(captures.equals("year_sign", "-"), -1, 1)
    parsed = captures.read(zone, precision, year, captures.number("hour"))
    failed = parsed.failed
    if not lenient and (row := first_failure(texts, failed)) is not None:
        parse(zone, precision, texts[row].as_py())  # raises, and knows why
    return pa.array(parsed.instants, mask=failed)


def quoted(text: str) -> str:
    """Returns a value as an error message shows it: in quotes, and cut short if it is long."""
    return repr(text if len(text) <= _MAX_QUOTED_LENGTH else text[:_MAX_QUOTED_LENGTH] + "...")


def too_fine(text: str, precision: Precision) -> DataError:
    """Returns the error for a timestamp with more digits than the precision keeps."""
    return DataError(
        f"The timestamp {quoted(text)} is finer than the database's precision, {precision.value}. "
        f"Give at most {precision.fraction_digits} digits after the point."
    )


def _read(zone: Zone, text: str) -> tuple[int, str]:
    """Returns a literal's whole second since the epoch, and its fraction's significant digits."""
    match = _LITERAL.fullmatch(text)
    if not match:
        raise DataError(
            f"Cannot read {quoted(text)} as a timestamp. Write it like '2024-01-31', "
            "'2024-01-31 23:30:00' or '2024-01-31T23:30:00.5+01:00'."
        )
    sign, year, *numbers = match.groups("0")[:7]
    month, day, hour, minute, second = map(int, numbers)
    months = 12 * (int(sign + year) - EPOCH_YEAR) + month - 1
    days = first_day(months) + day - 1
    if not (1 <= month <= 12 and day >= 1 and days < first_day(months + 1)):
        raise DataError(f"The timestamp {quoted(text)} has no such date. Check its month and day.")
    if hour > 23 or minute > 59 or second > 59:
        raise DataError(
            f"The timestamp {quoted(text)} has no such time of day. Use 00:00:00 to 23:59:59."
        )
    local = days * SECONDS_PER_DAY + 3_600 * hour + 60 * minute + second
    fraction = (match["fraction"] or "").rstrip("0")
    if not match["offset"]:
        return zone.rules.resolve(local), fraction
    offset = 3_600 * int(match["offset_hour"] or 0) + 60 * int(match["offset_minute"] or 0)
    offset += int(match["offset_second"] or 0)
    if match["offset_sign"] == "-":
        offset = -offset
    return local - offset, fraction


def _parse_usual_column(
    zone: Zone, precision: Precision, texts: pa.StringArray
) -> pa.Int64Array | None:
    """Reads a column with Arrow's own parser, which is many times faster.

    Returns None unless every text has a shape that Arrow reads as we do, and a year in which
    nothing can overflow.
    """
    date = r"^(?:1[7-9]|2[01])\d\d-\d\d-\d\d"
    time = rf"[T ]\d\d:\d\d(?::[0-5]\d(?:\.\d{{1,{precision.fraction_digits}}})?)?"
    offset = r"(?:Z|[+-][01]\d(?::?[0-5]\d)?)"
    try:
        if _all_match(texts, f"{date}{time}{offset}$"):
            return texts.cast(pa.timestamp(precision.value, "UTC")).cast(pa.int64())
        if not _all_match(texts, f"{date}(?:{time})?$"):
            return None
        local = texts.cast(pa.timestamp(precision.value)).cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    seconds, ticks = divide(local.fill_null(0).to_numpy(), precision.ticks_per_second)
    instants = zone.rules.resolve_each(seconds) * precision.ticks_per_second + ticks
    return pa.array(instants, mask=mask_of(local.is_null()))


def _all_match(texts: pa.StringArray, expression: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(texts, expression), min_count=0).as_py())


def render(zone: Zone, precision: Precision, instant: int) -> str:
    """Writes one instant, as in `2024-01-31T23:30:00.5+01:00`."""
    second, fraction = divmod(instant, precision.ticks_per_second)
    offset = zone.rules.offset_at(second)
    day, time = divmod(second + offset, SECONDS_PER_DAY)
    month = month_of(day)
    year = EPOCH_YEAR + month // 12
    return (
        (f"{year:04}" if day in _FOUR_DIGIT_DAYS else f"{year:+05}")
        + f"-{month % 12 + 1:02}-{day - first_day(month) + 1:02}T{_clock(time)}"
        + (_fraction(fraction, precision) if fraction else "")
        + ("Z" if zone.is_utc else render_offset(offset))
    )


def render_column(zone: Zone, precision: Precision, instants: Ticks) -> pa.StringArray:
    """Writes many instants, each just as `render` would."""
    ticks = np.ascontiguousarray(instants)
    offsets = offsets_to_write(zone, precision, ticks)
    return strings(Timestamps(ticks, precision.fraction_digits, offsets))


def offsets_to_write(zone: Zone, precision: Precision, instants: Ticks) -> Ticks:
    """Returns each instant's offset in seconds, or none at all in UTC, which is written as `Z`."""
    if zone.is_utc:
        return _NO_OFFSETS
    return zone.rules.offsets_at(instants // precision.ticks_per_second)


def render_dates(days: Ticks) -> pa.StringArray:
    """Writes days since the epoch as `YYYY-MM-DD`."""
    if (
        int(days.min(initial=0)) in _FOUR_DIGIT_DAYS
        and int(days.max(initial=0)) in _FOUR_DIGIT_DAYS
    ):
        return _four_digit_dates(days)
    years = EPOCH_YEAR + months_of(days) // 12
    signs = pa.array(np.select([years < 0, years > 9_999], ["-", "+"], ""), pa.string())
    month_and_day = pc.utf8_slice_codeunits(_four_digit_dates(days % CYCLE_DAYS), 4)
    return pc.binary_join_element_wise(signs, render_numbers(np.abs(years), 4), month_and_day, "")


def render_clocks(times: Ticks) -> pa.StringArray:
    """Writes seconds of the day as `HH:MM:SS`."""
    return pa.array(times.astype(np.int32), pa.time32("s")).cast(pa.string())


def render_numbers(values: Ticks, width: int) -> pa.StringArray:
    """Writes numbers that are not negative, padded with zeros to `width`."""
    return pc.ascii_lpad(pa.array(values).cast(pa.string()), width, "0")


def render_offset(offset: int) -> str:
    """Writes an offset in seconds as `+HH:MM`, and adds `:SS` only if it has seconds."""
    return ("-" if offset < 0 else "+") + _clock(abs(offset)).removesuffix(":00")


def render_each_distinct(values: Ticks, text_of: Callable[[int], str]) -> pa.StringArray:
    """Writes a column that has few distinct values, and calls `text_of` once for each."""
    encoded = pa.array(values).dictionary_encode()
    texts = [text_of(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def _four_digit_dates(days: Ticks) -> pa.StringArray:
    return pa.array(days.astype(np.int32), pa.date32()).cast(pa.string())


def _fraction(ticks: int, precision: Precision) -> str:
    return f".{ticks:0{precision.fraction_digits}}".rstrip("0")


def _clock(seconds: int) -> str:
    return f"{seconds // 3_600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"

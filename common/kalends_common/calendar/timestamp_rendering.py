"""Writes instants as RFC 3339 in a zone. Whatever is written here reads back as the same instant.

Two cases go beyond the RFC: a year outside 0 to 9999 takes a sign, as in ISO 8601, and the offset
of an old local mean time keeps its seconds.
"""

from collections.abc import Callable

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar.gregorian import (
    CYCLE_DAYS,
    EPOCH_YEAR,
    SECONDS_PER_DAY,
    first_day,
    month_of,
    months_of,
)
from kalends_common.calendar.ticks import Precision, Ticks, divide
from kalends_common.calendar.zone import Zone

_FOUR_DIGIT_DAYS = range(first_day(12 * -EPOCH_YEAR), first_day(12 * (10_000 - EPOCH_YEAR)))
_ORJSON_SECONDS = range(
    *(first_day(12 * (year - EPOCH_YEAR)) * SECONDS_PER_DAY for year in (1_001, 9_999))
)
"""At any offset, orjson writes these as RFC 3339 does."""


def render(zone: Zone, precision: Precision, instant: int) -> str:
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


def render_list(zone: Zone, precision: Precision, instants: list[int]) -> list[str]:
    """For a few instants, which cost less to write than Arrow's kernels do to start."""
    per_second = precision.ticks_per_second
    seconds = [instant // per_second for instant in instants]
    offset = zone.rules.steady_offset(min(seconds), max(seconds)) if seconds else None
    if (
        offset is None
        or not _ORJSON_SECONDS.start <= min(seconds) <= max(seconds) < _ORJSON_SECONDS.stop
    ):
        return [render(zone, precision, instant) for instant in instants]
    local = (np.array(seconds) + offset).view("datetime64[s]")
    clocks = orjson.dumps(local, option=orjson.OPT_SERIALIZE_NUMPY).decode()[2:-2].split('","')
    suffix = "Z" if zone.is_utc else render_offset(offset)
    return [
        clock + _fraction(ticks, precision) + suffix
        if (ticks := instant % per_second)
        else clock + suffix
        for clock, instant in zip(clocks, instants, strict=True)
    ]


def render_column(zone: Zone, precision: Precision, instants: Ticks) -> pa.StringArray:
    seconds, fractions = divide(instants, precision.ticks_per_second)
    offsets = zone.rules.offsets_at(seconds)
    days, times = divide(seconds + offsets, SECONDS_PER_DAY)
    pieces = [render_dates(days), "T", render_clocks(times)]
    if fractions.any():
        # The leading 1 preserves the fraction's leading zeros, then gives its place to the point.
        digits = pa.array(fractions + precision.ticks_per_second).cast(pa.string())
        pieces.append(pc.ascii_rtrim(pc.binary_replace_slice(digits, 0, 1, "."), "0."))
    pieces.append("Z" if zone.is_utc else render_each_distinct(offsets, render_offset))
    return pc.binary_join_element_wise(*pieces, "")


def render_dates(days: Ticks) -> pa.StringArray:
    if (
        int(days.min(initial=0)) in _FOUR_DIGIT_DAYS
        and int(days.max(initial=0)) in _FOUR_DIGIT_DAYS
    ):
        return _four_digit_dates(days)
    years = EPOCH_YEAR + months_of(days) // 12
    signs = pa.array(["", "+", "-"]).take((years > 9_999) + 2 * (years < 0))
    month_and_day = pc.utf8_slice_codeunits(_four_digit_dates(days % CYCLE_DAYS), 4)
    return pc.binary_join_element_wise(signs, render_numbers(np.abs(years), 4), month_and_day, "")


def render_clocks(times: Ticks) -> pa.StringArray:
    """Seconds of the day as `HH:MM:SS`."""
    return pa.array(times.astype(np.int32), pa.time32("s")).cast(pa.string())


def render_numbers(values: Ticks, width: int) -> pa.StringArray:
    """Numbers that are not negative, padded with zeros."""
    return pc.ascii_lpad(pa.array(values).cast(pa.string()), width, "0")


def render_offset(offset: int) -> str:
    return ("-" if offset < 0 else "+") + _clock(abs(offset)).removesuffix(":00")


def render_each_distinct(values: Ticks, text_of: Callable[[int], str]) -> pa.StringArray:
    """For a column with few distinct values, such as offsets."""
    encoded = pa.array(values).dictionary_encode()
    texts = [text_of(value) for value in encoded.dictionary.to_pylist()]
    return pa.array(texts, pa.string()).take(encoded.indices)


def _four_digit_dates(days: Ticks) -> pa.StringArray:
    return pa.array(days.astype(np.int32), pa.date32()).cast(pa.string())


def _fraction(ticks: int, precision: Precision) -> str:
    return f".{ticks:0{precision.fraction_digits}}".rstrip("0")


def _clock(seconds: int) -> str:
    return f"{seconds // 3_600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"

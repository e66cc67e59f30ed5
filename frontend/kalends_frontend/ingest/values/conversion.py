"""Converts values to the type of the column that will store them.

A value that does not fit becomes NULL.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Calendar, Precision, Ticks
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS
from kalends_common.catalog import names
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import Kind, Type
from kalends_common.columnar.arrays import Positions, mask_of, numbers_of
from kalends_common.kernels import numbers as kernel
from kalends_frontend.ingest.values import numbers
from kalends_frontend.ingest.values.numbers import Converted

_TRUTHS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}
_TRUTH_TEXTS, _TRUTH_VALUES = pa.array(_TRUTHS), pa.array(_TRUTHS.values())
_MAX_SHOWN_LENGTH = 60
_NO_POSITIONS = np.empty(0, np.intp)


class ScaledTimes(NamedTuple):
    """Times converted to a database's ticks, with the positions of those that did not convert.

    `too_fine` has the times that fall between two ticks, and `too_far` those out of range.
    """

    ticks: Ticks
    too_fine: Positions
    too_far: Positions


def convert(values: pa.Array, kind: Type, calendar: Calendar) -> Converted:
    """Converts booleans, 64-bit integers, floats, decimals, strings or timestamps to a column's
    type.
    """
    given = values.type
    if kind.kind is Kind.TIMESTAMP:
        if given == pa.string():
            return Converted(calendar.parse_column(values, lenient=True))
        if pa.types.is_timestamp(given):
            return Converted(_instants(values, calendar))
    elif given == kind.arrow:
        return Converted(values)
    elif given == pa.string():
        if kind.is_numeric:
            return numbers.from_text(values, kind)
        return Converted(_TRUTH_VALUES.take(pc.index_in(pc.ascii_lower(values), _TRUTH_TEXTS)))
    elif pa.types.is_integer(given) and kind.kind is Kind.STRING:
        return Converted(values.cast(pa.string()))
    elif kind.is_numeric and not (pa.types.is_boolean(given) or pa.types.is_timestamp(given)):
        return numbers.from_number(values, kind)
    return Converted(pa.nulls(len(values), kind.arrow))


def to_ticks(counts: Ticks, unit_ns: int | None, precision: Precision) -> ScaledTimes:
    """Converts times to ticks from counts of a unit that is `unit_ns` nanoseconds long.

    With None, each count is of the coarsest of s, ms, µs and ns that puts it within about 158 years
    of 1970, or else of ns.
    """
    tick_ns = precision.nanos_per_tick
    ticks, faults = kernel.to_ticks(counts, unit_ns or 0, tick_ns, MIN_TICKS, MAX_TICKS)
    if faults is None:
        return ScaledTimes(ticks, _NO_POSITIONS, _NO_POSITIONS)
    too_fine, too_far = faults == kernel.TOO_FINE, faults == kernel.TOO_FAR
    return ScaledTimes(ticks, np.flatnonzero(too_fine), np.flatnonzero(too_far))


def refuse_rounded(column: Column, converted: Converted) -> Converted:
    """Makes NULL each value that lost digits, if the column was declared as a bare `DECIMAL`."""
    return Converted(numbers.unrounded(converted)) if column.refuses_rounding else converted


def misfit_message(column: Column, calendar: Calendar) -> str:
    """Returns the end of an error message about a value that does not fit the column.

    The caller puts the value first. The text begins "does not fit", and says what to do.
    """
    remedy = "Correct the value, or write it to a column of another type"
    if column.refuses_rounding:
        remedy = (
            "A bare DECIMAL rounds nothing, so round the value yourself, or declare a column with "
            "the digits and scale that you want"
        )
    if column.type.kind is Kind.TIMESTAMP:
        remedy = (
            "Give a time such as '2024-01-31 23:30:00', in range for the database's precision, "
            f"{calendar.precision.value}, and no finer"
        )
    return f"does not fit {names.quote(column.name)}, a {column.type}. {remedy}."


def rounding_warning(column: Column, count: int) -> str:
    values, were = ("values", "were") if count > 1 else ("value", "was")
    return (
        f"{count:,} {values} of {names.quote(column.name)} had more digits than "
        f"{column.type} keeps, and {were} rounded."
    )


def abbreviated(text: str | bytes, *, quoted: bool = True) -> str:
    """Returns a user's value as an error message shows it, cut short if it is long."""
    start = text[:_MAX_SHOWN_LENGTH]
    shown = start.decode(errors="replace") if isinstance(start, bytes) else start
    if len(text) > len(start):
        shown += "..."
    return repr(shown) if quoted else shown


def _instants(values: pa.TimestampArray, calendar: Calendar) -> pa.Int64Array:
    """Converts Arrow timestamps to ticks.

    Those with no zone are local times in the calendar's zone.
    """
    precision = calendar.precision
    counts = numbers_of(values.view(pa.int64()))
    ticks, too_fine, too_far = to_ticks(counts, FIXED_UNIT_NANOS[values.type.unit], precision)
    refused = mask_of(values.is_null())
    refused[too_fine] = refused[too_far] = True
    if not values.type.tz and not calendar.zone.is_utc:
        # An offset could carry these out of range.
        day = 86_400 * precision.ticks_per_second
        refused |= (ticks > MAX_TICKS - day) | (ticks < MIN_TICKS + day)
        ticks = calendar.resolve(np.where(refused, 0, ticks))
    return pa.array(ticks, mask=refused if refused.any() else None)

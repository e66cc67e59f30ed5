"""The functions that Kalends computes itself: those of time, and a few where DuckDB's differ.

Each is a UDF, which DuckDB calls back by its name in `UDFS`. A UDF takes columns, then
constants. It never sees a NULL: such a row's result is NULL.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common import calendar as dates
from kalends_common.calendar import Calendar, Duration, Grid, Precision, Ticks, Zone
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, STRING, TIMESTAMP, Type
from kalends_common.columnar.arrays import as_array
from kalends_common.columnar.grouping import number_distinct
from kalends_common.engine.decimals import divide_digits, division_by_zero
from kalends_common.engine.patterns import similar_to_regex

UDF_PREFIX = "kalends_"
"""The start of each UDF's name inside DuckDB."""


@dataclass(frozen=True)
class Udf:
    """A function of whole columns that is written in Python, and its signature in SQL types."""

    compute: Callable[..., Any]
    columns: tuple[Type, ...]
    constants: tuple[Type, ...]
    result: Type

    def __call__(self, arguments: Sequence[pa.Array | pa.ChunkedArray]) -> pa.Array:
        """Computes the result's column. Constants come as columns too, as DuckDB passes them."""
        if not len(arguments[0]):
            return pa.array([], self.result.arrow)
        columns = [as_array(column) for column in arguments[: len(self.columns)]]
        constants = [column[0].as_py() for column in arguments[len(self.columns) :]]
        if not any(column.null_count for column in columns):
            return pa.array(self.compute(*columns, *constants), self.result.arrow)
        valid = np.logical_and.reduce([np.asarray(column.is_valid()) for column in columns])
        if not valid.any():
            return pa.nulls(len(valid), self.result.arrow)
        results = self.compute(*(column.filter(valid) for column in columns), *constants)
        return pa.array(results, self.result.arrow).take(pa.array(valid.cumsum() - 1, mask=~valid))


def _remainder(dividends: pa.Array, divisors: pa.Array) -> Any:
    if not divisors.to_numpy().all():
        raise division_by_zero()
    with np.errstate(invalid="ignore"):  # That of an infinity is NaN.
        return np.fmod(dividends.to_numpy(), divisors.to_numpy())


def _similar_to_regex(patterns: pa.Array, escapes: pa.Array) -> pa.Array:
    numbers, examples = number_distinct([patterns, escapes], len(patterns))
    distinct = [similar_to_regex(patterns[n].as_py(), escapes[n].as_py()) for n in examples]
    return pa.array(distinct).take(numbers)


UDFS = {
    "divide_digits": Udf(divide_digits, (STRING, STRING), (BIGINT,), STRING),
    "remainder": Udf(_remainder, (DOUBLE, DOUBLE), (), DOUBLE),
    "similar_to_regex": Udf(_similar_to_regex, (STRING, STRING), (), STRING),
}


def _time_udf(
    result: Type, columns: tuple[Type, ...], *constants: Type
) -> Callable[[Callable[..., Any]], None]:
    """Returns a decorator that puts a function in `UDFS`, under its name without the `_`.

    The arguments are the UDF's SQL types. In SQL it takes two more constants at the end, a zone
    and a precision, which the function gets as a `Calendar` in its first argument.
    """

    def register(function: Callable[..., Any]) -> None:
        def compute(*arguments: Any) -> Any:
            *given, zone, precision = arguments
            return function(Calendar(Zone.named(zone), Precision(precision)), *given)

        name = function.__name__.lstrip("_")
        UDFS[name] = Udf(compute, columns, (*constants, STRING, STRING), result)

    return register


@_time_udf(TIMESTAMP, (TIMESTAMP, BIGINT, BIGINT, BIGINT))
def _apply(calendar: Calendar, *instants_and_parts: pa.Array) -> Ticks:
    return calendar.apply_column(*(column.to_numpy() for column in instants_and_parts))


@_time_udf(TIMESTAMP, (TIMESTAMP,), TIMESTAMP, BIGINT, BIGINT, BIGINT)
def _date_bin(calendar: Calendar, instants: pa.Array, origin: int, *width: int) -> Ticks:
    return Grid(calendar, origin, Duration(*width)).floor(instants.to_numpy())


@_time_udf(TIMESTAMP, (TIMESTAMP, STRING, STRING), BIGINT, BIGINT, BIGINT)
def _date_bin_by_row(
    session: Calendar, instants: pa.Array, origins: pa.Array, zones: pa.Array, *parts: int
) -> Ticks:
    """Computes `date_bin` where each row has its own zone and its own origin.

    An origin is a timestamp's text, or is empty for the default. `parts` are the width's months,
    days and ticks, and `session` gives only the precision.
    """
    return _by_row(session, instants, origins, zones, Duration(*parts), Grid.floor)


@_time_udf(TIMESTAMP, (TIMESTAMP, STRING, STRING), BIGINT, BIGINT, BIGINT)
def _date_bin_last_by_row(
    session: Calendar, instants: pa.Array, origins: pa.Array, zones: pa.Array, *parts: int
) -> Ticks:
    """Computes the last instant of the bucket whose start `date_bin_by_row` gives."""

    def last_instants(grid: Grid, ticks: Ticks) -> Ticks:
        starts, buckets = np.unique(grid.floor(ticks), return_inverse=True)
        ends = grid.edges(np.array([grid.index_of(start) + 1 for start in starts.tolist()]))
        return ends[buckets] - 1

    return _by_row(session, instants, origins, zones, Duration(*parts), last_instants)


def _by_row(
    session: Calendar,
    instants: pa.Array,
    origins: pa.Array,
    zones: pa.Array,
    width: Duration,
    compute: Callable[[Grid, Ticks], Ticks],
) -> Ticks:
    """Applies a function of a grid and of instants, where each row has its own origin and zone."""
    ticks = instants.to_numpy()
    results: Ticks = np.empty_like(ticks)
    numbers, examples = number_distinct([origins, zones], len(ticks))
    groups = np.split(np.argsort(numbers, kind="stable"), np.bincount(numbers).cumsum()[:-1])
    for example, rows in zip(examples, groups, strict=True):
        calendar = Calendar(Zone.named(zones[example].as_py()), session.precision)
        text = origins[example].as_py()
        origin = calendar.parse(text) if text else calendar.default_origin(width)
        results[rows] = compute(Grid(calendar, origin, width), ticks[rows])
    return results


@_time_udf(TIMESTAMP, (TIMESTAMP,), STRING)
def _date_trunc(calendar: Calendar, instants: pa.Array, unit: str) -> Ticks:
    return dates.truncate(calendar, unit, instants.to_numpy())


@_time_udf(BIGINT, (TIMESTAMP,), STRING)
def _extract(calendar: Calendar, instants: pa.Array, field: str) -> Any:
    return dates.extract(calendar, field, instants.to_numpy())


@_time_udf(DOUBLE, (TIMESTAMP,))
def _epoch(calendar: Calendar, instants: pa.Array) -> Any:
    return dates.extract(calendar, "epoch", instants.to_numpy())


@_time_udf(BIGINT, (TIMESTAMP,), BIGINT)
def _epoch_units(calendar: Calendar, instants: pa.Array, units_per_second: int) -> Any:
    ticks_per_second = calendar.precision.ticks_per_second
    if units_per_second > ticks_per_second:
        return pc.multiply_checked(instants, units_per_second // ticks_per_second)
    return instants.to_numpy() // (ticks_per_second // units_per_second)


@_time_udf(BIGINT, (TIMESTAMP, TIMESTAMP), STRING)
def _date_diff(calendar: Calendar, starts: pa.Array, ends: pa.Array, unit: str) -> Any:
    return dates.count_units(calendar, unit, starts.to_numpy(), ends.to_numpy())


@_time_udf(STRING, (TIMESTAMP,))
def _format_timestamp(calendar: Calendar, instants: pa.Array) -> pa.Array:
    return calendar.format_column(instants.to_numpy())


@_time_udf(STRING, (TIMESTAMP,))
def _to_date(calendar: Calendar, instants: pa.Array) -> pa.Array:
    return dates.to_date(calendar, instants.to_numpy())


@_time_udf(STRING, (TIMESTAMP,), STRING)
def _strftime(calendar: Calendar, instants: pa.Array, pattern: str) -> pa.Array:
    return dates.strftime(calendar, instants.to_numpy(), pattern)


@_time_udf(TIMESTAMP, (STRING,))
def _parse_timestamp(calendar: Calendar, texts: pa.Array) -> pa.Array:
    return calendar.parse_column(texts)


@_time_udf(TIMESTAMP, (STRING,))
def _try_parse_timestamp(calendar: Calendar, texts: pa.Array) -> pa.Array:
    return calendar.parse_column(texts, lenient=True)


@_time_udf(TIMESTAMP, (STRING,), STRING, BOOLEAN)
def _parse_pattern(calendar: Calendar, texts: pa.Array, pattern: str, java_only: bool) -> pa.Array:
    return dates.parse_pattern(calendar, texts, pattern, java_only=java_only)

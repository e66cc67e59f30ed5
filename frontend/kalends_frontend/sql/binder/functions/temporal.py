"""The functions of time. Each becomes a call of a UDF that carries the session's zone."""

import re
from fractions import Fraction

import numpy as np
import pyarrow as pa

from kalends.errors import SemanticError
from kalends_common import calendar as time
from kalends_common.calendar import Calendar, Duration, Grid, Zone
from kalends_common.catalog.types import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    MAX_DIGITS,
    STRING,
    TIMESTAMP,
    decimal,
)
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.plan import time_calls
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.time_calls import time_call
from kalends_frontend.sql.binder import arithmetic
from kalends_frontend.sql.binder.coercion import cast, numeric
from kalends_frontend.sql.binder.functions.definitions import ScalarFunction
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import DurationLiteral, Node

# A function is tried on this when it is bound, so that a bad unit or pattern has a place.
_SAMPLE = np.zeros(1, dtype=np.int64)

_ZERO = Literal(0, BIGINT)
_EPOCH_UNITS = {"epoch_ms": 10**3, "epoch_us": 10**6, "epoch_ns": 10**9}
_FIELDS = "year quarter month week day dayofweek dayofyear isodow isoyear hour minute second epoch"
FRACTIONAL_FIELDS = {"second": 10**9, "millisecond": 10**6}
"""The fields of `extract` that keep their fractions, with the nanoseconds in each."""
_FIXED_UNITS = {"hour": 3_600, "minute": 60, "second": 1}
# Between these, a DOUBLE tells one bucket's start from the next, and a width fits in 64 bits.
_LEAST_BUCKET_S, _MOST_BUCKET_S = 1e-3, 1e9


def bucket_width(binder: OperandBinder, node: Node, calendar: Calendar) -> Duration:
    """Returns a bucket's width, which must be positive. Warns if `1d` will not be a local day."""
    width = binder.duration(node, "A bucket's width")
    with binder.context.at(node.at):
        Grid(calendar, 0, width)  # refuses one that is not positive
    in_days = isinstance(node, DurationLiteral) and re.fullmatch(r"(?i)(\d+[dw])+", node.text)
    if in_days and width.is_fixed and not calendar.zone.is_utc:
        binder.context.warn(
            f"d is always 24 hours and w 168, so these buckets do not follow local days in "
            f"{calendar.zone.name}. For those use cd or cw."
        )
    return width


def bucket_number(quotient: Expression, calendar: Calendar) -> Expression | None:
    """Rewrites `floor(epoch(t) / seconds)`, by which Grafana groups, in terms of `date_bin`.

    It is then exact, where a DOUBLE would round a bucket's last nanoseconds into the next, and its
    aggregates can run on the datanodes. Returns None for any other argument of `floor`.
    """
    match quotient:
        case Call("/", (Call("epoch", (instant, *_)), Literal(float(seconds)) as divisor)):
            if not _LEAST_BUCKET_S <= seconds <= _MOST_BUCKET_S:
                return None
            ticks = Fraction(repr(seconds)) * calendar.precision.ticks_per_second
            if ticks.denominator == 1:
                start = time_calls.date_bin(Grid(calendar, 0, Duration(ticks=int(ticks))), instant)
                epoch = time_call("epoch", calendar, DOUBLE, start)
                return Call("round", (Call("/", (epoch, divisor), DOUBLE),), DOUBLE)
    return None


def _now(binder: OperandBinder, name: str) -> Expression:
    binder.context.is_repeatable = False
    return Literal(binder.context.now, TIMESTAMP)


def _date_bin(
    binder: OperandBinder,
    name: str,
    width_node: Node,
    instant_node: Node,
    origin_node: Node | None = None,
    zone_node: Node | None = None,
) -> Expression:
    session = binder.calendar
    instant = binder.cast(instant_node, TIMESTAMP)
    zone = Literal(session.zone.name, STRING) if zone_node is None else _folded(binder, zone_node)
    calendar = session
    if isinstance(zone, Literal) and isinstance(zone.value, str):
        calendar = Calendar(Zone.named(zone.value), session.precision)
    width = bucket_width(binder, width_node, calendar)

    # As text, an origin without an offset can be local to a zone that is not yet known.
    origin: Expression = Literal("", STRING)
    if origin_node is not None and (text := binder.timestamp_text(origin_node)) is not None:
        calendar.parse(text)
        origin = Literal(text, STRING)
    elif origin_node is not None:
        value = binder.bind(origin_node)
        value = value if value.type == STRING else cast(value, TIMESTAMP, session)
        origin = fold(Call("coalesce", (cast(value, STRING, session), origin), STRING))

    match origin, zone:
        case Literal(str(text)), Literal(str()):
            start = calendar.parse(text) if text else calendar.default_origin(width)
            return time_calls.date_bin(Grid(calendar, start, width), instant)
    arguments = (instant, origin, zone, *time_calls.parts_of(width))
    return time_call("date_bin_by_row", session, TIMESTAMP, *arguments)


def _folded(binder: OperandBinder, node: Node) -> Expression:
    return fold(binder.cast(node, STRING))


def _date_trunc(
    binder: OperandBinder, name: str, unit_node: Node, instant_node: Node
) -> Expression:
    calendar, unit = binder.calendar, binder.text(unit_node, "The unit of date_trunc")
    instant = binder.cast(instant_node, TIMESTAMP)
    time.truncate(calendar, unit, _SAMPLE)
    width = time.truncation_width(unit)
    if calendar.zone.is_utc and (seconds := _FIXED_UNITS.get(unit.lower())):
        width = Duration(ticks=seconds * calendar.precision.ticks_per_second)
    if width is None:
        return time_call(name, calendar, TIMESTAMP, instant, Literal(unit, STRING))
    return time_calls.date_bin(Grid(calendar, calendar.default_origin(width), width), instant)


def _extract(binder: OperandBinder, name: str, field: Node, instant: Node) -> Expression:
    """Binds `extract`. As in PostgreSQL, seconds and milliseconds keep their fractions."""
    word = binder.text(field, f"The field of {name}")
    if (nanos := FRACTIONAL_FIELDS.get(time.unit_name(word))) is None:
        return whole_field(binder, word.lower(), instant)
    operands = (whole_field(binder, "nanosecond", instant), Literal(nanos, BIGINT))
    return arithmetic.calculate("/", operands, binder.calendar)


def whole_field(binder: OperandBinder, field: str, instant_node: Node) -> Expression:
    """Binds one field of an instant, such as its hour. All but `epoch` are whole numbers."""
    instant = binder.cast(instant_node, TIMESTAMP)
    if field == "epoch":
        return time_call("epoch", binder.calendar, DOUBLE, instant)
    time.extract(binder.calendar, field, _SAMPLE)
    return time_call("extract", binder.calendar, BIGINT, instant, Literal(field, STRING))


def _epoch_units(binder: OperandBinder, name: str, argument: Node) -> Expression:
    """Binds `epoch_ms`, `epoch_us` or `epoch_ns`, which count those units since 1970.

    As in DuckDB, `epoch_ms` of a number goes the other way, and gives a timestamp.
    """
    calendar, value = binder.calendar, binder.bind(argument)
    if name == "epoch_ms" and value.type.is_numeric:
        return _from_count(value, calendar.precision.ticks_per_ms, calendar)
    units = Literal(_EPOCH_UNITS[name], BIGINT)
    return time_call("epoch_units", calendar, BIGINT, cast(value, TIMESTAMP, calendar), units)


def _to_timestamp(
    binder: OperandBinder, name: str, argument: Node, pattern_node: Node | None = None
) -> Expression:
    calendar = binder.calendar
    if pattern_node is None:
        value = binder.bind(argument)
        if not value.type.is_numeric:
            return cast(value, TIMESTAMP, calendar)
        return _from_count(value, calendar.precision.ticks_per_second, calendar)
    return by_pattern(binder, argument, pattern_node, java_only=False)


def by_pattern(
    binder: OperandBinder, text: Node, pattern_node: Node, *, java_only: bool
) -> Expression:
    """Binds `to_timestamp(text, pattern)`, whose pattern must be a constant.

    The pattern may be Java's or PostgreSQL's. With `java_only` it is always read as Java's.
    """
    calendar, pattern = binder.calendar, binder.text(pattern_node, "The pattern of to_timestamp")
    time.parse_pattern(calendar, pa.nulls(1, pa.string()), pattern, java_only=java_only)
    constants = (Literal(pattern, STRING), Literal(java_only, BOOLEAN))
    return time_call("parse_pattern", calendar, TIMESTAMP, binder.cast(text, STRING), *constants)


def _from_count(count: Expression, ticks_each: int, calendar: Calendar) -> Expression:
    """Returns the timestamp that lies `count` units after 1970, at `ticks_each` to a unit."""
    if count.type == DOUBLE:  # Its digits past the microsecond are noise.
        count = cast(count, decimal(MAX_DIGITS, 6), calendar)
    ticks = arithmetic.calculate("*", (count, Literal(ticks_each, BIGINT)), calendar)
    return Call("cast", (ticks,), TIMESTAMP)


def _strftime(binder: OperandBinder, name: str, instant: Node, pattern_node: Node) -> Expression:
    if isinstance(first := binder.literal_value(instant), str) and "%" in first:
        instant, pattern_node = pattern_node, instant
    pattern = binder.text(pattern_node, "The pattern of strftime")
    time.strftime(binder.calendar, _SAMPLE, pattern)
    arguments = (binder.cast(instant, TIMESTAMP), Literal(pattern, STRING))
    return time_call(name, binder.calendar, STRING, *arguments)


def _to_date(binder: OperandBinder, name: str, instant: Node) -> Expression:
    return time_call(name, binder.calendar, STRING, binder.cast(instant, TIMESTAMP))


def _move(binder: OperandBinder, name: str, instant: Node, count_node: Node) -> Expression:
    """Binds `days_add`, `days_sub`, `months_add` or `months_sub`."""
    count = numeric(binder.bind(count_node), name)
    if not count.type.is_integer:
        raise SemanticError(f"{name} needs a whole number, not a {count.type}. CAST it to BIGINT.")
    count = cast(count, BIGINT, binder.calendar)
    if name.endswith("_sub"):
        count = arithmetic.negate(count, binder.calendar)
    parts = (count, _ZERO, _ZERO) if name.startswith("months") else (_ZERO, count, _ZERO)
    return time_call("apply", binder.calendar, TIMESTAMP, binder.cast(instant, TIMESTAMP), *parts)


def _date_diff(binder: OperandBinder, name: str, unit_node: Node, *ends: Node) -> Expression:
    return difference(binder, binder.text(unit_node, "The unit of date_diff"), *ends)


def difference(binder: OperandBinder, unit: str, *ends: Node) -> Expression:
    """Binds `date_diff(unit, start, end)`, where `ends` are the start and the end."""
    time.count_units(binder.calendar, unit, _SAMPLE, _SAMPLE)
    instants = (binder.cast(end, TIMESTAMP) for end in ends)
    return time_call("date_diff", binder.calendar, BIGINT, *instants, Literal(unit, STRING))


FUNCTIONS: dict[str, ScalarFunction] = {
    "now": ScalarFunction(_now, 0, 0),
    "date_bin": ScalarFunction(_date_bin, 2, 4),
    "date_trunc": ScalarFunction(_date_trunc, 2, 2),
    "date_diff": ScalarFunction(_date_diff, 3, 3),
    "to_timestamp": ScalarFunction(_to_timestamp, 1, 2),
    "to_date": ScalarFunction(_to_date, 1, 1),
    "strftime": ScalarFunction(_strftime, 2, 2),
    **dict.fromkeys(("extract", "date_part"), ScalarFunction(_extract, 2, 2)),
    **dict.fromkeys(_FIELDS.split(), ScalarFunction(whole_field, 1, 1)),
    **dict.fromkeys(_EPOCH_UNITS, ScalarFunction(_epoch_units, 1, 1)),
    **dict.fromkeys(
        ("days_add", "days_sub", "months_add", "months_sub"), ScalarFunction(_move, 2, 2)
    ),
}

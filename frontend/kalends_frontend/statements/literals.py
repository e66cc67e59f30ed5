"""Turns an INSERT's VALUES into columns. A number is stored by its digits, never via a float."""

import math
from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from decimal import Context as Arithmetic

import pyarrow as pa

from kalends.errors import DataError, OutOfRangeError
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column
from kalends_common.catalog.types import DOUBLE, MAX_DIGITS, NULL, STRING, TIMESTAMP, Kind
from kalends_common.plan.expressions import Literal, Value
from kalends_frontend.ingest.schema.constraints import default_of
from kalends_frontend.ingest.values.conversion import misfit_message
from kalends_frontend.sql.binder import Context, ExpressionBinder
from kalends_frontend.sql.binder.coercion import INTEGER_RANGES, cast, numeric
from kalends_frontend.sql.locations import with_location, without_location
from kalends_frontend.sql.syntax import Name, Node

_EXACT = Arithmetic(prec=2 * MAX_DIGITS + 2, rounding=ROUND_HALF_UP)


def column_of_values(context: Context, column: Column, nodes: Sequence[Node]) -> pa.Array:
    """Evaluates the expressions given for one column, as an array of the column's type."""
    binder, values = ExpressionBinder(context), []
    for node in nodes:
        try:
            values.append(_value(binder, column, node))
        except (DataError, OutOfRangeError) as error:
            named = type(error)(
                f"In the column {names.quote(column.name)}: {without_location(error)}"
            )
            raise with_location(named, context.text, node.at) from None
    return pa.array(values, column.type.arrow)


def _value(binder: ExpressionBinder, column: Column, node: Node) -> Value:
    type_ = column.type
    if isinstance(node, Name) and node.qualifier is None and node.name.upper() == "DEFAULT":
        default: Value = default_of(column, binder.context.now).as_py()
        return default
    if type_ == TIMESTAMP and (text := binder.timestamp_text(node)) is not None:
        return binder.calendar.parse(text)
    bound = binder.bind(node)
    types = {bound.type, type_} - {NULL, STRING}
    if TIMESTAMP in types and len(types) > 1:
        raise DataError(
            f"A {bound.type} is not a {type_}. Write a time as '2024-01-31 08:00', or convert it "
            "with to_timestamp or epoch_ms."
        )
    wanted = bound.type if type_.is_numeric else type_
    value = binder.value_of(cast(bound, wanted, binder.calendar), "A value")
    if value is None and column.name == TIME:
        raise DataError("A row's time cannot be NULL. Give it one, such as now().")
    return _number(binder.context, column, value) if type_.is_numeric else value


def _number(context: Context, column: Column, value: Value) -> Value:
    """Returns a value as a number of the column's type, or raises `DataError` if it is too large.

    A value with too many decimal places is rounded with a warning, or refused if the column was
    declared as a bare `DECIMAL`.
    """
    type_ = column.type
    if isinstance(value, str):
        parsed = numeric(Literal(value, STRING), f"A {type_}")
        value = parsed.value if isinstance(parsed, Literal) else None
    if value is None:
        return None
    if type_ == DOUBLE:
        return float(value)
    exact = Decimal(repr(value) if isinstance(value, float) else value)
    if math.isfinite(exact) and abs(float(exact)) <= 10.0 ** (MAX_DIGITS + 1):
        rounded = exact.quantize(Decimal(1).scaleb(-type_.scale), context=_EXACT)
        if rounded != exact:
            if column.refuses_rounding:
                raise DataError(f"{value} {misfit_message(column, context.calendar)}")
            context.warn(f"Values for {names.quote(column.name)} were rounded to fit {type_}.")
        if type_.kind is not Kind.DECIMAL:
            if int(rounded) in INTEGER_RANGES[type_]:
                return int(rounded)
        elif not rounded or rounded.adjusted() < type_.digits - type_.scale:
            return rounded
    raise DataError(f"{value} does not fit {type_}. Correct it, or use a column of a wider type.")

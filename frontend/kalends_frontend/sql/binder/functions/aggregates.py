"""Aggregates, as expressions over the few that the engine computes and datanodes can split.

`avg` is a sum over a count, and a sum is wide until the end, so a result is the same however the
rows were divided.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from kalends.errors import SemanticError
from kalends_common.catalog.types import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    MAX_DIGITS,
    NULL,
    STRING,
    Kind,
    Type,
    decimal,
)
from kalends_common.plan.expressions import TRUE, Call, Expression, Literal, Ref
from kalends_frontend.plan.nodes import AggregateCall
from kalends_frontend.sql.binder import arithmetic
from kalends_frontend.sql.binder.coercion import cast, numeric
from kalends_frontend.sql.syntax import FunctionCall, Node, Star

if TYPE_CHECKING:
    from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder

_SYNONYMS = {
    "max_value": "max",
    "min_value": "min",
    "first_value": "first",
    "last_value": "last",
    "mean": "avg",
    "min_by": "arg_min",
    "max_by": "arg_max",
}
_SPREADS = ("stddev", "stddev_samp", "stddev_pop", "variance", "var_samp", "var_pop")
_OF_ONE = ("count", "sum", "avg", "min", "max", "first", "last", "median", "bool_and", "bool_or")
_OF_TWO = ("quantile_cont", "quantile_disc", "arg_min", "arg_max", "corr")

AGGREGATES = frozenset((*_OF_ONE, *_SPREADS, *_OF_TWO, *_SYNONYMS))

RANKINGS = {
    **dict.fromkeys(("row_number", "rank", "dense_rank", "percent_rank", "cume_dist"), (0, 0)),
    **dict.fromkeys(("ntile", "first_value", "last_value"), (1, 1)),
    **dict.fromkeys(("lag", "lead"), (1, 3)),
    "nth_value": (2, 2),
}
"""The functions that only a window has, with the least and most arguments of each."""


def is_aggregate(name: str) -> bool:
    return name in AGGREGATES


def check_count(call: FunctionCall, least: int, most: int) -> None:
    if not least <= (given := len(call.arguments)) <= most:
        bound = (
            least if least == most else f"at least {least}" if given < least else f"up to {most}"
        )
        raise SemanticError(f"{call.name} takes {bound} arguments, not {given}. Check the call.")


def bind(
    scalars: ExpressionBinder, call: FunctionCall, emit: Callable[[AggregateCall], Ref]
) -> Expression:
    """`emit` has a call computed, over a group or a window, and gives the column of its result."""
    name, calendar = _SYNONYMS.get(call.name, call.name), scalars.calendar
    counts_rows = name == "count" and all(isinstance(each, Star) for each in call.arguments)
    if counts_rows and call.filter is None and not call.distinct:
        return emit(AggregateCall("count", (), BIGINT))
    if not counts_rows or call.distinct:
        check_count(call, *((2, 2) if name in _OF_TWO else (1, 1)))
    value = TRUE if counts_rows and not call.distinct else scalars.bind(call.arguments[0])
    if name in ("sum", "avg", "median", "quantile_cont", "corr", *_SPREADS):
        value = cast(value, BIGINT, calendar) if value.type == BOOLEAN else numeric(value, name)
    elif name.startswith("bool_") or value.type == NULL:
        value = cast(value, BOOLEAN if name.startswith("bool_") else STRING, calendar)
    if call.filter is not None:  # Every aggregate ignores a row whose first argument is NULL.
        kept = scalars.cast(call.filter, BOOLEAN)
        value = Call("case", (kept, value, Literal(None, value.type)), value.type)

    def computed(function: str, type_: Type, *arguments: Expression) -> Ref:
        return emit(AggregateCall(function, arguments, type_, call.distinct))

    type_ = value.type
    match name:
        case "count":
            return computed(name, BIGINT, value)
        case "sum" | "avg":
            wide = DOUBLE if type_ == DOUBLE else decimal(MAX_DIGITS, type_.scale)
            total = computed("sum", wide, value)
            if name == "sum":
                return cast(total, type_, calendar) if type_.is_integer else total
            dividend = cast(total, DOUBLE, calendar) if type_.is_integer else total
            return arithmetic.unchecked("/", (dividend, computed("count", BIGINT, value)), calendar)
        case "first" | "last":
            return computed(name, type_, value, scalars.scope.time(name, beside=value))
        case "arg_min" | "arg_max":
            return computed(name, type_, value, scalars.bind(call.arguments[1]))
        case "median" | "quantile_cont" | "quantile_disc":
            fractions = (_fraction(scalars, name, node) for node in call.arguments[1:])
            if name == "quantile_disc" or type_.kind is not Kind.DECIMAL:
                return computed(
                    name, type_ if name == "quantile_disc" else DOUBLE, value, *fractions
                )
            # DuckDB truncates what lies between two values, so it is given places to spare.
            spare = min(arithmetic.DIVISION_PLACES, MAX_DIGITS - type_.digits)
            finer = cast(value, decimal(type_.digits + spare, type_.scale + spare), calendar)
            return cast(computed(name, finer.type, finer, *fractions), type_, calendar)
        case "min" | "max" | "bool_and" | "bool_or":
            return computed(name, type_, value)
    values = (value, *(numeric(scalars.bind(node), name) for node in call.arguments[1:]))
    return computed(name, DOUBLE, *(cast(each, DOUBLE, calendar) for each in values))


def _fraction(scalars: ExpressionBinder, name: str, node: Node) -> Literal:
    fraction = scalars.constant(node, DOUBLE, f"The fraction of {name}")
    if not (isinstance(fraction, float) and 0 <= fraction <= 1):
        raise SemanticError(f"The fraction of {name} is {fraction}. Give one from 0 to 1.")
    return Literal(fraction, DOUBLE)

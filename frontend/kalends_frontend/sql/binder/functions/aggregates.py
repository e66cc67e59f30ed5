"""Aggregates, as expressions over the few that the engine computes and datanodes can split.

`avg` is a sum over a count, and a sum is wide until the end, so a result is the same however the
rows were divided.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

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
from kalends_frontend.sql.binder.functions.definitions import check_count
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import FunctionCall, Node, Star

_SYNONYMS = {
    "max_value": "max",
    "min_value": "min",
    "first_value": "first",
    "last_value": "last",
    "mean": "avg",
    "min_by": "arg_min",
    "max_by": "arg_max",
}


@dataclass(frozen=True)
class _Call:
    """One call of an aggregate, as it is passed to the aggregate's binding function."""

    binder: OperandBinder
    name: str
    value: Expression
    """The first argument, converted, and NULL for the rows that FILTER leaves out."""
    others: tuple[Node, ...]
    """The arguments after the first, which are not bound yet."""
    distinct: bool
    emit: Callable[[AggregateCall], Ref]

    def compute(self, function: str, type_: Type, *arguments: Expression) -> Ref:
        """Has the engine compute an aggregate, and returns the column of its result."""
        return self.emit(AggregateCall(function, arguments, type_, self.distinct))

    def cast(self, value: Expression, type_: Type) -> Expression:
        return cast(value, type_, self.binder.calendar)


class _Definition(NamedTuple):
    bind: Callable[[_Call], Expression]
    """The binding function, which returns the expression that computes a call."""
    takes: Callable[[OperandBinder, str, Expression], Expression]
    """Checks and converts the first argument, given the binder and the aggregate's name."""
    argument_count: int = 1


def bind(
    binder: OperandBinder, call: FunctionCall, emit: Callable[[AggregateCall], Ref]
) -> Expression:
    """Binds a call of an aggregate, and returns an expression for its value.

    `emit` is called for each aggregate that the engine must compute, as a sum and a count for
    `avg`. It adds that one to the query's groups or window, and returns the column of its result.
    """
    name = _SYNONYMS.get(call.name, call.name)
    definition = _DEFINITIONS[name]
    has_only_stars = all(isinstance(each, Star) for each in call.arguments)
    if name == "count" and has_only_stars and not call.distinct:
        if call.filter is None:
            return emit(AggregateCall("count", (), BIGINT))
        value: Expression = TRUE
    else:
        check_count(call, definition.argument_count, definition.argument_count)
        value = definition.takes(binder, name, binder.bind(call.arguments[0]))
    if call.filter is not None:  # Every aggregate ignores a row whose first argument is NULL.
        kept = binder.cast(call.filter, BOOLEAN)
        value = Call("case", (kept, value, Literal(None, value.type)), value.type)
    return definition.bind(_Call(binder, name, value, call.arguments[1:], call.distinct, emit))


# What an aggregate takes


def _anything(binder: OperandBinder, name: str, value: Expression) -> Expression:
    return cast(value, STRING, binder.calendar) if value.type == NULL else value


def _number(binder: OperandBinder, name: str, value: Expression) -> Expression:
    return cast(value, BIGINT, binder.calendar) if value.type == BOOLEAN else numeric(value, name)


def _boolean(binder: OperandBinder, name: str, value: Expression) -> Expression:
    return cast(value, BOOLEAN, binder.calendar)


# How it is computed


def _of_same_type(call: _Call) -> Expression:
    """Calls DuckDB's aggregate of the same name, whose result has its argument's type."""
    return call.compute(call.name, call.value.type, call.value)


def _of_doubles(call: _Call) -> Expression:
    """Calls DuckDB's aggregate of the same name, which takes and gives DOUBLEs."""
    values = (call.value, *(numeric(call.binder.bind(node), call.name) for node in call.others))
    return call.compute(call.name, DOUBLE, *(call.cast(each, DOUBLE) for each in values))


def _count(call: _Call) -> Expression:
    return call.compute("count", BIGINT, call.value)


def _wide_sum(call: _Call) -> Expression:
    type_ = call.value.type
    wide = DOUBLE if type_ == DOUBLE else decimal(MAX_DIGITS, type_.scale)
    return call.compute("sum", wide, call.value)


def _sum(call: _Call) -> Expression:
    total = _wide_sum(call)
    return call.cast(total, call.value.type) if call.value.type.is_integer else total


def _avg(call: _Call) -> Expression:
    total = _wide_sum(call)
    dividend = call.cast(total, DOUBLE) if call.value.type.is_integer else total
    return arithmetic.unchecked("/", (dividend, _count(call)), call.binder.calendar)


def _by_time(call: _Call) -> Expression:
    time = call.binder.scope.time(call.name, beside=call.value)
    return call.compute(call.name, call.value.type, call.value, time)


def _by_key(call: _Call) -> Expression:
    return call.compute(call.name, call.value.type, call.value, call.binder.bind(call.others[0]))


def _discrete_quantile(call: _Call) -> Expression:
    fraction = _fraction(call.binder, call.name, call.others[0])
    return call.compute(call.name, call.value.type, call.value, fraction)


def _continuous_quantile(call: _Call) -> Expression:
    type_ = call.value.type
    fractions = [_fraction(call.binder, call.name, node) for node in call.others]
    if type_.kind is not Kind.DECIMAL:
        return call.compute(call.name, DOUBLE, call.value, *fractions)
    # DuckDB truncates what lies between two values, so it is given places to spare.
    spare = min(arithmetic.DIVISION_PLACES, MAX_DIGITS - type_.digits)
    finer = call.cast(call.value, decimal(type_.digits + spare, type_.scale + spare))
    return call.cast(call.compute(call.name, finer.type, finer, *fractions), type_)


def _fraction(binder: OperandBinder, name: str, node: Node) -> Literal:
    fraction = binder.constant(node, DOUBLE, f"The fraction of {name}")
    if not (isinstance(fraction, float) and 0 <= fraction <= 1):
        raise SemanticError(f"The fraction of {name} is {fraction}. Give one from 0 to 1.")
    return Literal(fraction, DOUBLE)


_DEFINITIONS = {
    "count": _Definition(_count, _anything),
    "sum": _Definition(_sum, _number),
    "avg": _Definition(_avg, _number),
    "min": _Definition(_of_same_type, _anything),
    "max": _Definition(_of_same_type, _anything),
    "bool_and": _Definition(_of_same_type, _boolean),
    "bool_or": _Definition(_of_same_type, _boolean),
    "first": _Definition(_by_time, _anything),
    "last": _Definition(_by_time, _anything),
    "arg_min": _Definition(_by_key, _anything, 2),
    "arg_max": _Definition(_by_key, _anything, 2),
    "median": _Definition(_continuous_quantile, _number),
    "quantile_cont": _Definition(_continuous_quantile, _number, 2),
    "quantile_disc": _Definition(_discrete_quantile, _anything, 2),
    "stddev": _Definition(_of_doubles, _number),
    "stddev_samp": _Definition(_of_doubles, _number),
    "stddev_pop": _Definition(_of_doubles, _number),
    "variance": _Definition(_of_doubles, _number),
    "var_samp": _Definition(_of_doubles, _number),
    "var_pop": _Definition(_of_doubles, _number),
    "corr": _Definition(_of_doubles, _number, 2),
}

AGGREGATES = frozenset((*_DEFINITIONS, *_SYNONYMS))
"""Every name by which an aggregate can be called."""

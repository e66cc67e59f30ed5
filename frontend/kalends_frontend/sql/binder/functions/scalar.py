"""Scalar functions: those with rules of their own, then the engine's list of plain ones."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.types import BIGINT, DOUBLE, MAX_DIGITS, NULL, STRING, Kind, decimal
from kalends_common.engine.signatures import SIGNATURES, VOLATILE, Parameter
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.sql.binder import arithmetic
from kalends_frontend.sql.binder.coercion import cast, numeric, unify
from kalends_frontend.sql.binder.functions import builtin, legacy, temporal
from kalends_frontend.sql.binder.functions.aggregates import AGGREGATES, RANKINGS, check_count
from kalends_frontend.sql.syntax import Cast, Constant, FunctionCall, Node, Operation

if TYPE_CHECKING:
    from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder

_SYNONYMS = {"ifnull": "coalesce", "ceiling": "ceil", "position": "strpos"}
_INSTEAD = {
    "percentile": "Use quantile_disc(x, 0.95), which takes a fraction.",
    "spread": "Use max(x) - min(x).",
    **dict.fromkeys(("difference", "derivative"), "Subtract lag(x) OVER (ORDER BY time)."),
    **dict.fromkeys(("min_time", "max_time"), "Use min(time) or max(time)."),
    "to_char": "Use strftime(time, '%Y-%m-%d %H:%M'), or for a number round(x, 2)::text.",
    "timezone": "Use SET TIME ZONE, or date_bin(1cd, time, NULL, 'Europe/Berlin') for local days.",
    "percentile_cont": "Use quantile_cont(x, 0.95).",
    "percentile_disc": "Use quantile_disc(x, 0.95).",
    **dict.fromkeys(
        ("string_agg", "array_agg"),
        "Select the values as rows, as in SELECT DISTINCT site, and join them in the client.",
    ),
}
"""For the functions of InfluxQL, IoTDB and PostgreSQL that are spelled otherwise here."""
_ANY_NUMBER = 1 << 30
_SHORT_CHARACTERS = 64


def bind(scalars: ExpressionBinder, call: FunctionCall) -> Expression:
    name = _SYNONYMS.get(call.name, call.name)
    if name in RANKINGS:
        raise SemanticError(f"{name} is a window function. Add OVER (ORDER BY time).")
    if name not in _SPECIAL and name not in SIGNATURES:
        known = [*_SPECIAL, *SIGNATURES, *AGGREGATES, *RANKINGS]
        remedy = _INSTEAD.get(name) or names.suggest(name, known, "The manual lists them.")
        raise SemanticError(f"There is no function {names.quote(name)}. {remedy}")
    if call.distinct or call.filter or call.ignore_nulls:
        raise SemanticError(f"{name} is not an aggregate. Remove DISTINCT, FILTER or IGNORE NULLS.")
    if name in VOLATILE:
        # With its place as an argument, a call equals no other, and so shares its value with none.
        return replace(_plain(scalars, name, call.arguments), arguments=(Literal(call.at, BIGINT),))
    if name in SIGNATURES:
        builtin.check(call)
        value = _within_limit(scalars, call, _plain(scalars, name, call.arguments))
        return builtin.as_in_postgres(scalars, value)
    rule, least, most = _SPECIAL[name]
    check_count(call, least, most)
    return rule(scalars, name, *call.arguments)


def text_argument(scalars: ExpressionBinder, node: Node, wanted_by: str) -> Expression:
    value = scalars.bind(node)
    if value.type not in (STRING, NULL):
        raise SemanticError(f"{wanted_by} needs a STRING, not a {value.type}. CAST it to one.")
    return cast(value, STRING, scalars.calendar)


def _plain(scalars: ExpressionBinder, name: str, arguments: tuple[Node, ...]) -> Call:
    signature = SIGNATURES[name]
    if not signature.takes(len(arguments)):
        raise SemanticError(f"{name} does not take {len(arguments)} arguments. Check the call.")
    values = []
    for node, parameter in zip(arguments, signature.parameters_for(len(arguments)), strict=True):
        match parameter:
            case Parameter.TEXT:
                values.append(text_argument(scalars, node, name))
            case Parameter.ANY_AS_TEXT:
                values.append(scalars.cast(node, STRING))
            case Parameter.INTEGER | Parameter.NUMBER:
                type_ = BIGINT if parameter is Parameter.INTEGER else DOUBLE
                values.append(cast(numeric(scalars.bind(node), name), type_, scalars.calendar))
    return Call(name, tuple(values), signature.result)


def _within_limit(scalars: ExpressionBinder, call: FunctionCall, value: Call) -> Call:
    """Refuses, before it is made, a string far longer than the arguments that it is made from."""
    at, limits = call.at, scalars.context.limits

    def size(node: Node) -> Node:
        return Cast(at, FunctionCall(at, "strlen", (node,)), DOUBLE)

    limit, most = "max_string_bytes", limits.max_string_bytes
    length: Node
    match call.name, call.arguments:
        case "repeat", (text, count):
            length = Operation(at, "*", (size(text), count))
        case (("lpad" | "rpad"), (_, count, _)):
            length = count
        case (("replace" | "regexp_replace"), (text, _, new, *_)) if not _is_short(scalars, new):
            limit, most = "memory_bytes", limits.memory_bytes // 4
            length = Operation(at, "*", (size(text), size(new)))
        case _:
            return value
    too_long = scalars.bind(Operation(at, ">", (length, Constant(at, most))))
    message = limits.refusal(limit, f"What {call.name} can make", "Make less").message.rstrip(".")
    # Around an argument, since DuckDB folds a constant call even in a branch that does not run.
    first, *others = value.arguments
    refusal = Call("refuse", (Literal(message, STRING),), STRING)
    return replace(value, arguments=(Call("case", (too_long, refusal, first), STRING), *others))


def _is_short(scalars: ExpressionBinder, node: Node) -> bool:
    return isinstance(text := scalars.written(node), str) and len(text) <= _SHORT_CHARACTERS


def _choice(scalars: ExpressionBinder, name: str, *arguments: Node) -> Expression:
    values = unify([scalars.bind(node) for node in arguments], scalars.calendar, name)
    return Call(name, tuple(values), values[0].type)


def _if(
    scalars: ExpressionBinder, name: str, test: Node, then: Node, otherwise: Node
) -> Expression:
    return scalars.case([(test, then)], otherwise)


def _abs(scalars: ExpressionBinder, name: str, argument: Node) -> Expression:
    value = numeric(scalars.bind(argument), name)
    return Call(name, (value,), value.type)


def _mod(scalars: ExpressionBinder, name: str, *arguments: Node) -> Expression:
    return arithmetic.calculate("%", [scalars.bind(node) for node in arguments], scalars.calendar)


def _round(
    scalars: ExpressionBinder, name: str, argument: Node, places: Node | None = None
) -> Expression:
    value = numeric(scalars.bind(argument), name)
    type_ = value.type
    if type_.is_integer and places is None:
        return value
    if name == "floor" and (number := temporal.bucket_number(value, scalars.calendar)):
        return number
    if type_.kind is not Kind.DECIMAL:
        return Call(name, (value, *([scalars.cast(places, BIGINT)] if places else [])), type_)
    count = 0 if places is None else scalars.integer(places, f"The places in {name} of a DECIMAL")
    scale = min(max(count, 0), type_.scale)
    type_ = decimal(min(MAX_DIGITS, type_.digits - type_.scale + 1 + scale), scale)
    return Call(name, (value, *([Literal(count, BIGINT)] if places else [])), type_)


def _as_in_duckdb(scalars: ExpressionBinder, name: str, *arguments: Node) -> Expression:
    call = FunctionCall(arguments[0].at, name.removeprefix(legacy.PREFIX), arguments)
    return _within_limit(scalars, call, _plain(scalars, call.name, arguments))


_SPECIAL: dict[str, tuple[Callable[..., Expression], int, int]] = {
    **dict.fromkeys(("coalesce", "greatest", "least"), (_choice, 1, _ANY_NUMBER)),
    "nullif": (_choice, 2, 2),
    "if": (_if, 3, 3),
    "abs": (_abs, 1, 1),
    "mod": (_mod, 2, 2),
    **dict.fromkeys(("round", "trunc"), (_round, 1, 2)),
    **dict.fromkeys(("ceil", "floor"), (_round, 1, 1)),
    **temporal.RULES,
    **legacy.RULES,
    **{legacy.PREFIX + name: (_as_in_duckdb, 2, 4) for name in builtin.ADJUSTED},
}

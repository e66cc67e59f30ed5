"""The functions of text to which the engine and PostgreSQL give different meanings.

Each call is put so that the engine gives PostgreSQL's answer.
"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from kalends.errors import SemanticError
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING
from kalends_common.plan.expressions import Call, Expression, Literal, walk
from kalends_frontend.plan.folding import fold
from kalends_frontend.sql.syntax import Constant, FunctionCall

if TYPE_CHECKING:
    from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder

ADJUSTED = ("substring", "substr", "split_part", "regexp_replace")

_ZERO = Literal(0, BIGINT)
_EMPTY = Literal("", STRING)
_NEGATIVE_LENGTH = Literal("The length of a substring cannot be negative", STRING)


def check(call: FunctionCall) -> None:
    match call.name, call.arguments:
        case "substring", (_, Constant(value=str()), *_):  # PostgreSQL would search for it.
            raise SemanticError(
                "substring takes a position, not a pattern. Use regexp_extract(text, pattern)."
            )


def as_in_postgres(scalars: ExpressionBinder, call: Call) -> Expression:
    match call.function:
        case "substring" | "substr":
            return _substring(scalars, call)
        case "split_part":
            return _split_part(scalars, call)
        case "regexp_replace":
            return _regexp_replace(call)
    return call


def _substring(scalars: ExpressionBinder, call: Call) -> Expression:
    """Positions before the first hold nothing, where the engine would count them from the end."""
    text, *positions = call.arguments
    start, *lengths = map(fold, positions)
    if all(map(_is_natural, (start, *lengths))):
        return replace(call, arguments=(text, start, *lengths))
    # The engine agrees that position 0 is the one before the first.
    adjusted = [_if_negative(start, _ZERO, start)]
    for length in lengths:
        rest = Call("+", (start, length), BIGINT)
        shortened = _if_negative(start, _if_negative(rest, _ZERO, rest), length)
        adjusted.append(
            _if_negative(length, Call("refuse", (_NEGATIVE_LENGTH,), BIGINT), shortened)
        )
    _count_copies(scalars, *adjusted)
    return replace(call, arguments=(text, *map(fold, adjusted)))


def _split_part(scalars: ExpressionBinder, call: Call) -> Expression:
    """An empty delimiter splits nothing, where the engine would split at every character."""
    text, delimiter, position = call.arguments
    if isinstance(delimiter, Literal) and delimiter != _EMPTY:
        return call
    is_only_part = Call("in", (position, Literal(1, BIGINT), Literal(-1, BIGINT)), BOOLEAN)
    whole = Call("repeat", (text, Call("cast", (is_only_part,), BIGINT)), STRING)
    _count_copies(scalars, call)
    return Call("case", (Call("=", (delimiter, _EMPTY), BOOLEAN), whole, call), STRING)


def _regexp_replace(call: Call) -> Expression:
    """A dot matches a line end, unless a later option says otherwise."""
    operands, given = call.arguments[:3], call.arguments[3:]
    options: Expression = Literal("s", STRING)
    match given:
        case [Literal(str(letters))]:
            options = Literal("s" + letters, STRING)
        case [other]:
            options = Call("||", (options, other), STRING)
    return replace(call, arguments=(*operands, options))


def _is_natural(value: Expression) -> bool:
    return isinstance(value, Literal) and not (isinstance(value.value, int) and value.value < 0)


def _if_negative(value: Expression, then: Expression, otherwise: Expression) -> Expression:
    if _is_natural(value):
        return otherwise
    return Call("case", (Call("<", (value, _ZERO), BOOLEAN), then, otherwise), BIGINT)


def _count_copies(scalars: ExpressionBinder, *copies: Expression) -> None:
    """Nested calls multiply their copies, so these count toward the statement's limit."""
    for copy in copies:
        for _ in walk(copy):
            scalars.context.count_node()

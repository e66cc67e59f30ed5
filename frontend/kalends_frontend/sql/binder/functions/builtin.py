"""Binds the functions that DuckDB computes, by their signatures in `SIGNATURES`.

DuckDB and PostgreSQL give a few functions of text different meanings. A call of one of those is
rewritten so that DuckDB gives PostgreSQL's answer.
"""

from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, NULL, STRING
from kalends_common.engine.signatures import SIGNATURES, VOLATILE, Parameter
from kalends_common.plan.expressions import Call, Expression, Literal, walk
from kalends_frontend.plan.folding import fold
from kalends_frontend.sql.binder.coercion import cast, is_natural, numeric
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import Cast, Constant, FunctionCall, Node, Operation

ADJUSTED = ("substring", "substr", "split_part", "regexp_replace")
"""The functions that `_as_in_postgres` rewrites. Each has a `legacy_` twin that it leaves alone."""

_SHORT_CHARACTERS = 64
_ZERO = Literal(0, BIGINT)
_EMPTY = Literal("", STRING)
_NEGATIVE_LENGTH = Literal("The length of a substring cannot be negative", STRING)


def bind(binder: OperandBinder, name: str, call: FunctionCall) -> Expression:
    """Binds a call of a function in `SIGNATURES`. `name` is the call's, with a synonym resolved."""
    if name in VOLATILE:
        # With its offset as an argument, a call equals no other, and so shares its value with none.
        value = _by_signature(binder, name, call.arguments)
        return replace(value, arguments=(Literal(call.at, BIGINT),))
    match name, call.arguments:
        case "substring", (_, Constant(value=str()), *_):  # PostgreSQL would search for it.
            raise SemanticError(
                "substring takes a position, not a pattern. Use regexp_extract(text, pattern)."
            )
    return _as_in_postgres(binder, as_in_duckdb(binder, name, call))


def as_in_duckdb(binder: OperandBinder, name: str, call: FunctionCall) -> Call:
    """Binds a call with DuckDB's own meaning, even where PostgreSQL's differs."""
    return _within_limit(binder, call, _by_signature(binder, name, call.arguments))


def text_argument(binder: OperandBinder, node: Node, wanted_by: str) -> Expression:
    """Binds an argument that must be a STRING already, or NULL."""
    value = binder.bind(node)
    if value.type not in (STRING, NULL):
        raise SemanticError(f"{wanted_by} needs a STRING, not a {value.type}. CAST it to one.")
    return cast(value, STRING, binder.calendar)


def _by_signature(binder: OperandBinder, name: str, arguments: tuple[Node, ...]) -> Call:
    signature = SIGNATURES[name]
    if not signature.takes(len(arguments)):
        raise SemanticError(f"{name} does not take {len(arguments)} arguments. Check the call.")
    values = []
    for node, parameter in zip(arguments, signature.parameters_for(len(arguments)), strict=True):
        match parameter:
            case Parameter.TEXT:
                values.append(text_argument(binder, node, name))
            case Parameter.ANY_AS_TEXT:
                values.append(binder.cast(node, STRING))
            case Parameter.INTEGER | Parameter.NUMBER:
                type_ = BIGINT if parameter is Parameter.INTEGER else DOUBLE
                values.append(cast(numeric(binder.bind(node), name), type_, binder.calendar))
    return Call(name, tuple(values), signature.result)


def _within_limit(binder: OperandBinder, call: FunctionCall, value: Call) -> Call:
    """Returns `value`, the bound `call`, with a check that raises before a huge string is made.

    `repeat`, `lpad` and `rpad` are checked against `max_string_bytes`. `replace` and
    `regexp_replace` are checked against a quarter of `memory_bytes`, unless the replacement is a
    short literal. Any other call is returned as it is.
    """
    at, limits = call.at, binder.context.limits

    def size(node: Node) -> Node:
        return Cast(at, FunctionCall(at, "strlen", (node,)), DOUBLE)

    limit, most = "max_string_bytes", limits.max_string_bytes
    length: Node
    match call.name, call.arguments:
        case "repeat", (text, count):
            length = Operation(at, "*", (size(text), count))
        case (("lpad" | "rpad"), (_, count, _)):
            length = count
        case (("replace" | "regexp_replace"), (text, _, new, *_)) if not _is_short(binder, new):
            limit, most = "memory_bytes", limits.memory_bytes // 4
            length = Operation(at, "*", (size(text), size(new)))
        case _:
            return value
    too_long = binder.bind(Operation(at, ">", (length, Constant(at, most))))
    message = limits.refusal(limit, f"What {call.name} can make", "Make less").message.rstrip(".")
    # Around an argument, since DuckDB folds a constant call even in a branch that does not run.
    first, *others = value.arguments
    refusal = Call("refuse", (Literal(message, STRING),), STRING)
    return replace(value, arguments=(Call("case", (too_long, refusal, first), STRING), *others))


def _is_short(binder: OperandBinder, node: Node) -> bool:
    return isinstance(text := binder.literal_value(node), str) and len(text) <= _SHORT_CHARACTERS


def _as_in_postgres(binder: OperandBinder, call: Call) -> Expression:
    match call.function:
        case "substring" | "substr":
            return _substring(binder, call)
        case "split_part":
            return _split_part(binder, call)
        case "regexp_replace":
            return _regexp_replace(call)
    return call


def _substring(binder: OperandBinder, call: Call) -> Expression:
    """Rewrites `substring` so that a negative start lies before the text, as in PostgreSQL.

    So `substring('abc', -1, 3)` is 'a', where DuckDB would count from the end. A negative length
    raises.
    """
    text, *positions = call.arguments
    start, *lengths = map(fold, positions)
    if all(map(is_natural, (start, *lengths))):
        return replace(call, arguments=(text, start, *lengths))
    # The engine agrees that position 0 is the one before the first.
    adjusted = [_if_negative(start, _ZERO, start)]
    for length in lengths:
        rest = Call("+", (start, length), BIGINT)
        shortened = _if_negative(start, _if_negative(rest, _ZERO, rest), length)
        adjusted.append(
            _if_negative(length, Call("refuse", (_NEGATIVE_LENGTH,), BIGINT), shortened)
        )
    _count_copies(binder, *adjusted)
    return replace(call, arguments=(text, *map(fold, adjusted)))


def _split_part(binder: OperandBinder, call: Call) -> Expression:
    """Rewrites `split_part` so that with an empty delimiter the whole text is the only part.

    That is PostgreSQL's meaning. DuckDB would split at every character.
    """
    text, delimiter, position = call.arguments
    if isinstance(delimiter, Literal) and delimiter != _EMPTY:
        return call
    is_only_part = Call("in", (position, Literal(1, BIGINT), Literal(-1, BIGINT)), BOOLEAN)
    whole = Call("repeat", (text, Call("cast", (is_only_part,), BIGINT)), STRING)
    _count_copies(binder, call)
    return Call("case", (Call("=", (delimiter, _EMPTY), BOOLEAN), whole, call), STRING)


def _regexp_replace(call: Call) -> Expression:
    """Makes a dot match a line end, unless the call's own options say otherwise."""
    operands, given = call.arguments[:3], call.arguments[3:]
    options: Expression = Literal("s", STRING)
    match given:
        case [Literal(str(letters))]:
            options = Literal("s" + letters, STRING)
        case [other]:
            options = Call("||", (options, other), STRING)
    return replace(call, arguments=(*operands, options))


def _if_negative(value: Expression, then: Expression, otherwise: Expression) -> Expression:
    if is_natural(value):
        return otherwise
    return Call("case", (Call("<", (value, _ZERO), BOOLEAN), then, otherwise), BIGINT)


def _count_copies(binder: OperandBinder, *copies: Expression) -> None:
    """Counts copied expressions toward the statement's limit, since nested calls multiply them."""
    for copy in copies:
        for _ in walk(copy):
            binder.context.count_node()

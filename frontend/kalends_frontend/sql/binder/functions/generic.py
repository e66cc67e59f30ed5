"""The functions whose type follows their arguments', such as `coalesce`, `abs` and `round`."""

from kalends_common.catalog.types import BIGINT, MAX_DIGITS, Kind, decimal
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.sql.binder import arithmetic
from kalends_frontend.sql.binder.coercion import numeric, unify
from kalends_frontend.sql.binder.functions import temporal
from kalends_frontend.sql.binder.functions.definitions import ANY_NUMBER, ScalarFunction
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import Node


def _choice(binder: OperandBinder, name: str, *arguments: Node) -> Expression:
    """Binds a function that gives one of its arguments, so that all must have one type."""
    values = unify([binder.bind(node) for node in arguments], binder.calendar, name)
    return Call(name, tuple(values), values[0].type)


def _if(binder: OperandBinder, name: str, test: Node, then: Node, otherwise: Node) -> Expression:
    return binder.case([(test, then)], otherwise)


def _abs(binder: OperandBinder, name: str, argument: Node) -> Expression:
    value = numeric(binder.bind(argument), name)
    return Call(name, (value,), value.type)


def _mod(binder: OperandBinder, name: str, *arguments: Node) -> Expression:
    return arithmetic.calculate("%", [binder.bind(node) for node in arguments], binder.calendar)


def _round(
    binder: OperandBinder, name: str, argument: Node, places: Node | None = None
) -> Expression:
    value = numeric(binder.bind(argument), name)
    type_ = value.type
    if type_.is_integer and places is None:
        return value
    if name == "floor" and (number := temporal.bucket_number(value, binder.calendar)):
        return number
    if type_.kind is not Kind.DECIMAL:
        arguments = (value,) if places is None else (value, binder.cast(places, BIGINT))
        return Call(name, arguments, type_)
    count = 0 if places is None else binder.integer(places, f"The places in {name} of a DECIMAL")
    scale = min(max(count, 0), type_.scale)
    type_ = decimal(min(MAX_DIGITS, type_.digits - type_.scale + 1 + scale), scale)
    arguments = (value,) if places is None else (value, Literal(count, BIGINT))
    return Call(name, arguments, type_)


FUNCTIONS: dict[str, ScalarFunction] = {
    **dict.fromkeys(("coalesce", "greatest", "least"), ScalarFunction(_choice, 1, ANY_NUMBER)),
    "nullif": ScalarFunction(_choice, 2, 2),
    "if": ScalarFunction(_if, 3, 3),
    "abs": ScalarFunction(_abs, 1, 1),
    "mod": ScalarFunction(_mod, 2, 2),
    **dict.fromkeys(("round", "trunc"), ScalarFunction(_round, 1, 2)),
    **dict.fromkeys(("ceil", "floor"), ScalarFunction(_round, 1, 1)),
}

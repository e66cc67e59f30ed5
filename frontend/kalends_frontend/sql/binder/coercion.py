"""How types meet: the type of a literal, the common type of several values, and casts."""

import re
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal

from kalends.errors import DataError, Error, SemanticError
from kalends_common.calendar import Calendar
from kalends_common.catalog.types import (
    BIGINT,
    DOUBLE,
    MAX_DIGITS,
    NULL,
    STRING,
    TIMESTAMP,
    UBIGINT,
    Kind,
    Type,
    decimal,
)
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.plan.time_calls import time_call

INTEGER_RANGES = {BIGINT: range(-(2**63), 2**63), UBIGINT: range(2**64)}

_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?\s*")


def number(value: int | float | Decimal) -> Literal:
    """The literal of the narrowest type that holds the value."""
    if isinstance(value, int):
        for type_, values in INTEGER_RANGES.items():
            if value in values:
                return Literal(value, type_)
    exact = Decimal(value)
    if isinstance(value, float) or not exact.is_finite():
        return Literal(float(value), DOUBLE)
    scale = max(0, -int(exact.as_tuple().exponent))
    digits = max(1, exact.adjusted() + 1) + scale
    if digits - (exact.adjusted() < 0) > MAX_DIGITS:
        return Literal(float(exact), DOUBLE)
    return Literal(exact, decimal(min(digits, MAX_DIGITS), scale))


def parse_number(text: str) -> int | Decimal | None:
    if not _NUMBER.fullmatch(text):
        return None
    value = Decimal(text)
    return int(value) if value.as_tuple().exponent == 0 else value


def numeric(value: Expression, wanted_by: str) -> Expression:
    match value:
        case _ if value.type.is_numeric:
            return value
        case Literal(None):
            return Literal(None, BIGINT)
        case Literal(str(text)):
            if (parsed := parse_number(text)) is not None:
                return number(parsed)
            if text.lower().lstrip("+-") in ("nan", "inf", "infinity"):
                return Literal(float(text), DOUBLE)
            raise DataError(f"{wanted_by} needs a number, and {text[:40]!r} is none. Correct it.")
    remedy = "Use epoch_ms to get one." if value.type == TIMESTAMP else "CAST it to one."
    raise SemanticError(f"{wanted_by} needs a number, not a {value.type}. {remedy}")


def as_decimal(value: Expression) -> Type:
    """The narrowest DECIMAL that holds an exact number."""
    if value.type.kind is Kind.DECIMAL:
        return value.type
    if isinstance(value, Literal):
        return decimal(len(str(value.value or 0).lstrip("-")), 0)
    return decimal(19 if value.type == BIGINT else 20, 0)


def common_number(values: Sequence[Expression]) -> Type:
    types = {value.type for value in values}
    if DOUBLE in types:
        return DOUBLE
    if len(types) == 1:
        return values[0].type
    if types == {BIGINT, UBIGINT} and all(v.type == UBIGINT or _is_natural(v) for v in values):
        return UBIGINT
    decimals = [as_decimal(value) for value in values]
    scale = max(type_.scale for type_ in decimals)
    return decimal(min(MAX_DIGITS, scale + max(d.digits - d.scale for d in decimals)), scale)


def unify(values: Sequence[Expression], calendar: Calendar, wanted_by: str) -> list[Expression]:
    """The values in one type. A string literal takes the others'; any string meets a timestamp."""
    firm = {v.type for v in values if not (isinstance(v, Literal) and v.type in (NULL, STRING))}
    if firm and all(type_.is_numeric for type_ in firm):
        values = [numeric(value, wanted_by) if value.type != NULL else value for value in values]
        type_ = common_number([value for value in values if value.type != NULL])
    elif firm == {TIMESTAMP, STRING}:
        type_ = TIMESTAMP
    elif len(firm) <= 1:
        type_ = next(iter(firm), STRING)
    else:
        mixed = " and ".join(sorted(map(str, firm)))
        remedy = "Write a time as '2024-01-31 08:00'" if TIMESTAMP in firm else "CAST one of them"
        raise SemanticError(f"{wanted_by} cannot mix {mixed}. {remedy}.")
    return [cast(value, type_, calendar) for value in values]


def cast(
    value: Expression, type_: Type, calendar: Calendar, *, or_null: bool = False
) -> Expression:
    if value.type == type_:
        return value
    if isinstance(value, Literal) and (converted := _converted(value, type_, calendar)):
        return converted
    if (value.type, type_) == (STRING, TIMESTAMP):
        return time_call("try_" * or_null + "parse_timestamp", calendar, TIMESTAMP, value)
    if (value.type, type_) == (TIMESTAMP, STRING):
        return time_call("format_timestamp", calendar, STRING, value)
    if TIMESTAMP in (value.type, type_):
        remedy = "to_timestamp(seconds)" if type_ == TIMESTAMP else "epoch_ms(time)"
        raise SemanticError(f"A {value.type} cannot become a {type_}. Use {remedy}.")
    return Call("try_cast" if or_null else "cast", (value,), type_)


def exact_type(value: Expression, otherwise: Type) -> Type:
    """The DECIMAL that holds all of the value's digits, if it is an exact number."""
    if value.type.is_integer:
        return decimal(otherwise.digits, 0)
    return value.type if value.type.kind is Kind.DECIMAL else otherwise


def _converted(literal: Literal, type_: Type, calendar: Calendar) -> Literal | None:
    """Conversions that lose nothing, or no more than the engine's would, need not wait for it."""
    match literal.value:
        case None:
            return Literal(None, type_)
        case str(text) if type_ == TIMESTAMP:
            with suppress(Error):  # It raises when it runs, if it ever does.
                return Literal(calendar.parse(text), type_)
        case int() | Decimal() as value if literal.type.is_numeric:
            if type_ == DOUBLE:
                return Literal(float(value), type_)
            if isinstance(value, int) and type_.is_integer and value in INTEGER_RANGES[type_]:
                return Literal(value, type_)
            if type_.kind is Kind.DECIMAL and literal.type.scale <= type_.scale:
                exact = Decimal(value)
                fits = not exact or exact.adjusted() < type_.digits - type_.scale
                return Literal(exact, type_) if fits else None
    return None


def _is_natural(value: Expression) -> bool:
    return isinstance(value, Literal) and not (isinstance(value.value, int) and value.value < 0)

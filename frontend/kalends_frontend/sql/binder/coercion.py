"""Converts between types: the type of a literal, the common type of several values, and casts."""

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
from kalends_frontend.plan.safety import INTEGER_DIGITS
from kalends_frontend.plan.time_calls import time_call

INTEGER_RANGES = {BIGINT: range(-(2**63), 2**63), UBIGINT: range(2**64)}

_NUMBER = re.compile(r"\s*[+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,4})?\s*")


def number(value: int | float | Decimal) -> Literal:
    """Returns a literal of the narrowest type that holds the value."""
    if isinstance(value, int):
        for type_, values in INTEGER_RANGES.items():
            if value in values:
                return Literal(value, type_)
    exact = Decimal(value)
    if isinstance(value, float) or not exact.is_finite():
        return Literal(float(value), DOUBLE)
    scale = max(0, -int(exact.as_tuple().exponent))
    digits = max(1, exact.adjusted() + 1) + scale
    needed = scale if exact.adjusted() < 0 else digits  # The 0 of 0.5 need not be kept.
    if needed > MAX_DIGITS:
        return Literal(float(exact), DOUBLE)
    return Literal(exact, decimal(min(digits, MAX_DIGITS), scale))


def parse_number(text: str) -> int | Decimal | None:
    """Returns the exact number that a text spells, or None if it spells none."""
    if not _NUMBER.fullmatch(text):
        return None
    value = Decimal(text)
    return int(value) if value.as_tuple().exponent == 0 else value


def numeric(value: Expression, wanted_by: str) -> Expression:
    """Returns the value as a number, reading a string literal as one, or refuses it.

    `wanted_by` names the function or operator in the error.
    """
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
    """Returns the narrowest DECIMAL type that holds an exact number."""
    if value.type.kind is Kind.DECIMAL:
        return value.type
    if isinstance(value, Literal):
        return decimal(len(str(value.value or 0).lstrip("-")), 0)
    return decimal(INTEGER_DIGITS[BIGINT if value.type == BIGINT else UBIGINT], 0)


def common_number(values: Sequence[Expression]) -> Type:
    """Returns the type to convert all these numbers to, which is exact unless one is a DOUBLE."""
    types = {value.type for value in values}
    if DOUBLE in types:
        return DOUBLE
    if len(types) == 1:
        return values[0].type
    if types == {BIGINT, UBIGINT} and all(v.type == UBIGINT or is_natural(v) for v in values):
        return UBIGINT
    decimals = [as_decimal(value) for value in values]
    scale = max(type_.scale for type_ in decimals)
    return decimal(min(MAX_DIGITS, scale + max(d.digits - d.scale for d in decimals)), scale)


def unify(values: Sequence[Expression], calendar: Calendar, wanted_by: str) -> list[Expression]:
    """Converts the values to one type.

    A string literal takes the others' type, and any string can become a timestamp.
    """
    fixed = {v.type for v in values if not (isinstance(v, Literal) and v.type in (NULL, STRING))}
    if fixed and all(type_.is_numeric for type_ in fixed):
        values = [numeric(value, wanted_by) if value.type != NULL else value for value in values]
        type_ = common_number([value for value in values if value.type != NULL])
    elif fixed == {TIMESTAMP, STRING}:
        type_ = TIMESTAMP
    elif len(fixed) <= 1:
        type_ = next(iter(fixed), STRING)
    else:
        mixed = " and ".join(sorted(map(str, fixed)))
        remedy = "Write a time as '2024-01-31 08:00'" if TIMESTAMP in fixed else "CAST one of them"
        raise SemanticError(f"{wanted_by} cannot mix {mixed}. {remedy}.")
    return [cast(value, type_, calendar) for value in values]


def cast(
    value: Expression, type_: Type, calendar: Calendar, *, or_null: bool = False
) -> Expression:
    """Converts the value to the type. With `or_null`, a value that does not convert gives NULL."""
    if value.type == type_:
        return value
    if isinstance(value, Literal) and (converted := _converted(value, type_, calendar)):
        return converted
    if (value.type, type_) == (STRING, TIMESTAMP):
        udf = "try_parse_timestamp" if or_null else "parse_timestamp"
        return time_call(udf, calendar, TIMESTAMP, value)
    if (value.type, type_) == (TIMESTAMP, STRING):
        return time_call("format_timestamp", calendar, STRING, value)
    if TIMESTAMP in (value.type, type_):
        remedy = "to_timestamp(seconds)" if type_ == TIMESTAMP else "epoch_ms(time)"
        raise SemanticError(f"A {value.type} cannot become a {type_}. Use {remedy}.")
    return Call("try_cast" if or_null else "cast", (value,), type_)


def exact_type(value: Expression, otherwise: Type) -> Type:
    """Returns the type for a cast of the value to a bare NUMERIC, so that no digit is lost.

    A DECIMAL keeps its type, and an integer takes the digits of `otherwise` with no decimal places.
    Any other value takes `otherwise`.
    """
    if value.type.is_integer:
        return decimal(otherwise.digits, 0)
    return value.type if value.type.kind is Kind.DECIMAL else otherwise


def _converted(literal: Literal, type_: Type, calendar: Calendar) -> Literal | None:
    """Returns the literal converted to the type, or None to leave the cast to the engine.

    It converts only where the result is sure to be the engine's.
    """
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


def is_natural(value: Expression) -> bool:
    """Says whether the value is a literal, and not a negative integer."""
    return isinstance(value, Literal) and not (isinstance(value.value, int) and value.value < 0)

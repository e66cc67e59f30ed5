"""Arithmetic on numbers. Integers and decimals stay exact, and money never becomes a float."""

from collections.abc import Sequence
from dataclasses import replace

from kalends.errors import OutOfRangeError
from kalends_common.calendar import Calendar
from kalends_common.catalog.types import BIGINT, DOUBLE, MAX_DIGITS, STRING, UBIGINT, Kind, decimal
from kalends_common.plan.expressions import Call, Expression, Literal
from kalends_frontend.sql.binder.coercion import as_decimal, cast, common_number, numeric

DIVISION_PLACES = 6
"""How many more decimal places an exact quotient has than its dividend."""

# The engine's functions for DOUBLEs. Its `//` of them is a plain division that refuses a zero.
_UNCHECKED = {"/": "/", "//": "/", "%": "%"}
_CHECKED = {"/": "//", "//": "//", "%": "remainder"}


def negate(value: Expression, calendar: Calendar) -> Expression:
    value = numeric(value, "-")
    if value.type == UBIGINT:
        value = cast(value, as_decimal(value), calendar)
    return Call("-", (value,), value.type)


def calculate(operator: str, operands: Sequence[Expression], calendar: Calendar) -> Expression:
    """Returns the operator applied to the operands, in a type that holds the result.

    `+` and `*` take any number of operands, and the others two. Division by zero raises.
    """
    result = unchecked(operator, operands, calendar)
    if not (isinstance(result, Call) and result.type == DOUBLE and operator in _CHECKED):
        return result
    divisor = result.arguments[1]
    is_safe = isinstance(divisor, Literal) and divisor.value != 0
    result = replace(result, function=(_UNCHECKED if is_safe else _CHECKED)[operator])
    return Call("trunc", (result,), DOUBLE) if operator == "//" else result


def unchecked(operator: str, operands: Sequence[Expression], calendar: Calendar) -> Expression:
    """Does what `calculate` does, except that a DOUBLE divided by zero is infinite or NaN."""
    values = [numeric(operand, operator) for operand in operands]
    type_ = common_number(values)
    if operator == "/" and all(value.type.is_integer for value in values):
        type_ = DOUBLE
    if type_.kind is Kind.DECIMAL:
        match operator:
            case "/":
                return divide(values[0], values[1], calendar)
            case "//":
                return _whole_quotient(values[0], values[1], calendar)
            case "*":
                return _multiply(values, calendar)
            case "+" | "-":
                carry = len(str(len(values) - 1))
                type_ = decimal(min(MAX_DIGITS, type_.digits + carry), type_.scale)
    return Call(operator, tuple(cast(value, type_, calendar) for value in values), type_)


def divide(dividend: Expression, divisor: Expression, calendar: Calendar) -> Expression:
    """Returns the quotient of two exact numbers, to six more places than the dividend has."""
    above, below = as_decimal(dividend), as_decimal(divisor)
    scale = min(MAX_DIGITS, above.scale + DIVISION_PLACES)
    type_ = decimal(min(MAX_DIGITS, above.digits - above.scale + below.scale + scale), scale)
    return cast(_quotient_digits(dividend, divisor, scale, calendar), type_, calendar)


def _whole_quotient(dividend: Expression, divisor: Expression, calendar: Calendar) -> Expression:
    """Returns the quotient without its fraction, as `//` does, computed as a DECIMAL.

    It serves decimals, and a BIGINT with a UBIGINT, since no integer type holds both of those.
    """
    above, below = as_decimal(dividend), as_decimal(divisor)
    type_ = decimal(min(MAX_DIGITS, max(1, above.digits - above.scale + below.scale)), 0)
    if dividend.type.is_integer and divisor.type.is_integer:
        type_ = common_number((dividend, divisor))
    # With so many places, no fraction is rounded up to a whole number.
    digits = _quotient_digits(dividend, divisor, above.scale + below.digits + 1, calendar)
    whole = Call("split_part", (digits, Literal(".", STRING), Literal(1, BIGINT)), STRING)
    return cast(whole, type_, calendar)


def _quotient_digits(
    dividend: Expression, divisor: Expression, scale: int, calendar: Calendar
) -> Expression:
    """Returns an expression for the quotient as text, rounded to `scale` decimal places.

    A UDF computes it exactly, since DuckDB would use a float.
    """
    digits = (cast(dividend, STRING, calendar), cast(divisor, STRING, calendar))
    return Call("divide_digits", (*digits, Literal(scale, BIGINT)), STRING)


def _multiply(values: Sequence[Expression], calendar: Calendar) -> Expression:
    types = [as_decimal(value) for value in values]
    scale = sum(type_.scale for type_ in types)
    if scale > MAX_DIGITS:
        raise OutOfRangeError(
            f"The product would have {scale} decimal places, and a DECIMAL has at most "
            f"{MAX_DIGITS}. Round a factor first."
        )
    digits = min(MAX_DIGITS, sum(type_.digits for type_ in types))
    # Left narrow, DuckDB would multiply in 64 bits and overflow.
    widened = (cast(v, decimal(digits, v.type.scale), calendar) for v in values)
    return Call("*", tuple(widened), decimal(digits, scale))

"""The `legacy_` functions, which keep the meanings of the first release's operators and functions.

`kalends_frontend/sql/upgrading.py` writes them into stored queries, where today's SQL has no
other way to say the same whatever the operands' types.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from kalends_common.calendar import unit_name
from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Expression, Literal
from kalends_frontend.sql.binder import arithmetic
from kalends_frontend.sql.binder.coercion import numeric
from kalends_frontend.sql.binder.functions import temporal
from kalends_frontend.sql.syntax import Node

if TYPE_CHECKING:
    from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder

PREFIX = "legacy_"
OPERATOR_NAMES = {"/": "legacy_divide", "//": "legacy_quotient", "%": "legacy_mod"}

_OPERATORS = {name: operator for operator, name in OPERATOR_NAMES.items()}
_HOURS = {"day": 24, "week": 168}


def _division(scalars: ExpressionBinder, name: str, *operands: Node) -> Expression:
    """A DOUBLE divided by zero is infinite or NaN, and only integers have a whole quotient."""
    operator, values = _OPERATORS[name], [numeric(scalars.bind(node), name) for node in operands]
    if operator == "//" and not all(value.type.is_integer for value in values):
        operator = "/"
    return arithmetic.unchecked(operator, values, scalars.calendar)


def _date_diff(scalars: ExpressionBinder, name: str, unit_node: Node, *ends: Node) -> Expression:
    """A day is 24 hours."""
    unit = scalars.text(unit_node, f"The unit of {name}")
    if (hours := _HOURS.get(unit_name(unit))) is None:
        return temporal.difference(scalars, unit, *ends)
    operands = (temporal.difference(scalars, "hour", *ends), Literal(hours, BIGINT))
    return arithmetic.calculate("//", operands, scalars.calendar)


def _date_part(scalars: ExpressionBinder, name: str, field: Node, instant: Node) -> Expression:
    """Seconds and milliseconds are whole."""
    word = scalars.text(field, f"The field of {name}").lower()
    return temporal.whole_field(scalars, word, instant)


def _to_timestamp(scalars: ExpressionBinder, name: str, text: Node, pattern: Node) -> Expression:
    """The pattern is Java's, whatever sense that makes."""
    return temporal.by_pattern(scalars, text, pattern, java_only=True)


RULES: dict[str, tuple[Callable[..., Expression], int, int]] = {
    **dict.fromkeys(_OPERATORS, (_division, 2, 2)),
    "legacy_date_diff": (_date_diff, 3, 3),
    "legacy_date_part": (_date_part, 2, 2),
    "legacy_to_timestamp": (_to_timestamp, 2, 2),
}
"""Each function's rule, and the least and most arguments that it takes."""

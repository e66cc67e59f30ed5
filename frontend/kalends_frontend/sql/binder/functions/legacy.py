"""The `legacy_` functions, which keep the meanings of the first release's operators and functions.

`kalends_frontend/sql/upgrading.py` writes them into stored queries, as `legacy_divide(a, b)` for `a
/ b`. It works on text and knows no types, and today's SQL has no other form that keeps the old
meaning for operands of every type.
"""

from kalends_common.calendar import unit_name
from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Expression, Literal
from kalends_frontend.sql.binder import arithmetic
from kalends_frontend.sql.binder.coercion import numeric
from kalends_frontend.sql.binder.functions import builtin, temporal
from kalends_frontend.sql.binder.functions.definitions import ScalarFunction
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import FunctionCall, Node

PREFIX = "legacy_"
OPERATOR_NAMES = {"/": "legacy_divide", "//": "legacy_quotient", "%": "legacy_mod"}

_OPERATORS = {name: operator for operator, name in OPERATOR_NAMES.items()}
_HOURS = {"day": 24, "week": 168}


def _division(binder: OperandBinder, name: str, *operands: Node) -> Expression:
    """Binds `/`, `//` or `%` as the first release did.

    A DOUBLE divided by zero is infinite or NaN, and only integers have a whole quotient.
    """
    operator, values = _OPERATORS[name], [numeric(binder.bind(node), name) for node in operands]
    if operator == "//" and not all(value.type.is_integer for value in values):
        operator = "/"
    return arithmetic.unchecked(operator, values, binder.calendar)


def _date_diff(binder: OperandBinder, name: str, unit_node: Node, *ends: Node) -> Expression:
    """Binds `date_diff` with a day of 24 hours and a week of 168."""
    unit = binder.text(unit_node, f"The unit of {name}")
    if (hours := _HOURS.get(unit_name(unit))) is None:
        return temporal.difference(binder, unit, *ends)
    operands = (temporal.difference(binder, "hour", *ends), Literal(hours, BIGINT))
    return arithmetic.calculate("//", operands, binder.calendar)


def _date_part(binder: OperandBinder, name: str, field: Node, instant: Node) -> Expression:
    """Binds the first release's `date_part`, whose seconds and milliseconds have no fraction."""
    word = binder.text(field, f"The field of {name}").lower()
    return temporal.whole_field(binder, word, instant)


def _to_timestamp(binder: OperandBinder, name: str, text: Node, pattern: Node) -> Expression:
    """Binds `to_timestamp` with its pattern read as Java's, even if it looks like PostgreSQL's."""
    return temporal.by_pattern(binder, text, pattern, java_only=True)


def _as_in_duckdb(binder: OperandBinder, name: str, *arguments: Node) -> Expression:
    """Binds a function of text with DuckDB's meaning, where today it has PostgreSQL's."""
    call = FunctionCall(arguments[0].at, name.removeprefix(PREFIX), arguments)
    return builtin.as_in_duckdb(binder, call.name, call)


FUNCTIONS: dict[str, ScalarFunction] = {
    **dict.fromkeys(_OPERATORS, ScalarFunction(_division, 2, 2)),
    "legacy_date_diff": ScalarFunction(_date_diff, 3, 3),
    "legacy_date_part": ScalarFunction(_date_part, 2, 2),
    "legacy_to_timestamp": ScalarFunction(_to_timestamp, 2, 2),
    **{PREFIX + name: ScalarFunction(_as_in_duckdb, 2, 4) for name in builtin.ADJUSTED},
}

"""Finds a scalar function by its name, and binds a call of it."""

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.engine.signatures import SIGNATURES
from kalends_common.plan.expressions import Expression
from kalends_frontend.sql.binder.functions import builtin, generic, legacy, temporal
from kalends_frontend.sql.binder.functions.aggregates import AGGREGATES
from kalends_frontend.sql.binder.functions.definitions import check_count
from kalends_frontend.sql.binder.functions.windows import WINDOW_FUNCTIONS
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import FunctionCall

FUNCTIONS = generic.FUNCTIONS | temporal.FUNCTIONS | legacy.FUNCTIONS
"""The scalar functions that have a binding function. The others are in `SIGNATURES`."""

SYNONYMS = {"ifnull": "coalesce", "ceiling": "ceil", "position": "strpos"}
_INSTEAD = {
    "percentile": "Use quantile_disc(x, 0.95), which takes a fraction.",
    "spread": "Use max(x) - min(x).",
    **dict.fromkeys(("difference", "derivative"), "Subtract lag(x) OVER (ORDER BY time)."),
    **dict.fromkeys(("min_time", "max_time"), "Use min(time) or max(time)."),
    "to_char": "Use strftime(time, '%Y-%m-%d %H:%M'), or for a number round(x, 2)::text.",
    "timezone": "Use SET TIME ZONE, or date_bin(1cd, time, NULL, 'Europe/Berlin') for local days.",
    "current_window": "It can stand only in PARTITION BY, in the body of a continuous query.",
    "percentile_cont": "Use quantile_cont(x, 0.95).",
    "percentile_disc": "Use quantile_disc(x, 0.95).",
    **dict.fromkeys(
        ("string_agg", "array_agg"),
        "Select the values as rows, as in SELECT DISTINCT site, and join them in the client.",
    ),
}
"""What to write for the functions of InfluxQL, IoTDB and PostgreSQL that have other names here."""


def bind(binder: OperandBinder, call: FunctionCall) -> Expression:
    """Binds a call of a scalar function, or says that there is none of that name."""
    name = SYNONYMS.get(call.name, call.name)
    if name in WINDOW_FUNCTIONS:
        raise SemanticError(f"{name} is a window function. Add OVER (ORDER BY time).")
    if name not in FUNCTIONS and name not in SIGNATURES:
        known = [*FUNCTIONS, *SIGNATURES, *AGGREGATES, *WINDOW_FUNCTIONS]
        remedy = _INSTEAD.get(name) or names.suggest(name, known, "The manual lists them.")
        raise SemanticError(f"There is no function {names.quote(name)}. {remedy}")
    if call.distinct or call.filter or call.ignore_nulls:
        raise SemanticError(f"{name} is not an aggregate. Remove DISTINCT, FILTER or IGNORE NULLS.")
    if name in SIGNATURES:
        return builtin.bind(binder, name, call)
    function = FUNCTIONS[name]
    check_count(call, function.least_arguments, function.most_arguments)
    return function.bind(binder, name, *call.arguments)

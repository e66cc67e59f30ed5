"""The functions that only a window has: ranks, and the values of other rows."""

from kalends.errors import SemanticError
from kalends_common.catalog.types import BIGINT, DOUBLE
from kalends_frontend.plan.nodes import AggregateCall
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.binder.functions.definitions import check_count
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import FunctionCall

WINDOW_FUNCTIONS = {
    **dict.fromkeys(("row_number", "rank", "dense_rank", "percent_rank", "cume_dist"), (0, 0)),
    **dict.fromkeys(("ntile", "first_value", "last_value"), (1, 1)),
    **dict.fromkeys(("lag", "lead"), (1, 3)),
    "nth_value": (2, 2),
}
"""The least and the most arguments that each window function takes."""


def bind(binder: OperandBinder, call: FunctionCall) -> AggregateCall:
    """Binds a call of one of `WINDOW_FUNCTIONS`, without its OVER clause."""
    check_count(call, *WINDOW_FUNCTIONS[call.name])
    if call.distinct or call.filter:
        raise SemanticError(f"{call.name} is not an aggregate. Remove DISTINCT or FILTER.")
    if call.name == "ntile":
        return AggregateCall(call.name, (binder.cast(call.arguments[0], BIGINT),), BIGINT)
    if not call.arguments:
        is_share = call.name in ("percent_rank", "cume_dist")
        return AggregateCall(call.name, (), DOUBLE if is_share else BIGINT)
    # The arguments are a value, then perhaps a distance, then perhaps a default for the value.
    results = [binder.bind(node) for node in call.arguments[::2]]
    value, *default = unify(results, binder.calendar, call.name)
    distance = [binder.cast(node, BIGINT) for node in call.arguments[1:2]]
    return AggregateCall(call.name, (value, *distance, *default), value.type)

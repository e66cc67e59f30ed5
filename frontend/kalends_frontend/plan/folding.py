"""Replaces constant expressions by their values, so that they prune like literals.

The engine itself computes them. One that raises is left alone: it may lie in a branch that never
runs.
"""

from kalends.errors import Error
from kalends_common import engine
from kalends_common.engine.signatures import VOLATILE
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.plan.nodes import Plan, bottom_up, map_expressions

# Past this, a value costs more to carry as SQL text than to compute again.
_MAX_FOLDED_CHARACTERS = 4_096


def fold_constants(plan: Plan) -> Plan:
    return bottom_up(plan, lambda node: map_expressions(node, fold))


def fold(expression: Expression) -> Expression:
    folded, is_constant = _fold_inside(expression)
    return _evaluate(folded) if is_constant else folded


def _fold_inside(expression: Expression) -> tuple[Expression, bool]:
    """Says if the whole is constant, and then leaves it: one evaluation will do for all of it."""
    if not isinstance(expression, Call):
        return expression, not isinstance(expression, Ref)
    parts = [_fold_inside(argument) for argument in expression.arguments]
    if expression.function not in VOLATILE and all(is_constant for _, is_constant in parts):
        return expression, True
    arguments = tuple(_evaluate(part) if is_constant else part for part, is_constant in parts)
    return Call(expression.function, arguments, expression.type), False


def _evaluate(constant: Expression) -> Expression:
    if not isinstance(constant, Call):
        return constant
    try:
        value = engine.evaluate(constant, {}, 1)[0].as_py()
    except Error:
        return constant
    too_long = isinstance(value, str) and len(value) > _MAX_FOLDED_CHARACTERS
    return constant if too_long else Literal(value, constant.type)

"""Computes the constant parts of an expression ahead, with the engine itself.

A part that raises is left alone, since it may lie in a branch that never runs.
"""

from kalends.errors import Error
from kalends_common import engine
from kalends_common.engine.signatures import VOLATILE
from kalends_common.plan.expressions import Call, Expression, Literal, Ref

# Past this, a value costs more to carry as SQL text than to compute again.
_MAX_FOLDED_CHARACTERS = 4_096


def fold(expression: Expression) -> Expression:
    """Returns the expression with each constant part replaced by its value, unless computing that
    raises.
    """
    folded, is_constant = _fold_inside(expression)
    return _evaluate(folded) if is_constant else folded


def _fold_inside(expression: Expression) -> tuple[Expression, bool]:
    """Folds the parts of an expression, and says whether the whole is constant.

    A constant whole is left as it is, since one evaluation will do for all of it.
    """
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

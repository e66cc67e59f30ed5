"""Refuses `a / c * c` of integers.

In PostgreSQL it rounds `a` down to a multiple of `c`. Here `/` gives a DOUBLE, so it would give `a`
back, and a query that meant to make buckets would make none.
"""

import operator
from collections.abc import Iterator, Sequence
from itertools import accumulate

from kalends.errors import SemanticError
from kalends_common.plan.expressions import Literal
from kalends_frontend.plan.folding import fold
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import Cast, Constant, Node, Operation, Placeholder


def candidates(factors: Sequence[Node]) -> Iterator[tuple[Operation, list[Node]]]:
    """Yields each factor that divides by a constant, with the other factors that are constants.

    For `a / 60 * b * 60` that is `a / 60` with `[60]`. The constants that follow the division come
    before those that precede it.
    """
    for position, quotient in enumerate(factors):
        while isinstance(quotient, Cast) and quotient.type.is_integer:  # which rounds to nearest
            quotient = quotient.operand
        match quotient:
            case Operation(_, "/", (_, divisor)) if _is_constant(divisor):
                others = (*factors[position + 1 :], *factors[:position])
                if constants := list(filter(_is_constant, others)):
                    yield quotient, constants


def undo(values: Sequence[object], divisor: object) -> bool:
    """Says whether multiplying by the values cancels a division by `divisor`.

    It does if one of them equals the divisor, or if the product of the first few integers does, as
    in `/ 86400 * 24 * 3600`.
    """
    whole = (value for value in values if isinstance(value, int))
    return divisor in values or divisor in accumulate(whole, operator.mul)


def check(binder: OperandBinder, factors: Sequence[Node]) -> None:
    """Refuses a product in which a constant cancels a division of integers, as in `a / 60 * 60`."""
    for quotient, constants in candidates(factors):
        dividend, divisor = quotient.operands
        size = fold(binder.bind(divisor))
        if not (isinstance(size, Literal) and size.type.is_integer and isinstance(size.value, int)):
            continue
        others = (fold(binder.bind(each)) for each in constants)
        values = [each.value for each in others if isinstance(each, Literal)]
        is_undone = abs(size.value) > 1 and undo(values, size.value)
        if is_undone and binder.bind(dividend).type.is_integer:
            raise SemanticError(
                f"/ of integers gives a DOUBLE, so x / {size.value} * {size.value} does not round "
                "x down. Use // for the whole quotient, or date_bin for buckets of time."
            )


def _is_constant(node: Node) -> bool:
    match node:
        case Cast(operand=operand):
            return _is_constant(operand)
        case Operation(operands=parts):
            return all(map(_is_constant, parts))
    return isinstance(node, Constant | Placeholder)

"""Refuses `a / c * c` of integers.

In PostgreSQL it rounds `a` down to a multiple of `c`. Here `/` gives a DOUBLE, so it would give `a`
back, and a query that meant to make buckets would make none.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from common.expressions import Literal
from frontend.planner.fold_constants import fold
from frontend.sql.syntax import Cast, Constant, Node, Operation, Placeholder
from kalends.errors import SemanticError

if TYPE_CHECKING:
    from frontend.sql.binder.scalars import Scalars


def candidates(factors: Sequence[Node]) -> Iterator[tuple[Operation, Node]]:
    """Each division by a constant among the factors, with each constant that may undo it."""
    constants = [factor for factor in factors if _is_constant(factor)]
    for factor in factors:
        quotient = factor
        while isinstance(quotient, Cast) and quotient.type.is_integer:  # which rounds to nearest
            quotient = quotient.operand
        match quotient:
            case Operation(_, "/", (_, divisor)) if _is_constant(divisor):
                yield from ((quotient, other) for other in constants if other is not factor)


def check(scalars: Scalars, factors: Sequence[Node]) -> None:
    for quotient, factor in candidates(factors):
        dividend, divisor = quotient.operands
        size = fold(scalars.bind(divisor))
        if not (isinstance(size, Literal) and size.type.is_integer and isinstance(size.value, int)):
            continue
        other = fold(scalars.bind(factor))
        is_undone = isinstance(other, Literal) and other.value == size.value and abs(size.value) > 1
        if is_undone and scalars.bind(dividend).type.is_integer:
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

"""Takes out of an exact sum the factors that all the rows of a series share, such as a price.

`sum(kwh * price)` is then the sum of `sum(kwh) * price`, whose inner sum a datanode can make.
"""

from collections.abc import Collection
from typing import NamedTuple

from kalends_common.catalog.types import MAX_DIGITS, Kind, decimal
from kalends_common.plan.expressions import Call, Expression, Ref, columns_of
from kalends_frontend.plan.portability import may_raise


class Factored(NamedTuple):
    varying: Expression
    shared: tuple[Expression, ...]

    def product(self, partial_sum: Ref) -> Expression:
        """Of a partial sum of `varying`, and the shared factors."""
        if not self.shared:
            return partial_sum
        widened = [
            Call("cast", (each,), decimal(MAX_DIGITS, each.type.scale)) for each in self.shared
        ]
        scale = sum(each.type.scale for each in (partial_sum, *self.shared))
        return Call("*", (partial_sum, *widened), decimal(MAX_DIGITS, scale))


def factored(term: Expression, varying: Collection[str]) -> Factored:
    """`varying` names the columns that differ within a series. One factor alone may read them."""
    match term:
        case Call("*", factors, type_) if type_.kind is Kind.DECIMAL and not may_raise(term):
            own = [each for each in factors if any(name in varying for name in columns_of(each))]
            if len(own) == 1:
                shared = tuple(each for each in factors if each is not own[0])
                return Factored(_unwidened(own[0]), shared)
    return Factored(term, ())


def _unwidened(factor: Expression) -> Expression:
    """A bare column has pre-aggregates."""
    match factor:
        case Call("cast", (operand,), type_) if operand.type.scale == type_.scale:
            if operand.type.is_integer or operand.type.kind is Kind.DECIMAL:
                return operand
    return factor

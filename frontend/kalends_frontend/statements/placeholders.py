"""Reads the values of `$1`, `$2` and so on straight into the parameters of a cached plan.

    WHERE time >= $1 AND host IN ($2, $3) AND usage > 90

Whatever texts those three are, the binder makes a timestamp of the first and strings of the others,
and changes nothing else. So a statement that is sent again with other values need not be bound
again. The binder is this module's plain twin, and takes every other WHERE and every other value.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

from kalends.errors import Error
from kalends_common.catalog.types import STRING, TIMESTAMP
from kalends_common.engine.dialect import COMPARISONS
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, walk
from kalends_frontend.planner.parameters import Arguments, ParameterLiteral
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.syntax import Constant, Name, Node, Operation, Placeholder


@dataclass
class Placeholders:
    """Where each placeholder in one statement's WHERE clauses goes in a plan made from it."""

    _text: str
    _places: list[tuple[int, ParameterLiteral]] = field(default_factory=list)
    """Each placeholder's index among the statement's values, with the parameter that it became."""
    _fixed: Arguments = field(default_factory=dict)
    """The arguments that the text itself gives."""

    @classmethod
    def of(cls, text: str, wheres: Sequence[Node], conditions: Sequence[Expression]) -> Self | None:
        """Matches WHERE clauses with the conditions that they were planned as.

        Returns None if they call a function, or do more with a placeholder than compare a STRING or
        a TIMESTAMP column with it.
        """
        found = cls(text)
        return found if all(map(found._match, wheres, conditions)) else None

    def arguments(self, context: Context) -> Arguments | None:
        """Returns the arguments for a statement's values, or None if it must be bound."""
        if context.text != self._text:
            return None
        arguments, values = self._fixed.copy(), context.parameters
        for index, parameter in self._places:
            value = values[index] if index < len(values) else None
            if not isinstance(value, str):
                return None
            if parameter.type is TIMESTAMP:
                try:
                    value = context.calendar.parse(value)
                except Error:  # It may lie between two ticks, or be no timestamp.
                    return None
            if parameter.is_inspected and value != parameter.written.value:
                return None
            arguments[id(parameter)] = Literal(value, parameter.type)
        return arguments

    def _match(self, node: Node, planned: Expression) -> bool:
        if _is_fixed(node):
            held = (each for each in walk(planned) if isinstance(each, ParameterLiteral))
            self._fixed.update({id(each): each.written for each in held})
            return True
        if not (isinstance(node, Operation) and isinstance(planned, Call)):
            return False
        if node.operator != planned.function or len(node.operands) != len(planned.arguments):
            return False
        if node.operator in ("and", "or", "not"):
            return all(map(self._match, node.operands, planned.arguments))
        if node.operator != "in" and node.operator not in COMPARISONS:
            return False
        (name, *values), (column, *parameters) = node.operands, planned.arguments
        if not (isinstance(name, Name) and isinstance(column, Ref)):
            return False
        for value, parameter in zip(values, parameters, strict=True):
            if not (isinstance(value, Placeholder) and isinstance(parameter, ParameterLiteral)):
                return False
            self._places.append((value.number - 1, parameter))
            if parameter.type is not column.type or column.type not in (STRING, TIMESTAMP):
                return False
        return True


def _is_fixed(node: Node) -> bool:
    """Says whether a node is made only of names, constants and operators."""
    if isinstance(node, Operation):
        return all(map(_is_fixed, node.operands))
    return isinstance(node, Name | Constant)

"""Lets a cached plan run again with other values in place of its literals.

Each such literal is planned as a `ParameterLiteral`, which records whether anything read its value.
A plan can depend on a value only by reading it. So the plan is right for any new values of the same
types, as long as those that were read stay the same.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat
from typing import TypeAlias

from kalends_common.plan.expressions import Call, Expression, Literal, Value, rewrite, walk
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, Scan

Arguments: TypeAlias = dict[int, Literal]
"""The literal that each parameter stands for in one run, by the parameter's `id`."""


class ParameterLiteral(Literal):
    """A literal that notes whether anything has read its value."""

    __slots__ = ("is_inspected", "written")

    is_inspected: bool
    """The value has been read, so the plan may be right for this value alone."""
    written: Literal
    """The literal that the plan was made with."""

    def __init__(self, written: Literal) -> None:
        object.__setattr__(self, "type", written.type)  # A literal is frozen.
        object.__setattr__(self, "written", written)
        object.__setattr__(self, "is_inspected", False)

    @property
    def value(self) -> Value:
        object.__setattr__(self, "is_inspected", True)
        return self.written.value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Literal) and self.type == other.type and self.value == other.value

    def __hash__(self) -> int:
        return hash(Literal(self.value, self.type))


def parameterised(expression: Expression) -> Expression:
    """Returns the expression with a parameter in place of each literal."""
    return rewrite(expression, lambda e: ParameterLiteral(e) if isinstance(e, Literal) else None)


def arguments_for(planned: Sequence[Expression], given: Sequence[Expression]) -> Arguments | None:
    """Returns the value in `given` for each parameter in `planned`, a cached plan's expressions.

    Returns None if the plan cannot be reused: the two differ in shape or type, or in a value that
    planning has read.
    """
    arguments: Arguments = {}
    pending = list(zip(planned, given, strict=True))
    while pending:
        old, new = pending.pop()
        if isinstance(old, ParameterLiteral) and isinstance(new, Literal):
            # As text, since 0.0 equals -0.0 in Python, and NaN does not equal itself.
            if old.type != new.type or (old.is_inspected and repr(old.written) != repr(new)):
                return None
            arguments[id(old)] = new
        elif isinstance(old, Call) and isinstance(new, Call):
            is_same_call = old.function == new.function and old.type == new.type
            if not is_same_call or len(old.arguments) != len(new.arguments):
                return None
            pending += zip(old.arguments, new.arguments, strict=True)
        elif old != new:
            return None
    return arguments


class GenericPlan:
    """A plan with parameters in it, which can run many times with other arguments."""

    def __init__(self, plan: Plan) -> None:
        self.plan = plan
        self._scans = plans.scans(plan)
        self._holders = {operator for operator in plans.operators(plan) if _holds_any(operator)}

    def scan_conditions(self, arguments: Arguments) -> Iterator[tuple[Scan, Expression]]:
        """Yields each scan that has a condition, and that condition with its arguments filled in.

        Only a row condition can hold a parameter. A scan gets its others from `narrow_scans`.
        """
        for scan in self._scans:
            if scan.fragment.row_condition is not None:
                yield scan, _filled(arguments, scan.fragment.row_condition)

    def filled(self, arguments: Arguments) -> Plan:
        """Returns the plan with an argument in place of each parameter that is not in a scan.

        That is the same object if there are none such, and its scans always are.
        """
        if not self._holders:
            return self.plan

        def visit(operator: Plan) -> Plan:
            is_holder, operator = operator in self._holders, plans.map_inputs(operator, visit)
            if is_holder:
                return plans.map_expressions(operator, partial(_filled, arguments))
            return operator

        return visit(self.plan)


def _filled(arguments: Arguments, expression: Expression) -> Expression:
    if isinstance(expression, Call):
        filled = tuple(map(_filled, repeat(arguments), expression.arguments))
        return Call(expression.function, filled, expression.type)
    return arguments.get(id(expression), expression)


def _holds_any(operator: Plan) -> bool:
    """Says whether an operator's own expressions, which a scan has none of, hold a parameter."""
    held = plans.expressions(operator)
    return any(isinstance(node, ParameterLiteral) for each in held for node in walk(each))

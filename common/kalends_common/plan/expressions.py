"""Typed scalar expressions: what the binder makes, fragments carry and the engine evaluates.

Every conversion is explicit, so an expression means the same wherever it runs. Two expressions
are equal when their shapes, types and values are, however they were spelled.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeAlias

from kalends.v1 import fragment_pb2
from kalends_common.catalog.types import BOOLEAN, NULL, Kind, Type

Value: TypeAlias = bool | int | float | Decimal | str | None


@dataclass(frozen=True, slots=True)
class Ref:
    """A reference to a column of the input, by its name."""

    name: str
    type: Type


@dataclass(frozen=True, slots=True)
class Literal:
    """A constant. None is NULL, and a TIMESTAMP is an int of ticks."""

    value: Value
    type: Type


@dataclass(frozen=True, slots=True)
class Call:
    """An operator or a function; `kalends_common/engine/dialect.py` defines each."""

    function: str
    arguments: tuple["Expression", ...]
    type: Type


Expression: TypeAlias = Ref | Literal | Call

TRUE = Literal(True, BOOLEAN)
UNTYPED = Literal(None, NULL)
"""A bare NULL, which takes the type of whatever it meets."""


def walk(expression: Expression) -> Iterator[Expression]:
    """Yields the expression and all that it contains, each before its arguments."""
    pending = [expression]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, Call):
            pending.extend(reversed(node.arguments))


def columns_of(*expressions: Expression | None) -> dict[str, Type]:
    """Returns the columns that the expressions read, in order of first use."""
    found, pending = {}, [*reversed(expressions)]
    while pending:
        node = pending.pop()
        if isinstance(node, Ref):
            found[node.name] = node.type
        elif isinstance(node, Call):
            pending += reversed(node.arguments)
    return found


def rewrite(expression: Expression, rule: Callable[[Expression], Expression | None]) -> Expression:
    """Returns the expression with subtrees replaced by `rule`, from the top down.

    `rule` gives a subtree's replacement, which is not searched further, or None to keep the node
    and try its arguments.
    """
    if (replacement := rule(expression)) is not None:
        return replacement
    if isinstance(expression, Call):
        arguments = tuple(rewrite(argument, rule) for argument in expression.arguments)
        return Call(expression.function, arguments, expression.type)
    return expression


def conjuncts(condition: Expression | None) -> list[Expression]:
    """Returns the conditions that AND joins, however nested. TRUE and None have none."""
    parts, pending = [], [] if condition is None else [condition]
    while pending:
        part = pending.pop()
        if isinstance(part, Call) and part.function == "and":
            pending += reversed(part.arguments)
        elif not (isinstance(part, Literal) and part == TRUE):
            parts.append(part)
    return parts


def conjoin(conditions: Iterable[Expression]) -> Expression | None:
    """Joins conditions with AND. Returns None if there are none."""
    parts = tuple(conditions)
    if len(parts) > 1:
        return Call("and", parts, BOOLEAN)
    return parts[0] if parts else None


def to_proto(expression: Expression | None) -> fragment_pb2.Expression | None:
    """Encodes an expression as a flat list of steps, in which a call follows its arguments."""
    if expression is None:
        return None
    message = fragment_pb2.Expression()

    def add(node: Expression) -> None:
        value: dict[str, Any]
        match node:
            case Ref(name):
                value = {"column": name}
            case Call(function, arguments):
                for argument in arguments:
                    add(argument)
                value = {"call": {"function": function, "arguments": len(arguments)}}
            case Literal(None):
                value = {}
            case Literal(bool(flag)):
                value = {"boolean": flag}
            case Literal(float(real)):
                value = {"real": real}
            case Literal(str(text)):
                value = {"text": text}
            case Literal(number):
                value = {"digits": str(number)}
        message.steps.add(type=node.type.to_proto(), **value)

    add(expression)
    return message


def from_proto(message: fragment_pb2.Expression) -> Expression | None:
    """Decodes an expression. An empty message is None."""
    stack: list[Expression] = []
    for step in message.steps:
        type_ = Type.from_proto(step.type)
        match step.WhichOneof("value"):
            case "column":
                stack.append(Ref(step.column, type_))
            case "call":
                first = len(stack) - step.call.arguments
                stack[first:] = [Call(step.call.function, tuple(stack[first:]), type_)]
            case "digits":
                number = Decimal(step.digits)
                stack.append(Literal(number if type_.kind is Kind.DECIMAL else int(number), type_))
            case None:
                stack.append(Literal(None, type_))
            case field:
                stack.append(Literal(getattr(step, field), type_))
    return stack[0] if stack else None

"""Binds comparisons and IN. A timestamp literal compares exactly, even one between two ticks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.catalog.types import BOOLEAN, STRING, TIMESTAMP
from kalends_common.engine.dialect import MIRRORED
from kalends_common.plan.expressions import TRUE, Call, Expression, Literal
from kalends_frontend.sql import array_literals
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.binder.operands import OperandBinder
from kalends_frontend.sql.syntax import Constant, Node


def compare(binder: OperandBinder, operator: str, left: Node, right: Node) -> Expression:
    """Binds `left <operator> right`, for a comparison or IS DISTINCT FROM."""
    if binder.timestamp_text(left) is not None and binder.timestamp_text(right) is None:
        operator, left, right = MIRRORED.get(operator, operator), right, left
    value = binder.bind(left)
    instant = _exact_instant(binder, value, right)
    if instant is None:
        operands = unify([value, binder.bind(right)], binder.calendar, operator.upper())
        return Call(operator, tuple(operands), BOOLEAN)
    if _is_tick(instant):
        return _against(value, operator, int(instant))
    # Each of these is NULL for a NULL, as the comparison would be.
    never, always = _against(value, "<", MIN_TICKS), _against(value, ">=", MIN_TICKS)
    tick_before = min(math.floor(instant), MAX_TICKS)
    match operator:
        case "<" | "<=":
            return never if instant < MIN_TICKS else _against(value, "<=", tick_before)
        case ">" | ">=":
            return always if instant < MIN_TICKS else _against(value, ">", tick_before)
    return {"=": never, "!=": always, "is distinct from": TRUE}[operator]


def membership(binder: OperandBinder, operand: Node, *choices: Node) -> Expression:
    """Binds `operand IN (choices)`."""
    return _among(binder, binder.bind(operand), choices)


def _among(binder: OperandBinder, value: Expression, choices: Sequence[Node]) -> Expression:
    possible: list[Expression] = []
    for choice in choices:
        instant = _exact_instant(binder, value, choice)
        if instant is None:
            possible.append(binder.bind(choice))
        elif _is_tick(instant):
            possible.append(Literal(int(instant), TIMESTAMP))
    if not possible:
        return _against(value, "<", MIN_TICKS)
    return Call("in", tuple(unify([value, *possible], binder.calendar, "IN")), BOOLEAN)


def listed(binder: OperandBinder, operand: Node, list_node: Node) -> Expression:
    """Binds `operand = ANY('{a,b}')`, where the list may be a parameter."""
    text = binder.constant(list_node, STRING, "The list after ANY")
    if not isinstance(text, str):
        return Literal(None, BOOLEAN)
    choices = [Constant(list_node.at, each) for each in array_literals.parse(text)]
    if not choices:
        binder.bind(operand)
        return Literal(False, BOOLEAN)
    # A parameter's values are not in the statement's text, against which nodes are counted.
    longer = replace(binder.context, text=binder.context.text + text)
    return _among(replace(binder, context=longer), binder.bind(operand), choices)


def _exact_instant(binder: OperandBinder, other: Expression, node: Node) -> Fraction | None:
    """Returns the instant that the literal `node` spells, in ticks, with any fraction of a tick.

    Returns None unless `node` is a string or timestamp literal and `other`, with which it is
    compared, is a TIMESTAMP.
    """
    text = binder.timestamp_text(node) if other.type == TIMESTAMP else None
    if text is None:
        return None
    with binder.context.at(node.at):
        return binder.calendar.parse_exact(text)


def _is_tick(instant: Fraction) -> bool:
    return instant.denominator == 1 and MIN_TICKS <= instant <= MAX_TICKS


def _against(value: Expression, operator: str, ticks: int) -> Expression:
    return Call(operator, (value, Literal(ticks, TIMESTAMP)), BOOLEAN)

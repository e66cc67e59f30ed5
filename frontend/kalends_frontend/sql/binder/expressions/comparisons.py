"""Comparisons. A timestamp literal compares exactly, even one that no tick can hold."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from fractions import Fraction
from typing import TYPE_CHECKING

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.catalog.types import BOOLEAN, STRING, TIMESTAMP
from kalends_common.engine.dialect import MIRRORED
from kalends_common.plan.expressions import TRUE, Call, Expression, Literal
from kalends_frontend.sql import array_literals
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.syntax import Constant, Node

if TYPE_CHECKING:
    from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder


def compare(scalars: ExpressionBinder, operator: str, left: Node, right: Node) -> Expression:
    if scalars.timestamp_text(left) is not None and scalars.timestamp_text(right) is None:
        operator, left, right = MIRRORED.get(operator, operator), right, left
    value = scalars.bind(left)
    instant = _exact_instant(scalars, value, right)
    if instant is None:
        operands = unify([value, scalars.bind(right)], scalars.calendar, operator.upper())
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


def membership(scalars: ExpressionBinder, operand: Node, *choices: Node) -> Expression:
    return _among(scalars, scalars.bind(operand), choices)


def _among(scalars: ExpressionBinder, value: Expression, choices: Sequence[Node]) -> Expression:
    possible: list[Expression] = []
    for choice in choices:
        instant = _exact_instant(scalars, value, choice)
        if instant is None:
            possible.append(scalars.bind(choice))
        elif _is_tick(instant):
            possible.append(Literal(int(instant), TIMESTAMP))
    if not possible:
        return _against(value, "<", MIN_TICKS)
    return Call("in", tuple(unify([value, *possible], scalars.calendar, "IN")), BOOLEAN)


def listed(scalars: ExpressionBinder, operand: Node, list_node: Node) -> Expression:
    """`operand = ANY('{a,b}')`, where the list may be a parameter."""
    text = scalars.constant(list_node, STRING, "The list after ANY")
    if not isinstance(text, str):
        return Literal(None, BOOLEAN)
    choices = [Constant(list_node.at, each) for each in array_literals.parse(text)]
    if not choices:
        scalars.bind(operand)
        return Literal(False, BOOLEAN)
    # A parameter's values are not in the statement's text, against which nodes are counted.
    roomy = replace(scalars.context, text=scalars.context.text + text)
    return _among(replace(scalars, context=roomy), scalars.bind(operand), choices)


def _exact_instant(scalars: ExpressionBinder, other: Expression, node: Node) -> Fraction | None:
    text = scalars.timestamp_text(node) if other.type == TIMESTAMP else None
    if text is None:
        return None
    with scalars.context.at(node.at):
        return scalars.calendar.parse_exact(text)


def _is_tick(instant: Fraction) -> bool:
    return instant.denominator == 1 and MIN_TICKS <= instant <= MAX_TICKS


def _against(value: Expression, operator: str, ticks: int) -> Expression:
    return Call(operator, (value, Literal(ticks, TIMESTAMP)), BOOLEAN)

"""The usual WHERE, of bounds on time and values of tags, read straight into a fragment.

Binding it and pushing it down is the plain twin, and takes any other condition and every mistake.
"""

from collections.abc import Iterator

from common.calendar import MAX_TICKS, MIN_TICKS
from common.expressions import Call, Expression, Literal, Ref, conjoin
from common.fragments import Fragment, TimeRange
from common.schema import TIME
from common.types import BOOLEAN, STRING, TIMESTAMP
from frontend.planner.plan import Scan
from frontend.sql.binder import Scalars
from frontend.sql.syntax import Name, Node, Operation
from kalends.errors import Error

_TIME = Ref(TIME, TIMESTAMP)


def read(scalars: Scalars, scan: Scan, where: Node) -> Fragment | None:
    """One with only its conditions. None if the WHERE is not of this kind."""
    first, last = MIN_TICKS, MAX_TICKS
    on_tags: list[Expression] = []
    for node in _conjuncts(where):
        if not (isinstance(node, Operation) and isinstance(name := node.operands[0], Name)):
            return None
        found, others = scalars.scope.find(name), node.operands[1:]
        if found is None or not others:
            return None
        column, operator = scan.stored[found.ref], node.operator
        if column == _TIME and operator in ("<", "<=", ">", ">="):
            if (instant := _instant(scalars, *others)) is None:
                return None
            if operator in ("<", "<="):
                last = min(last, instant - (operator == "<"))
            else:
                first = max(first, instant + (operator == ">"))
        elif found.is_key and column.type == STRING and operator in ("=", "in"):
            texts = [scalars.written(each) for each in others]
            values = [Literal(text, STRING) for text in texts if isinstance(text, str)]
            if len(values) < len(texts):
                return None
            on_tags.append(Call(operator, (column, *values), BOOLEAN))
        else:
            return None
    return Fragment((TimeRange(first, last),) if first <= last else (), conjoin(on_tags))


def _conjuncts(node: Node) -> Iterator[Node]:
    if isinstance(node, Operation) and node.operator == "and":
        for operand in node.operands:
            yield from _conjuncts(operand)
    else:
        yield node


def _instant(scalars: Scalars, node: Node) -> int | None:
    text = scalars.timestamp_text(node)
    try:
        return None if text is None else scalars.calendar.parse(text)
    except Error:  # It may only be finer than a tick, which the binder can compare with.
        return None

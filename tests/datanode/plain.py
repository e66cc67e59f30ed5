"""What a fragment means, said with dicts and loops."""

import operator
from bisect import bisect_right
from collections import Counter, defaultdict
from decimal import Decimal, localcontext

from kalends_common.catalog.types import DOUBLE
from kalends_common.plan.expressions import Literal, Ref
from kalends_common.plan.fragments import AggregateFunction, FixedSlices, ListedSlices

COMPARISONS = {
    "=": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def rank(value):
    return (1, 0) if value != value else (0, value)


def comparable(rows):
    return Counter(tuple("NaN" if value != value else value for value in row) for row in rows)


def evaluate(expression, row):
    match expression:
        case None:
            return True
        case Ref(name):
            return row.get(name)
        case Literal(value):
            return value
    values = [evaluate(argument, row) for argument in expression.arguments]
    match expression.function, values:
        case "is null", [value]:
            return value is None
        case "and" | "or" as function, _:
            decisive = function == "or"
            return decisive if decisive in values else None if None in values else not decisive
        case _ if None in values:
            return None
        case "not", [value]:
            return not value
        case "cast", [value]:
            return float(value) if expression.type == DOUBLE else Decimal(value)
        case "in", [value, *choices]:
            return rank(value) in map(rank, choices)
        case "like", [value, pattern]:
            return value.startswith(pattern.removesuffix("%"))
        case "+", [left, right]:
            return left + right
        case function, [left, right]:
            return COMPARISONS[function](rank(left), rank(right))


def fold(function, states):
    """One state from several. That of a first or last is a value and a time."""
    if function is AggregateFunction.COUNT:
        return (sum(state[0] for state in states),)
    given = [state for state in states if state[0] is not None]
    if not given:
        return (None,) * len(states[0])
    if function is AggregateFunction.SUM:
        with localcontext(prec=60):
            return (sum(state[0] for state in given),)
    choose = min if function in (AggregateFunction.MIN, AggregateFunction.FIRST) else max
    return choose(given, key=lambda state: (*state[1:], rank(state[0])))


def grouped(partials, aggregation):
    """Merges rows of partial states, as a frontend does."""
    key_count = len(aggregation.tags) + (aggregation.slices is not None)
    groups = defaultdict(list)
    for row in partials:
        groups[row[:key_count]].append(row)
    for key, rows in groups.items():
        merged = key
        for each in aggregation.aggregates:
            state = slice(len(merged), len(merged) + len(each.state_types))
            merged += fold(each.function, [row[state] for row in rows])
        yield merged


def partial(row, aggregation):
    time, result = row.get("time", 0), ()
    match aggregation.slices:
        case FixedSlices(origin, width):
            result = (time - (time - origin) % width,)
        case ListedSlices(starts):
            result = (int(starts[bisect_right(starts, time) - 1]),)
    result += tuple(row.get(name) for name in aggregation.tags)
    for each in aggregation.aggregates:
        value = evaluate(each.argument, row)
        if each.function is AggregateFunction.COUNT:
            result += (int(value is not None),)
        else:
            result += (value, None if value is None else time)[: len(each.state_types)]
    return result

"""Finds the times at which a condition can hold, through AND, OR, NOT and IN.

time >= 10 AND time < 20                ->  [10, 19], exactly
time >= 10 AND kwh > 0                  ->  [10, the end of time], but not for every row
time = 5 OR kwh > 0                     ->  all time, but not for every row
"""

import math
from collections.abc import Callable, Iterable, Mapping
from typing import TypeAlias

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Precision
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.engine.dialect import COMPARISONS, MIRRORED, NEGATED
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, Value, columns_of
from kalends_frontend.plan.safety import substitute

Ranges: TypeAlias = tuple[TimeRange, ...]
"""Ranges of time that are ascending and disjoint."""


def time_ranges(condition: Expression, time: Ref, *, negated: bool = False) -> tuple[Ranges, bool]:
    """Returns the ranges of `time` in which the condition can be true, and whether they are exact.

    They are exact if the condition is true for every row in them. With `negated`, the answer is for
    NOT the condition.
    """
    match condition:
        case Call(operator, (operand, Literal() as edge)) if operator in COMPARISONS:
            return _compared(operand, NEGATED[operator] if negated else operator, edge.value, time)
        case Literal(value):
            holds = value is False if negated else value is True
            return (ALL_TIME if holds else ()), True
        case Call("not", (operand,)):
            return time_ranges(operand, time, negated=not negated)
        case Call("and" | "or" as function, operands):
            parts = [time_ranges(operand, time, negated=negated) for operand in operands]
            ranges = [each for each, _ in parts]
            is_exact = all(exact for _, exact in parts)
            if (function == "or") != negated:
                return union(range_ for each in ranges for range_ in each), is_exact
            return intersection(*ranges), is_exact
        case Call("in", (operand, *choices)) if operand == time:
            equalities = tuple(Call("=", (time, choice), condition.type) for choice in choices)
            return time_ranges(Call("or", equalities, condition.type), time, negated=negated)
        case Call(operator, (Literal() as left, Ref() | Call() as right)) if (
            operator in COMPARISONS
        ):
            mirrored = Call(MIRRORED[operator], (right, left), condition.type)
            return time_ranges(mirrored, time, negated=negated)
    return ALL_TIME, False


def _compared(operand: Expression, operator: str, value: Value, time: Ref) -> tuple[Ranges, bool]:
    """Returns what `time_ranges` does for `operand <operator> value`."""
    if operand == time:
        if not isinstance(value, int):  # A comparison with NULL never holds.
            return (), True
        return _around(operator, value, value), True
    count = _count_since_epoch(operand, time) if isinstance(operand, Call) else None
    if count and isinstance(value, int | float) and not math.isnan(value):
        return _counted(operator, count, value), True
    return ALL_TIME, False


def equals_time_ranges(condition: Expression, time: Ref) -> bool:
    """Says whether ranges of `time` can take the condition's place, so that it is never run."""
    _, is_exact = time_ranges(condition, time)
    return is_exact


def inlined_if_ranges(condition: Expression, values: Mapping[Ref, Expression]) -> Expression:
    """Returns the condition with the computed columns in `values` replaced by their expressions.

    It does so only if the result equals ranges of one timestamp column, as `t >= 10` does where `t`
    is `epoch(time)`. Any other condition is returned as it is.
    """
    inlined = substitute(condition, values)
    times = [Ref(name, type_) for name, type_ in columns_of(inlined).items() if type_ == TIMESTAMP]
    return inlined if len(times) == 1 and equals_time_ranges(inlined, times[0]) else condition


def union(ranges: Iterable[TimeRange]) -> Ranges:
    """Returns the times in any of the ranges, with those that overlap or touch merged."""
    merged: list[TimeRange] = []
    for range_ in sorted(ranges):
        if merged and range_.first <= merged[-1].last + 1:
            merged[-1] = TimeRange(merged[-1].first, max(merged[-1].last, range_.last))
        else:
            merged.append(range_)
    return tuple(merged)


def intersection(*sets: Ranges) -> Ranges:
    """Returns the times that lie in every one of the sets of ranges."""
    first, last = ALL_TIME[0]
    for ranges in sets:
        if len(ranges) != 1:
            return _complement(union(gap for each in sets for gap in _complement(each)))
        first, last = max(first, ranges[0].first), min(last, ranges[0].last)
    return (TimeRange(first, last),) if first <= last else ()


def _complement(ranges: Ranges) -> Ranges:
    firsts = [MIN_TICKS, *(range_.last + 1 for range_ in ranges)]
    lasts = [*(range_.first - 1 for range_ in ranges), MAX_TICKS]
    return tuple(TimeRange(*gap) for gap in zip(firsts, lasts, strict=True) if gap[0] <= gap[1])


def _around(operator: str, first: int, last: int) -> Ranges:
    """Returns the times at which `f(time) <operator> constant` holds, where `f` never decreases.

    `f(time)` equals the constant from `first` to `last`. If it never does, `first` is the first
    time at which it is greater, and `last` is `first - 1`.
    """
    if operator == "!=":
        return _complement(_around("=", first, last))
    low = last + 1 if operator == ">" else first if operator in ("=", ">=") else MIN_TICKS
    high = first - 1 if operator == "<" else last if operator in ("=", "<=") else MAX_TICKS
    return (TimeRange(low, high),) if low <= high else ()


def _count_since_epoch(value: Expression, time: Ref) -> Callable[[int], float] | None:
    """Returns a Python function of ticks that computes `value`, if that is like `epoch(time)`.

    `epoch_ms(time)` and the like count too, and any other value gives None. The function never
    decreases as time goes on.
    """
    match value:
        case Call("epoch", (instant, _, Literal(str(precision)))) if instant == time:
            per_second = Precision(precision).ticks_per_second
            return lambda ticks: float(ticks // per_second) + ticks % per_second / per_second
        case Call("epoch_units", (instant, Literal(int(units)), _, Literal(str(precision)))):
            per_second = Precision(precision).ticks_per_second
            if instant == time and units <= per_second:  # Finer units can overflow.
                return lambda ticks: ticks // (per_second // units)
    return None


def _counted(operator: str, count: Callable[[int], float], value: float) -> Ranges:
    """Returns the times at which `count(time) <operator> value` holds, by binary search."""

    def first_where(holds: Callable[[float], bool]) -> int:
        low, high = MIN_TICKS, MAX_TICKS + 1
        while low < high:
            middle = (low + high) // 2
            if holds(count(middle)):
                high = middle
            else:
                low = middle + 1
        return low

    first = first_where(lambda n: n >= value)
    last = first_where(lambda n: n > value) - 1
    return _around(operator, first, last)

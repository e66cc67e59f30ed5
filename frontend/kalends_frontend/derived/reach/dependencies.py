"""What one row of a window function or of a join depends on, read off its operator."""

import enum
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, hull
from kalends_common.catalog.types import BOOLEAN, TIMESTAMP
from kalends_common.engine.dialect import MIRRORED
from kalends_common.plan.expressions import (
    Call,
    Expression,
    Literal,
    Ref,
    columns_of,
    conjuncts,
    walk,
)
from kalends_frontend.derived.reach.clocks import (
    Bounds,
    Timeline,
    calendar_of,
    duration_of,
    times_on,
)
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import FrameBound, JoinKind, Plan, WindowCall

RANKS = ("row_number", "rank", "dense_rank")
_OF_WHOLE_PARTITION = ("percent_rank", "cume_dist", "ntile")
ASOF = (JoinKind.ASOF, JoinKind.ASOF_LEFT)


class Side(enum.Enum):
    """A direction in time."""

    EARLIER = enum.auto()
    LATER = enum.auto()

    @property
    def opposite(self) -> "Side":
        return Side.LATER if self is Side.EARLIER else Side.EARLIER

    def beyond(self, times: TimeRange) -> list[TimeRange]:
        """Returns all the times on this side of a range."""
        if self is Side.EARLIER:
            return [TimeRange(MIN_TICKS, times.first - 1)] if times.first > MIN_TICKS else []
        return [TimeRange(times.last + 1, MAX_TICKS)] if times.last < MAX_TICKS else []

    def widened(self, times: TimeRange, ticks: int) -> TimeRange:
        """Returns a range with so many more ticks on this side."""
        if self is Side.EARLIER:
            return TimeRange(max(times.first - ticks, MIN_TICKS), times.last)
        return TimeRange(times.first, min(times.last + ticks, MAX_TICKS))


@dataclass(frozen=True, eq=False)
class Neighbours:
    """The rows that a row looks at on one side of it, in its own partition of a plan's rows."""

    rows: Plan
    partition: tuple[Expression, ...]
    time: Expression
    count: int | None
    """How many distinct times the look takes in, or None if it takes in all."""
    includes_own_time: bool = False
    """Whether a row at the very same time ends the look, as for ASOF JOIN with `>=`."""


class Look(NamedTuple):
    """How far a window function looks to one side: so many rows, or else so many ticks."""

    rows: int | None = 0
    """The number of rows, or None for all."""
    ticks: int = 0


def time_order(window: WindowCall, rows: Plan, timeline: Timeline) -> Expression | None:
    """Returns the time that first orders a window function, if it is never NULL in `rows`."""
    if not window.order or not timeline.is_time(time := window.order[0].value):
        return None
    root = timeline.clock(time).root
    padded = (ref for side in padded_sides(rows) for ref in plans.outputs(side))
    return None if any(timeline.clock(ref).root == root for ref in padded) else time


def looks_of(window: WindowCall) -> dict[Side, Look]:
    """Returns how far a window function that is ordered by time looks to each side."""
    function, arguments = window.call.function, window.call.arguments
    if function in ("lag", "lead"):
        offset = _whole_number(arguments[1]) if len(arguments) > 1 else 1
        if offset is None:
            preceding = following = Look(None)
        elif (offset > 0) == (function == "lag"):
            preceding, following = Look(abs(offset)), Look()
        else:
            preceding, following = Look(), Look(abs(offset))
    elif function in _OF_WHOLE_PARTITION:
        preceding = following = Look(None)
    elif function in RANKS or not window.frame:
        preceding, following = Look(None), Look()
    else:
        start, end = window.frame
        preceding = _look_to(start, window) if start.side == "PRECEDING" else Look()
        following = _look_to(end, window) if end.side == "FOLLOWING" else Look()
    if window.order[0].descending:
        return {Side.EARLIER: following, Side.LATER: preceding}
    return {Side.EARLIER: preceding, Side.LATER: following}


def neighbours_of(window: WindowCall, rows: Plan, count: int | None) -> Neighbours:
    """Returns the rows among which a window function finds its nearest `count`."""
    if window.ignore_nulls and window.call.function in ("lag", "lead"):
        is_null = Call("is null", window.call.arguments[:1], BOOLEAN)
        rows = plans.Filter(rows, Call("not", (is_null,), BOOLEAN))
    return Neighbours(rows, window.partition, window.order[0].value, count)


class Comparison(NamedTuple):
    """A test between the two sides of a join, with the value of the near side first."""

    near: Expression
    operator: str
    far: Expression


@dataclass(frozen=True)
class Links:
    """The tests by which a row on the near side of a join bounds its matches on the far side."""

    comparisons: tuple[Comparison, ...]
    is_whole: bool
    """Whether the join has no other test."""

    @classmethod
    def of(
        cls, condition: Expression | None, near: Collection[str], far: Collection[str]
    ) -> "Links":
        """Finds the links in a condition, given the names of the columns of each side."""
        found = [_comparison(test, near, far) for test in conjuncts(condition)]
        return cls(tuple(filter(None, found)), all(found))

    @classmethod
    def of_join(cls, join: plans.Join) -> "Links":
        """Finds a join's links, with its left input as the near side."""
        return cls.of(join.condition, plans.names_of(join.left), plans.names_of(join.right))

    def reversed(self) -> "Links":
        turned = (Comparison(c.far, MIRRORED[c.operator], c.near) for c in self.comparisons)
        return Links(tuple(turned), self.is_whole)

    @property
    def equalities(self) -> dict[Expression, Expression]:
        """The value on the near side that each of some values on the far side equals."""
        return {each.far: each.near for each in self.comparisons if each.operator == "="}

    @property
    def inequality(self) -> Comparison | None:
        """The first comparison that is no equality, such as that of an ASOF JOIN."""
        return next((each for each in self.comparisons if each.operator != "="), None)

    def far_bounds(self, near: Bounds, timeline: Timeline, *, looks_around: bool) -> Bounds:
        """Returns the bounds of every row that can match a near row within these.

        Unless it `looks_around`, a side that the tests leave open ends where the near rows do.
        """
        found = []
        for value, operator, far in self.comparisons:
            if value.type == far.type == TIMESTAMP:
                times = times_on(timeline.clock(value), near)
                if times is not None:
                    found.append((timeline.clock(far), operator, times))
        bounds = [(clock, _allowed(operator, times)) for clock, operator, times in found]
        if looks_around:
            return bounds
        for clock, _, times in found:
            allowed = times_on(clock, bounds)
            if allowed and allowed[0].first == MIN_TICKS:
                bounds.append((clock, _allowed("<=", times)))
            if allowed and allowed[-1].last == MAX_TICKS:
                bounds.append((clock, _allowed(">=", times)))
        return bounds


def nearest_match(join: plans.Join, links: Links) -> tuple[Neighbours, Side] | None:
    """Returns the right rows of an ASOF JOIN by time, and the side on which it looks for them."""
    inequality = links.inequality
    if join.kind not in ASOF or not links.is_whole or inequality is None:
        return None
    if inequality.far.type != TIMESTAMP:
        return None
    side = Side.EARLIER if inequality.operator in (">", ">=") else Side.LATER
    is_inclusive = inequality.operator in (">=", "<=")
    return Neighbours(join.right, tuple(links.equalities), inequality.far, 1, is_inclusive), side


def merged_columns(links: Links) -> dict[Expression, Comparison]:
    """Returns each `coalesce(left, right)` that a FULL JOIN with USING shows for an equality."""
    equal = (each for each in links.comparisons if each.operator == "=")
    return {Call("coalesce", (each.near, each.far), each.near.type): each for each in equal}


def is_lookup(plan: Plan) -> bool:
    """Returns whether a plan reads tables, and only ones without a `time`."""
    leaves = [op for op in plans.operators(plan) if not plans.inputs(op)]
    return all(isinstance(leaf, plans.Scan) and not leaf.table.shows_time for leaf in leaves)


def padded_sides(plan: Plan) -> Iterator[Plan]:
    """Yields each input in a plan that an outer join may replace by NULLs."""
    for join in plans.operators(plan):
        if isinstance(join, plans.Join):
            if join.kind in (JoinKind.LEFT, JoinKind.ASOF_LEFT, JoinKind.FULL):
                yield join.right
            if join.kind is JoinKind.FULL:
                yield join.left


def columns_behind(plan: Plan, columns: Iterable[Ref]) -> set[str]:
    """Returns the names of some columns of a plan, and of all that they are computed from."""
    made_of: dict[str, Collection[str]] = {}
    for node in plans.operators(plan):
        match node:
            case plans.Compute(_, values) | plans.Aggregate(_, values):
                made_of |= {r.name: columns_of(value) for r, value in values.items() if r != value}
            case plans.Mention(columns=theirs):
                made_of |= {r.name: [value.name] for r, value in theirs.items() if r != value}
            case plans.Combine(columns=pairs):
                made_of |= {ref.name: columns_of(*pair) for ref, pair in pairs.items()}
    found: set[str] = set()
    names = {column.name for column in columns}
    while names:
        found |= names
        names = {each for name in names for each in made_of.get(name, ())} - found
    return found


def _allowed(operator: str, times: Ranges) -> Ranges:
    """Returns the far times for which `near <operator> far` can hold, given the near times."""
    if operator == "=" or not times:
        return times
    first, last = hull(times)
    return [TimeRange(MIN_TICKS, last) if operator in (">", ">=") else TimeRange(first, MAX_TICKS)]


def _comparison(test: Expression, near: Collection[str], far: Collection[str]) -> Comparison | None:
    def reads_only(value: Expression, names: Collection[str]) -> bool:
        read = columns_of(value)
        return bool(read) and all(name in names for name in read)

    match test:
        case Call("not", (Call("is distinct from", (one, other)),)):
            operator = "="
        case Call(operator, (Call("ranked", (one, _)), Call("ranked", (other, _)))):
            pass  # The ranks of an ASOF JOIN only choose among rows with equal values.
        case Call("=" | "<" | "<=" | ">" | ">=" as operator, (one, other)):
            pass
        case _:
            return None
    if reads_only(one, near) and reads_only(other, far):
        return Comparison(one, operator, other)
    if reads_only(other, near) and reads_only(one, far):
        return Comparison(other, MIRRORED[operator], one)
    return None


def _look_to(bound: FrameBound, window: WindowCall) -> Look:
    if bound.distance is None:
        return Look(None)
    distance = _whole_number(bound.distance)
    if window.frame_unit != "RANGE":
        return Look(distance)
    if distance is not None:
        return Look(ticks=distance)
    # The binder measures a calendar duration from each row, by adding it or its negation.
    for call in walk(bound.distance):
        match call:
            case Call("apply", (time, *_)) if time == window.order[0].value:
                if not (duration := duration_of(call)):
                    break
                duration = duration if duration.is_positive else -duration
                return Look(ticks=duration.most_ticks(calendar_of(call).precision))
    return Look(None)


def _whole_number(value: Expression) -> int | None:
    match fold(value):
        case Literal(int(number)):
            return number
    return None

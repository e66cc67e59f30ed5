"""Rewrites the plan of a continuous query so that one run of it computes any number of windows.

Most operators give the same rows whether the source is cut to a window before them or after. They
are left alone, and the cut is made on the output's `time`. The others see one window: an aggregate
that does not group by time, FILL, LIMIT, and a window function that is not ordered by time. Below
the lowest of those, each row is given its window's start, and from there on that is part of every
key, partition and join:

    Order: v DESC, limit 3              Filter: place <= 3
      Scan: meter              ->         Window: place = row_number() by window, v DESC
                                            InWindows: window, from time
                                              Scan: meter

A window function that is ordered by time is not given that column, and so sees across windows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration, Grid
from kalends_common.catalog.types import BIGINT, BOOLEAN, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, columns_of, conjoin
from kalends_frontend.derived.reach.clocks import Timeline
from kalends_frontend.derived.reach.dependencies import RANKS
from kalends_frontend.derived.reach.windows import (
    NOT_LISTED,
    EachWindow,
    FillEachWindow,
    InBuckets,
    InWindows,
    Windows,
)
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import JoinKind, NamedQuery, Plan, Span, WindowCall
from kalends_frontend.plan.safety import substitute
from kalends_frontend.plan.time_calls import date_bin, grid_of
from kalends_frontend.sql.binder import Context

_PICKS_A_TIME = ("min", "max", "first", "last", "arg_min", "arg_max")
_SAMPLED_WINDOWS = 32

_STRAY_TIME = (
    "The body's time could lie outside the window that computes it. Let time be a row's own time, "
    "a bucket or a shift of it, or min() or max() of it; or leave it out, for the window's start."
)
_AMBIGUOUS_RANK = (
    "A rank by time DESC could mean the latest row of each window, or the latest row of all, which "
    "changes with every new one. For the first, add current_window() or a bucket of time to "
    "PARTITION BY. For the second, use a dynamic table."
)
_ACROSS_OVERLAP = (
    "A window function that is ordered by time sees other windows, but its input is computed anew "
    "for each of these overlapping ones. Make RANGE equal to EVERY, or add current_window() to "
    "PARTITION BY."
)
_ANCHOR_UNSUPPORTED = (
    "A date_bin with a column for its origin or zone writes each bucket once, when it has ended. "
    "So RANGE must be as long as EVERY, and the rows that it bins cannot come from a LIMIT, a FILL "
    "or anything else that sees one window."
)


class Windowed(NamedTuple):
    """A plan, and its column with each row's window, or None if no operator needed one."""

    plan: Plan
    window: Ref | None = None


@dataclass
class Windowing:
    """One rewriting of a plan, and what it finds out on the way."""

    context: Context
    windows: Windows
    width: Duration | None
    """The width of the buckets of the body's outermost GROUP BY, or None if it has none."""
    step: Duration | None
    time_columns: Sequence[Ref]
    """The columns that a SELECT names `time`, inner queries first."""

    problems: list[str] = field(default_factory=list, init=False)
    """Why a new query would be refused. One that is stored runs all the same, as well as it can."""
    anchored_bin: Call | None = field(default=None, init=False)
    """The `date_bin` with a column for its origin or zone that is the output's time, if one is."""
    sees_other_windows: bool = field(default=False, init=False)
    _timeline: Timeline = field(default_factory=Timeline, init=False)
    _named: dict[NamedQuery, "_CutQuery"] = field(default_factory=dict, init=False)

    @property
    def grid(self) -> Grid | None:
        """The one grid that the buckets of all windows lie on, or None if there is none."""
        schedule, width = self.windows.schedule, self.width
        if width is None or self.step not in (None, width):
            return None
        durations = (schedule.every, schedule.start_offset, schedule.end_offset)
        if all(_is_multiple(each, width) for each in durations):
            return Grid(schedule.calendar, schedule.boundary, width)
        return None

    def rewrite(self, plan: Plan, time: Ref | None) -> Windowed:
        """Rewrites a normalised plan whose output has this `time`, or none."""
        self._timeline.learn(plan)
        if time is None:
            return Windowed(*self._assigned(plan, None))
        definition = _definition(plan, time)
        if isinstance(definition, Call) and definition.function == "date_bin_by_row":
            self.anchored_bin = definition
        elif not columns_of(definition):
            self.problems.append(_STRAY_TIME)
            return Windowed(*self._assigned(plan, None))
        return self._cut(plan, time)

    def _assigned(self, plan: Plan, time: Expression | None) -> tuple[Plan, Ref]:
        """Rewrites a plan so that its rows have their window, by `time` or else by their own."""
        if time is None and not self._has_source(plan):
            window = self._new_window()
            return plans.Join(plan, self._each_window(window), JoinKind.INNER), window
        time = time or self._own_time(plan)
        plan, found = self._cut(plan, time)
        if found is not None:
            return plan, found
        assert time is not None
        return self._in_windows(plan, time)

    def _cut(self, plan: Plan, time: Expression | None) -> Windowed:
        """Rewrites a plan whose rows belong to the windows that hold `time`.

        With None, they have no such column, so some operator below must give them their window.
        """
        if not self._has_source(plan):
            return Windowed(plan)
        time = time and self._without_nested_bins(time)
        match plan:
            case plans.Scan():
                return Windowed(plan)
            case plans.Mention():
                return self._mention(plan, time)
            case plans.With():
                return self._with(plan, time)
            case plans.Filter(input_):
                rows, window = self._cut(input_, time)
                return Windowed(replace(plan, input=rows), window)
            case plans.Compute(input_, values):
                rows, window = self._below(input_, values, time)
                return Windowed(replace(plan, input=rows), window)
            case plans.Order(input_, limit=None, offset=0):
                return self._cut(input_, time)
            case plans.Order():
                return self._limited(plan, time)
            case plans.Bucket():
                return self._bucketed(plan, time)
            case plans.Aggregate():
                return self._aggregated(plan, time)
            case plans.Fill():
                return self._filled(plan, time)
            case plans.Window():
                return self._with_window_functions(plan, time)
            case plans.Join():
                return self._joined(plan, time)
            case plans.Combine():
                return self._combined(plan, time)
            case plans.Subquery():
                return self._with_subquery(plan, time)
        raise AssertionError(plan)

    def _below(
        self, rows: Plan, values: Mapping[Ref, Expression], time: Expression | None
    ) -> Windowed:
        """Rewrites the input of an operator that computes these values, perhaps `time`."""
        anchored = self.anchored_bin
        if anchored is None or anchored not in values.values():
            return self._cut(rows, time and substitute(time, values))
        rows, window = self._cut(rows, anchored.arguments[0])
        if window is not None or not self.windows.tile:
            self.problems.append(_ANCHOR_UNSUPPORTED)
        return Windowed(*self._in_windows(rows, replace(anchored, function="date_bin_last_by_row")))

    def _limited(self, order: plans.Order, time: Expression | None) -> Windowed:
        rows, window = self._assigned(order.input, time)
        place = self.context.new_ref(BIGINT)
        numbered = plans.row_number([window], order.keys)
        tests = [Call(">", (place, Literal(order.offset, BIGINT)), BOOLEAN)]
        if order.limit is not None:
            last = Literal(min(order.offset + order.limit, MAX_TICKS), BIGINT)
            tests.append(Call("<=", (place, last), BOOLEAN))
        condition = conjoin(tests)
        assert condition is not None
        return Windowed(plans.Filter(plans.Window(rows, {place: numbered}), condition), window)

    def _bucketed(self, bucket: plans.Bucket, time: Expression | None) -> Windowed:
        """Puts the schedule's buckets in place of the binder's stand-in."""
        assert self.width is not None
        if grid := self.grid:
            return self._cut(
                plans.Compute(bucket.input, {bucket.start: date_bin(grid, bucket.time)}), time
            )
        self._require(time in (None, bucket.start, bucket.time))
        rows, found = self._cut(bucket.input, bucket.time)
        window = found or self._new_window()
        plan: Plan = InBuckets(
            rows,
            bucket.time,
            bucket.start,
            NOT_LISTED,
            windows=self.windows,
            window_start=window,
            width=self.width,
            step=self.step,
        )
        if found is None:
            plan = InWindows(
                plan,
                bucket.start,
                window,
                NOT_LISTED,
                windows=self.windows,
                source_time=bucket.time,
            )
        return Windowed(plan, window)

    def _aggregated(self, aggregate: plans.Aggregate, time: Expression | None) -> Windowed:
        keys, window = aggregate.keys, None
        if time is not None and {key.name for key in keys}.issuperset(columns_of(time)):
            rows, window = self._below(aggregate.input, keys, time)
        else:
            own: Expression | None = self._own_time(aggregate.input)
            if time is not None:
                own = self._picked_time(aggregate, time) or own
            rows, window = self._assigned(aggregate.input, own)
        if window is None:
            return Windowed(replace(aggregate, input=rows))
        if not keys:
            return self._one_row_for_each(aggregate, rows, window)
        plan: Plan = replace(aggregate, input=rows, keys={window: window, **keys})
        if isinstance(aggregate.input, plans.Bucket):  # A row with no time is in no bucket.
            plan = plans.Filter(plan, _is_not_null(aggregate.input.start))
        return Windowed(plan, window)

    def _picked_time(self, aggregate: plans.Aggregate, time: Expression) -> Expression | None:
        """Returns the rows' time if `time` is an aggregate that picks one, as `max` does."""
        call = aggregate.calls.get(time) if isinstance(time, Ref) else None
        picks = call and call.function in _PICKS_A_TIME and self._is_time(call.arguments[0])
        self._require(bool(picks))
        return call.arguments[0] if call and picks else None

    def _one_row_for_each(self, aggregate: plans.Aggregate, rows: Plan, inner: Ref) -> Windowed:
        """Rewrites an aggregate without keys, which gives a row even for a window that has none."""
        calls, counts = {}, {}
        for ref, call in aggregate.calls.items():
            if call.function == "count":
                counted = self.context.new_ref(ref.type)
                calls[counted] = call
                counts[ref] = Call("coalesce", (counted, Literal(0, ref.type)), ref.type)
            else:
                calls[ref] = call
        window, groups = self._new_window(), plans.Aggregate(rows, {inner: inner}, calls)
        plan = plans.Join(self._each_window(window), groups, JoinKind.LEFT, _equal(window, inner))
        return Windowed(plans.Compute(plan, counts) if counts else plan, window)

    def _filled(self, fill: plans.Fill, time: Expression | None) -> Windowed:
        self._require(time in (None, fill.time))
        rows, window = self._assigned(fill.input, fill.time)
        buckets = fill.buckets
        if not isinstance(buckets, Span):  # It is the binder's stand-in for the schedule's buckets.
            buckets = Span(self.grid, MIN_TICKS, MAX_TICKS) if self.grid else NOT_LISTED
        keys = (window, *fill.keys)
        plan = FillEachWindow(
            rows,
            fill.time,
            keys,
            fill.filled,
            fill.counts,
            fill.mode,
            buckets,
            schedule_windows=self.windows,
        )
        return Windowed(plan, window)

    def _with_window_functions(self, node: plans.Window, time: Expression | None) -> Windowed:
        # A time that a window function gives, such as lead(time), is not known below it.
        is_known = time is None or plans.names_of(node.input).issuperset(columns_of(time))
        below = time if is_known else self._own_time(node.input)
        own = self._without_nested_bins(
            below or self._own_time(node.input) or Literal(None, TIMESTAMP)
        )
        across, apart = {}, {}
        for ref, call in node.calls.items():
            if node.only_breaks_ties or own in map(self._without_nested_bins, call.partition):
                across[ref] = call  # No partition of it has rows of two windows.
            elif not call.is_per_window and call.order and self._is_time(call.order[0].value):
                across[ref] = self._checked(call)
            else:
                apart[ref] = call
        rows, window = self._cut(
            node.input, below or (self._own_time(node.input) if apart else None)
        )
        if window is not None and self.windows.overlap:
            if any(own not in map(self._without_nested_bins, c.partition) for c in across.values()):
                self.problems.append(_ACROSS_OVERLAP)
            across, apart = {}, {**across, **apart}
        if across:
            rows = replace(node, input=rows, calls=across)
        if apart:
            if window is None:
                rows, window = self._in_windows(rows, own)
            calls = {r: replace(c, partition=(window, *c.partition)) for r, c in apart.items()}
            rows = replace(node, input=rows, calls=calls)
        self._require(is_known or window is None)
        return Windowed(rows, window)

    def _checked(self, call: WindowCall) -> WindowCall:
        """Notes a window function that is ordered by time, and whether its meaning is in doubt."""
        self.sees_other_windows = True
        is_bucketed = any(map(self._is_time, call.partition))
        if call.call.function in RANKS and call.order[0].descending and not is_bucketed:
            self.problems.append(_AMBIGUOUS_RANK)
        return call

    def _joined(self, join: plans.Join, time: Expression | None) -> Windowed:
        sides = {"left": join.left, "right": join.right}
        cut = [name for name, side in sides.items() if self._has_source(side)]
        if len(cut) == 1 and (time is not None or not _is_padded(join, cut[0])):
            side = sides[cut[0]]
            is_own = time is None or plans.names_of(side).issuperset(columns_of(time))
            rows, window = self._cut(side, time if is_own else self._own_time(side))
            if window is None or not _is_padded(join, cut[0]):
                self._require(is_own or window is None)
                return Windowed(replace(join, **{cut[0]: rows}), window)  # type: ignore[arg-type]
        # Each side is taken window by window, and one without the source is there in all of them.
        owners = [
            name
            for name in cut
            if time is not None and plans.names_of(sides[name]).issuperset(columns_of(time))
        ]
        self._require(time is None or bool(owners))
        left, of_left = self._assigned(join.left, time if "left" in owners else None)
        right, of_right = self._assigned(join.right, time if "right" in owners else None)
        tests = [_equal(of_left, of_right), *filter(None, [join.condition])]
        plan = plans.Join(left, right, join.kind, conjoin(tests))
        if join.kind is not JoinKind.FULL:
            return Windowed(plan, of_left)
        window = self._new_window()
        either = Call("coalesce", (of_left, of_right), TIMESTAMP)
        return Windowed(plans.Compute(plan, {window: either}), window)

    def _combined(self, combine: plans.Combine, time: Expression | None) -> Windowed:
        sides, windows = [], []
        for position, side in enumerate((combine.left, combine.right)):
            own = {ref: pair[position] for ref, pair in combine.columns.items()}
            side_time = time and substitute(time, own)
            sides.append((self._cut(side, side_time) if time else None, side, side_time))
        if all(found is not None and found.window is None for found, _, _ in sides):
            left, right = (found.plan for found, _, _ in sides if found)
            return Windowed(replace(combine, left=left, right=right))
        for found, side, side_time in sides:
            if found is None or side_time is None:
                windows.append(self._assigned(side, None))
            elif found.window is None:
                windows.append(self._in_windows(found.plan, side_time))
            else:
                windows.append((found.plan, found.window))
        (left, of_left), (right, of_right) = windows
        window = self._new_window()
        columns = {**combine.columns, window: (of_left, of_right)}
        return Windowed(plans.Combine(left, right, combine.operation, columns), window)

    def _with_subquery(self, subquery: plans.Subquery, time: Expression | None) -> Windowed:
        if not self._has_source(subquery.query):
            is_known = time is None or plans.names_of(subquery.input).issuperset(columns_of(time))
            rows, found = self._cut(
                subquery.input, time if is_known else self._own_time(subquery.input)
            )
            self._require(is_known or found is None)
            return Windowed(replace(subquery, input=rows), found)
        rows, window = self._assigned(subquery.input, time)

        def in_outer_window(node: Plan) -> Plan:
            if plans.inputs(node) or not self._has_source(node):
                return node
            source, own = self._assigned(node, None)
            return plans.Filter(source, _equal(own, window))

        query = plans.bottom_up(subquery.query, in_outer_window)
        return Windowed(replace(subquery, input=rows, query=query), window)

    def _with(self, node: plans.With, time: Expression | None) -> Windowed:
        query, named = node.query, node.named
        if self._has_source(query):
            own_time = self._own_time(query)
            query, window = self._assigned(query, own_time)
            named = NamedQuery(named.name, query, named.outer_names)
            self._named[node.named] = _CutQuery(named, window, own_time)
        rows, found = self._cut(node.input, time)
        return Windowed(plans.With(rows, query, named), found)

    def _mention(self, mention: plans.Mention, time: Expression | None) -> Windowed:
        named, inner, own_time = self._named[mention.named]
        if time is not None:
            inside = _definition(named.plan, substitute(time, mention.columns))
            own = own_time and self._without_nested_bins(_definition(named.plan, own_time))
            self._require(self._without_nested_bins(inside) == own)
        window = self._new_window()
        shown = set(plans.outputs(named.plan))
        columns = {ref: theirs for ref, theirs in mention.columns.items() if theirs in shown}
        return Windowed(plans.Mention.of(named, {**columns, window: inner}), window)

    def _own_time(self, plan: Plan) -> Ref | None:
        """Returns the column by which a plan's rows belong to windows, if nothing above says."""
        match plan:
            case plans.Scan():
                return self._named_time(plan.outputs) or plan.time
            case plans.Compute(input_, values):
                computed = [ref for ref, value in values.items() if columns_of(value)]
                return self._named_time(computed) or self._own_time(input_)
            case plans.Aggregate(input_, keys):
                below = self._own_time(input_)
                return self._named_time(list(keys)) or (below if below in keys else None)
            case plans.Fill():
                return plan.time
            case plans.Join(left, right):
                cut = [
                    name for name, p in (("left", left), ("right", right)) if self._has_source(p)
                ]
                if cut == ["right"] and plan.kind is JoinKind.LEFT:
                    # A RIGHT JOIN gives the rows of its other side, which may have been named time.
                    return self._named_time(
                        list(filter(self._timeline.is_time, plans.outputs(left)))
                    )
                if len(cut) != 1 or _is_padded(plan, cut[0]):
                    return None
                return self._own_time(left if cut == ["left"] else right)
            case plans.Combine(left, right, _, columns):
                if not (self._has_source(left) and self._has_source(right)):
                    return None
                pair = (self._own_time(left), self._own_time(right))
                return next((ref for ref in columns if columns[ref] == pair), None)
            case plans.Values():
                return None
        return self._own_time(plan.input) if self._has_source(plan.input) else None

    def _named_time(self, columns: Sequence[Ref]) -> Ref | None:
        return next((ref for ref in reversed(self.time_columns) if ref in columns), None)

    def _is_time(self, value: Expression) -> bool:
        roots = (self._timeline.clock(ref).root for ref in self.time_columns)
        return self._timeline.is_time(value) or self._timeline.clock(value).root in roots

    def _has_source(self, plan: Plan) -> bool:
        return any(
            (isinstance(node, plans.Scan) and node.is_windowed)
            or (isinstance(node, plans.Mention) and self._has_source(node.named.plan))
            for node in plans.operators(plan)
        )

    def _without_nested_bins(self, time: Expression) -> Expression:
        """Removes each `date_bin` whose buckets never straddle the edge of a window."""
        while isinstance(time, Call) and (grid := grid_of(time, next(iter(time.arguments), None))):
            schedule = self.windows.schedule
            latest = schedule.last_due(self.context.now)
            try:
                edges = schedule.windows(np.arange(latest - _SAMPLED_WINDOWS, latest + 1))
            except OutOfRangeError:
                edges = schedule.windows(np.array([latest + 1]))
            if any((grid.floor(each) != each).any() for each in edges):
                break
            time = time.arguments[0]
        return time

    def _in_windows(self, plan: Plan, time: Expression) -> tuple[Plan, Ref]:
        column = time
        if not isinstance(column, Ref):
            column = self.context.new_ref(TIMESTAMP)
            plan = plans.Compute(plan, {column: time})
        window = self._new_window()
        plan = InWindows(plan, column, window, NOT_LISTED, windows=self.windows, source_time=time)
        return plan, window

    def _each_window(self, window: Ref) -> Plan:
        no_rows = pa.table({window.name: NOT_LISTED.starts})
        return EachWindow((window,), no_rows, schedule_windows=self.windows)

    def _new_window(self) -> Ref:
        return self.context.new_ref(TIMESTAMP)

    def _require(self, keeps_time_in_window: bool) -> None:
        if not keeps_time_in_window:
            self.problems.append(_STRAY_TIME)


class _CutQuery(NamedTuple):
    """A query of WITH that holds the source, once its rows have their windows."""

    named: NamedQuery
    window: Ref
    time: Ref | None
    """The column by which its rows were put in windows, or None if it does not output that."""


def _definition(plan: Plan, value: Expression) -> Expression:
    """Returns a value with a plan's computed columns written out, as far as a call."""
    known: dict[Ref, Expression] = {}
    for node in plans.operators(plan):
        if isinstance(node, plans.Compute | plans.Aggregate):
            computed = node.values if isinstance(node, plans.Compute) else node.keys
            known |= {ref: each for ref, each in computed.items() if ref != each}
    while isinstance(value, Ref) and value in known:
        value = known[value]
    return value


def _is_padded(join: plans.Join, side: str) -> bool:
    """Returns whether a join has rows that come from no row of its "left" or its "right" input."""
    return join.kind is JoinKind.FULL or (side == "right" and join.kind is not JoinKind.INNER)


def _is_multiple(duration: Duration, width: Duration) -> bool:
    if width == Duration(days=1):
        return not duration.ticks
    parts = zip(
        (duration.months, duration.days, duration.ticks),
        (width.months, width.days, width.ticks),
        strict=True,
    )
    return duration == width * next(whole // part for whole, part in parts if part)


def _equal(one: Ref, other: Ref) -> Expression:
    return Call("=", (one, other), BOOLEAN)


def _is_not_null(value: Ref) -> Expression:
    return Call("not", (Call("is null", (value,), BOOLEAN),), BOOLEAN)

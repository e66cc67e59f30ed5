"""Rewrites a plan to read only the source rows that some of its output needs.

For the March row of one site, a bill by `lag` becomes:

    Aggregate: by month, site                Aggregate: by month, site
      Window: lag(r) by site, time    ->       Filter: time in March
        Scan: register                           Window: lag(r) by site, time
                                                   Scan: that site, in March and just before
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import reduce

import numpy as np
import pyarrow as pa

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Buckets, Grid
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, hull, intersect, union
from kalends_common.catalog.types import BOOLEAN, TIMESTAMP
from kalends_common.derived.journals import CountedRanges
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, columns_of
from kalends_frontend.derived.reach import dependencies
from kalends_frontend.derived.reach.clocks import Bounds, Clock, Timeline, times_on
from kalends_frontend.derived.reach.dependencies import Links, Neighbours, Side
from kalends_frontend.derived.reach.probes import Lookers, Probes
from kalends_frontend.derived.reach.scopes import Demand, is_within
from kalends_frontend.derived.reach.windows import (
    NOT_LISTED,
    EachWindow,
    FillEachWindow,
    InBuckets,
    InWindows,
    Windows,
    count_of,
)
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import JoinKind, NamedQuery, Plan, Scan, Span, WindowCall
from kalends_frontend.plan.safety import is_volatile, substitute
from kalends_frontend.plan.time_calls import date_bin

_MAX_PROBED_RANGES = 4
"""Neighbours are sought around at most so many ranges of time. The narrowest gaps are read too."""
_MAX_LISTED_EVEN_BUCKETS = 100_000


def restricted(
    plan: Plan, demand: Demand, timeline: Timeline, probes: Probes, limits: Limits | None
) -> Plan:
    """Returns a plan that meets the demand. Without `limits`, it is only to be looked at."""
    return _Restriction(timeline, probes, limits).of(plan, demand)


class _Restriction:
    """One pass of a demand from the top of a plan to its scans."""

    def __init__(self, timeline: Timeline, probes: Probes, limits: Limits | None) -> None:
        self._timeline, self._probes, self._limits = timeline, probes, limits
        self._named: dict[NamedQuery, list[Demand]] = {}
        self._outer: list[tuple[set[str], Demand]] = []
        """For each subquery being passed, the columns of its outer rows, and which are wanted."""

    def of(self, plan: Plan, demand: Demand) -> Plan:
        match plan:
            case Scan():
                return self._probes.scanned(plan, demand)
            case plans.Mention(named=named, columns=columns):
                self._named.setdefault(named, []).append(self._renamed(demand, columns))
                return plan
            case EachWindow((start,)):
                listed = self._listed(plan.schedule_windows, start, demand)
                return plans.Values(plan.outputs, pa.table({start.name: listed.starts}))
            case plans.Values():
                return plan
            case plans.With(input_, query, named):
                input_ = self.of(input_, demand)
                demands = self._named.pop(named, [_everything(demand)])
                return plans.With(input_, self.of(query, reduce(Demand.union, demands)), named)
            case plans.Filter():
                return self._below(plan, self._correlated(plan, demand))
            case plans.Compute(_, values) | plans.Aggregate(_, values):
                return self._below(plan, _substituted(demand, values))
            case InWindows():
                return self._in_windows(plan, demand)
            case InBuckets():
                return self._in_buckets(plan, demand)
            case plans.Bucket() | plans.Order(limit=None, offset=0):
                return self._below(plan, demand)
            case plans.Order():
                return self._below(plan, _everything(demand))
            case plans.Fill():
                return self._filled(plan, demand)
            case plans.Window():
                return self._windowed(plan, demand)
            case plans.Combine(left, right, _, columns):
                sides = ({ref: pair[side] for ref, pair in columns.items()} for side in (0, 1))
                on_left, on_right = (self._renamed(demand, side) for side in sides)
                return replace(plan, left=self.of(left, on_left), right=self.of(right, on_right))
            case plans.Join():
                return self._joined(plan, demand)
            case plans.Subquery(input_, query):
                self._outer.append((plans.names_of(input_), demand))
                query = self.of(query, _everything(demand))
                self._outer.pop()
                return replace(plan, input=self.of(input_, demand), query=query)

    def _below(self, plan: Plan, demand: Demand) -> Plan:
        return plans.map_inputs(plan, lambda input_: self.of(input_, demand))

    def _renamed(self, demand: Demand, columns: Mapping[Ref, Ref]) -> Demand:
        """Returns a demand on columns that stand for others, in terms of those others."""
        clock = self._timeline.clock
        bounds = [
            (clock(theirs), times)
            for own, theirs in columns.items()
            if own.type == TIMESTAMP and (times := times_on(clock(own), demand.bounds)) is not None
        ]
        demand = demand.keeping(_reads_only({ref.name for ref in columns}))
        return replace(_substituted(demand, columns), bounds=bounds)

    def _correlated(self, filter_: plans.Filter, demand: Demand) -> Demand:
        """Narrows a demand inside a subquery to the rows that can match a wanted outer row."""
        if not self._outer:
            return demand
        outer_names, outer = self._outer[-1]
        links = Links.of(filter_.condition, outer_names, plans.names_of(filter_.input))
        return _both(demand, self._across(outer, links))

    def _across(self, demand: Demand, links: Links) -> Demand:
        """Returns the demand for the far rows that can match a wanted near row."""
        looks_around = self._probes.looks_around
        bounds = links.far_bounds(demand.bounds, self._timeline, looks_around=looks_around)
        equalities = links.equalities.items()
        values = {far: demand.values[near] for far, near in equalities if near in demand.values}
        is_checked = demand.is_checked and links.inequality is None and bool(bounds)
        return Demand(bounds, values, demand.with_expired, is_checked)

    # Joins

    def _joined(self, join: plans.Join, demand: Demand) -> Plan:
        links, kind = Links.of_join(join), join.kind
        if kind is JoinKind.FULL:
            demand = self._unmerged(demand, links)
            return plans.map_inputs(
                join, lambda p: self.of(p, self._own(demand, p, is_padded=True))
            )
        on_left, on_right = self._own(demand, join.left, is_padded=False), _everything(demand)
        if kind in (JoinKind.INNER, JoinKind.LEFT):
            on_right = self._own(demand, join.right, is_padded=kind is JoinKind.LEFT)
            on_left = self._looked_up(on_left, join.left, links, on_right)
            on_right = self._looked_up(on_right, join.right, links.reversed(), on_left)
            if kind is JoinKind.INNER or _is_narrow(on_right, join.right, self._timeline):
                on_left = _both(on_left, self._across(on_right, links.reversed()))
        on_right = _both(on_right, self._across(on_left, links))
        if kind in dependencies.ASOF:
            right = self._nearest(join, links, on_left, on_right)
        else:
            right = self.of(join.right, on_right)
        return replace(join, left=self.of(join.left, on_left), right=right)

    def _own(self, demand: Demand, side: Plan, *, is_padded: bool) -> Demand:
        """Returns the part of a demand on a join that one of its inputs can be held to.

        Dropping rows of a padded side makes rows of NULLs, which must not be among those wanted.
        """
        demand = demand.keeping(_reads_only(plans.names_of(side)))
        if is_padded:
            return demand.keeping(lambda e: isinstance(e, Ref) and not demand.values[e].null_count)
        return demand

    def _unmerged(self, demand: Demand, links: Links) -> Demand:
        """Passes a demand on the columns that a FULL JOIN merges to both their sources."""
        clock, bounds, values = self._timeline.clock, [*demand.bounds], {**demand.values}
        for merged, equality in dependencies.merged_columns(links).items():
            sources = (equality.near, equality.far)
            if (times := times_on(clock(merged), demand.bounds)) is not None:
                bounds += ((clock(source), times) for source in sources)
            if merged in demand.values:
                values |= dict.fromkeys(sources, demand.values[merged])
        return replace(demand, bounds=bounds, values=values)

    def _looked_up(self, demand: Demand, side: Plan, links: Links, far: Demand) -> Demand:
        """Adds to a demand on a lookup table the values by which its wanted rows join.

        So a customer names its meters, which `_across` then carries to the readings.
        """
        equalities = links.equalities
        is_known = any(near in demand.values or e in far.values for e, near in equalities.items())
        if is_known or not (equalities and demand.values and dependencies.is_lookup(side)):
            return demand
        found = self._probes.lookup(side, demand, list(equalities.values()))
        if found is None:
            return demand
        return _both(demand, Demand(values=dict(zip(equalities.values(), found, strict=True))))

    def _nearest(self, join: plans.Join, links: Links, on_left: Demand, on_right: Demand) -> Plan:
        """Restricts the right input of an ASOF JOIN to the left rows' times and the row beyond."""
        clock, inequality = self._timeline.clock, links.inequality
        nearest = dependencies.nearest_match(join, links)
        if nearest is None or inequality is None:
            return self.of(join.right, on_right)
        neighbours, side = nearest
        on_right = replace(on_right, with_expired=True)
        if (times := times_on(clock(inequality.near), on_left.bounds)) is None:
            return self.of(join.right, on_right)
        equal = Links(tuple(each for each in links.comparisons if each != inequality), True)
        partitions = replace(self._across(on_left, equal), with_expired=True)
        lookers = Lookers(join.left, on_left, tuple(links.equalities.values()))
        times = self._with_neighbours(times, neighbours, side, partitions, lookers, inequality.near)
        bounds = [*partitions.bounds, (clock(neighbours.time), times)]
        is_checked = side is Side.EARLIER
        right = self.of(join.right, replace(partitions, bounds=bounds, is_checked=is_checked))
        return _within(right, neighbours.time, times)

    # Window functions

    def _windowed(self, window: plans.Window, demand: Demand) -> Plan:
        if window.only_breaks_ties:
            return self._below(window, demand)
        clock, rows, calls = self._timeline.clock, window.input, window.calls.values()
        orders = {call: dependencies.time_order(call, rows, self._timeline) for call in calls}
        times = list(dict.fromkeys(filter(None, orders.values())))
        if not demand.with_expired and _looks_back_a_few_rows(orders):
            # The rows themselves have not expired, but the ones that they look at may have.
            unexpired = [(clock(time), self._probes.unexpired(clock(time))) for time in times]
            bounds = [*demand.bounds, *(each for each in unexpired if each[1] != ALL_TIME)]
            demand = replace(demand, bounds=bounds, with_expired=True)
        needs: dict[object, Demand] = {}
        for call, time in orders.items():
            looks = None if time is None else tuple(dependencies.looks_of(call).values())
            alike = (call.partition, time, looks, call.ignore_nulls and call.call)
            if alike not in needs:
                needs[alike] = self._seen_by(call, time, rows, demand)
        needed = reduce(Demand.union, needs.values())
        plan: Plan = self.of(rows, needed)
        for time in times:  # A wrong row at a time that is not wanted could pass for a neighbour.
            plan = _within(plan, time, times_on(clock(time), needed.bounds))
        plan = replace(window, input=plan)
        for time in times:
            plan = _within(plan, time, times_on(clock(time), demand.bounds))
        return plan

    def _seen_by(
        self, window: WindowCall, time: Expression | None, rows: Plan, demand: Demand
    ) -> Demand:
        """Returns the demand for the rows that a window function sees from the wanted ones."""
        clock = self._timeline.clock
        is_of_columns = _reads_only({e.name for e in window.partition if isinstance(e, Ref)})
        partitions = demand.keeping(lambda value: value in window.partition or is_of_columns(value))
        bounds = self._on(window.partition, demand.bounds)
        partitions = replace(partitions, bounds=bounds, is_checked=False)
        if time is None or (own := times_on(clock(time), demand.bounds)) is None:
            return partitions
        lookers = Lookers(rows, partitions, window.partition)
        times, looks = own, dependencies.looks_of(window)
        for side, look in looks.items():
            if look.ticks:
                times = union([*times, *(side.widened(each, look.ticks) for each in own)])
            elif look.rows != 0:
                neighbours = dependencies.neighbours_of(window, rows, look.rows)
                found = self._with_neighbours(own, neighbours, side, partitions, lookers, time)
                times = union([*times, *found])
        is_checked = bool(looks[Side.EARLIER].rows)
        return replace(partitions, bounds=[*bounds, (clock(time), times)], is_checked=is_checked)

    def _with_neighbours(
        self,
        times: Ranges,
        neighbours: Neighbours,
        side: Side,
        partitions: Demand,
        lookers: Lookers,
        lookers_time: Expression,
    ) -> Ranges:
        """Returns the times of some rows, and those of their neighbours on one side."""
        found: list[TimeRange] = []
        for own in CountedRanges.of_ranges(times).at_most(_MAX_PROBED_RANGES).ranges:
            bounds = [*lookers.demand.bounds, (self._timeline.clock(lookers_time), [own])]
            in_range = lookers._replace(demand=replace(lookers.demand, bounds=bounds))
            found += (own, *self._probes.needed(neighbours, side, partitions, own, in_range))
        return union(found)

    def _on(self, values: tuple[Expression, ...], bounds: Bounds) -> list[tuple[Clock, Ranges]]:
        """Returns what some bounds say of those of these values that are times."""
        clocks = (self._timeline.clock(value) for value in values if value.type == TIMESTAMP)
        return [(each, times) for each in clocks if (times := times_on(each, bounds)) is not None]

    # Buckets and the windows of a schedule

    def _filled(self, fill: plans.Fill, demand: Demand) -> Plan:
        span, keys = fill.buckets, fill.keys
        if isinstance(span, Span) and None in (span.first, span.last):
            # The rows of all groups set its ends.
            keys = fill.keys[:1] if isinstance(fill, FillEachWindow) else ()
        groups = demand.keeping(_reads_only({key.name for key in keys}))
        groups = replace(groups, bounds=self._on(keys, demand.bounds), is_checked=False)
        rows = self.of(fill.input, groups)
        if not isinstance(fill, FillEachWindow):
            return replace(fill, input=rows)
        windows = self._listed(fill.schedule_windows, fill.keys[0], groups)
        if span is NOT_LISTED:
            below = (op for op in plans.operators(fill.input) if isinstance(op, InBuckets))
            span = self._buckets(next(below), groups)
        return plans.Fill(
            rows, fill.time, fill.keys, fill.filled, fill.counts, fill.mode, span, windows
        )

    def _in_windows(self, node: InWindows, demand: Demand) -> Plan:
        windows = self._listed(node.windows, node.start, demand)
        rows = self.of(node.input, demand)
        match node.source_time:
            case Call("date_bin_last_by_row", (_, *rest), type_) if len(windows):
                # Only some anchors have an edge in these windows, and the rest need not be read.
                last_edge = Call("date_bin_by_row", (_instant(windows.ends[-1]), *rest), type_)
                rows = plans.Filter(
                    rows, Call(">", (last_edge, _instant(windows.starts[0])), BOOLEAN)
                )
        return plans.Bucket(rows, node.time, node.start, windows)

    def _in_buckets(self, node: InBuckets, demand: Demand) -> Plan:
        windows = self._listed(node.windows, node.window_start, demand)
        # The windows' own times are tighter than what follows from their buckets' starts.
        times = union(map(TimeRange, windows.starts.tolist(), (windows.ends - 1).tolist()))
        if self._limits is not None:
            bounds = [*demand.bounds, (self._timeline.clock(node.time), times)]
            demand = replace(demand, bounds=bounds)
        rows, width = self.of(node.input, demand), node.width
        if width.is_fixed and node.step is None and len(windows):
            count = count_of(times) // width.ticks
            are_aligned = not (np.diff(windows.starts) % width.ticks).any()
            if are_aligned and count > _MAX_LISTED_EVEN_BUCKETS:
                grid = Grid(node.windows.schedule.calendar, int(windows.starts[0]), width)
                rows = _within(rows, node.time, times)
                return plans.Compute(rows, {node.start: date_bin(grid, node.time)})
        return plans.Bucket(rows, node.time, node.start, self._buckets(node, demand))

    def _buckets(self, node: InBuckets, demand: Demand) -> Buckets:
        if self._limits is None:
            return NOT_LISTED
        schedule, limit = node.windows.schedule, self._limits.max_buckets
        starts, ends = [NOT_LISTED.starts], [NOT_LISTED.ends]
        for first, last in self._occurrences(node.windows, node.window_start, demand):
            listed = schedule.buckets(first, last, node.width, node.step, limit=limit)
            starts.append(listed.starts)
            ends.append(listed.ends)
            self._check_listable(sum(map(len, starts)), "buckets")
        return Buckets(np.concatenate(starts), np.concatenate(ends))

    def _listed(self, windows: Windows, start: Ref, demand: Demand) -> Buckets:
        if self._limits is None:
            return NOT_LISTED
        occurrences = self._occurrences(windows, start, demand)
        self._check_listable(count_of(occurrences), "windows")
        return windows.listed(occurrences)

    def _occurrences(self, windows: Windows, start: Ref, demand: Demand) -> Ranges:
        """Returns the wanted windows. Where they have no end, they end with the sources' rows."""
        starts = times_on(self._timeline.clock(start), demand.bounds)
        starts = ALL_TIME if starts is None else starts
        occurrences = windows.starting_in(starts)
        if not starts or (starts[0].first > MIN_TICKS and starts[-1].last < MAX_TICKS):
            return occurrences
        extent = self._probes.extent()
        edges = [edge for each in starts for edge in each if MIN_TICKS < edge < MAX_TICKS]
        known = [TimeRange(edge, edge) for edge in (*edges, *(extent or ()))]
        if not known:
            return []
        return intersect(occurrences, windows.holding([hull(known)]))

    def _check_listable(self, count: int, what: str) -> None:
        assert self._limits is not None
        remedy = "Use longer windows and buckets"
        self._limits.check("max_buckets", count, f"The number of {what} to compute", remedy)


def _everything(like: Demand) -> Demand:
    return Demand(with_expired=like.with_expired)


def _both(one: Demand, other: Demand) -> Demand:
    """Returns a demand for the rows that both want."""
    is_checked = one.is_checked or other.is_checked
    values = {**other.values, **one.values}
    return Demand([*one.bounds, *other.bounds], values, one.with_expired, is_checked)


def _is_narrow(demand: Demand, side: Plan, timeline: Timeline) -> bool:
    """Returns whether a demand on a join wants only rows that have a row of its padded side."""
    roots = {timeline.clock(ref).root for ref in plans.outputs(side) if ref.type == TIMESTAMP}
    return bool(demand.values) or any(clock.root in roots for clock, _ in demand.bounds)


def _substituted(demand: Demand, columns: Mapping[Ref, Expression]) -> Demand:
    """Returns a demand on computed columns in terms of the columns that they are computed from."""
    pairs = ((substitute(value, columns), values) for value, values in demand.values.items())
    return replace(demand, values={e: values for e, values in pairs if not is_volatile(e)})


def _reads_only(names: set[str]) -> Callable[[Expression], bool]:
    return lambda value: names.issuperset(columns_of(value))


def _looks_back_a_few_rows(orders: Mapping[WindowCall, Expression | None]) -> bool:
    """Returns whether some window function looks back a number of rows, and none further."""

    def rows_back() -> Iterator[int | None]:
        for call, time in orders.items():
            yield None if time is None else dependencies.looks_of(call)[Side.EARLIER].rows

    counts = list(rows_back())
    return None not in counts and any(counts)


def _within(plan: Plan, time: Expression, times: Ranges | None) -> Plan:
    if times is None or tuple(times) == ALL_TIME:
        return plan
    return plans.Filter(plan, is_within(time, times))


def _instant(ticks: int) -> Literal:
    return Literal(int(ticks), TIMESTAMP)

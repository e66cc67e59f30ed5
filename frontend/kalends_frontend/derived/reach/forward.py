"""Takes changed source rows through a plan, to the output rows that they can alter.

a filter or an expression    passes the change on
GROUP BY                     widens it to its buckets, and keeps the keys that are grouped by
lag                          widens it to the next row of each series
a running total              widens it to all later rows of those series
a join                       carries times and keys across its comparisons
LIMIT                        reaches everything
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kalends_common.calendar import Buckets
from kalends_common.calendar.buckets import enumerate_runs
from kalends_common.calendar.ranges import Ranges, hull, union
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_frontend.derived.reach import dependencies
from kalends_frontend.derived.reach.clocks import Bounds, Clock, Timeline, times_on
from kalends_frontend.derived.reach.dependencies import Links, Look, Side
from kalends_frontend.derived.reach.probes import Probes
from kalends_frontend.derived.reach.scopes import Demand, Keys, Scope, can_narrow_by
from kalends_frontend.derived.reach.windows import FillEachWindow
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import JoinKind, NamedQuery, Plan, Scan, WindowCall

_EVERYTHING = Scope()


def affected(
    plan: Plan,
    changed: Mapping[Scan, Scope],
    timeline: Timeline,
    probes: Probes,
    grouping: Collection[Ref],
) -> list[Scope]:
    """Returns scopes that hold every row of a plan which the changes to its scans can alter.

    `grouping` has the columns by which rows are later grouped or stored. Where a lookup table gives
    one of them, it is read to learn that column's values.
    """
    return _Propagation(changed, timeline, probes, grouping).through(plan)


class _Propagation:
    """One pass of some changes from the scans of a plan to its top."""

    def __init__(
        self,
        changed: Mapping[Scan, Scope],
        timeline: Timeline,
        probes: Probes,
        grouping: Collection[Ref],
    ) -> None:
        self._changed, self._timeline, self._probes = changed, timeline, probes
        self._grouping = grouping
        self._named: dict[NamedQuery, list[Scope]] = {}
        self._outer: list[tuple[set[str], list[Scope]]] = []
        """For each subquery being passed, its outer columns, and the outer rows that it alters."""

    def through(self, plan: Plan) -> list[Scope]:
        return [scope for scope in self._scopes(plan) if not scope.is_empty]

    def _scopes(self, plan: Plan) -> Iterator[Scope]:
        match plan:
            case Scan():
                if plan in self._changed:
                    yield self._changed[plan]
            case plans.Mention(named=named, columns=columns):
                yield from (self._renamed(scope, columns) for scope in self._named[named])
            case plans.Values():
                pass
            case plans.With(input_, query, named):
                self._named[named] = self.through(query)
                yield from self.through(input_)
            case plans.Filter():
                yield from self._filtered(plan)
            case plans.Compute(input_, values):
                for scope in self.through(input_):
                    yield replace(scope, keys=scope.keys.extended(dict(values.items())))
            case plans.Bucket(input_) | plans.Order(input_, limit=None, offset=0):
                yield from self.through(input_)
            case plans.Order(input_):
                yield from (_EVERYTHING for _ in self.through(input_))
            case plans.Aggregate(input_, keys):
                yield from (self._renamed(scope, keys) for scope in self.through(input_))
            case plans.Fill(input_):
                yield from (self._filled(plan, scope) for scope in self.through(input_))
            case plans.Window(input_, calls):
                for scope in self.through(input_):
                    if plan.only_breaks_ties:
                        yield scope
                    else:
                        yield from (self._seen_by(call, input_, scope) for call in calls.values())
            case plans.Combine(left, right, _, columns):
                for side, input_ in enumerate((left, right)):
                    own = {ref: pair[side] for ref, pair in columns.items()}
                    yield from (self._renamed(scope, own) for scope in self.through(input_))
            case plans.Join():
                yield from self._joined(plan)
            case plans.Subquery(input_, query):
                yield from self.through(input_)
                self._outer.append((plans.names_of(input_), []))
                uncorrelated = self.through(query)
                _, correlated = self._outer.pop()
                yield from [_EVERYTHING] if uncorrelated else correlated

    def _renamed(self, scope: Scope, columns: Mapping[Ref, Expression]) -> Scope:
        """Returns a scope in terms of new columns, each of which is an expression over the old."""
        clock = self._timeline.clock
        bounds = [
            (clock(ref), times)
            for ref, value in columns.items()
            if ref.type == TIMESTAMP and (times := times_on(clock(value), scope.bounds)) is not None
        ]
        return Scope(bounds, scope.keys.projected(dict(columns.items())))

    def _filtered(self, filter_: plans.Filter) -> list[Scope]:
        """Passes a change through a filter, or to the outer rows that it is compared with."""
        scopes = self.through(filter_.input)
        if scopes and self._outer:
            outer_names, altered = self._outer[-1]
            links = Links.of(filter_.condition, plans.names_of(filter_.input), outer_names)
            if links.comparisons:
                altered += (self._across(scope, links) for scope in scopes)
                return []
        return scopes

    def _filled(self, fill: plans.Fill, scope: Scope) -> Scope:
        """Widens a change to its group's every bucket, or to all groups if rows set the ends."""
        span = fill.buckets
        has_ends = isinstance(span, Buckets) or None not in (span.first, span.last)
        kept = fill.keys
        if not has_ends:
            kept = fill.keys[:1] if isinstance(fill, FillEachWindow) else ()
        return self._renamed(scope, {key: key for key in kept})

    def _seen_by(self, window: WindowCall, rows: Plan, scope: Scope) -> Scope:
        """Returns the rows whose window function can see one of the changed rows."""
        clock = self._timeline.clock
        bounds: list[tuple[Clock, Ranges]] = [
            (clock(value), times)
            for value in window.partition
            if value.type == TIMESTAMP
            and (times := times_on(clock(value), scope.bounds)) is not None
        ]
        keys = scope.keys.projected({value: value for value in window.partition})
        time = dependencies.time_order(window, rows, self._timeline)
        if time is not None and (times := times_on(clock(time), scope.bounds)):
            for side, look in dependencies.looks_of(window).items():
                times = self._looked_at(window, rows, look, side.opposite, keys, times)
            bounds.append((clock(time), times))
        return Scope(bounds, keys)

    def _looked_at(
        self, window: WindowCall, rows: Plan, look: Look, side: Side, keys: Keys, times: Ranges
    ) -> Ranges:
        """Widens changed times on one side, to the rows that look as far as them from there."""
        if look.ticks:
            return union(side.widened(each, look.ticks) for each in times)
        if look.rows == 0:
            return times
        neighbours = dependencies.neighbours_of(window, rows, look.rows)
        to_end = window.ignore_nulls  # Rows without a value are not neighbours, and yet look.
        return [self._probes.reached(neighbours, side, keys, hull(times), to_end=to_end)]

    def _joined(self, join: plans.Join) -> Iterator[Scope]:
        of_left, of_right = self.through(join.left), self.through(join.right)
        if not (of_left or of_right):
            return
        links = Links.of_join(join)
        for scope in of_left:
            yield from self._matched(join, scope, links, join.right)
        for scope in of_right:
            if join.kind in (JoinKind.INNER, JoinKind.FULL):
                yield from self._matched(join, scope, links.reversed(), join.left)
            else:
                yield self._on_left(join, scope, links)

    def _matched(self, join: plans.Join, scope: Scope, links: Links, far: Plan) -> Iterator[Scope]:
        """Yields the joined rows that a change on one side alters, if that side is output."""
        across = self._across(scope, links)
        if join.kind is JoinKind.FULL:
            # A far row's padded form comes or goes too, and has NULL in every near column.
            yield from (self._with_merged(each, join) for each in (scope, across))
            return
        keys, bounds = scope.keys, scope.bounds
        if join.kind is JoinKind.INNER:
            keys, bounds = keys.extended(links.equalities), [*bounds, *across.bounds]
        if join.kind in (JoinKind.INNER, JoinKind.LEFT) and dependencies.is_lookup(far):
            keys = self._looked_up(keys, links, far, pads=join.kind is JoinKind.LEFT)
        yield Scope(bounds, keys)

    def _on_left(self, join: plans.Join, scope: Scope, links: Links) -> Scope:
        """Returns the left rows whose match a change on the right can alter."""
        across = self._across(scope, links.reversed())
        if (nearest := dependencies.nearest_match(join, links)) is None:
            return across
        neighbours, side = nearest
        clock, inequality = self._timeline.clock, links.inequality
        times = times_on(clock(neighbours.time), scope.bounds)
        if not times or inequality is None:
            return across
        keys = scope.keys.projected({value: value for value in neighbours.partition})
        reached = self._probes.reached(neighbours, side.opposite, keys, hull(times), to_end=True)
        return replace(across, bounds=[*across.bounds, (clock(inequality.near), [reached])])

    def _across(self, scope: Scope, links: Links) -> Scope:
        """Returns the rows on the far side of some links that can match a changed row."""
        looks_around = self._probes.looks_around
        bounds = links.far_bounds(scope.bounds, self._timeline, looks_around=looks_around)
        return Scope(bounds, scope.keys.projected(links.equalities))

    def _with_merged(self, scope: Scope, join: plans.Join) -> Scope:
        """Adds what a scope on one side of a FULL JOIN says of the columns that USING merges."""
        clock, keys = self._timeline.clock, scope.keys
        bounds: Bounds = scope.bounds
        for merged, equality in dependencies.merged_columns(Links.of_join(join)).items():
            for value in (equality.near, equality.far):
                keys = keys.extended({merged: value})
                if (times := times_on(clock(value), scope.bounds)) is not None:
                    bounds = [*bounds, (clock(merged), times)]
        return Scope(bounds, keys)

    def _looked_up(self, keys: Keys, links: Links, lookup: Plan, *, pads: bool) -> Keys:
        """Adds to each key the grouping columns of the lookup rows that it joins.

        So a changed meter names its customer. With `pads`, a key that joins no row, or once did
        not, is in the group of NULLs. Any group can gain from that one, so nothing is added.
        """
        known = {far: keys.values_of(near) for far, near in links.equalities.items()}
        joining = {far: values for far, values in known.items() if values is not None}
        settled = columns_of(*keys.columns)
        wanted = [
            ref
            for ref in plans.outputs(lookup)
            if ref in self._grouping and ref.name not in settled and can_narrow_by(ref)
        ]
        if not (joining and any(ref not in joining for ref in wanted)):
            return keys
        demand = Demand(values=joining)
        is_by_keys = links.is_whole and len(joining) == len(links.comparisons)
        if pads and not (is_by_keys and self._probes.is_settled(lookup, demand)):
            return keys
        found = self._probes.lookup(lookup, demand, [*joining, *wanted])
        if found is None:
            return keys
        own, theirs = _matches(list(joining.values()), found[: len(joining)])
        # `_matches` takes two NULLs for equal, as the join may not.
        may_miss = any(values.null_count for values in joining.values())
        if pads and (may_miss or len(np.unique(own)) != keys.count):
            return keys
        columns = {name: values.take(own) for name, values in keys.columns.items()}
        added = zip(wanted, found[len(joining) :], strict=True)
        return Keys.distinct(columns | {ref: values.take(theirs) for ref, values in added})


def _matches(one: list[pa.Array], other: list[pa.Array]) -> tuple[np.ndarray, np.ndarray]:
    """Returns the positions of each pair of equal rows, one from each list of columns."""
    count = len(one[0])
    both = [pa.concat_arrays(pair) for pair in zip(one, other, strict=True)]
    numbers, _ = number_distinct(both, len(both[0]))
    order = numbers[count:].argsort(kind="stable")
    ordered = numbers[count:][order]
    firsts = ordered.searchsorted(numbers[:count])
    own, ranks = enumerate_runs(ordered.searchsorted(numbers[:count], "right") - firsts)
    return own, order[firsts[own] + ranks]

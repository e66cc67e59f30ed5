"""Finds the key under which a dynamic table's rows are stored, from the shape of its query.

What a release has stored depends on this, so a query's key may never change.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kalends_common.catalog.kinds import Key
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_frontend.derived.bodies import states
from kalends_frontend.derived.bodies.keys import (
    Periods,
    key_columns,
    of_kind,
    periods_of,
    unique_key,
    without_copies,
)
from kalends_frontend.derived.reach.scopes import can_narrow_by
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Aggregate, Plan, Query, Scan
from kalends_frontend.plan.safety import substitute
from kalends_frontend.planner.rules.push_conditions import push_conditions

_OBSTACLES: dict[type, str] = {
    plans.Join: "it joins tables",
    plans.Subquery: "it has a subquery in an expression",
    plans.Combine: "it has a set operation",
    plans.Window: "it has a window function",
    plans.Fill: "it has FILL",
    plans.Order: "it has LIMIT or OFFSET",
    plans.Aggregate: "it aggregates twice",
    plans.Values: "it reads no table",
}


@dataclass(frozen=True, eq=False)
class Shape:
    """The key under which a query's rows are stored, and whether it can keep partial states."""

    query: Query
    stored_key: Sequence[Ref] | None
    """The plan's columns, selected or not, by which its rows are stored. None is for a multiset."""
    key: Key = Key.NONE
    clock: Ref | None = None
    """The column of `stored_key` that is stored as the table's time."""
    periods: Periods = field(default_factory=Periods)
    scan: Scan | None = None
    """The one scan whose rows the query projects or aggregates, joined at most to lookups."""
    aggregate: Aggregate | None = None
    """The query's aggregate, if that can be kept as partial states for slices of time."""
    key_columns: Sequence[Ref] = ()
    """The columns of `stored_key` that are key columns of a source, and so must make no series."""
    keeps_every_row: bool = False
    """Whether `stored_key` only finds rows, and does not tell them apart."""
    is_incremental: bool = False
    reason: str = ""

    def run_as(self, query: Query) -> "Shape":
        """Returns the shape for another plan of the same columns. It must have no `scan`."""
        pairs = zip(self.query.columns, query.columns, strict=True)
        refs = {own.ref: other.ref for own, other in pairs}
        key = self.stored_key and [refs[ref] for ref in self.stored_key]
        clock, columns = self.clock and refs[self.clock], [refs[ref] for ref in self.key_columns]
        return replace(self, query=query, stored_key=key, clock=clock, key_columns=columns)


def shape_of(query: Query, *, stores_joined_rows: bool) -> Shape:
    """Returns the shape of a query, on which the stored form of its table depends.

    With `stores_joined_rows`, rows that are joined to lookups and show no key are stored by their
    source's. The first release stored them by nothing, and so do its tables to this day.
    """
    if isinstance(query.plan, plans.Order) and _keeps_rows(query.plan):
        query = replace(query, plan=query.plan.input)
    top, computed = _below_row_by_row(query.plan)
    if isinstance(top, Scan):
        return _projection(query, top)
    if isinstance(top, Aggregate):
        below, computed = _below_row_by_row(top.input)
        if isinstance(below, Scan):
            return _grouped(query, top, below, computed)
        if top.keys and not _shows(query, list(top.keys)):
            return _recomputed(query, _OBSTACLES[type(below)])
        if scan := _joined_to_lookups(below):
            return _grouped(query, top, scan, computed)
        return _recomputed(query, _OBSTACLES[type(below)])
    shape = _recomputed(query, _OBSTACLES[type(top)])
    if stores_joined_rows and shape.stored_key is None and (scan := _joined_to_lookups(top)):
        return replace(
            _projection(query, scan),
            key=Key.NONE,
            key_columns=(),
            keeps_every_row=True,
            stored_key=of_kind(scan, "tag", "time"),
        )
    return shape


def _projection(query: Query, scan: Scan) -> Shape:
    if not (key := of_kind(scan, "tag", "time", "key")):
        return _recomputed(query, "its source has neither tags nor time to find a change by")
    return Shape(
        query,
        key,
        Key.SOURCE if _shows(query, unique_key(scan)) else Key.NONE,
        clock=scan.time,
        scan=scan,
        key_columns=key_columns(scan),
        keeps_every_row=scan.table.keeps_every_row,
        is_incremental=True,
        reason="each row comes from one row of its source",
    )


def _grouped(
    query: Query, aggregate: Aggregate, scan: Scan, computed: Mapping[Ref, Expression]
) -> Shape:
    time, key = scan.time, list(aggregate.keys)
    kind = Key.GROUPS if _shows(query, key) else Key.NONE
    shape = _with_clock(Shape(query, key, kind, scan=scan))
    obstacle = time and states.unmergeable(aggregate, time)
    if time and not obstacle and (shape.clock is None or shape.periods.grid):
        shape = replace(shape, aggregate=aggregate)
    if shape.clock is not None:
        return replace(shape, is_incremental=True, reason="a change reaches only its own buckets")
    if shape.aggregate is not None:
        return replace(shape, is_incremental=True, reason="it merges states of slices of time")
    if obstacle:
        return replace(shape, reason=f"{obstacle.function} needs all of a group's rows at once")
    tags = {ref.name for ref in of_kind(scan, "tag")}
    for value in (substitute(each, computed) for each in aggregate.keys.values()):
        if (read := columns_of(value)) and tags.issuperset(read) and can_narrow_by(value):
            return replace(shape, is_incremental=True, reason="a change reaches only its own group")
    return replace(shape, reason="its source has no time, and it is not grouped by a tag")


def _joined_to_lookups(plan: Plan) -> Scan | None:
    """Returns the one scan with a time in a plan that only joins lookups to it, row by row."""
    plan, _ = _below_row_by_row(plan)
    if isinstance(plan, Scan):
        return plan if plan.table.shows_time else None
    if isinstance(plan, plans.Subquery) and _has_no_time(plan.query):
        return _joined_to_lookups(plan.input)
    if isinstance(plan, plans.Join) and plan.kind.follows_left:
        if _has_no_time(plan.right):
            return _joined_to_lookups(plan.left)
        if plan.kind is plans.JoinKind.INNER and _has_no_time(plan.left):
            return _joined_to_lookups(plan.right)
    return None


def _has_no_time(plan: Plan) -> bool:
    return not any(scan.table.has_time for scan in plans.scans(plan))


def _recomputed(query: Query, reason: str) -> Shape:
    unique = unique_key(push_conditions(query.plan, prune=False))
    key = unique and without_copies(query.plan, unique)
    if key == []:  # One row, which is stored under an empty key so that it changes in place.
        return Shape(query, key, reason=reason)
    if not _shows(query, key):
        return Shape(query, None, reason=reason)
    top = query.plan
    while isinstance(top, plans.Filter | plans.Compute | plans.Window | plans.Order):
        top = top.input
    kind = Key.GROUPS if isinstance(top, Aggregate | plans.Fill) else Key.SOURCE
    shape = Shape(query, key, kind if key == unique else Key.NONE, reason=reason)
    columns = [ref for ref in key_columns(query.plan) if ref in (key or ())]
    return _with_clock(replace(shape, key_columns=columns))


def _with_clock(shape: Shape) -> Shape:
    """Picks the clock from the key, a bucket if it can, since expiry treats those differently."""
    found = ((ref, periods_of(shape.query.plan, ref)) for ref in shape.stored_key or ())
    clocks = [(ref, periods) for ref, periods in found if periods is not None]
    if not clocks:
        return shape
    clock, periods = min(clocks, key=lambda each: not each[1].is_bucketed)
    return replace(shape, clock=clock, periods=periods)


def _shows(query: Query, key: Sequence[Ref] | None) -> bool:
    return bool(key) and {column.ref for column in query.columns}.issuperset(key or ())


def _below_row_by_row(plan: Plan) -> tuple[Plan, dict[Ref, Expression]]:
    """Returns the first operator that does more than treat each row alone.

    With it come the columns that are added above it, as expressions over its own.
    """
    is_order = isinstance(plan, plans.Order) and _keeps_rows(plan)
    if not (is_order or isinstance(plan, plans.Filter | plans.Compute | plans.Bucket)):
        return plan, {}
    below, computed = _below_row_by_row(plans.inputs(plan)["input"])
    if isinstance(plan, plans.Compute):
        computed |= {ref: substitute(value, computed) for ref, value in plan.values.items()}
    return below, computed


def _keeps_rows(order: plans.Order) -> bool:
    return order.limit is None and not order.offset

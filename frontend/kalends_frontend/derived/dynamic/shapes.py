"""How far a change to a source row can reach in a query's output."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from kalends_common.catalog.kinds import Key
from kalends_common.catalog.types import DOUBLE
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_frontend.derived.dynamic import states
from kalends_frontend.derived.dynamic.keys import (
    key_columns,
    of_kind,
    periods_of,
    unique_key,
    without_copies,
)
from kalends_frontend.derived.dynamic.periods import Binned, Instants, Listed, Periods
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Aggregate, Plan, Query, Scan
from kalends_frontend.plan.safety import may_raise, substitute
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
    query: Query
    stored_key: Sequence[Ref] | None
    """Columns of the plan, selected or not, by which its rows are stored. None for a multiset."""
    key: Key = Key.NONE
    clock: Ref | None = None
    """One of `stored_key`, whose `periods` these are."""
    periods: Periods = field(default_factory=Instants)
    scan: Scan | None = None
    """Its one source, if a row of that reaches only its own `periods` and `series_keys`."""
    series_keys: Mapping[Ref, Expression] = field(default_factory=dict)
    """Those of `stored_key` that follow from the source's tags, as expressions over the scan."""
    aggregate: Aggregate | None = None
    """If set, it can be kept as partial states for slices of time."""
    key_columns: Sequence[Ref] = ()
    """Those of `stored_key` that are key columns of a source, and so must make no series."""
    keeps_every_row: bool = False
    """Its rows are stored by their `clock`, which does not tell them apart."""
    is_incremental: bool = False
    reason: str = ""

    @property
    def is_bucketed(self) -> bool:
        return self.periods != Instants()

    def run_as(self, query: Query) -> "Shape":
        """One that is recomputed whole, with another plan for the same columns."""
        pairs = zip(self.query.columns, query.columns, strict=True)
        refs = {own.ref: other.ref for own, other in pairs}
        key = self.stored_key and [refs[ref] for ref in self.stored_key]
        clock, columns = self.clock and refs[self.clock], [refs[ref] for ref in self.key_columns]
        return replace(self, query=query, stored_key=key, clock=clock, key_columns=columns)


def shape_of(query: Query) -> Shape:
    if isinstance(query.plan, plans.Order) and _keeps_rows(query.plan):
        query = replace(query, plan=query.plan.input)
    top, computed = _below_row_by_row(query.plan)
    if isinstance(top, Scan):
        return _projection(query, top)
    if isinstance(top, Aggregate):
        below, computed = _below_row_by_row(top.input)
        if isinstance(below, Scan):
            return _grouped(query, top, below, computed)
        top = below
    return _recomputed(query, _OBSTACLES[type(top)])


def _projection(query: Query, scan: Scan) -> Shape:
    if not (key := of_kind(scan, "tag", "time", "key")):
        return _recomputed(query, "its source has neither tags nor time to find a change by")
    return Shape(
        query,
        key,
        Key.SOURCE if _shows(query, unique_key(scan)) else Key.NONE,
        clock=scan.time,
        scan=scan,
        series_keys={ref: ref for ref in of_kind(scan, "tag")},
        key_columns=key_columns(scan),
        keeps_every_row=scan.table.keeps_every_row,
        is_incremental=True,
        reason="each row comes from one row of its source",
    )


def _grouped(
    query: Query, aggregate: Aggregate, scan: Scan, computed: Mapping[Ref, Expression]
) -> Shape:
    time = scan.time
    tags = {ref.name for ref in of_kind(scan, "tag")}
    values = {ref: substitute(value, computed) for ref, value in aggregate.keys.items()}
    series_keys = {
        ref: value
        for ref, value in values.items()
        if (read := columns_of(value)) and tags.issuperset(read)
        if ref.type != DOUBLE and not may_raise(value)
    }
    key = list(aggregate.keys)
    kind = Key.GROUPS if _shows(query, key) else Key.NONE
    shape = _with_clock(Shape(query, key, kind, scan=scan, series_keys=series_keys))
    obstacle = time and states.unmergeable(aggregate, time)
    if time and not obstacle and (shape.clock is None or isinstance(shape.periods, Binned)):
        shape = replace(shape, aggregate=aggregate)
    if shape.clock is not None:
        return replace(shape, is_incremental=True, reason="a change reaches only its own buckets")
    if shape.aggregate is not None:
        return replace(shape, is_incremental=True, reason="it merges states of slices of time")
    if obstacle:
        return replace(shape, reason=f"{obstacle.function} needs all of a group's rows at once")
    if series_keys:
        return replace(shape, is_incremental=True, reason="a change reaches only its own group")
    return replace(shape, reason="its source has no time, and it is not grouped by a tag")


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
    """Buckets are preferred to instants, since expiry treats them differently."""
    found = ((ref, periods_of(shape.query.plan, ref)) for ref in shape.stored_key or ())
    clocks = [(ref, periods) for ref, periods in found if periods is not None]
    if not clocks:
        return shape
    clock, periods = min(clocks, key=lambda each: not isinstance(each[1], Binned | Listed))
    return replace(shape, clock=clock, periods=periods)


def _shows(query: Query, key: Sequence[Ref] | None) -> bool:
    return bool(key) and {column.ref for column in query.columns}.issuperset(key or ())


def _below_row_by_row(plan: Plan) -> tuple[Plan, dict[Ref, Expression]]:
    """The first operator that does more than treat each row alone, and the columns added above it,
    as expressions over its own.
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

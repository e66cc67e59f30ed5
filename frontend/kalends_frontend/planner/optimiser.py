"""Applies the planner's rules in order.

Most have a switch that turns them off, but `push_conditions`, `order_joins`, `prune_columns` and
`drop_unread` always run. `optimise` gives a plan that the plan cache can keep, and `narrow`
finishes it for one execution.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from kalends_common.catalog.catalog import Catalog
from kalends_common.plan.expressions import Expression
from kalends_frontend.plan.nodes import Query, Scan
from kalends_frontend.planner.rules.add_dynamic_filters import add_dynamic_filters
from kalends_frontend.planner.rules.drop_unread import drop_unread
from kalends_frontend.planner.rules.fold_constants import fold_constants
from kalends_frontend.planner.rules.limit_buckets import limit_buckets
from kalends_frontend.planner.rules.narrow_scans import narrow_scans, narrowed
from kalends_frontend.planner.rules.order_joins import order_joins
from kalends_frontend.planner.rules.prune_columns import prune_columns
from kalends_frontend.planner.rules.push_aggregates import push_aggregates
from kalends_frontend.planner.rules.push_conditions import push_conditions
from kalends_frontend.planner.rules.push_limits import push_limits
from kalends_frontend.settings import Switches


def optimise(
    query: Query, switches: Switches, sizes: Mapping[int, int], filter_ids: Iterator[int]
) -> Query:
    """Applies the planner's rules to a bound query, all but `narrow_scans`.

    `sizes` gives about how many rows each table holds, by its id, if the query has several scans.
    `filter_ids` numbers the dynamic filters.
    """
    plan = query.plan
    if switches.enable_expr_rewrites:
        plan = fold_constants(plan)
    plan = push_conditions(plan, prune=switches.enable_pruning)
    plan = order_joins(plan, sizes)
    plan = prune_columns(plan, needed={column.ref.name for column in query.columns})
    plan = drop_unread(plan)
    if switches.enable_pruning:
        plan = push_limits(plan)
    if switches.enable_dynamic_filters:
        plan = add_dynamic_filters(plan, sizes, filter_ids)
    if switches.enable_aggregate_pushdown:
        plan = push_aggregates(plan)
    if switches.enable_aggregate_pushdown and switches.enable_pruning:
        plan = limit_buckets(plan)
    return replace(query, plan=plan)


def narrow(query: Query, switches: Switches, catalog: Catalog) -> Query:
    """Prunes each scan of an optimised query by time, series and region, if pruning is on.

    This is the last rule. It needs the value of every literal, so its result is not cached.
    """
    if switches.enable_pruning:
        return Query(narrow_scans(query.plan, catalog), query.columns)
    return query


def narrow_scan(
    scan: Scan, row_condition: Expression, switches: Switches, catalog: Catalog
) -> Scan:
    """Does what `narrow` does for one scan, which takes `row_condition` in place of its own."""
    if switches.enable_pruning:
        return narrowed(scan, row_condition, catalog)
    return replace(scan, fragment=replace(scan.fragment, row_condition=row_condition))

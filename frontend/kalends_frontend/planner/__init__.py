"""Rewrites a bound plan, one rule to a file. No rule changes a result, and most have a switch."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from kalends_frontend.plan.folding import fold_constants
from kalends_frontend.plan.nodes import Query
from kalends_frontend.planner.rules.add_dynamic_filters import add_dynamic_filters
from kalends_frontend.planner.rules.drop_unread import drop_unread
from kalends_frontend.planner.rules.limit_buckets import limit_buckets
from kalends_frontend.planner.rules.order_joins import order_joins
from kalends_frontend.planner.rules.prune_columns import prune_columns
from kalends_frontend.planner.rules.push_aggregates import push_aggregates
from kalends_frontend.planner.rules.push_conditions import push_conditions
from kalends_frontend.planner.rules.push_limits import push_limits
from kalends_frontend.settings import Switches


def optimise(
    query: Query,
    switches: Switches,
    sizes: Mapping[int, int],
    filter_ids: Iterator[int],
) -> Query:
    """Applies every rule but the last, `narrow_scans`.

    `sizes` has about how many rows each table holds, by its id, if the query has several.
    """
    plan, needed = query.plan, {column.ref.name for column in query.columns}
    if switches.enable_expr_rewrites:
        plan = fold_constants(plan)
    plan = push_conditions(plan, prune=switches.enable_pruning)
    plan = drop_unread(prune_columns(order_joins(plan, sizes), needed))
    if switches.enable_pruning:
        plan = push_limits(plan)
    if switches.enable_dynamic_filters:
        plan = add_dynamic_filters(plan, sizes, filter_ids)
    if switches.enable_aggregate_pushdown:
        plan = push_aggregates(plan)
        plan = limit_buckets(plan) if switches.enable_pruning else plan
    return replace(query, plan=plan)

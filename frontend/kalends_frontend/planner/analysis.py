"""About how many rows an operator gives. Only their order matters, and no result depends on it."""

from collections.abc import Mapping

from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.schema import TIME
from kalends_common.plan.expressions import columns_of, conjuncts
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan

_KEPT_BY_A_CONDITION = 0.3
_ROWS_IN_A_GROUP = 10


def estimate_rows(plan: Plan, sizes: Mapping[int, int]) -> float:
    match plan:
        case plans.Scan(table, _, fragment):
            on_time = [{*columns_of(each)} <= {TIME} for each in conjuncts(fragment.row_condition)]
            count = on_time.count(False) + (any(on_time) or fragment.time_ranges != ALL_TIME)
            return sizes.get(table.id, 0) * _KEPT_BY_A_CONDITION ** min(count, 3)
        case plans.Mention(named=named):
            return estimate_rows(named.plan, sizes)
        case plans.Values(_, rows):
            return len(rows)
        case plans.Join() | plans.Combine():
            return max(estimate_rows(plan.left, sizes), estimate_rows(plan.right, sizes))
        case plans.Filter():
            return estimate_rows(plan.input, sizes) * _KEPT_BY_A_CONDITION
        case plans.Aggregate():
            return estimate_rows(plan.input, sizes) / _ROWS_IN_A_GROUP if plan.keys else 1
        case plans.Order(limit=int(limit)):
            return min(limit, estimate_rows(plan.input, sizes))
    return estimate_rows(plan.input, sizes)

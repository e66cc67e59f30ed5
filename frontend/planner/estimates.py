"""About how many rows an operator gives. Only their order matters, and no result depends on it."""

import functools
from collections.abc import Mapping

from common.expressions import columns_of, conjuncts
from common.fragments import ALL_TIME
from common.schema import TIME
from frontend.planner import plan as plans
from frontend.planner.plan import Plan

_KEPT_BY_A_CONDITION = 0.3
_ROWS_IN_A_GROUP = 10


def estimate(plan: Plan, sizes: Mapping[int, int]) -> float:
    @functools.cache  # A named query is weighed once, however often it is mentioned.
    def rows_of(node: Plan) -> float:
        match node:
            case plans.Scan(table, _, fragment):
                on_time = [{*columns_of(c)} <= {TIME} for c in conjuncts(fragment.row_condition)]
                count = on_time.count(False) + (any(on_time) or fragment.time_ranges != ALL_TIME)
                return sizes.get(table.id, 0) * _KEPT_BY_A_CONDITION ** min(count, 3)
            case plans.Mention(named=named):
                return rows_of(named.plan)
            case plans.Values(_, rows):
                return len(rows)
            case plans.Join() | plans.Combine():
                return max(rows_of(node.left), rows_of(node.right))
            case plans.Filter():
                return rows_of(node.input) * _KEPT_BY_A_CONDITION
            case plans.Aggregate():
                return rows_of(node.input) / _ROWS_IN_A_GROUP if node.keys else 1
            case plans.Order(limit=int(limit)):
                return min(limit, rows_of(node.input))
        return rows_of(node.input)

    return rows_of(plan)

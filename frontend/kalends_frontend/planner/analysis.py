"""What several rules ask about a plan: how many rows it gives, and if a scan may stop early."""

from collections.abc import Mapping

from kalends_common.calendar import MAX_TICKS
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.plan.expressions import Ref, columns_of, conjuncts
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, Scan
from kalends_frontend.plan.safety import needs_guard

STORED_TIME = Ref(TIME, TIMESTAMP)
"""The time column as a scan's own conditions name it."""


_KEPT_BY_A_CONDITION = 0.3
_ROWS_IN_A_GROUP = 10
_MOST_CONDITIONS_COUNTED = 3


def estimate_rows(plan: Plan, sizes: Mapping[int, int]) -> float:
    """Returns about how many rows an operator gives, from the tables' sizes by id.

    Only the order of two estimates matters, and no result depends on it.
    """
    match plan:
        case plans.Scan(table, _, fragment):
            on_time = [{*columns_of(each)} <= {TIME} for each in conjuncts(fragment.row_condition)]
            count = on_time.count(False)
            if any(on_time) or fragment.time_ranges != ALL_TIME:
                count += 1  # All the bounds on time count as one condition.
            kept = _KEPT_BY_A_CONDITION ** min(count, _MOST_CONDITIONS_COUNTED)
            return sizes.get(table.id, 0) * kept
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


def limited_scan(plan: Plan) -> tuple[Scan, int] | None:
    """Returns the scan right under a LIMIT, and how many of its rows the LIMIT needs.

    Returns None if `plan` is no LIMIT over a scan, or if the scan must not stop early.
    """
    if not isinstance(plan, plans.Order) or plan.limit is None:
        return None
    below = plan.input
    while isinstance(below, plans.Compute):
        below = below.input
    if not isinstance(below, Scan) or must_test_every_row(below):
        return None
    return below, min(plan.limit + plan.offset, MAX_TICKS)


def must_test_every_row(scan: Scan) -> bool:
    """Says whether the scan's condition can raise for ordinary values, as `1 / n > 2` can.

    Such a scan may not skip rows for a LIMIT or a dynamic filter, since that could hide the error.
    """
    return any(map(needs_guard, conjuncts(scan.fragment.row_condition)))

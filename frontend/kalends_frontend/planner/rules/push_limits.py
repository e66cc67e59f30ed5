"""Lets a scan stop early under a LIMIT that takes any rows, or the earliest or latest."""

from dataclasses import replace

from kalends_common.calendar import MAX_TICKS
from kalends_common.plan import fragments
from kalends_common.plan.expressions import conjuncts
from kalends_frontend.plan.nodes import Compute, Order, Plan, Scan, bottom_up, swapped
from kalends_frontend.plan.safety import needs_guard


def push_limits(plan: Plan) -> Plan:
    return bottom_up(plan, _with_head)


def limited_scan(plan: Plan) -> tuple[Scan, int] | None:
    """The scan of whose rows an `Order` keeps only so many."""
    if not isinstance(plan, Order) or plan.limit is None:
        return None
    below = plan.input
    while isinstance(below, Compute):
        below = below.input
    if not isinstance(below, Scan) or must_test_every_row(below):
        return None
    return below, min(plan.limit + plan.offset, MAX_TICKS)


def must_test_every_row(scan: Scan) -> bool:
    """Whether skipping a row could hide an error, such as a division by zero in its condition."""
    return any(map(needs_guard, conjuncts(scan.fragment.row_condition)))


def _with_head(plan: Plan) -> Plan:
    if not isinstance(plan, Order) or (found := limited_scan(plan)) is None:
        return plan
    scan, rows = found
    if not plan.keys:
        order = fragments.HeadOrder.ANY
    elif plan.keys[0].value == scan.time:
        order = (
            fragments.HeadOrder.LATEST if plan.keys[0].descending else fragments.HeadOrder.EARLIEST
        )
    else:
        return plan
    fragment = replace(scan.fragment, head=fragments.Head(rows, order))
    return swapped(plan, scan, replace(scan, fragment=fragment))

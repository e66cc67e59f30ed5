"""Lets a scan stop early under a LIMIT that takes any rows, or the earliest or the latest.

    Order: time DESC, limit 10       ->     Order: time DESC, limit 10
      Scan: meter                             Scan: meter, latest 10 rows

The `Order` stays, to choose among the rows that the datanodes send.
"""

from dataclasses import replace

from kalends_common.plan import fragments
from kalends_frontend.plan.nodes import Order, Plan, bottom_up, swapped
from kalends_frontend.planner.analysis import limited_scan


def push_limits(plan: Plan) -> Plan:
    return bottom_up(plan, _with_head)


def _with_head(plan: Plan) -> Plan:
    """Tells the scan under a LIMIT how many rows to return, and from which end."""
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

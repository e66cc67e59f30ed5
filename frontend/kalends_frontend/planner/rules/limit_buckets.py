"""Lets an aggregating scan stop early under a LIMIT that takes the earliest or the latest buckets.

    Order: hour DESC, limit 5               Order: hour DESC, limit 5
      Aggregate: by hour             ->       Aggregate: by hour
        Scan: sums by hour                      Scan: sums by hour, latest 5 hours

Each bucket with a partial state gives at least one row. So the five rows kept lie in the latest
five buckets, and on every datanode those are among its own latest five.
"""

from dataclasses import replace

from kalends_common.plan import fragments
from kalends_common.plan.expressions import conjuncts
from kalends_frontend.plan.nodes import Aggregate, Compute, Order, Plan, Scan, bottom_up, swapped
from kalends_frontend.plan.safety import may_raise
from kalends_frontend.plan.time_ranges import equals_time_ranges
from kalends_frontend.planner.analysis import STORED_TIME

_MAX_BUCKETS = 100_000


def limit_buckets(plan: Plan) -> Plan:
    return bottom_up(plan, _with_head)


def _with_head(plan: Plan) -> Plan:
    """Tells the aggregating scan under a LIMIT how many buckets to return, and from which end."""
    if not isinstance(plan, Order) or plan.limit is None or not plan.keys:
        return plan
    key, rows = plan.keys[0], plan.limit + plan.offset
    below = plan.input
    while isinstance(below, Compute):
        below = below.input
    match below:
        # Only buckets of a fixed width are sure to be the datanodes' slices.
        case Aggregate(Scan(grid=grid) as scan, keys) if grid and grid.width.is_fixed:
            is_by_bucket = (key.value, scan.outputs[0]) in keys.items()
            if rows <= _MAX_BUCKETS and is_by_bucket and not _may_raise(scan.fragment):
                order = (
                    fragments.HeadOrder.LATEST if key.descending else fragments.HeadOrder.EARLIEST
                )
                fragment = replace(scan.fragment, head=fragments.Head(rows, order))
                return swapped(plan, scan, replace(scan, fragment=fragment))
    return plan


def _may_raise(fragment: fragments.Fragment) -> bool:
    """Says whether the fragment could raise for a row, so that leaving out buckets could hide an
    error.
    """
    aggregates = fragment.aggregation.aggregates if fragment.aggregation else ()
    if any(each.argument and may_raise(each.argument) for each in aggregates):
        return True
    # A condition that becomes ranges of time is never evaluated.
    risky = filter(may_raise, conjuncts(fragment.row_condition))
    return not all(equals_time_ranges(condition, STORED_TIME) for condition in risky)

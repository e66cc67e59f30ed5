"""Lets scans filter by what the query learns as it runs: a join's keys, a top N's threshold.

    Join: m.site = s.site                   Join: m.site = s.site, builds filter 1 from s.site
      Scan: meter m                  ->       Scan: meter m, filter 1 on site
      Scan: sites s                           Scan: sites s

    Order: kwh DESC, limit 10        ->     Order: kwh DESC, limit 10
      Scan: meter                             Scan: meter, filter 2 on kwh: the 10th best so far

A join's filter goes only where dropping a row can drop nothing but output rows that carry its key,
which the join would drop anyway. So it passes no LIMIT, no window, and no side that a join pads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from kalends_common.plan import key_filters
from kalends_common.plan.expressions import Call, Expression, Ref, columns_of, conjuncts
from kalends_common.plan.fragments import DynamicFilter
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import BuildKey, Join, Order, Plan, Scan, TopN
from kalends_frontend.plan.safety import (
    independent_scans,
    is_volatile,
    may_raise,
    needs_guard,
    substitute,
)
from kalends_frontend.planner.analysis import estimate_rows, limited_scan, must_test_every_row


class _JoinKey(NamedTuple):
    """An equality of a join, read with `probe` as the side to filter and `build` as the other."""

    probe: Expression
    build: Expression
    keeps_null: bool
    """The test is IS NOT DISTINCT FROM, under which NULL equals NULL."""


def add_dynamic_filters(plan: Plan, sizes: Mapping[int, int], ids: Iterator[int]) -> Plan:
    def rule(node: Plan) -> Plan:
        if isinstance(node, Order):
            return _with_threshold(node, ids)
        if isinstance(node, Join) and node.kind.drops_unmatched_left:
            return _with_join_filters(node, ids, sizes)
        return node

    return plans.bottom_up(plan, rule)


def _with_join_filters(join: Join, ids: Iterator[int], sizes: Mapping[int, int]) -> Join:
    """Returns the join with a dynamic filter for each equality, on the left scan that it reads.

    It adds none if the right input is estimated to be the larger or reads an outer query's columns,
    and none that could hide an error.
    """
    # The right input is then computed on its own, before the left.
    if plans.outer_names(join.right) or estimate_rows(join.right, sizes) > estimate_rows(
        join.left, sizes
    ):
        return join
    built, equalities = plans.names_of(join.right), list(_equalities(join.condition))
    # Dropping a row early could hide an error in computing one of its keys.
    if any(needs_guard(key) and columns_of(key).keys() - built for key, _, _ in equalities):
        return join
    for probe, build, keeps_null in equalities:
        column = probe
        if isinstance(probe, Call) and probe.function == "cast":
            column = probe.arguments[0]
        is_build = built.issuperset(columns_of(build)) and not is_volatile(build)
        if not (isinstance(column, Ref) and is_build) or may_raise(probe):
            continue
        if (scan := _scan_of(join.left, column)) is not None and not must_test_every_row(scan):
            key = BuildKey(next(ids), build, keeps_null)
            filtered = _with_filter(scan, key.filter_id, probe, is_awaited=True)
            left = plans.swapped(join.left, scan, filtered)
            join = replace(join, left=left, build_keys=(*join.build_keys, key))
    return join


def _equalities(condition: Expression | None) -> Iterator[_JoinKey]:
    """Yields each equality in a join's condition twice, once each way round."""
    for conjunct in conjuncts(condition):
        match conjunct:
            case Call("=", (a, b)):
                keeps_null = False
            case Call("not", (Call("is distinct from", (a, b)),)):
                keeps_null = True
            case _:
                continue
        yield _JoinKey(a, b, keeps_null)
        yield _JoinKey(b, a, keeps_null)


def _scan_of(plan: Plan, column: Ref) -> Scan | None:
    """Returns the scan that gives the column, if filtering it early on that column is safe.

    Otherwise it returns None. It is safe for one of `independent_scans`, even below a GROUP BY of
    the column.
    """
    for node in plans.operators(plan):
        if isinstance(node, plans.Aggregate) and node.keys.get(column) == column:
            # A group has its key's rows and no others, so it stands for them here.
            stand_in = plans.swapped(plan, node, node.input)
            return _scan_of(stand_in, column)
    found = (scan for scan, _ in independent_scans(plan) if column in scan.outputs)
    return next(found, None)


def _with_threshold(order: Order, ids: Iterator[int]) -> Plan:
    """Gives the scan under ORDER BY and LIMIT a filter on the first sort key."""
    if not order.keys or (found := limited_scan(order)) is None:
        return order
    scan, rows = found
    key, most = order.keys[0], key_filters.TopKThreshold.MAX_ROWS
    if key.value not in scan.outputs or scan.fragment.head or not 0 < rows <= most:
        return order
    threshold = TopN(next(ids), key, rows)
    filtered = _with_filter(scan, threshold.filter_id, key.value, is_awaited=False)
    return plans.swapped(order, scan, replace(filtered, threshold=threshold))


def _with_filter(scan: Scan, filter_id: int, key: Expression, *, is_awaited: bool) -> Scan:
    placeholder = DynamicFilter(filter_id, substitute(key, scan.stored), is_awaited)
    filters = (*scan.fragment.dynamic_filters, placeholder)
    return replace(scan, fragment=replace(scan.fragment, dynamic_filters=filters))

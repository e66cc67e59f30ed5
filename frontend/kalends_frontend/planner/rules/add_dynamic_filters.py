"""Gives scans placeholders for what the query will learn: a join's keys, a LIMIT's threshold.

A filter goes only where dropping a row can drop nothing but output rows that carry its key, which
the join above would drop anyway. So it passes no LIMIT, window, or side that a join pads.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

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
from kalends_frontend.planner.analysis import estimate_rows
from kalends_frontend.planner.rules.push_limits import limited_scan, must_test_every_row


def add_dynamic_filters(plan: Plan, sizes: Mapping[int, int], ids: Iterator[int]) -> Plan:
    def rule(node: Plan) -> Plan:
        if isinstance(node, Order):
            return _with_threshold(node, ids)
        if isinstance(node, Join) and node.kind.drops_unmatched_left:
            return _with_keys(node, ids, sizes)
        return node

    return plans.bottom_up(plan, rule)


def _with_keys(join: Join, ids: Iterator[int], sizes: Mapping[int, int]) -> Join:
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
        column = (
            probe.arguments[0] if isinstance(probe, Call) and probe.function == "cast" else probe
        )
        is_build = built.issuperset(columns_of(build)) and not is_volatile(build)
        if not (isinstance(column, Ref) and is_build) or may_raise(probe):
            continue
        if (scan := _origin(join.left, column)) is not None and not must_test_every_row(scan):
            key = BuildKey(next(ids), build, keeps_null)
            planted = _planted(scan, key.filter_id, probe, is_awaited=True)
            left = plans.swapped(join.left, scan, planted)
            join = replace(join, left=left, build_keys=(*join.build_keys, key))
    return join


def _equalities(condition: Expression | None) -> Iterator[tuple[Expression, Expression, bool]]:
    """Each way round, and whether NULL equals NULL."""
    for conjunct in conjuncts(condition):
        match conjunct:
            case Call("=" as test, (a, b)) | Call(
                "not" as test, (Call("is distinct from", (a, b)),)
            ):
                yield a, b, test == "not"
                yield b, a, test == "not"


def _origin(plan: Plan, column: Ref) -> Scan | None:
    """The scan that the column comes from, if its rows may be filtered on it."""
    for node in plans.operators(plan):
        if isinstance(node, plans.Aggregate) and node.keys.get(column) == column:
            # A group has its key's rows and no others, so it stands for them here.
            stand_in = plans.swapped(plan, node, node.input)
            return _origin(stand_in, column)
    found = (scan for scan, _ in independent_scans(plan) if column in scan.outputs)
    return next(found, None)


def _with_threshold(order: Order, ids: Iterator[int]) -> Plan:
    if not order.keys or (found := limited_scan(order)) is None:
        return order
    (scan, rows), key, most = found, order.keys[0], key_filters.TopKThreshold.MAX_ROWS
    if key.value not in scan.outputs or scan.fragment.head or not 0 < rows <= most:
        return order
    threshold = TopN(next(ids), key, rows)
    planted = _planted(scan, threshold.filter_id, key.value, is_awaited=False)
    return plans.swapped(order, scan, replace(planted, threshold=threshold))


def _planted(scan: Scan, filter_id: int, key: Expression, *, is_awaited: bool) -> Scan:
    placeholder = DynamicFilter(filter_id, substitute(key, scan.stored), is_awaited)
    filters = (*scan.fragment.dynamic_filters, placeholder)
    return replace(scan, fragment=replace(scan.fragment, dynamic_filters=filters))

"""Splits each scan's condition by what its parts can prune: times, series and regions.

This is the one rule that needs the value of every literal, so it runs last, and again each time
that a cached plan is used.
"""

from dataclasses import replace

from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.plan.expressions import Expression, Ref, columns_of, conjoin, conjuncts
from kalends_frontend.plan.nodes import Plan, Scan, bottom_up
from kalends_frontend.plan.portability import may_raise
from kalends_frontend.plan.time_ranges import intersection, time_ranges
from kalends_frontend.planner.prune_regions import regions_for

STORED_TIME = Ref(TIME, TIMESTAMP)


def narrow_scans(plan: Plan, catalog: Catalog) -> Plan:
    return bottom_up(plan, lambda op: _narrowed(op, catalog) if isinstance(op, Scan) else op)


def _narrowed(scan: Scan, catalog: Catalog) -> Scan:
    fragment = scan.fragment
    if fragment.row_condition is None:
        return scan
    tags = {tag.name for tag in scan.table.tags}
    ranges = [fragment.time_ranges]
    on_series = conjuncts(fragment.series_condition)
    on_rows: list[Expression] = []
    for condition in conjuncts(fragment.row_condition):
        if not scan.is_windowed:  # Its ranges are the window's, and nothing else.
            allowed, is_exact = time_ranges(condition, STORED_TIME)
            ranges.append(allowed)
            if is_exact:
                continue
        # The series index also holds series that have no row which the query would see.
        prunes = tags.issuperset(columns_of(condition)) and not may_raise(condition)
        (on_series if prunes else on_rows).append(condition)
    fragment = replace(
        fragment,
        time_ranges=intersection(*ranges),
        series_condition=conjoin(on_series),
        row_condition=conjoin(on_rows),
    )
    region_ids = regions_for(scan.table, fragment.series_condition, catalog)
    return replace(scan, fragment=fragment, region_ids=region_ids)

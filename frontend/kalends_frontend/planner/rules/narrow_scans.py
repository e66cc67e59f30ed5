"""Splits each scan's condition by what its parts can prune: times, series and regions.

    Scan: meter                                  Scan: meter
      rows: time >= '2024-01-01'                   times: from 2024-01-01
            AND site = 'a'                ->       series: site = 'a'
            AND kwh > 0                            regions: the one that 'a' hashes to
                                                   rows: kwh > 0

This is the one rule that needs the value of every literal, so it runs last, and again each time
that a cached plan is used.
"""

import itertools
import math
from dataclasses import replace

import pyarrow as pa

from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import (
    Call,
    Expression,
    Literal,
    Ref,
    Value,
    columns_of,
    conjoin,
    conjuncts,
)
from kalends_frontend.cluster import sharding
from kalends_frontend.plan.nodes import Plan, Scan, bottom_up
from kalends_frontend.plan.safety import may_raise
from kalends_frontend.plan.time_ranges import intersection, time_ranges
from kalends_frontend.planner.analysis import STORED_TIME

# More shard keys than this reach every region anyway.
_MAX_KEYS = 1_024


def narrow_scans(plan: Plan, catalog: Catalog) -> Plan:
    def visit(operator: Plan) -> Plan:
        if isinstance(operator, Scan) and operator.fragment.row_condition is not None:
            return narrowed(operator, operator.fragment.row_condition, catalog)
        return operator

    return bottom_up(plan, visit)


def narrowed(scan: Scan, row_condition: Expression, catalog: Catalog) -> Scan:
    """Returns a scan with the parts of `row_condition` in place of its own row condition."""
    fragment = scan.fragment
    ranges = [fragment.time_ranges]
    on_series = conjuncts(fragment.series_condition)
    on_rows: list[Expression] = []
    for condition in conjuncts(row_condition):
        allowed, is_exact = time_ranges(condition, STORED_TIME)
        ranges.append(allowed)
        if is_exact:
            continue
        # The series index also holds series that have no row which the query would see.
        prunes = scan.table.tag_names.issuperset(columns_of(condition)) and not may_raise(condition)
        if prunes:
            on_series.append(condition)
        else:
            on_rows.append(condition)
    fragment = replace(
        fragment,
        time_ranges=intersection(*ranges),
        series_condition=conjoin(on_series),
        row_condition=conjoin(on_rows),
    )
    region_ids = _regions_for(scan.table, fragment.series_condition, catalog)
    return replace(scan, fragment=fragment, region_ids=region_ids)


def _regions_for(
    table: Table, condition: Expression | None, catalog: Catalog
) -> frozenset[int] | None:
    """Returns the ids of the regions that can hold a series which meets the condition, or None if
    any can.
    """
    regions = catalog.databases[table.database].regions_of(table)
    if condition is None or len(regions) == 1:
        return None
    key = [table.by_name[name] for name in table.shard_key] or table.tags
    if len(key) > len(columns_of(condition)):
        return None
    choices = [
        values for tag in key if (values := _allowed_values(condition, tag.name)) is not None
    ]
    if not key or len(choices) < len(key) or not 0 < math.prod(map(len, choices)) <= _MAX_KEYS:
        return None
    tags = zip(key, zip(*itertools.product(*choices), strict=True), strict=True)
    columns = {tag.name: pa.array(values, tag.type.arrow) for tag, values in tags}
    return sharding.region_ids(table, regions, columns)


def _allowed_values(condition: Expression, tag: str) -> set[Value] | None:
    """Returns the only values of the tag for which the condition can hold, or None if it does not
    list them.
    """
    match condition:
        case Call("is null", (Ref(name),)) if name == tag:
            return {None}
        case Call("=", (Literal(value), Ref(name))) if name == tag:
            return {value}
        case Call("=" | "in", (Ref(name), *choices)) if name == tag:
            literals = [choice for choice in choices if isinstance(choice, Literal)]
            return {each.value for each in literals} if len(literals) == len(choices) else None
        case Call("and" | "or" as function, operands):
            known = [
                values for each in operands if (values := _allowed_values(each, tag)) is not None
            ]
            if function == "and":
                return set.intersection(*known) if known else None
            return set.union(*known) if len(known) == len(operands) else None
    return None

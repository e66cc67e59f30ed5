"""Asks where in time some rows are, mostly from the pre-aggregates that datanodes keep."""

from typing import NamedTuple

from kalends_common.calendar import MAX_TICKS, Grid
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.plan.expressions import Expression, Ref
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, Plan, SortKey
from kalends_frontend.plan.time_calls import date_bin

_SLICE = Ref("extent_slice", TIMESTAMP)
_FIRST, _LAST = Ref("extent_first", TIMESTAMP), Ref("extent_last", TIMESTAMP)
_ROWS = Ref("extent_rows", BIGINT)


class Extent(NamedTuple):
    """How many rows there are, and the range from the first one's time to the last one's."""

    rows: int
    span: TimeRange


def extent_of(step: Step, table: Table, times: Ranges = ALL_TIME) -> Extent | None:
    """Returns the extent of a table's rows at some times, held ones too, or None if it has none."""
    scan, refs = scan_of(table, [TIME], times)
    plan = plans.Aggregate(plans.reading_held(scan), {}, _calls(refs[TIME]))
    rows, first, last = (each[0].as_py() for each in step.read(plan, [_ROWS, _FIRST, _LAST]))
    return Extent(rows, TimeRange(first, last)) if rows else None


def earliest_time(step: Step, table: Table) -> int:
    """Returns the time of a table's first unexpired row, or the last instant if it has none."""
    scan, refs = scan_of(table, [TIME])
    (times,) = step.read(plans.Order(scan, (SortKey(refs[TIME]),), 1, 0), [refs[TIME]])
    return int(times[0].as_py()) if len(times) else MAX_TICKS


def occupied(
    step: Step, rows: Plan, time: Expression, grid: Grid, limit: int | None
) -> list[Extent]:
    """Returns the extent of the rows in each bucket that has any, in order, up to `limit`."""
    slices = plans.Aggregate(rows, {_SLICE: date_bin(grid, time)}, _calls(time))
    found = step.read(plans.Order(slices, (SortKey(_SLICE),), limit, 0), [_ROWS, _FIRST, _LAST])
    return [
        Extent(count, TimeRange(first, last))
        for count, first, last in zip(*(each.to_pylist() for each in found), strict=True)
        if first is not None
    ]


def _calls(time: Expression) -> dict[Ref, AggregateCall]:
    return {
        _ROWS: AggregateCall("count", (), BIGINT),
        _FIRST: AggregateCall("min", (time,), TIMESTAMP),
        _LAST: AggregateCall("max", (time,), TIMESTAMP),
    }

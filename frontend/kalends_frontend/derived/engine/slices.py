"""The widths of the slices of time in a tree of states, and which of them suits a source.

Leaves that are too wide make a change costly. Ones that are too narrow have about as many states
as rows. So they are sized by the densest part of the source, again each time that it has doubled.
"""

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration, Grid
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.dynamic import DynamicBody
from kalends_frontend.derived.engine import extents
from kalends_frontend.derived.engine.sources import Sources
from kalends_frontend.derived.engine.step import Step, scan_of
from kalends_frontend.plan.nodes import Aggregate, AggregateCall

_DAY_S = 86_400
_WIDTHS_S = (1, 10, 60, 600, 3_600, _DAY_S, 32 * _DAY_S, 1_024 * _DAY_S)
"""The widths of slices, each dividing the next. Up to a day, pre-aggregates are cut at them."""

_MIN_SLICES_IN_BUCKET = 4

# A leaf with more groups than this may have more than `slice_rows` in proportion, up to a point.
_FEW_GROUPS = 256
_MAX_STRETCH = 32

_GROUPS = Ref("groups", BIGINT)


def widths_for(body: DynamicBody) -> list[int]:
    """Returns the widths that the levels of a body's tree can have, ascending, in ticks."""
    precision, grid = body.calendar.precision, body.shape.periods.grid
    widths = [seconds * precision.ticks_per_second for seconds in _WIDTHS_S]
    if grid is None:
        return widths
    bucket = grid.width.least_ticks(precision)
    return [width for width in widths if width * _MIN_SLICES_IN_BUCKET <= bucket]


def leaf_width(step: Step, body: DynamicBody, sources: Sources) -> int:
    """Returns the width for the leaves, or 0 if a whole bucket or source fits in one."""
    per_second, slice_rows = body.calendar.precision.ticks_per_second, body.limits.slice_rows
    # The first slices would begin before the first instant.
    within = TimeRange(MIN_TICKS + _WIDTHS_S[-1] * per_second, MAX_TICKS)
    groups = None
    for width in (seconds * per_second for seconds in reversed(_WIDTHS_S)):
        within, rows = _fullest(step, body, within, width)
        if rows <= slice_rows:
            break
        # A narrower slice has no more groups, so they are counted again only if that could matter.
        needed = rows * _FEW_GROUPS / slice_rows
        may_do = rows <= slice_rows * _MAX_STRETCH and (groups is None or groups >= needed)
        if may_do and (groups := _groups_in(step, body, sources, within)) >= needed:
            break
    return width if width in widths_for(body) else 0


def _fullest(step: Step, body: DynamicBody, within: TimeRange, width: int) -> tuple[TimeRange, int]:
    """Returns the slice of that width which has the most source rows, and their number."""
    assert body.shape.scan is not None
    scan, refs = scan_of(body.shape.scan.table, [TIME], [within])
    grid = Grid(body.calendar, 0, Duration(ticks=width))
    slices = extents.occupied(step, scan, refs[TIME], grid, limit=None)
    if not slices:
        return within, 0
    rows, (first, _) = max(slices, key=lambda extent: extent.rows)
    start = first // width * width
    return TimeRange(start, min(start + width - 1, MAX_TICKS)), rows


def _groups_in(step: Step, body: DynamicBody, sources: Sources, times: TimeRange) -> int:
    assert body.states is not None
    keys = {ref: value for ref, value in body.states.keys.items() if ref != body.clock}
    if not keys:
        return 1
    groups = Aggregate(body.aggregated_rows.restricted(Box([times]), sources), keys, {})
    counted = Aggregate(groups, {}, {_GROUPS: AggregateCall("count", (), BIGINT)})
    return int(step.read(counted, [_GROUPS])[0][0].as_py())

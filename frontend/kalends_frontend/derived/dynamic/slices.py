"""The widths of the slices of time in a tree of states, and which of them suits a source.

Leaves that are too wide make a change costly. Ones that are too narrow have about as many states
as rows. So they are sized by the densest part of the source, again each time that it has doubled.
"""

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Precision
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.types import BIGINT
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.dynamic.dirt import Keys
from kalends_frontend.derived.dynamic.periods import Binned
from kalends_frontend.derived.dynamic.shapes import Shape
from kalends_frontend.derived.dynamic.source import Source, compute
from kalends_frontend.derived.dynamic.states import States
from kalends_frontend.plan.nodes import Aggregate, AggregateCall

_DAY_S = 86_400
_WIDTHS_S = (1, 10, 60, 600, 3_600, _DAY_S, 32 * _DAY_S, 1_024 * _DAY_S)
"""Each divides the next. Up to a day they are those at which datanodes cut pre-aggregates."""

_MIN_SLICES_IN_BUCKET = 4

# A leaf with more groups than this may have more than `slice_rows` in proportion, up to a point.
_FEW_GROUPS = 256
_MAX_STRETCH = 32

_GROUPS = Ref("groups", BIGINT)


def widths_for(shape: Shape, precision: Precision) -> list[int]:
    """Ascending, in ticks."""
    widths = [seconds * precision.ticks_per_second for seconds in _WIDTHS_S]
    if not isinstance(shape.periods, Binned):
        return widths
    bucket = shape.periods.grid.width.least_ticks(precision)
    return [width for width in widths if width * _MIN_SLICES_IN_BUCKET <= bucket]


def leaf_width(source: Source, states: States, precision: Precision, slice_rows: int) -> int:
    """0 if a whole bucket, or the whole source, is small enough to be a leaf."""
    useful = widths_for(source.shape, precision)
    # The first slices would begin before the first instant.
    within = TimeRange(MIN_TICKS + _WIDTHS_S[-1] * precision.ticks_per_second, MAX_TICKS)
    groups = None
    for width in (seconds * precision.ticks_per_second for seconds in reversed(_WIDTHS_S)):
        within, rows = source.fullest(within, width)
        if rows <= slice_rows:
            break
        # A narrower slice has no more groups, so they are counted again only if that could matter.
        needed = rows * _FEW_GROUPS / slice_rows
        may_do = rows <= slice_rows * _MAX_STRETCH and (groups is None or groups >= needed)
        if may_do and (groups := _groups_in(source, states, within)) >= needed:
            break
    return width if width in useful else 0


def _groups_in(source: Source, states: States, times: TimeRange) -> int:
    shape = source.shape
    assert shape.aggregate is not None
    keys = {ref: value for ref, value in states.keys.items() if ref != shape.clock}
    if not keys:
        return 1
    groups = Aggregate(source.restricted(shape.aggregate.input, [times], Keys()), keys, {})
    counted = Aggregate(groups, {}, {_GROUPS: AggregateCall("count", (), BIGINT)})
    return int(compute(source.execution, counted, [_GROUPS])[0][0].as_py())

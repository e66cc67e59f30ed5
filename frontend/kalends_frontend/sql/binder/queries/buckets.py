"""The time buckets of a GROUP BY."""

from dataclasses import dataclass, replace

from kalends.errors import SemanticError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Buckets, Grid
from kalends_common.catalog.types import BOOLEAN, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import Bucket, Filter, Plan, Span
from kalends_frontend.plan.time_calls import date_bin
from kalends_frontend.plan.time_ranges import time_ranges
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.context import ScheduledBody
from kalends_frontend.sql.binder.functions.temporal import bucket_width
from kalends_frontend.sql.binder.operands import OperandBinder


@dataclass(frozen=True)
class TimeBuckets:
    """The bound time buckets of one GROUP BY."""

    time: Ref
    """The column with each row's own time."""
    start: Ref
    """The column with the start of each row's bucket."""
    extent: Buckets | Span
    """The buckets: listed one by one as `Buckets`, or else a `Span` of a regular grid.

    They are listed if they may overlap, leave holes or come from a schedule.
    """
    range: tuple[int, int] | None = None
    """The `[start, end)` that the GROUP BY gives, if any."""

    @property
    def key(self) -> Expression:
        """The group key that gives a row's bucket, over the plan that `apply` returns."""
        return (
            date_bin(self.extent.grid, self.time) if isinstance(self.extent, Span) else self.start
        )

    def apply(self, plan: Plan) -> Plan:
        """Adds the operators that drop rows outside the range, and put rows in listed buckets."""
        if self.range is not None:
            start, end = (Literal(instant, TIMESTAMP) for instant in self.range)
            bounds = (Call(">=", (self.time, start), BOOLEAN), Call("<", (self.time, end), BOOLEAN))
            plan = Filter(plan, Call("and", bounds, BOOLEAN))
        if isinstance(self.extent, Buckets):
            plan = Bucket(plan, self.time, self.start, self.extent)
        return plan

    def to_fill(self, where: Expression | None) -> Buckets | Span:
        """Returns the buckets for which FILL must give rows.

        Listed buckets, and those of a GROUP BY with `[start, end)`, are returned as they are.
        Otherwise the bounds on time in `where` set the ends, and an end without a bound is left for
        the rows to set.
        """
        if where is None or self.range is not None or isinstance(self.extent, Buckets):
            return self.extent
        ranges, _ = time_ranges(fold(where), self.time)
        first = ranges[0].first if ranges and ranges[0].first > MIN_TICKS else None
        last = ranges[-1].last if ranges and ranges[-1].last < MAX_TICKS else None
        return replace(self.extent, first=first, last=last)


def bind_buckets(
    binder: OperandBinder, bucketing: syntax.Bucketing, scheduled: ScheduledBody | None
) -> TimeBuckets:
    """Binds `GROUP BY(width)` in any of its forms.

    `scheduled` is given for the outermost SELECT of a continuous query, and for no other.
    """
    context, calendar = binder.context, binder.calendar
    time, start = binder.scope.time("GROUP BY a duration"), context.new_ref(TIMESTAMP)
    width = bucket_width(binder, bucketing.width, calendar)
    if bucketing.range is not None and context.scheduled is not None:
        raise SemanticError(
            "GROUP BY cannot have a range [start, end) in a continuous query, whose schedule sets "
            "the window. Write GROUP BY(width), and use RANGE."
        )
    if scheduled is not None:
        return TimeBuckets(time, start, scheduled.buckets)
    if bucketing.range is None:
        if bucketing.step is not None:
            raise SemanticError("A step needs a range. Write GROUP BY([start, end), width, step).")
        grid = Grid(calendar, calendar.default_origin(width), width)
        return TimeBuckets(time, start, Span(grid, None, None))
    first, end = (binder.integer(node, "The range", TIMESTAMP) for node in bucketing.range)
    if first > end:
        raise SemanticError(
            f"The range starts at {calendar.format(first)}, after its end {calendar.format(end)}. "
            "Swap them."
        )
    step = bucket_width(binder, bucketing.step, calendar) if bucketing.step else None
    if step is None and first < end:
        extent: Buckets | Span = Span(Grid(calendar, first, width), first, end - 1)
    else:
        extent = Buckets.over(calendar, first, end, width, step, limit=context.limits.max_buckets)
    return TimeBuckets(time, start, extent, (first, end))

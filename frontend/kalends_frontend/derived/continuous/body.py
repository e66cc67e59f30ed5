"""The SELECT ... INTO of a continuous query, checked, and planned for any window."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from kalends.errors import SemanticError
from kalends_common.calendar import Buckets, Calendar, Duration, Zone
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.plan.expressions import Literal
from kalends_frontend.ingest import query_output
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import OutputColumn, Query
from kalends_frontend.plan.safety import independent_scans
from kalends_frontend.sql.binder import Context, ExpressionBinder, Occurrences, bind_select
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.syntax import Select
from kalends_frontend.sql.upgrading import upgraded

_ANY_WINDOW = TimeRange(0, 0)


@dataclass(frozen=True)
class Body:
    context: Context
    select: Select
    interval: Duration | None
    """Of its GROUP BY, as is `step`."""
    step: Duration | None

    @classmethod
    def of(cls, context: Context, select: Select, zone: Zone) -> Self:
        if select.into is None:
            with context.at(select.at):
                raise SemanticError("A continuous query stores its rows. Add INTO and a target.")
        calendar = Calendar(zone, context.database.precision)
        # A body is stored as text, and reads only tables.
        context = replace(context, calendar=calendar, parameters=(), virtual_tables=None)
        interval = step = None
        if bucketing := select.bucketing:
            interval = ExpressionBinder(context).duration(bucketing.width, "A bucket's width")
            step = (
                ExpressionBinder(context).duration(bucketing.step, "A step")
                if bucketing.step
                else None
            )
        return cls(context, select, interval, step)

    @classmethod
    def stored(cls, context: Context, definition: ContinuousQuery) -> Self:
        text = upgraded(definition.body, definition.dialect, context.limits)
        select = parse(text, context.limits)
        if not isinstance(select, Select):
            raise SemanticError("The body of a continuous query must be a SELECT ... INTO.")
        return cls.of(replace(context, text=text), select, Zone.named(definition.zone))

    def bind(self, window: TimeRange, buckets: Buckets | None) -> Query:
        """The output always has `time`: if the body gives none, it is the window's start."""
        context = replace(self.context, occurrences=Occurrences(window, buckets))
        query = bind_select(context, self.select)
        if any(column.name.casefold() == TIME for column in query.columns):
            return query
        start = context.new_ref(TIMESTAMP)
        plan = plans.Compute(query.plan, {start: Literal(window.first, TIMESTAMP)})
        return Query(plan, (OutputColumn(TIME, start), *query.columns))

    def sample(self) -> Query:
        """The plan for some window, to learn what all have in common."""
        one_tick = Buckets.over(self.context.calendar, 0, 1, Duration(ticks=1), limit=1)
        return self.bind(_ANY_WINDOW, one_tick)

    @cached_property
    def is_bucketwise(self) -> bool:
        """Whether each row that it gives depends on the source's rows in one bucket alone."""
        query = self.sample()
        top = query.plan
        while isinstance(top, plans.Filter | plans.Compute) or (
            isinstance(top, plans.Order) and top.limit is None and not top.offset
        ):
            top = top.input
        time = next(column.ref for column in query.columns if column.name.casefold() == TIME)
        match top:
            case plans.Aggregate(plans.Bucket(rows, binned, start)) if start == time:
                scans = (scan for scan, _ in independent_scans(rows))
                return any(scan.is_windowed and scan.time == binned for scan in scans)
        return False

    @cached_property
    def joined_ids(self) -> frozenset[int]:
        """The tables that it reads whole. The source is one of them if it is joined to itself."""
        scans = plans.scans(self.sample().plan)
        return frozenset(scan.table.id for scan in scans if not scan.is_windowed)

    def sources_and_target(self) -> tuple[list[Table], Table]:
        """Refuses a body that could never run. A target with id 0 is yet to be created."""
        query, context, into = self.sample(), self.context, self.select.into
        assert into is not None
        scans = sorted(plans.scans(query.plan), key=lambda scan: not scan.is_windowed)
        sources = list({scan.table.id: scan.table for scan in scans}.values())
        with context.at(self.select.at):
            if not (scans and scans[0].is_windowed and sources[0].shows_time):
                raise SemanticError(
                    "A continuous query reads a window of its source, so the first table in FROM "
                    "needs a column time. In a dynamic table, that must be part of the key, and "
                    "its own source's time or a bucket of it."
                )
        with context.at(into.at):
            target = query_output.target_of(context, into, query.columns)
            if any(target.id == source.id for source in sources):
                raise SemanticError(
                    f"{names.quote(target.name)} would derive from itself. Choose another target."
                )
            if any(table.database != context.database.name for table in (*sources, target)):
                raise SemanticError("A continuous query reads and writes its own database only.")
            query_output.target_columns(target, query.columns)
        return sources, target

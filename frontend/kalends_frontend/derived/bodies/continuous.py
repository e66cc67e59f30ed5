"""The SELECT ... INTO of a continuous query, checked, and planned for all its windows."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from kalends.errors import SemanticError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Calendar, Duration, Schedule, Zone
from kalends_common.calendar.ranges import Ranges, TimeRange, hull, union
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_frontend.derived.bodies.body import Body, Box, is_unbounded_below, normalised
from kalends_frontend.derived.bodies.keys import of_kind, unique_key
from kalends_frontend.derived.bodies.windowing import Windowing
from kalends_frontend.derived.reach import dependencies
from kalends_frontend.derived.reach.clocks import Clock, times_on
from kalends_frontend.derived.reach.dependencies import Links
from kalends_frontend.derived.reach.probes import OwnTimes, Probes
from kalends_frontend.derived.reach.scopes import Demand, Keys
from kalends_frontend.derived.reach.windows import (
    FIRST_INDEX,
    LAST_INDEX,
    NOT_LISTED,
    InBuckets,
    InWindows,
    Windows,
)
from kalends_frontend.ingest import query_output
from kalends_frontend.ingest.schema import constraints
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import OutputColumn, Plan, Scan
from kalends_frontend.sql.binder import Context, ExpressionBinder, ScheduledBody, bind_select
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.syntax import Select
from kalends_frontend.sql.upgrading import upgraded

_SAMPLED_WINDOWS = 3


class Bucketing(NamedTuple):
    """The durations of a body's `GROUP BY(width, step)`, each None if it is not given."""

    width: Duration | None = None
    step: Duration | None = None


class Occupants(NamedTuple):
    """A part of a body's plan, whose rows make a window worth computing."""

    rows: Plan
    time: Expression
    scan: Scan | None
    """The scan that `rows` is, if it is one. Otherwise `time` itself says a row's window."""


@dataclass(frozen=True, eq=False, kw_only=True)
class ContinuousBody(Body):
    """A continuous query's body. Its `clock` is `window` if it has one, and otherwise its time."""

    windows: Windows
    outputs: tuple[OutputColumn, ...]
    """The columns that are stored. If the SELECT gives no `time`, that is the window's start."""
    time: Ref
    window: Ref | None
    """The column with the start of each row's window, or None if its time says which it is."""
    target: Table
    """The table that the body writes. Its id is 0 if it is yet to be created."""
    bucketing: Bucketing
    is_anchored: bool
    """Whether each row is a bucket with its own anchor, which the window of its end writes."""
    sees_other_windows: bool
    """Whether a window function or a UNION reads other rows than in the first release."""
    reads_clock: bool
    """Whether the body has `now()`, so that it must be bound for each run."""
    problems: tuple[str, ...]
    """Why the body cannot be kept right, which only a query of the first release may ignore."""

    @cached_property
    def period_ticks(self) -> int:
        precision = self.calendar.precision
        if period := self.bucketing.step or self.bucketing.width:
            return period.least_ticks(precision)
        if self.time == self.window or self.is_anchored:
            return self.windows.schedule.every.least_ticks(precision)
        return super().period_ticks

    def period_start(self, instant: int) -> int:
        if self.window is None:
            return super().period_start(instant)
        return self.windows.start(self._last_begun(instant, LAST_INDEX))

    @cached_property
    def computes_overlaps_apart(self) -> bool:
        """Whether two windows that overlap must be computed by separate queries."""
        operators = plans.operators(self.plan)
        return self.windows.overlap and any(isinstance(each, InBuckets) for each in operators)

    def check_can_be_kept(self) -> None:
        """Refuses the body of a new query, unless every window of it can be computed and stored."""
        if self.problems:
            raise SemanticError(self.problems[0])
        written = query_output.target_columns(self.target, self.outputs)
        for column in self.target.columns:
            if column.is_required and not column.has_default and column not in written:
                raise SemanticError(
                    f"The body leaves out {constraints.requirement(column, self.target)}"
                )
        if self.is_anchored and (self.target.keys or not self.target.is_keyed):
            raise SemanticError(
                f"A bucket with its own origin or zone is found by its tags and its time, which "
                f"are not the key of {names.quote(self.target.name)}. Write INTO a new table."
            )

    @property
    def may_repeat_a_key(self) -> bool:
        """Whether the body's rows are told apart by something that the target's key leaves out."""
        operators = list(plans.operators(self.plan))
        own_key = unique_key(self.plan.input if isinstance(self.plan, InWindows) else self.plan)
        # A rank may leave one row for each key, and nothing here can tell.
        if own_key is None or any(isinstance(each, plans.Window) for each in operators):
            return False
        columns = query_output.target_columns(self.target, self.outputs)
        pairs = zip(self.outputs, columns, strict=True)
        stored = {output.ref.name for output, column in pairs if column in self.target.primary_key}
        stored.update(columns_of(self.window))
        for operator in operators:
            if isinstance(operator, plans.Compute):
                values = [value for ref, value in operator.values.items() if ref.name in stored]
                stored.update(columns_of(*values))
        return self.target.is_keyed and any(ref.name not in stored for ref in own_key)

    def times_of(self, occurrences: Ranges, last_run: int) -> Ranges:
        """Returns the times on `clock` that these occurrences write. See `Windows.replaced`."""
        if self.window is None:
            return self.windows.replaced(occurrences, last_run)
        return self.windows.starts(occurrences)

    def all_times_of(self, occurrences: Ranges) -> Ranges:
        """Returns times on `clock` that hold every row of these windows."""
        if self.window is None:
            return self.windows.spans(occurrences)
        return self.windows.starts(occurrences)

    def occurrences_of(self, times: Ranges) -> Ranges:
        """Returns the occurrences that can have a row at these times on `clock`."""
        if self.window is None:
            return self.windows.holding(times)
        return self.windows.starting_in(times)

    def writers_of(self, times: Ranges, last_run: int) -> Ranges:
        """Returns the occurrences that write these times on `clock`, as `times_of` gave them."""
        if self.window is not None or not self.windows.overlap:
            return self.occurrences_of(times)
        # Of the windows that hold an instant, the last that has begun and has run writes it.
        edges = ([self._last_begun(edge, last_run) for edge in each] for each in times)
        return union(TimeRange(*each) for each in edges)

    def stored_times(self, times: Ranges) -> Ranges:
        """Returns times of the target that hold every row which has one of these on `clock`."""
        if self.window is None:
            return times
        if not self.is_anchored:
            return self.windows.spans(self.occurrences_of(times))
        clock = self.timeline.clock
        return clock(self.window).converted(times, clock(self.time))

    def demand_for(self, box: Box) -> Demand:
        # A window that is computed at all sees every row that is held for it.
        return replace(super().demand_for(box), with_expired=True)

    def own_reads(self, occurrences: Ranges) -> dict[int, Ranges]:
        """Returns the times of each source that belong to these windows, by the source's id.

        Where nothing ties a table's times to the window's, they are taken to be the window's own.
        """
        found = self.reads(self.all_times_of(occurrences), OwnTimes())
        return {
            id_: self.windows.spans(occurrences) if id_ in self._untied_ids else times
            for id_, times in found.items()
        }

    def first_whole(self, table_id: int, lost_before: int) -> int:
        """Returns the first occurrence that has none of a source's times before an instant."""
        if lost_before == MIN_TICKS:
            return FIRST_INDEX
        lost = [TimeRange(MIN_TICKS, lost_before - 1)]
        reached = self.occurrences_of(self.own_reach(table_id, lost))
        if not self.is_tied(table_id) or (reached and reached[-1].last == LAST_INDEX):
            reached = self.windows.holding(lost)
        return reached[-1].last + 1 if reached else FIRST_INDEX

    def last_writer(self, instant: int) -> int:
        """Returns the occurrence by which every row up to an instant has been written."""
        windows = self.windows
        if self.is_anchored:
            lag = self.timeline.clock(self.time).steps[-1].preimage(TimeRange(instant, instant))
            instant = lag.last if lag else instant
        holding = windows.holding([TimeRange(instant, instant)])
        if holding and self.time != self.window:
            return holding[0].first
        return self._last_begun(instant, LAST_INDEX)

    def _last_begun(self, instant: int, at_most: int) -> int:
        begun = self.windows.starting_in([TimeRange(MIN_TICKS, instant)])
        return min(begun[0].last, at_most) if begun else FIRST_INDEX

    @cached_property
    def lookahead(self) -> dict[int, int]:
        """For each source, how far past a window's end a change can still reach it, in ticks."""
        margins: dict[int, set[int]] = {}
        first = self.windows.schedule.last_due(self.sample_times.last)
        for index in range(first, first + _SAMPLED_WINDOWS):
            times = self.all_times_of([TimeRange(FIRST_INDEX, index)])
            for id_, read in self.reads(times, Probes()).items():
                margin = read[-1].last - self.windows.last_instant(index) if read else 0
                margins.setdefault(id_, set()).add(min(max(margin, 0), MAX_TICKS))
        return {id_: max(own) if len(own) == 1 else MAX_TICKS for id_, own in margins.items()}

    @cached_property
    def occupants(self) -> list[Occupants]:
        """The rows that decide whether a window is empty."""
        scans = [scan for scan in self.scans if scan.is_windowed]
        if not self.is_anchored and all(self.is_tied(scan.table.id) for scan in scans):
            return [Occupants(scan, scan.time, scan) for scan in scans if scan.time]
        found = []
        for node in plans.operators(self.plan):
            if isinstance(node, InWindows):
                rows = node.input.input if isinstance(node.input, InBuckets) else node.input
                if not any(isinstance(each, InWindows) for each in plans.operators(rows)):
                    found.append(Occupants(rows, node.source_time, None))
        return found or [Occupants(self.plan, self.time, None)]

    @cached_property
    def join_keys(self) -> dict[Ref, bool]:
        """For each column of a lookup table's scan, whether its rows are looked up by that column.

        A contract is looked up by its meter, even if its tariff is then joined to another table.
        """
        lookups = [scan for scan in self.scans if not scan.table.shows_time]
        keys = {name for scan in lookups for name in self._looked_up_by(scan)}
        return {ref: ref.name in keys for scan in lookups for ref in scan.outputs}

    def _looked_up_by(self, scan: Scan) -> set[str]:
        """Returns a lookup table's tags if all are compared, or else what its first join does."""
        operators, own = list(plans.operators(self.plan)), plans.names_of(scan)
        others = {ref.name for node in operators for ref in plans.outputs(node)} - own
        compared: list[set[str]] = []
        for node in reversed(operators):
            if isinstance(node, plans.Join | plans.Filter):
                compared.append(set(columns_of(*Links.of(node.condition, others, own).equalities)))
            elif isinstance(node, plans.Subquery) and node.comparison and node.column:
                compared.append(own & {node.column.name})
        key = {ref.name for ref in of_kind(scan, "tag", "key")}
        if scan.table.is_keyed and key <= set().union(*compared):
            return key
        return next(filter(None, compared), set())

    def padded_lookups_behind(self, keys: Keys) -> set[Scan]:
        """Returns the scans of outer-joined lookup tables from which some keys' columns follow.

        A key that is new to such a table would move rows from the group of NULLs to another. A
        repair of only some groups must therefore leave it out.
        """
        tags = (ref for ref, name in self.tags.items() if Ref(name, ref.type) in keys.columns)
        read = dependencies.columns_behind(self.plan, tags) if keys.columns else set()
        padded = (s for side in dependencies.padded_sides(self.plan) for s in plans.scans(side))
        return {s for s in padded if not s.table.shows_time and read & plans.names_of(s)}

    @cached_property
    def _untied_ids(self) -> set[int]:
        reads = self.reads([self.sample_times], OwnTimes())
        return {id_ for id_, times in reads.items() if is_unbounded_below(times)}

    def is_tied(self, table_id: int) -> bool:
        """Returns whether a window reads only those rows of a source that lie near it in time."""
        return table_id not in self._untied_ids

    def _looks_back(self, scan: Scan, demand: Demand) -> bool:
        if not scan.table.shows_time or scan.time is None:
            return False
        return is_unbounded_below(times_on(Clock(scan.time), demand.bounds))

    @property
    def sample_times(self) -> TimeRange:
        first = self.windows.schedule.last_due(super().sample_times.last)
        return hull([super().sample_times, *self.windows.spans([TimeRange(first, first + 1)])])


def in_zone(context: Context, zone: Zone) -> Context:
    """Returns the context in which a body is bound. It is stored as text, and reads only tables."""
    calendar = Calendar(zone, context.database.precision)
    return context.nested(calendar=calendar, parameters=(), virtual_tables=None)


def bucketing_of(context: Context, select: Select) -> Bucketing:
    """Returns the durations of a body's time buckets."""
    if select.bucketing is None:
        return Bucketing()
    binder, step = ExpressionBinder(context), select.bucketing.step
    width = binder.duration(select.bucketing.width, "A bucket's width")
    return Bucketing(width, binder.duration(step, "A step") if step else None)


def stored_body(context: Context, text: str, dialect: int, schedule: Schedule) -> ContinuousBody:
    """Binds the text of a body that the config nodes hold, or are about to."""
    text = upgraded(text, dialect, context.limits)
    select = parse(text, context.limits)
    if not isinstance(select, Select):
        raise SemanticError("The body of a continuous query must be a SELECT ... INTO.")
    return bind(in_zone(context.nested(text=text), schedule.calendar.zone), select, schedule)


def bind(
    context: Context, select: Select, schedule: Schedule, *, adds_fields: bool = False
) -> ContinuousBody:
    """Binds a body, and refuses one that could never run.

    With `adds_fields`, the body's `target` has a column for each output that the table lacks.
    """
    if select.into is None:
        with context.at(select.at):
            raise SemanticError("A continuous query stores its rows. Add INTO and a target.")
    notes = ScheduledBody(NOT_LISTED)
    context = context.nested(scheduled=notes)
    query = bind_select(context, select)
    time = next((each.ref for each in query.columns if each.name.casefold() == TIME), None)
    with context.at(select.at):
        _check_source(context)
        if time is not None and time.type != TIMESTAMP:
            raise SemanticError(
                f"The body's time is a {time.type}. Make it a TIMESTAMP, or rename it."
            )
    windows, bucketing = Windows(schedule), bucketing_of(context, select)
    windowing = Windowing(context, windows, *bucketing, notes.time_columns)
    plan, window = windowing.rewrite(normalised(query.plan), time)
    outputs = query.columns
    if time is None:
        assert window is not None
        time, outputs = window, (OutputColumn(TIME, window), *outputs)
    with context.at(select.into.at):
        target = query_output.target_of(context, select.into, outputs)
        if adds_fields:
            target = _with_fields(target, outputs)
        _check_target(context, target)
        columns = query_output.target_columns(target, outputs)
    pairs = zip(outputs, columns, strict=True)
    tags: Mapping[Ref, str] = {o.ref: c.name for o, c in pairs if c.is_tag and c.type == o.ref.type}
    return ContinuousBody(
        plan=plan,
        columns=tuple(dict.fromkeys([*(each.ref for each in outputs), window or time])),
        clock=window or time,
        tags=tags,
        calendar=context.calendar,
        limits=context.limits,
        windows=windows,
        outputs=outputs,
        time=time,
        window=window,
        target=target,
        bucketing=bucketing,
        is_anchored=windowing.anchored_bin is not None,
        sees_other_windows=windowing.sees_other_windows
        or sum(s.is_windowed for s in context.scans) > 1,
        reads_clock=not context.is_repeatable,
        problems=tuple(windowing.problems),
    )


def _check_source(context: Context) -> None:
    if not (context.scans and context.scans[0].table.shows_time):
        raise SemanticError(
            "A continuous query reads a window of its source, so the first table in FROM needs a "
            "column time. In a dynamic table, that must be part of the key, and its own source's "
            "time or a bucket of it."
        )


def _check_target(context: Context, target: Table) -> None:
    sources = [scan.table for scan in context.scans]
    if any(target.id == source.id for source in sources):
        raise SemanticError(
            f"{names.quote(target.name)} would derive from itself. Choose another target."
        )
    if any(table.database != context.database.name for table in (*sources, target)):
        raise SemanticError("A continuous query reads and writes its own database only.")


def _with_fields(target: Table, outputs: tuple[OutputColumn, ...]) -> Table:
    missing = [each for each in outputs if target.find_column(each.name) is None]
    for output in missing:
        if output.is_key:
            raise SemanticError(
                f"{names.quote(output.name)} would be a new tag of {names.quote(target.name)}, and "
                "a new body may only add fields. Write it INTO a new table, with a new query."
            )
    return target.with_new_columns(Column(each.name, each.ref.type) for each in missing)

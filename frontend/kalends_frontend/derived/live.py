"""Binds `live('target')`: a continuous query's rows, and its open windows computed now.

The open windows are part of the reader's own plan, so its conditions prune their sources. Where a
source is another query's target, its open windows are computed too, so a year has this month.
"""

from contextlib import closing
from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.calendar.ranges import Ranges, TimeRange, intersect, union
from kalends_common.catalog import names
from kalends_common.catalog.kinds import QueryTarget
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.derived.bodies import stored
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.engine.sources import Sources
from kalends_frontend.derived.engine.step import Step
from kalends_frontend.derived.reach.dependencies import Neighbours, Side
from kalends_frontend.derived.reach.probes import Lookers
from kalends_frontend.derived.reach.scopes import Demand, is_within
from kalends_frontend.derived.reach.windows import LAST_INDEX, first_few
from kalends_frontend.derived.triggers.progress import Progress
from kalends_frontend.ingest import query_output
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import OutputColumn, Plan, Query, Scan
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.binder.coercion import cast

_MAX_FUTURE_WINDOWS = 16_384
"""The most future windows with rows that are computed, for a body that must list its windows."""


def with_open_windows(request: Request, context: Context, target: Table, rows: Query) -> Query:
    """Returns a query of a target's stored `rows`, and of the windows that are yet to run."""
    if target.dynamic:  # It has its open buckets already.
        return rows
    if not target.writer:
        raise SemanticError(
            f"No continuous query writes {names.quote(target.name)}, so it has no open window. "
            "Read the table itself."
        )
    query = stored.writer_of(request.cluster.member, context.catalog, target)
    with closing(Step(request, context.catalog, target)) as step:
        progress = Progress(step, query)
        step.unpin()
        first = progress.due[0].last + 1
        time = next(column.ref for column in rows.columns if column.name == TIME)
        if not progress.bodies[0].body.is_anchored:
            start = Literal(progress.windows.start(first), TIMESTAMP)
            rows = replace(rows, plan=plans.Filter(rows.plan, Call("<", (time, start), BOOLEAN)))
        # The bodies are bound afresh, so that their columns have names that the reader's lack.
        for in_force, body in query.bind(context.nested(database=step.context.database)):
            sources = _LiveSources(context, progress, body)
            if occurrences := intersect(_open(progress, body, sources, first), in_force):
                computed = _computed(context, progress, body, sources, occurrences)
                rows = _union(context, rows, computed, replaces=body.is_anchored)
    return rows


class _LiveSources(Sources):
    """A body's sources, in which each continuous query's target has its open windows too."""

    def __init__(self, context: Context, progress: Progress, body: ContinuousBody) -> None:
        super().__init__(progress.step, body, progress.expired)
        self._context = context

    def scanned(self, scan: Scan, demand: Demand) -> Plan:
        rows = super().scanned(scan, demand)
        if not _is_target(scan.table):
            return rows

        def live(node: Plan) -> Plan:
            if isinstance(node, Scan) and node.table.id == scan.table.id:
                return self._with_open_windows(node)
            return node

        return plans.bottom_up(rows, live)

    def needed(
        self, neighbours: Neighbours, side: Side, demand: Demand, own: TimeRange, lookers: Lookers
    ) -> Ranges:
        # Each query of a search would compute the upstream open windows again.
        if any(map(_is_target, self._body.sources)):
            return side.beyond(own)
        return super().needed(neighbours, side, demand, own, lookers)

    def _with_open_windows(self, scan: Scan) -> Plan:
        table, context = scan.table, self._context
        columns = tuple(
            OutputColumn(c.name, context.new_ref(c.type), c.is_tag) for c in table.columns
        )
        fragment = replace(scan.fragment, columns=tuple(table.by_name))
        whole = replace(scan, outputs=tuple(c.ref for c in columns), fragment=fragment)
        live = with_open_windows(self._step.request, context, table, Query(whole, columns))
        refs = {column.name: column.ref for column in live.columns}
        plan = plans.Filter(live.plan, is_within(refs[TIME], scan.fragment.time_ranges))
        outputs = scan.stored.items()
        return plans.Compute(plan, {r: refs.get(c.name, Literal(None, r.type)) for r, c in outputs})


def _is_target(table: Table) -> bool:
    return isinstance(table.kind, QueryTarget)


def _open(progress: Progress, body: ContinuousBody, sources: Sources, first: int) -> Ranges:
    """Returns the occurrences from `first` on that are to be computed."""
    windows, now = progress.windows, progress.step.context.now
    if body.window is None and (windows.tile or windows.overlap):
        return [TimeRange(first, LAST_INDEX)]
    if windows.overlap and body.time != body.window:
        return [TimeRange(first, first)]  # The later ones would give the same buckets again.
    last = max(first, windows.schedule.starts.last_up_to(now))
    if body.is_anchored:
        last = max(last, body.last_writer(now))
    future = progress.occupied(body, sources, Box([TimeRange(last + 1, LAST_INDEX)]))
    return union([TimeRange(first, last), *first_few(future, _MAX_FUTURE_WINDOWS)])


def _computed(
    context: Context,
    progress: Progress,
    body: ContinuousBody,
    sources: Sources,
    occurrences: Ranges,
) -> Query:
    """Returns a query of some windows' rows, with the target's columns."""
    target, times = progress.step.table, body.all_times_of(occurrences)
    if body.window is None and not body.windows.overlap:
        times = body.times_of(occurrences, LAST_INDEX)
    assert body.clock is not None
    plan: Plan = body.restricted(Box(times), sources)
    plan = plans.Filter(plan, is_within(body.clock, times))
    given = dict(zip(query_output.target_columns(target, body.outputs), body.outputs, strict=True))
    values: dict[Ref, Expression] = {}
    columns, has_values = [], []
    for column in target.columns:
        value: Expression = Literal(None, column.type)
        if column in given:
            value = cast(given[column].ref, column.type, body.calendar)
        ref = value if isinstance(value, Ref) else context.new_ref(column.type)
        if ref != value:
            values[ref] = value
        columns.append(OutputColumn(column.name, ref, column.is_tag))
        if column in given and column in target.fields:
            has_values.append(Call("not", (Call("is null", (ref,), BOOLEAN),), BOOLEAN))
    plan = plans.Compute(plan, values) if values else plan
    if has_values:
        plan = plans.Filter(
            plan, Call("or", tuple(has_values), BOOLEAN) if len(has_values) > 1 else has_values[0]
        )
    return Query(plan, tuple(columns))


def _union(context: Context, stored_rows: Query, computed: Query, *, replaces: bool) -> Query:
    """Returns the rows of both. With `replaces`, a key that both have is given as computed."""
    pairs = list(zip(stored_rows.columns, computed.columns, strict=True))
    columns = tuple(replace(own, ref=context.new_ref(own.ref.type)) for own, _ in pairs)
    sources = {
        new.ref: (own.ref, other.ref) for new, (own, other) in zip(columns, pairs, strict=True)
    }
    if not replaces:
        return Query(plans.Combine(stored_rows.plan, computed.plan, "UNION ALL", sources), columns)
    # A window may run, and its rows be stored, between the binding of this query and its scans.
    is_stored, on_stored, on_computed = (context.new_ref(BOOLEAN) for _ in range(3))
    plan = plans.Combine(
        plans.Compute(stored_rows.plan, {on_stored: Literal(True, BOOLEAN)}),
        plans.Compute(computed.plan, {on_computed: Literal(False, BOOLEAN)}),
        "UNION ALL",
        {**sources, is_stored: (on_stored, on_computed)},
    )
    key = [column.ref for column in columns if column.is_key or column.name == TIME]
    return Query(
        plans.first_of_each(plan, key, [plans.SortKey(is_stored)], context.new_ref(BIGINT)), columns
    )

"""CREATE, ALTER, DROP, REFRESH, CLOSE, REOPEN and EXPLAIN of a continuous query."""

from collections.abc import Sequence
from contextlib import closing, suppress

import pyarrow as pa

from kalends.errors import AlreadyExistsError, Error, SemanticError
from kalends.v1 import config_pb2
from kalends_common.calendar import MIN_TICKS, Duration, Schedule, Zone
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.catalog.continuous import ContinuousQuery, Revision, check_barrier
from kalends_common.catalog.schema import TIME, Retention, Table
from kalends_common.catalog.types import DOUBLE, STRING, TIMESTAMP
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.journals import JournalExcerpt, read_journals
from kalends_frontend.derived import explanation
from kalends_frontend.derived.bodies import continuous, stored
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.bodies.stored import StoredQuery
from kalends_frontend.derived.engine.step import scan_of
from kalends_frontend.derived.reach.windows import FIRST_INDEX
from kalends_frontend.derived.triggers.schedule import Runs, refresh_upstream
from kalends_frontend.execution.result import Result, ResultColumn
from kalends_frontend.ingest import query_output
from kalends_frontend.plan.nodes import Order, OutputColumn, Query, SortKey
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context, ExpressionBinder
from kalends_frontend.sql.upgrading import dialect_to_store
from kalends_frontend.statements.ddl.clauses import if_exists, if_not_exists


def create(request: Request, context: Context, statement: syntax.CreateContinuousQuery) -> None:
    names.check(statement.name, request.limits)
    with if_not_exists(statement.if_not_exists):
        if stored.statuses(request.cluster.member, context.database, statement.name):
            raise AlreadyExistsError(
                f"The continuous query {names.quote(statement.name)} exists. "
                "Choose another name, or drop it first."
            )
        _create(request, context, statement)


def alter(request: Request, context: Context, statement: syntax.AlterContinuousQuery) -> None:
    """Gives a query a new body for its later windows, and computes those that have run again."""
    context.catalog.require(ClusterVersion.DECLARED_KEYS, "ALTER CONTINUOUS QUERY ... FROM")
    query = _find(request, context, statement.name)
    definition, target = query.definition, query.target(context.catalog)
    schedule, start = (
        definition.schedule(context.database.precision),
        _instant(context, statement.start, "FROM"),
    )
    own = continuous.in_zone(context, schedule.calendar.zone)
    body = continuous.bind(own, statement.body, schedule, adds_fields=True)
    _check_can_be_kept(context, statement.body, body)
    with context.at(statement.body.at):
        _check_continues(body, query.bodies(context)[0].body, target)
    first_index = max(schedule.starts.last_up_to(start - 1) + 1, FIRST_INDEX)
    sources = tuple(source.binding() for source in body.sources)
    change = config_pb2.ReviseContinuousQueryRequest(
        cq_id=definition.id,
        token=query.token,
        revision=Revision(
            first_index, statement.body_text, context.text.strip(), sources
        ).to_proto(),
        new_fields=[column.to_proto() for column in body.target.columns[len(target.columns) :]],
    )
    catalog = request.cluster.change(lambda stub: stub.ReviseContinuousQuery, change)
    _warn_of_target(context, body)
    for source in body.sources:
        warn_of_ttl(context, definition, body, source)
    try:
        Runs(request, query).repair()
        revised, stop = _find(request, context, statement.name), schedule.last_due(context.now) + 1
        _first_unexpired(request, context.nested(catalog=catalog), revised, first_index, stop)
    except Error as error:
        context.warn(
            "The new body is in force, but the windows that have run are not all computed again "
            f"yet, which will be tried again. {error.message}"
        )


def drop(request: Request, context: Context, statement: syntax.DropContinuousQuery) -> None:
    with if_exists(statement.if_exists):
        query = _find(request, context, statement.name)
        if query.definition.close_after is not None:
            with suppress(Error):  # A query can be dropped whatever is wrong with it.
                Runs(request, query).note_progress()
        change = config_pb2.DropContinuousQueryRequest(cq_id=query.definition.id)
        catalog = request.cluster.change(lambda stub: stub.DropContinuousQuery, change)
        if target := catalog.tables.get(query.target_id):
            request.cluster.fence(catalog, target)


def refresh(request: Request, context: Context, statement: syntax.RefreshContinuousQuery) -> None:
    query = _find(request, context, statement.name)
    wanted = _occurrences(request, context, query, *statement.range) if statement.range else None
    refresh_upstream(request, context.catalog, query.target(context.catalog))
    runs = Runs(request, query)
    if wanted is None:
        runs.repair()
        _warn_of_unapplied_rows(context, runs)
    elif wanted:
        runs.backfill(TimeRange(wanted.start, wanted.stop - 1))
        if runs.left_windows:
            context.warn(
                f"{runs.left_windows:,} of the windows need rows that have expired, and were left "
                "as they are."
            )
    if runs.waits_until is not None:
        context.warn(
            f"Some windows read a rollup's window that is not due until "
            f"{context.calendar.format(runs.waits_until)}. They will be run then."
        )


def close(request: Request, context: Context, statement: syntax.CloseContinuousQuery) -> None:
    """Repairs, and then closes, the finished windows that end by an instant."""
    query, end = _find(request, context, statement.name), _instant(context, statement.end, "UNTIL")
    context.catalog.require(ClusterVersion.DECLARED_KEYS, "CLOSE CONTINUOUS QUERY")
    target = query.target(context.catalog)
    _check_can_close(query.definition, target)
    refresh_upstream(request, context.catalog, target)
    closed_until = Runs(request, query).close(end)
    schedule = query.definition.schedule(context.database.precision)
    if schedule.ends.last_up_to(closed_until) < schedule.ends.last_up_to(end):
        context.warn(
            f"The windows that end after {context.calendar.format(closed_until)} have not run "
            "yet, so they stay open. Close them once they have."
        )


def reopen(request: Request, context: Context, statement: syntax.ReopenContinuousQuery) -> None:
    query = _find(request, context, statement.name)
    Runs(request, query).reopen(_instant(context, statement.start, "FROM"))


def explain(request: Request, context: Context, statement: syntax.ExplainContinuousQuery) -> Result:
    """Returns how far a change to each of a query's sources reaches, and what a repair reads."""
    query = _find(request, context, statement.name)
    target = query.target(context.catalog)
    place = "spread over the regions" if target.home_region is None else "in one region"
    lines = [f"Continuous query {query.definition.name}: writes {target.name}, {place}"]
    bodies = query.bodies(context)
    for occurrences, body in bodies:
        if occurrences[0].first > FIRST_INDEX:
            start = context.calendar.format(body.windows.start(occurrences[0].first))
            lines.append(f"For windows from {start}:")
        lines += (f"  {line}" for line in explanation.reach_of(body))
    if query.definition.ignore_late_data:
        lines.append("It ignores late data, so nothing is repaired.")
    batches = iter([pa.record_batch([pa.array(lines)], names=["plan"])])
    return Result(context.calendar, (ResultColumn("plan", STRING),), batches, context.warnings)


def warn_of_ttl(
    context: Context, definition: ContinuousQuery, body: ContinuousBody, source: Table
) -> None:
    """Warns if a source's ttl is too short for repairs, or for the body to be right."""
    ttl, precision = source.retention.ttl, context.database.precision
    if not (ttl and body.scans_of(source.id)):
        return
    query, table = names.quote(definition.name), names.quote(source.name)
    needed = definition.start_offset + Duration(ticks=definition.delay)
    if not ttl > needed and ttl.least_ticks(precision) <= needed.most_ticks(precision):
        context.warn(
            f"The ttl of {table}, {ttl.format(precision)}, can end before a window of {query} has "
            "run. Rows are then kept for that run, but no late row is repaired. Make it well over "
            f"{needed.format(precision)}."
        )
    if explanation.needs_all_history(body, source):
        context.warn(
            f"{query} needs more of {table} than the last expired row of each series, which is all "
            "that its ttl leaves. Once such rows expire, a run lacks them, and no late row is "
            "repaired. Remove the ttl."
        )


def _find(request: Request, context: Context, name: str) -> StoredQuery:
    return stored.find(request.cluster.member, context.database, name)


def _instant(context: Context, node: syntax.Node, clause: str) -> int:
    return ExpressionBinder(context).integer(node, clause, TIMESTAMP)


def _warn_of_unapplied_rows(context: Context, runs: Runs) -> None:
    standing = runs.standing
    if count := standing.expired_late_rows:
        context.warn(
            f"Windows whose other rows had expired were left as they are, so they lack {count:,} "
            f"late {'rows' if count > 1 else 'row'}."
        )
    if count := standing.unapplied_late_rows - standing.expired_late_rows:
        context.warn(
            f"Since the query was created, {count:,} late "
            f"{'rows were' if count > 1 else 'row was'} not applied: the window's rows were in the "
            "target before the query, or it needs rows that have expired. REFRESH with FROM and TO "
            "replaces the first kind."
        )


def _occurrences(
    request: Request, context: Context, query: StoredQuery, from_: syntax.Node, to: syntax.Node
) -> range:
    """Returns the indexes of the occurrences that a REFRESH with FROM and TO should run.

    Their windows overlap that range. Those that are not due yet are left out, and so are those
    whose window starts before the time up to which a source's rows have expired.
    """
    start, end = _instant(context, from_, "FROM"), _instant(context, to, "TO")
    if start > end:
        with context.at(from_.at):
            raise SemanticError("FROM is after TO. Swap them.")
    schedule = query.definition.schedule(context.database.precision)
    overlapping = schedule.overlapping(start, end)
    first, stop = overlapping.start, min(overlapping.stop, schedule.last_due(context.now) + 1)
    if first >= stop and overlapping:
        context.warn(
            "No window in that range has ended yet, so nothing was run. "
            "live() shows a window that is still open."
        )
    first = _first_unexpired(request, context, query, first, stop)
    what = f"The number of occurrences, {stop - first:,},"
    context.limits.check("max_buckets", stop - first, what, "Refresh a shorter range")
    return range(first, stop)


def _first_unexpired(
    request: Request, context: Context, query: StoredQuery, first: int, stop: int
) -> int:
    """Returns the first occurrence from `first` on that has lost no row to expiry.

    It warns of any before `stop` that have.
    """
    bodies = query.bodies(context)
    for table in (context.catalog.tables[id_] for id_ in query.target(context.catalog).source_ids):
        if stored.only_look_back_at(bodies, table.id):
            continue  # The run finds out whether a window needs more than is held.
        oldest_kept = _oldest_whole(request, context, table)
        if first < min(stop, whole := stored.first_whole(bodies, table.id, oldest_kept)):
            first = whole
            context.warn(
                f"The rows of {names.quote(table.name)} before "
                f"{context.calendar.format(oldest_kept)} have expired, so windows that begin "
                "earlier were left as they are."
            )
    return first


def _oldest_whole(request: Request, context: Context, table: Table) -> int:
    """Returns the time, in ticks, at and after which none of the table's rows has expired."""
    if table.retention == Retention():
        return MIN_TICKS
    database, journals = context.database, _journals_of(request, table)
    now = request.services.writer.clock() * database.precision.ticks_per_ms
    by_ttl = table.retention.oldest_kept(database.calendar, now)
    return max(by_ttl, *(journal.expired_before for journal in journals))


def _journals_of(request: Request, table: Table) -> Sequence[JournalExcerpt]:
    cluster = request.cluster
    return cluster.with_catalog(
        lambda catalog: read_journals(
            cluster.member.channels, catalog, [catalog.tables.get(table.id, table)]
        )
    )


def _create(request: Request, context: Context, statement: syntax.CreateContinuousQuery) -> None:
    zone = context.calendar.zone
    if statement.zone is not None:
        with context.at(statement.zone.at):
            zone = Zone.named(statement.zone.text)
    own = continuous.in_zone(context, zone)
    definition = _definition(own, statement)
    schedule = definition.schedule(context.database.precision)
    schedule.check(0, context.now)  # Only the config nodes know the least EVERY.
    body = continuous.bind(own, statement.body, schedule)
    _check_can_be_kept(context, statement.body, body)
    if definition.close_after is not None:
        _check_can_close(definition, body.target)
    _check_nodes_can_run(request, definition, body)
    request.cluster.change(lambda stub: stub.CreateContinuousQuery, definition.to_proto())

    width, step = body.bucketing
    if width is not None and not schedule.divides_window(width, step):
        context.warn(
            f"The interval {width.format(context.database.precision)} does not fit the "
            "window a whole number of times, so each window's last bucket is cut short."
        )
    _warn_of_target(context, body)
    for table in body.sources:
        warn_of_ttl(context, definition, body, table)
        if not table.shows_time:
            context.warn(
                f"{names.quote(table.name)} is a lookup table: a change to it repairs nothing, and "
                "each window keeps the rows that it was first computed with. For values that "
                "change within a window, give it a time and use ASOF JOIN."
            )
    # The query exists, so none of these may fail the statement.
    with suppress(Error):
        _warn_of_expired_rows(request, context, body)
    with suppress(Error):
        _warn_of_older_rows(request, context, definition.name, body.sources[0], schedule)
    with suppress(Error):  # The leader sees to it too, but a ttl could be set before it has.
        Runs(request, _find(request, context, definition.name)).add_parts()


def _check_can_be_kept(context: Context, select: syntax.Select, body: ContinuousBody) -> None:
    with context.at(select.at):
        body.check_can_be_kept()


def _check_can_close(definition: ContinuousQuery, target: Table) -> None:
    if definition.has_overlapping_windows:
        raise SemanticError(
            f"The windows of {names.quote(definition.name)} overlap, so they cannot be closed. "
            "Make RANGE as long as EVERY: late rows are repaired without it."
        )
    if not target.is_keyed:
        raise SemanticError(
            f"{names.quote(target.name)} has no key, so an adjustment could not say which row it "
            "is for. To close windows, write INTO a table with a key."
        )


def _check_continues(body: ContinuousBody, first: ContinuousBody, target: Table) -> None:
    """Refuses a new body that would write another table than the query's, or key it otherwise."""
    if body.target.id != target.id:
        raise SemanticError(
            f"A new body writes the same target. Write INTO {names.quote(target.name)}."
        )
    written = query_output.target_columns(body.target, body.outputs)
    for column in query_output.target_columns(target, first.outputs):
        if column in target.primary_key and column not in written:
            raise SemanticError(
                f"The new body leaves out {names.quote(column.name)}, which is part of the key of "
                f"{names.quote(target.name)}. Group by it too, or create a query with a new target."
            )
    if body.is_anchored != first.is_anchored:
        raise SemanticError(
            "Only one of the two bodies has a date_bin with a column for its origin or zone, so "
            "they would write a bucket at different times. Create a new query, with a new target."
        )


def _check_nodes_can_run(
    request: Request, definition: ContinuousQuery, body: ContinuousBody
) -> None:
    # Not the cached catalog, which may not yet show that the last node was upgraded.
    catalog = request.cluster.member.refresh()
    check_barrier(definition, catalog.nodes)
    if body.target.id and body.target.home_region is None:
        what = f"A continuous query INTO the existing table {names.quote(body.target.name)}"
        catalog.require(ClusterVersion.DECLARED_KEYS, what)
    if body.sees_other_windows or body.is_anchored:
        what = "A stored query that the previous release would read differently"
        catalog.require(ClusterVersion.DECLARED_KEYS, what)


def _definition(context: Context, statement: syntax.CreateContinuousQuery) -> ContinuousQuery:
    binder, width = (
        ExpressionBinder(context),
        continuous.bucketing_of(context, statement.body).width,
    )

    def duration(node: syntax.Node | None, clause: str, default: Duration) -> Duration:
        return default if node is None else binder.duration(node, clause)

    if statement.every is None and width is None:
        raise SemanticError(
            "EVERY is neither given nor inherited from GROUP BY. Add RESAMPLE EVERY 1mo, or "
            "GROUP BY(1mo), with the duration that you need."
        )
    every = duration(statement.every, "EVERY", width or Duration())
    delay = duration(statement.delay, "DELAY", Duration())
    if not delay.is_fixed or delay.ticks < 0:
        shown = delay.format(context.database.precision)
        raise SemanticError(f"DELAY {shown} must be fixed and not negative. Use one such as 6h.")
    if statement.boundary is not None:
        boundary = binder.integer(statement.boundary, "BOUNDARY", TIMESTAMP)
    else:
        boundary = context.calendar.default_origin(every)
    close_after = None
    if statement.close_after is not None:
        close_after = binder.duration(statement.close_after, "CLOSE AFTER")
    return ContinuousQuery(
        database=context.database.name,
        name=statement.name,
        every=every,
        start_offset=duration(statement.start_offset, "RANGE", every),
        end_offset=duration(statement.end_offset, "RANGE", Duration()),
        boundary=boundary,
        boundary_explicit=statement.boundary is not None,
        zone=context.calendar.zone.name,
        policy=statement.policy,
        delay=delay.ticks,
        ignore_late_data=statement.ignore_late_data,
        body=statement.body_text,
        sql=context.text.strip(),
        username=context.principal.name,
        dialect=dialect_to_store(statement.body_text, context.catalog, context.limits),
        close_after=close_after,
    )


def _warn_of_target(context: Context, body: ContinuousBody) -> None:
    """Warns if the target's key may not tell the body's rows apart, or its types round them."""
    target = names.quote(body.target.name)
    if body.may_repeat_a_key:
        key = ", ".join(names.quote(column.name) for column in body.target.primary_key)
        context.warn(
            f"The key of {target} is {key}, and a window fails if two of its rows share one. "
            "Aggregate them, or write INTO a table whose key has all that tells them apart."
        )
    columns = query_output.target_columns(body.target, body.outputs)
    for output, column in zip(body.outputs, columns, strict=True):
        given, kept = output.ref.type, column.type
        is_exact = kept.is_numeric and kept != DOUBLE and not column.refuses_rounding
        if is_exact and (given == DOUBLE or given.scale > kept.scale):
            context.warn(
                f"The body's {names.quote(output.name)} is a {given}, and is rounded to a {kept} "
                f"in {target}. To keep its digits, store it in another column."
            )


def _warn_of_expired_rows(request: Request, context: Context, body: ContinuousBody) -> None:
    """Warns if a new query looks back at a table that was written, and whose ttl is running."""
    for table in body.looks_back_at:
        oldest_kept = _oldest_whole(request, context, table)
        if oldest_kept == MIN_TICKS:
            continue
        if any(journal.changed_offset for journal in _journals_of(request, table)):
            context.warn(
                f"Any rows of {names.quote(table.name)} before "
                f"{context.calendar.format(oldest_kept)} have expired, and a new query does not "
                "get them back. Write again each one that it needs, such as a price still in force."
            )


def _warn_of_older_rows(
    request: Request, context: Context, name: str, source: Table, schedule: Schedule
) -> None:
    start = schedule.window(schedule.lower_bound(context.now))[0]
    scan, refs = scan_of(source, [TIME], [TimeRange(MIN_TICKS, start - 1)])
    first_row = Query(Order(scan, (SortKey(refs[TIME]),), 1, 0), (OutputColumn(TIME, refs[TIME]),))
    with closing(request.execution(context.catalog)) as execution:
        times = execution.table(execution.plan(first_row))[0].to_pylist()
    if times:
        context.warn(
            f"{names.quote(source.name)} has rows older than the first window. To backfill them, "
            f"run REFRESH CONTINUOUS QUERY {names.quote(name)} "
            f"FROM '{context.calendar.format(times[0])}' TO '{context.calendar.format(start)}'."
        )

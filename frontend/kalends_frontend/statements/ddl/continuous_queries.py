"""CREATE, DROP and REFRESH of a continuous query."""

from contextlib import suppress

from kalends.errors import AlreadyExistsError, Error, SemanticError
from kalends.v1 import config_pb2
from kalends_common.calendar import MIN_TICKS, Duration, Precision, Schedule, Zone
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.catalog.continuous import ContinuousQuery, check_barrier
from kalends_common.catalog.schema import Retention, Table
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.derived.journals import read_journals
from kalends_frontend.derived import upkeep
from kalends_frontend.derived.continuous import extents, runs, stored
from kalends_frontend.derived.continuous.body import Body
from kalends_frontend.derived.continuous.dirt import first_whole
from kalends_frontend.derived.continuous.stored import StoredQuery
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


def drop(request: Request, context: Context, statement: syntax.DropContinuousQuery) -> None:
    with if_exists(statement.if_exists):
        query = stored.find(request.cluster.member, context.database, statement.name)
        change = config_pb2.DropContinuousQueryRequest(cq_id=query.definition.id)
        catalog = request.cluster.change(lambda stub: stub.DropContinuousQuery, change)
        if target := catalog.tables.get(query.target_id):
            request.cluster.fence(catalog, target)


def refresh(request: Request, context: Context, statement: syntax.RefreshContinuousQuery) -> None:
    query = stored.find(request.cluster.member, context.database, statement.name)
    wanted = _occurrences(request, context, query, *statement.range) if statement.range else None
    upkeep.refresh_upstream(request, context.catalog, query.target(context.catalog))
    if wanted is not None:
        runs.run_in_order(upkeep.prepare(request, query), query, wanted)
    elif count := upkeep.repair(request, query).dirt.expired_late_rows:
        rows = "rows" if count > 1 else "row"
        context.warn(
            f"Windows whose other rows had expired were left as they are, so they lack {count:,} "
            f"late {rows}."
        )


def warn_of_short_ttl(context: Context, definition: ContinuousQuery, source: Table) -> None:
    ttl, precision = source.retention.ttl, context.database.precision
    needed = definition.start_offset + Duration(ticks=definition.delay)
    if ttl and not ttl > needed and ttl.least_ticks(precision) <= _most_ticks(needed, precision):
        context.warn(
            f"The ttl of {names.quote(source.name)}, {ttl.format(precision)}, can end before a "
            f"window of {names.quote(definition.name)} has run. Rows are then kept for that run, "
            f"but no late row is repaired. Make it well over {needed.format(precision)}."
        )


def warn_of_joined_ttl(context: Context, definition: ContinuousQuery, joined: Table) -> None:
    if joined.retention.ttl:
        context.warn(
            f"{names.quote(definition.name)} joins {names.quote(joined.name)}, which has a ttl. "
            "A run or a repair does not see its expired rows, even one that ASOF JOIN would still "
            "match. Remove the ttl, or write such rows again before they expire."
        )


def _occurrences(
    request: Request, context: Context, query: StoredQuery, from_: syntax.Node, to: syntax.Node
) -> range:
    """Returns the indexes of the occurrences that a REFRESH with FROM and TO should run.

    Their windows overlap that range. Those that are not due yet are left out, and so are those
    whose window starts before the time up to which a source's rows have expired.
    """
    start = ExpressionBinder(context).integer(from_, "FROM", TIMESTAMP)
    end = ExpressionBinder(context).integer(to, "TO", TIMESTAMP)
    if start > end:
        with context.at(from_.at):
            raise SemanticError("FROM is after TO. Swap them.")
    schedule = query.definition.schedule(context.database.precision)
    overlapping = schedule.overlapping(start, end)
    first, stop = overlapping.start, min(overlapping.stop, schedule.last_due(context.now) + 1)
    if first >= stop and overlapping:
        context.warn(
            "No window in that range has closed yet, so nothing was run. "
            "A dynamic table shows a bucket that is still open."
        )
    for table in (context.catalog.tables[id_] for id_ in query.target(context.catalog).source_ids):
        oldest_kept = _oldest_whole(request, context, table)
        if first < stop and schedule.window(first)[0] < oldest_kept:
            first = first_whole(schedule, oldest_kept)
            context.warn(
                f"The rows of {names.quote(table.name)} before "
                f"{context.calendar.format(oldest_kept)} have expired, so windows that begin "
                "earlier were left as they are."
            )
    what = f"The number of occurrences, {stop - first:,},"
    context.limits.check("max_buckets", stop - first, what, "Refresh a shorter range")
    return range(first, stop)


def _oldest_whole(request: Request, context: Context, table: Table) -> int:
    """Returns the time, in ticks, at and after which none of the table's rows has expired."""
    if table.retention == Retention():
        return MIN_TICKS
    cluster, database = request.cluster, context.database
    journals = cluster.with_catalog(
        lambda catalog: read_journals(
            cluster.member.channels, catalog, [catalog.tables.get(table.id, table)]
        )
    )
    now = request.services.writer.clock() * database.precision.ticks_per_ms
    by_ttl = table.retention.oldest_kept(database.calendar, now)
    return max(by_ttl, *(journal.expired_before for journal in journals))


def _most_ticks(duration: Duration, precision: Precision) -> int:
    hours = (31 * duration.months + duration.days) * 24
    if not duration.is_fixed:
        hours += 1  # The clocks may go back.
    return hours * 3_600 * precision.ticks_per_second + duration.ticks


def _create(request: Request, context: Context, statement: syntax.CreateContinuousQuery) -> None:
    zone = context.calendar.zone
    if statement.zone is not None:
        with context.at(statement.zone.at):
            zone = Zone.named(statement.zone.text)
    body = Body.of(context, statement.body, zone)
    (source, *joined), target = body.sources_and_target()
    definition = _definition(body, statement)
    schedule = definition.schedule(context.database.precision)
    schedule.check(0, context.now)  # Only the config nodes know the least EVERY.
    # Not the cached catalog, which may not yet show that the last node was upgraded.
    catalog = request.cluster.member.refresh()
    check_barrier(definition, catalog.nodes)
    if target.id and target.home_region is None:
        what = f"A continuous query INTO the existing table {names.quote(target.name)}"
        catalog.require(ClusterVersion.DECLARED_KEYS, what)
    request.cluster.change(lambda stub: stub.CreateContinuousQuery, definition.to_proto())

    if body.interval is not None and not schedule.divides_window(body.interval, body.step):
        context.warn(
            f"The interval {body.interval.format(context.database.precision)} does not fit the "
            "window a whole number of times, so each window's last bucket is cut short."
        )
    warn_of_short_ttl(context, definition, source)
    for table in joined:
        warn_of_joined_ttl(context, definition, table)
    for table in (each for each in joined if not each.shows_time):
        context.warn(
            f"{names.quote(table.name)} is a lookup table: a change to it repairs nothing, and a "
            "run or a repair uses its rows as they are then. For values that change, give it a "
            "time and use ASOF JOIN."
        )
    # The query exists, so neither of these may fail the statement.
    with suppress(Error):
        _warn_of_older_rows(request, context, definition.name, source, schedule)
    if target.id:
        try:
            upkeep.prepare(
                request, stored.find(request.cluster.member, context.database, definition.name)
            )
        except Error as error:
            context.warn(
                f"{names.quote(target.name)} has no changelog until it has moved to one region, "
                f"which will be tried again. {error.message}"
            )


def _definition(body: Body, statement: syntax.CreateContinuousQuery) -> ContinuousQuery:
    context, binder = body.context, ExpressionBinder(body.context)

    def duration(node: syntax.Node | None, clause: str, default: Duration) -> Duration:
        return default if node is None else binder.duration(node, clause)

    if statement.every is None and body.interval is None:
        raise SemanticError(
            "EVERY is neither given nor inherited from GROUP BY. Add RESAMPLE EVERY 1mo, or "
            "GROUP BY(1mo), with the duration that you need."
        )
    every = duration(statement.every, "EVERY", body.interval or Duration())
    delay = duration(statement.delay, "DELAY", Duration())
    if not delay.is_fixed or delay.ticks < 0:
        shown = delay.format(context.database.precision)
        raise SemanticError(f"DELAY {shown} must be fixed and not negative. Use one such as 6h.")
    if statement.boundary is not None:
        boundary = binder.integer(statement.boundary, "BOUNDARY", TIMESTAMP)
    else:
        boundary = context.calendar.default_origin(every)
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
    )


def _warn_of_older_rows(
    request: Request, context: Context, name: str, source: Table, schedule: Schedule
) -> None:
    start = schedule.window(schedule.lower_bound(context.now))[0]
    earlier = TimeRange(MIN_TICKS, start - 1)
    oldest = extents.first_time(request.execution(context.catalog), context, source, earlier)
    if oldest is not None:
        context.warn(
            f"{names.quote(source.name)} has rows older than the first window. To backfill them, "
            f"run REFRESH CONTINUOUS QUERY {names.quote(name)} "
            f"FROM '{context.calendar.format(oldest)}' TO '{context.calendar.format(start)}'."
        )

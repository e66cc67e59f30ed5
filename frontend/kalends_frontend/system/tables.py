"""The columns and rows of each system table.

To add a table, decorate a function that yields its rows with `_table`, and list it in
`docs/sql.md`. `provider` decides who sees its rows. No table shows a password's or a token's hash.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, TypeAlias

from kalends.errors import OutOfRangeError
from kalends.v1 import config_pb2, datanode_pb2, frontend_pb2
from kalends_common.calendar import MAX_TICKS, Duration, Precision
from kalends_common.catalog.catalog import (
    DEFAULT_CHANGELOG_RETENTION_MS,
    Catalog,
    Database,
    Node,
    Region,
)
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP, Type
from kalends_common.catalog.users import EVERY_DATABASE
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.derived import status as derived_tables
from kalends_frontend.derived.bodies import stored
from kalends_frontend.runtime.request import Request
from kalends_frontend.runtime.running import ask_frontends
from kalends_frontend.sql.binder import Context

_Rows: TypeAlias = Iterator[tuple[Any, ...]]
_Lister: TypeAlias = Callable[[Request, Context], _Rows]


class SystemTable(NamedTuple):
    """A system table's columns, and the function that lists all its rows in their order."""

    columns: dict[str, Type]
    list_rows: _Lister


TABLES = {"system.dynamic_tables": SystemTable(derived_tables.COLUMNS, derived_tables.listing)}
"""Every system table, by its qualified name. `_table` adds to it."""


def _table(qualified_name: str, /, **columns: Type) -> Callable[[_Lister], None]:
    """Returns a decorator that registers a function as the rows of a system table."""

    def register(list_rows: _Lister) -> None:
        TABLES[qualified_name] = SystemTable(columns, list_rows)

    return register


@_table("system.users", name=STRING, is_administrator=BOOLEAN, has_password=BOOLEAN, tokens=BIGINT)
def _users(request: Request, context: Context) -> _Rows:
    for user in request.cluster.member.refresh().users.values():
        yield user.name, user.is_administrator, user.verifier is not None, len(user.tokens)


@_table("system.grants", user=STRING, database=STRING, privilege=STRING)
def _grants(request: Request, context: Context) -> _Rows:
    catalog = request.cluster.member.refresh()
    names = {EVERY_DATABASE: "*"} | {each.id: each.name for each in catalog.databases.values()}
    for user in catalog.users.values():
        for database_id in user.grants.keys() & names.keys():
            for right in user.grants[database_id]:
                yield user.name, names[database_id], right.name


@_table("system.tokens", id=STRING, user=STRING, created=TIMESTAMP, expires=TIMESTAMP)
def _tokens(request: Request, context: Context) -> _Rows:
    for user in request.cluster.member.refresh().users.values():
        for token in user.tokens.values():
            expires = token.expires_ns and context.calendar.from_nanos(token.expires_ns)
            yield token.id, user.name, context.calendar.from_nanos(token.created_ns), expires


@_table(
    "system.nodes",
    name=STRING,
    role=STRING,
    state=STRING,
    is_leader=BOOLEAN,
    version=STRING,
    max_duration_encoding=BIGINT,
    address=STRING,
    tzdata_version=STRING,
    cluster_version=BIGINT,
    max_cluster_version=BIGINT,
)
def _nodes(request: Request, context: Context) -> _Rows:
    listing = request.cluster.member.config.read(
        lambda s: s.ListNodes, config_pb2.ListNodesRequest()
    )
    for status in listing.nodes:
        node = Node.from_proto(status.node)
        yield (
            node.name,
            node.role.value,
            "up" if status.is_up else "down",
            status.is_leader,
            node.version,
            node.max_duration_encoding,
            node.address,
            node.tzdata_version,
            listing.cluster_version or ClusterVersion.FIRST,
            status.max_cluster_version or None,
        )


@_table(
    "system.databases",
    name=STRING,
    precision=STRING,
    time_zone=STRING,
    regions=BIGINT,
    replicas=BIGINT,
    changelog_retention=STRING,
)
def _databases(request: Request, context: Context) -> _Rows:
    for each in request.cluster.member.refresh().databases.values():
        retention_ms = each.changelog_retention_ms or DEFAULT_CHANGELOG_RETENTION_MS
        retention = Duration(ticks=retention_ms).format(Precision.MS)
        yield (
            each.name,
            each.precision.value,
            each.time_zone,
            len(each.regions),
            each.replicas or None,
            retention,
        )


@_table(
    "system.regions",
    id=BIGINT,
    database=STRING,
    primary=STRING,
    epoch=BIGINT,
    replicas=STRING,
    in_sync=STRING,
    state=STRING,
)
def _regions(request: Request, context: Context) -> _Rows:
    listing = request.cluster.member.config.read(
        lambda s: s.ListNodes, config_pb2.ListNodesRequest()
    )
    up = {each.node.name for each in listing.nodes if each.is_up and not each.node.is_draining}
    failed = {each.node.name: set(each.failed_region_ids) for each in listing.nodes}
    failed[request.cluster.member.node.name] = set(
        request.cluster.member.failed_regions()
    )  # Fresher than the listing.
    catalog = request.cluster.member.refresh()
    for database in catalog.databases.values():
        for region in database.regions:
            healthy = {name for name in up if region.id not in failed[name]}
            yield (
                region.id,
                database.name,
                region.primary,
                region.epoch,
                ",".join(sorted(region.replicas)),
                ",".join(sorted(region.in_sync)),
                _region_state(catalog, database, region, healthy),
            )


def _region_state(catalog: Catalog, database: Database, region: Region, up: set[str]) -> str:
    """Returns a region's `state` in `system.regions`, such as `ready` or `degraded`.

    `up` names the datanodes that are up and do not report this region as failed.
    """
    if region.primary not in up or len(region.in_sync & up) < database.majority:
        return "unavailable"
    if len(region.replicas & up) < database.replicas:
        return "degraded"
    is_leaving = any(catalog.nodes[name].is_retiring for name in region.replicas)
    if is_leaving or len(region.replicas) > database.replicas:
        return "moving"
    return "ready" if region.in_sync == region.replicas else "catching_up"


@_table(
    "system.tables",
    database=STRING,
    name=STRING,
    shard_duration=STRING,
    shard_key=STRING,
    ttl=STRING,
    written_by=STRING,
    retention_policy=STRING,
)
def _tables(request: Request, context: Context) -> _Rows:
    catalog = request.cluster.member.refresh()
    for table in (each for each in catalog.tables.values() if not each.is_hidden):
        precision = catalog.databases[table.database].precision
        duration = (
            Duration(ticks=table.shard_duration).format(precision) if table.has_time else None
        )
        key = ",".join(table.shard_key) or None
        ttl = table.retention.ttl.format(precision) if table.retention.ttl else None
        writer, policy = table.writer or None, table.retention_policy or None
        yield table.database, table.name, duration, key, ttl, writer, policy


@_table(
    "system.columns",
    database=STRING,
    table=STRING,
    name=STRING,
    position=BIGINT,
    type=STRING,
    kind=STRING,
)
def _columns(request: Request, context: Context) -> _Rows:
    for table in _visible_tables(request):
        for position, column in enumerate(table.visible.values(), 1):
            yield table.database, table.name, column.name, position, str(column.type), column.kind


def _visible_tables(request: Request) -> list[Table]:
    return [
        table for table in request.cluster.member.refresh().tables.values() if not table.is_hidden
    ]


@_table(
    "system.files",
    database=STRING,
    table=STRING,
    node=STRING,
    region=BIGINT,
    path=STRING,
    first_time=TIMESTAMP,
    last_time=TIMESTAMP,
    rows=BIGINT,
    size_bytes=BIGINT,
    is_ordered=BOOLEAN,
)
def _files(request: Request, context: Context) -> _Rows:
    """Yields the rows of `system.files`, for the session's database only.

    A file's times are in its own database's ticks, and would be misread at another precision.
    """
    catalog = request.cluster.member.refresh()
    regions = catalog.database(context.database.name).regions
    asked = datanode_pb2.ListFilesRequest(catalog_version=catalog.version)
    for node, answer in request.cluster.ask_datanodes(
        regions, lambda s: s.ListFiles, asked
    ).items():
        for file in answer.files:
            if table := catalog.tables.get(file.table_id):
                yield (
                    table.database,
                    table.name,
                    node,
                    file.region_id,
                    file.path,
                    file.times.first,
                    file.times.last,
                    file.rows,
                    file.size_bytes,
                    file.is_ordered,
                )


@_table(
    "system.queries",
    id=STRING,
    node=STRING,
    database=STRING,
    started=TIMESTAMP,
    elapsed_ms=BIGINT,
    user=STRING,
    query=STRING,
)
def _queries(request: Request, context: Context) -> _Rows:
    asked, calendar = frontend_pb2.ListQueriesRequest(), context.calendar
    for node, answer in ask_frontends(
        request.cluster, lambda s: s.ListQueries, asked, context.warn
    ):
        for query in answer.queries:
            started = calendar.from_nanos(query.started_ns)
            elapsed_ms = max(0, context.now - started) // calendar.precision.ticks_per_ms
            yield query.id, node, query.database, started, elapsed_ms, query.user or None, query.sql


@_table("information_schema.tables", table_schema=STRING, table_name=STRING, table_type=STRING)
def _standard_tables(request: Request, context: Context) -> _Rows:
    for table in _visible_tables(request):
        yield table.database, table.name, "BASE TABLE"


@_table(
    "information_schema.columns",
    table_schema=STRING,
    table_name=STRING,
    column_name=STRING,
    ordinal_position=BIGINT,
    data_type=STRING,
    is_nullable=STRING,
)
def _standard_columns(request: Request, context: Context) -> _Rows:
    for table in _visible_tables(request):
        for position, column in enumerate(table.visible.values(), 1):
            is_nullable = "YES" if column.is_nullable else "NO"
            yield table.database, table.name, column.name, position, str(column.type), is_nullable


@_table(
    "system.continuous_queries",
    name=STRING,
    state=STRING,
    target=STRING,
    every=STRING,
    start_offset=STRING,
    end_offset=STRING,
    boundary=TIMESTAMP,
    time_zone=STRING,
    timeout_policy=STRING,
    next_index=BIGINT,
    next_run=TIMESTAMP,
    last_success=TIMESTAMP,
    last_error=STRING,
    dirty_windows=BIGINT,
    expired_late_rows=BIGINT,
    query=STRING,
    owner=STRING,
    unapplied_late_rows=BIGINT,
    closed_until=TIMESTAMP,
)
def _continuous_queries(request: Request, context: Context) -> _Rows:
    statuses = stored.statuses(request.cluster.member, context.database)
    tables, precision = request.cluster.member.refresh().tables, context.database.precision
    for status, standing in zip(statuses, derived_tables.standings(request, statuses), strict=True):
        query = stored.StoredQuery.from_proto(status.query)
        definition, next_run, last_success = query.definition, None, None
        if query.target_id not in tables:
            continue  # It was dropped just now.
        schedule = definition.schedule(precision)
        with suppress(OutOfRangeError):
            next_run = min(schedule.execution_time(query.next_index) + definition.delay, MAX_TICKS)
        if status.HasField("last_success_ns"):
            last_success = context.calendar.from_nanos(status.last_success_ns)
        yield (
            definition.name,
            status.state,
            tables[query.target_id].name,
            definition.every.format(precision),
            definition.start_offset.format(precision),
            definition.end_offset.format(precision),
            schedule.boundary,
            definition.zone,
            definition.policy.name,
            query.next_index,
            next_run,
            last_success,
            status.last_error or None,
            standing.dirty_windows,
            standing.expired_late_rows,
            derived_tables.statements_for(query, context),
            definition.username or None,
            standing.unapplied_late_rows,
            standing.closed_until if standing.HasField("closed_until") else None,
        )

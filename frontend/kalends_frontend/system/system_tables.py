"""The read-only tables that describe a cluster. Each is made afresh for the query that reads it."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from kalends.errors import NotFoundError, OutOfRangeError, SemanticError
from kalends.v1 import config_pb2, datanode_pb2, frontend_pb2
from kalends_common.calendar import MAX_TICKS, Duration, Precision
from kalends_common.catalog.catalog import Node
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP, Type
from kalends_common.catalog.users import Right
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.cluster.cluster import Cluster
from kalends_frontend.derived.continuous import stored
from kalends_frontend.derived.continuous.survey import late_counts
from kalends_frontend.derived.dynamic import status as dynamic_tables
from kalends_frontend.runtime.running import ask_frontends
from kalends_frontend.sql.binder import Context, VirtualTable
from kalends_frontend.sql.binder.context import SYSTEM_SCHEMAS
from kalends_frontend.sql.syntax import TableName
from kalends_frontend.sql.upgrading import upgraded
from kalends_frontend.system import listings, region_states, visibility

_Rows: TypeAlias = Iterator[tuple[Any, ...]]
_Lister: TypeAlias = Callable[[Cluster, Context], _Rows]

_TABLES: dict[str, tuple[dict[str, Type], _Lister]] = {}


class SystemTables:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def find(self, context: Context, name: TableName) -> VirtualTable | None:
        if (name.database or "").casefold() not in SYSTEM_SCHEMAS:
            return None
        qualified = f"{name.database}.{name.name}".casefold()
        if qualified not in _TABLES:
            raise NotFoundError(f"There is no table {qualified}. Use {', '.join(_TABLES)}.")
        types, list_rows = _TABLES[qualified]
        is_visible = visibility.row_filter(context, qualified, list(types))
        rows = list(filter(is_visible, list_rows(self._cluster, context)))
        columns = enumerate(types.values())
        return VirtualTable(types, [pa.array([r[n] for r in rows], t.arrow) for n, t in columns])

    def schedule(self, context: Context, query: str, first: int, count: int) -> VirtualTable:
        context.principal.check(context.catalog, Right.READ, context.database)
        if count < 0:
            raise SemanticError("The count of cq_schedule cannot be negative. Use 0 or more.")
        context.limits.check("max_buckets", count, "The count of cq_schedule", "Ask for fewer")
        if first + count > MAX_TICKS:
            raise OutOfRangeError("These occurrences are past the last instant. Ask for earlier.")
        definition = stored.find(self._cluster.member, context.database, query).definition
        schedule = definition.schedule(context.database.precision)
        ns = np.arange(first, first + count, dtype=np.int64)
        columns = (
            ns,
            schedule.execution_times(ns),
            *schedule.windows(ns),
            schedule.timeouts_ms(ns),
        )
        times = dict.fromkeys(("execution_time", "start_time", "end_time"), TIMESTAMP)
        types = {"n": BIGINT, **times, "timeout_ms": BIGINT}
        return VirtualTable(types, [pa.array(column) for column in columns])


def _table(qualified_name: str, /, **types: Type) -> Callable[[_Lister], None]:
    def register(list_rows: _Lister) -> None:
        _TABLES[qualified_name] = (types, list_rows)

    return register


_table("system.dynamic_tables", **dynamic_tables.COLUMNS)(dynamic_tables.listing)
_table("system.users", **listings.USERS)(listings.users)
_table("system.grants", **listings.GRANTS)(listings.grants)
_table("system.tokens", **listings.TOKENS)(listings.tokens)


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
def _nodes(cluster: Cluster, context: Context) -> _Rows:
    listing = cluster.member.config.read(lambda s: s.ListNodes, config_pb2.ListNodesRequest())
    for status in listing.nodes:
        node = Node.from_proto(status.node)
        yield (
            *(node.name, node.role.value, "up" if status.is_up else "down", status.is_leader),
            *(node.version, node.max_duration_encoding, node.address, node.tzdata_version),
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
def _databases(cluster: Cluster, context: Context) -> _Rows:
    for each in cluster.member.refresh().databases.values():
        retention = Duration(ticks=each.changelog_retention_ms).format(Precision.MS)
        yield (
            *(each.name, each.precision.value, each.time_zone),
            *(len(each.regions), each.replicas or None, retention),
        )


_table("system.regions", **region_states.COLUMNS)(lambda cluster, _: region_states.rows(cluster))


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
def _tables(cluster: Cluster, context: Context) -> _Rows:
    catalog = cluster.member.refresh()
    for table in (each for each in catalog.tables.values() if not each.owner_id):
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
def _columns(cluster: Cluster, context: Context) -> _Rows:
    for described, column in _described_columns(cluster):
        yield *described, column.kind


def _described_columns(cluster: Cluster) -> Iterator[tuple[tuple[str, str, str, int, str], Column]]:
    """Each column's database, table, name, position and type; and the column."""
    for table in (each for each in cluster.member.refresh().tables.values() if not each.owner_id):
        for position, column in enumerate(table.visible.values(), 1):
            yield (table.database, table.name, column.name, position, str(column.type)), column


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
def _files(cluster: Cluster, context: Context) -> _Rows:
    """Of the session's database, since times are ticks of its precision."""
    catalog = cluster.member.refresh()
    regions = catalog.database(context.database.name).regions
    request = datanode_pb2.ListFilesRequest(catalog_version=catalog.version)
    for node, answer in cluster.ask_datanodes(regions, lambda s: s.ListFiles, request).items():
        for file in answer.files:
            if table := catalog.tables.get(file.table_id):
                yield (
                    *(table.database, table.name, node, file.region_id, file.path),
                    *(
                        file.times.first,
                        file.times.last,
                        file.rows,
                        file.size_bytes,
                        file.is_ordered,
                    ),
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
def _queries(cluster: Cluster, context: Context) -> _Rows:
    request, calendar = frontend_pb2.ListQueriesRequest(), context.calendar
    for node, answer in ask_frontends(cluster, lambda s: s.ListQueries, request, context.warn):
        for query in answer.queries:
            started = calendar.from_nanos(query.started_ns)
            elapsed_ms = max(0, context.now - started) // calendar.precision.ticks_per_ms
            yield query.id, node, query.database, started, elapsed_ms, query.user or None, query.sql


@_table("information_schema.tables", table_schema=STRING, table_name=STRING, table_type=STRING)
def _standard_tables(cluster: Cluster, context: Context) -> _Rows:
    for table in (each for each in cluster.member.refresh().tables.values() if not each.owner_id):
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
def _standard_columns(cluster: Cluster, context: Context) -> _Rows:
    for described, column in _described_columns(cluster):
        yield *described, "YES" if column.is_nullable else "NO"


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
)
def _continuous_queries(cluster: Cluster, context: Context) -> _Rows:
    statuses = stored.statuses(cluster.member, context.database)
    tables, precision = cluster.member.refresh().tables, context.database.precision
    for status, counts in zip(statuses, late_counts(cluster, context, statuses), strict=True):
        query = stored.StoredQuery.from_proto(status.query)
        definition, next_run, last_success = query.definition, None, None
        if query.target_id not in tables:
            continue  # It was dropped just now.
        schedule = definition.schedule(precision)
        with suppress(OutOfRangeError):
            next_run = min(schedule.execution_time(query.next_index) + definition.delay, MAX_TICKS)
        if status.HasField("last_success_ns"):
            last_success = context.calendar.from_nanos(status.last_success_ns)
        durations = (definition.every, definition.start_offset, definition.end_offset)
        yield (
            *(definition.name, status.state, tables[query.target_id].name),
            *(duration.format(precision) for duration in durations),
            *(schedule.boundary, definition.zone, definition.policy.name),
            *(query.next_index, next_run, last_success, status.last_error or None),
            *counts,
            upgraded(definition.sql or definition.body, definition.dialect, context.limits),
            definition.username or None,
        )

"""CREATE TABLE, ALTER TABLE and DROP TABLE."""

from contextlib import suppress
from dataclasses import replace

from kalends.errors import AlreadyExistsError, Error, SemanticError
from kalends.v1 import config_pb2
from kalends_common.calendar import Duration, Precision, parse_duration
from kalends_common.catalog import changelog, names
from kalends_common.catalog.schema import Retention, Table, default_shard_duration
from kalends_common.catalog.users import Right
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.derived.bodies import dynamic, stored
from kalends_frontend.ingest.delivery.writer import check_writable
from kalends_frontend.ingest.schema import declared_keys, evolution
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.statements.ddl import continuous_queries, definitions, dynamic_tables
from kalends_frontend.statements.ddl.clauses import (
    changelog_retention_ms,
    if_exists,
    if_not_exists,
    read_options,
)


def create(request: Request, context: Context, statement: syntax.CreateTable) -> None:
    with context.at(statement.table.at):
        database = context.database_of(statement.table)
    precision, columns = database.precision, definitions.columns_of(context, statement)
    known = [column.name for column in columns]
    readers = {
        "shard_duration": lambda text: _shard_duration(text, precision),
        "shard_key": lambda text: _shard_key(text, known),
        "ttl": lambda text: _ttl(text, precision),
        "changelog_retention": changelog_retention_ms,
    }
    table = Table(database.name, statement.table.name, columns, default_shard_duration(precision))
    options = read_options(context, statement.options, readers)
    options["changelog_retention_ms"] = options.pop("changelog_retention", None)
    table = replace(table, retention=Retention(options.pop("ttl", Duration())), **options)
    if statement.primary_key is None:
        table = replace(table, keeps_every_row=declared_keys.is_ambiguous(columns))
    with context.at(statement.table.at):
        table.check(request.limits)
    with if_not_exists(statement.if_not_exists):
        if found := context.find_table(statement.table):
            raise AlreadyExistsError(
                f"The table {names.quote(found.name)} exists. Choose another name, or drop it."
            )
        declared_keys.check_version(context.catalog, table)
        if table.changelog_retention_ms:
            context.catalog.require(ClusterVersion.DECLARED_KEYS, changelog.TABLE_RETENTION)
        change = config_pb2.CreateTableRequest(table=table.to_proto())
        request.cluster.change(lambda stub: stub.CreateTable, change)
        context.warnings += declared_keys.creation_warnings(table)


def add_column(request: Request, context: Context, statement: syntax.AddColumn) -> None:
    table = context.table(statement.table, Right.WRITE)
    column = definitions.column_of(context, statement.column)
    check_writable(table)
    with context.at(statement.column.at):
        if found := table.find_column(column.name):
            raise AlreadyExistsError(
                f"{names.quote(table.name)} has a column {names.quote(found.name)}. "
                "Choose another name."
            )
        if column.is_required or column.has_default or statement.column.is_primary_key:
            raise SemanticError(
                "An added column is NULL in the rows that are stored, so it takes no NOT NULL, "
                "DEFAULT or PRIMARY KEY. Leave that out, or copy the rows to a new table."
            )
        table.check_growth([column])
        grown = evolution.with_columns(table, [column])
        grown.check(request.limits)
    declared_keys.check_version(context.catalog, grown)
    change = config_pb2.AddColumnsRequest(table_id=table.id, columns=[column.to_proto()])
    request.cluster.change(lambda stub: stub.AddColumns, change)


def set_options(request: Request, context: Context, statement: syntax.SetOptions) -> None:
    """Changes a table's ttl or its changelog_retention. A longer one brings nothing back."""
    table = context.table(statement.table)
    calendar = context.catalog.databases[table.database].calendar
    readers = {
        "ttl": lambda text: _ttl(text, calendar.precision),
        "changelog_retention": _changelog_retention_or_end,
    }
    options = read_options(context, statement.options, readers)
    change = config_pb2.SetRetentionRequest(table_id=table.id)
    if "changelog_retention" in options:
        context.catalog.require(ClusterVersion.DECLARED_KEYS, changelog.TABLE_RETENTION)
        if options["changelog_retention"] == 0:
            change.ends_history = True
        else:
            change.changelog_retention_ms = options["changelog_retention"] or 0
    if (ttl := options.get("ttl")) is not None:
        if table.dynamic:
            check_writable(table)
        now = request.services.writer.clock() * calendar.precision.ticks_per_ms
        table = replace(table, retention=Retention(ttl, table.retention.oldest_kept(calendar, now)))
        with context.at(statement.options[0].at):
            table.check(request.limits)
        change.retention.CopyFrom(table.retention.to_proto())
    request.cluster.change(lambda stub: stub.SetRetention, change)
    if not ttl:
        return
    for status in stored.statuses(request.cluster.member, context.database):
        if table.id in status.query.source_ids:
            query = stored.StoredQuery.from_proto(status.query)
            with suppress(Error):  # The ttl is set, and the query may have been dropped meanwhile.
                for _, body in query.bodies(context):
                    continuous_queries.warn_of_ttl(context, query.definition, body, table)
    for reader in context.catalog.tables.readers_of(table.id):
        if reader.dynamic:
            with suppress(Error):
                kept = dynamic.stored_body(context, reader)
                dynamic_tables.warn_of_ttl(context, reader, kept, table)


def drop(request: Request, context: Context, statement: syntax.DropTable) -> None:
    with if_exists(statement.if_exists):
        table = context.table(statement.table)
        if table.dynamic and not context.catalog.tables.readers_of(table.id):
            raise SemanticError(f"{names.quote(table.name)} is dynamic. Use DROP DYNAMIC TABLE.")
        change = config_pb2.DropTableRequest(table_id=table.id)
        request.cluster.change(lambda stub: stub.DropTable, change)


def _ttl(text: str, precision: Precision) -> Duration:
    if text.upper() == "NULL":
        return Duration()
    if not (ttl := parse_duration(text, precision)).is_positive:
        raise SemanticError(f"A ttl must be positive, not {text}. For none, use NULL.")
    return ttl


def _changelog_retention_or_end(text: str) -> int | None:
    """Parses ALTER TABLE's `changelog_retention`, where 0 ends the table's history."""
    if text.upper() != "NULL" and not parse_duration(text, Precision.MS):
        return 0
    return changelog_retention_ms(text)


def _shard_duration(text: str, precision: Precision) -> int:
    duration = parse_duration(text, precision)
    if not (duration.is_fixed and duration.is_positive):
        raise SemanticError(f"shard_duration must be fixed and positive, not {text}. Try 30d.")
    return duration.ticks


def _shard_key(text: str, columns: list[str]) -> tuple[str, ...]:
    parts = [text] if text in columns else [part.strip() for part in text.split(",")]
    return tuple(dict.fromkeys(names.match(part, columns) or part for part in parts))

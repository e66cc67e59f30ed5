"""INSERT and SELECT ... INTO. All rows are checked before any is stored."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from kalends.errors import AlreadyExistsError, SemanticError
from kalends.v1 import config_pb2
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.users import Right
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.derived.bodies.keys import unique_key
from kalends_frontend.execution.result import Result
from kalends_frontend.ingest import query_output
from kalends_frontend.ingest.delivery.writer import check_writable
from kalends_frontend.ingest.schema import declared_keys
from kalends_frontend.plan.nodes import Query, scans
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context, bind_select
from kalends_frontend.statements.literals import column_of_values


def insert(request: Request, context: Context, statement: syntax.Insert) -> Result:
    table = _writable(context, statement.table)
    columns = _columns(context, table, statement)
    if isinstance(statement.source, syntax.Select):
        query = bind_select(context, statement.source)
        _check_width(context, statement.source.at, len(query.columns), columns)
        rows = _run(request, context, query)
        arrays = query_output.convert(context, query.columns, rows, columns)
    else:
        for row in statement.source.rows:
            _check_width(context, row[0].at, len(row), columns)
        values = zip(columns, zip(*statement.source.rows, strict=True), strict=True)
        arrays = {column.name: column_of_values(context, column, nodes) for column, nodes in values}
    checked = query_output.checked_rows(context, table, arrays, unique=False)
    writer = request.services.writer
    writer.check_unexpired(context.catalog, table, checked, request.write_context)
    writer.write(context.catalog, table, checked, request.write_context)
    return Result(context.calendar, warnings=context.warnings, rows_written=len(checked))


def select_into(
    request: Request, context: Context, select: syntax.Select, name: syntax.TableName
) -> Result:
    """Stores a query's rows in a table, which is created from its columns if there is none."""
    query, catalog = bind_select(context, select), context.catalog
    table = query_output.target_of(context, name, query.columns)
    if not table.id:
        table = _with_key_of(query, table)
        declared_keys.check_version(catalog, table)
    check_writable(table)
    columns = query_output.target_columns(table, query.columns)
    rows = _run(request, context, query)
    arrays = query_output.convert(context, query.columns, rows, columns)
    checked = query_output.checked_rows(context, table, arrays, unique=True)
    has_nulls = any(values.null_count for values in checked.fields.values())
    nulls_replace = has_nulls and bool(table.id) and table.is_keyed
    if nulls_replace:
        catalog.require(ClusterVersion.DECLARED_KEYS, "Replacing stored values with NULL")
    if not table.id:
        with suppress(AlreadyExistsError):
            change = config_pb2.CreateTableRequest(table=table.to_proto())
            request.cluster.change(lambda stub: stub.CreateTable, change)
        catalog = request.cluster.member.refresh()
        planned, table = table, catalog.table(catalog.database(table.database), table.name)
        if table.columns != planned.columns or table.is_keyed != planned.is_keyed:
            # Another statement made it first.
            return select_into(request, request.context(catalog), select, name)
        context.warnings += declared_keys.creation_warnings(table)
    writer = request.services.writer
    writer.check_unexpired(catalog, table, checked, request.write_context)
    writer.write(catalog, table, checked, request.write_context, nulls_replace=nulls_replace)
    return Result(context.calendar, warnings=context.warnings, rows_written=len(checked))


def _with_key_of(query: Query, draft: Table) -> Table:
    """Returns the table that SELECT INTO is to create, with a key to suit the query's rows.

    If `draft` has tags, a source's key columns stay key columns where they are part of what makes
    the rows unique. If it has `time`, no tag and two or more fields, it keeps every row, unless the
    query's rows are grouped by `time` or known to be unique in it.
    """
    key = unique_key(query.plan) or []
    pairs = list(zip(query.columns, draft.columns, strict=True))
    if draft.tags:
        stored = (
            ref
            for scan in scans(query.plan)
            for ref, column in scan.stored.items()
            if scan.table.by_name[column.name].is_key
        )
        ids = set(stored).intersection(key)
        columns = (
            replace(column, is_key=True, is_required=True)
            if output.ref in ids and column.kind == "field"
            else column
            for output, column in pairs
        )
        return replace(draft, columns=tuple(columns))
    is_by_time = any(
        column.name == TIME and (output.is_key or key == [output.ref]) for output, column in pairs
    )
    keeps_every_row = declared_keys.is_ambiguous(draft.columns) and not is_by_time
    return replace(draft, keeps_every_row=keeps_every_row)


def _run(request: Request, context: Context, query: Query) -> pa.Table:
    execution = request.execution(context.catalog)
    return execution.table(execution.plan(query))


def _writable(context: Context, name: syntax.TableName) -> Table:
    table = context.table(name, Right.WRITE)
    with context.at(name.at):
        check_writable(table)
    return table


def _columns(context: Context, table: Table, statement: syntax.Insert) -> list[Column]:
    """Returns the columns that an INSERT lists, or else all of the table's."""
    columns: dict[str, Column] = {}
    for name in statement.columns:
        with context.at(name.at):
            column = query_output.column_named(table, name.name)
            if column.name in columns:
                raise SemanticError(f"{names.quote(column.name)} is listed twice. Remove one.")
            columns[column.name] = column
    if columns:
        with context.at(statement.columns[0].at):
            query_output.check_time_is_given(table, columns.values())
    return list(columns.values() or table.columns)


def _check_width(context: Context, at: int, width: int, columns: list[Column]) -> None:
    if width != len(columns):
        with context.at(at):
            raise SemanticError(
                f"There are {width} values for {len(columns)} columns. Give one for each, or list "
                "the columns after the table's name."
            )

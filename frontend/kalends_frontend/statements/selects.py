"""Streams a SELECT's result. SHOW and DESCRIBE are here too, as SELECTs of the system tables."""

from dataclasses import replace
from itertools import chain, islice

from kalends_common.catalog import names
from kalends_frontend.derived.status import statement_for
from kalends_frontend.execution import Execution, PreparedQuery
from kalends_frontend.execution.result import Result
from kalends_frontend.runtime.request import Request, bind_own_query
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.statements.ddl import definitions


def stream(execution: Execution, context: Context, query: PreparedQuery) -> Result:
    """Starts a planned query, and returns its result once the first batch is ready."""
    batches = execution.run(query)
    # Until a row has left, a datanode's failure can still be met by running the query again.
    first = list(islice(batches, 1))
    rows = execution.scanner.cancellation.owning(chain(first, batches))
    return Result(context.calendar, query.columns, rows, context.warnings)


_SHOW_QUERIES = {
    "DATABASES": "SELECT name FROM system.databases ORDER BY name",
    "TABLES": "SELECT name FROM system.tables WHERE database = $1 ORDER BY name",
    "NODES": "SELECT * FROM system.nodes ORDER BY name",
    "QUERIES": "SELECT * FROM system.queries ORDER BY started",
    "USERS": "SELECT * FROM system.users ORDER BY name",
    "GRANTS": "SELECT * FROM system.grants ORDER BY 1, 2, 3",
    "TOKENS": "SELECT * FROM system.tokens ORDER BY created",
    "DYNAMIC TABLES": "SELECT * FROM system.dynamic_tables ORDER BY name",
    "CQS": "SELECT * FROM system.continuous_queries ORDER BY name",
}


def show(request: Request, context: Context, statement: syntax.Show) -> Result:
    return _run_own_query(request, context, _SHOW_QUERIES[statement.what], context.database.name)


def describe(request: Request, context: Context, statement: syntax.Describe) -> Result:
    table = context.table(statement.table)
    sql = """
        SELECT name, type, kind FROM system.columns
        WHERE database = $1 AND "table" = $2 ORDER BY position
    """
    return _run_own_query(request, context, sql, table.database, table.name)


def show_create_table(
    request: Request, context: Context, statement: syntax.ShowCreateTable
) -> Result:
    table = context.table(statement.table)
    if table.dynamic:
        text = statement_for(table, context)
        if table.changelog_retention_ms:
            option = definitions.changelog_retention_option(table.changelog_retention_ms)
            text += f";\nALTER TABLE {names.quote(table.name)} SET ({option})"
    else:
        text = definitions.statement_for(table, context.calendar)
    return _run_own_query(request, context, "SELECT $1 AS statement", text)


def _run_own_query(request: Request, context: Context, sql: str, *parameters: str) -> Result:
    context = replace(context, text=sql, parameters=parameters)
    execution = request.execution(context.catalog)
    return stream(execution, context, PreparedQuery(execution.plan(bind_own_query(context))))

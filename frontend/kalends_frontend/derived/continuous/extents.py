"""Small questions about where a table's rows are in time, which Kalends asks itself."""

from dataclasses import replace

import pyarrow as pa

from kalends_common.calendar import Calendar, Zone
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table
from kalends_frontend.execution import Execution
from kalends_frontend.runtime.request import bind_own_query
from kalends_frontend.sql.binder import Context


def select_within(
    execution: Execution, context: Context, items: str, table: Table, times: TimeRange
) -> pa.Table:
    """`items` is SQL of Kalends' own. The table is in the context's database."""
    utc = Calendar(Zone.named("UTC"), context.database.precision)
    sql = f"SELECT {items} FROM {names.quote(table.name)} WHERE time BETWEEN $1 AND $2"
    context = replace(context, text=sql, calendar=utc, parameters=[*map(utc.format, times)])
    return execution.table(execution.plan(bind_own_query(context)))


def first_time(
    execution: Execution, context: Context, table: Table, times: TimeRange
) -> int | None:
    found: int | None = select_within(execution, context, "min(time)", table, times)[0][0].as_py()
    return found

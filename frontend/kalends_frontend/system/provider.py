"""Gives the binder the system tables, `cq_schedule` and `live`, with only what the user may see."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from kalends.errors import NotFoundError, OutOfRangeError, SemanticError
from kalends_common.calendar import MAX_TICKS
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.catalog.users import Right
from kalends_frontend.derived import live
from kalends_frontend.derived.bodies import stored
from kalends_frontend.plan.nodes import Query
from kalends_frontend.runtime.request import Request
from kalends_frontend.sql.binder import Context, VirtualTable
from kalends_frontend.sql.binder.context import SYSTEM_SCHEMAS
from kalends_frontend.sql.syntax import TableName
from kalends_frontend.system.tables import TABLES

_Row: TypeAlias = Sequence[Any]

_PER_DATABASE_TABLES = {"system.files", "system.continuous_queries", "system.dynamic_tables"}
"""The system tables that describe only the session's database."""


class SystemTables:
    """The binder's source of virtual tables. Each is listed afresh for the query that reads it."""

    def __init__(self, request: Request) -> None:
        self._request = request

    def find(self, context: Context, name: TableName) -> VirtualTable | None:
        """Returns the system table of that name, or None if the name is not in a system schema."""
        if (name.database or "").casefold() not in SYSTEM_SCHEMAS:
            return None
        qualified = f"{name.database}.{name.name}".casefold()
        if qualified not in TABLES:
            raise NotFoundError(f"There is no table {qualified}. Use {', '.join(TABLES)}.")
        types, list_rows = TABLES[qualified]
        is_visible = _row_filter(context, qualified, list(types))
        rows = list(filter(is_visible, list_rows(self._request, context)))
        columns = [
            pa.array([row[position] for row in rows], type_.arrow)
            for position, type_ in enumerate(types.values())
        ]
        return VirtualTable(types, columns)

    def schedule(self, context: Context, query: str, first: int, count: int) -> VirtualTable:
        """Returns `cq_schedule`: `count` occurrences of a continuous query, from index `first`."""
        context.principal.check(context.catalog, Right.READ, context.database)
        if count < 0:
            raise SemanticError("The count of cq_schedule cannot be negative. Use 0 or more.")
        context.limits.check("max_buckets", count, "The count of cq_schedule", "Ask for fewer")
        if first + count > MAX_TICKS:
            raise OutOfRangeError("These occurrences are past the last instant. Ask for earlier.")
        definition = stored.find(self._request.cluster.member, context.database, query).definition
        schedule = definition.schedule(context.database.precision)
        indexes = np.arange(first, first + count, dtype=np.int64)
        columns = (
            indexes,
            schedule.execution_times(indexes),
            *schedule.windows(indexes),
            schedule.timeouts_ms(indexes),
        )
        times = dict.fromkeys(("execution_time", "start_time", "end_time"), TIMESTAMP)
        types = {"n": BIGINT, **times, "timeout_ms": BIGINT}
        return VirtualTable(types, [pa.array(column) for column in columns])

    def live(self, context: Context, target: Table, rows: Query) -> Query:
        """Returns a query of a target's stored `rows`, and of its windows that are yet to run."""
        return live.with_open_windows(self._request, context, target, rows)


def _row_filter(context: Context, table: str, columns: Sequence[str]) -> Callable[[_Row], bool]:
    """Returns a function that says whether the user may see a row of the system table `table`.

    `columns` names the row's values. Raises `ForbiddenError` if the user may not read the table at
    all, so that no rows are fetched. A table whose rows belong to no user or database needs ADMIN
    ON *.
    """
    principal, catalog = context.principal, context.catalog
    if principal.is_administrator(catalog):
        return lambda _: True

    def among(column: str, allowed: set[str]) -> Callable[[_Row], bool]:
        position = columns.index(column)
        return lambda row: row[position] in allowed

    match table:
        case "system.databases":
            return among("name", set(principal.databases(catalog)))
        case "system.users":
            return among("name", {principal.name})
        case "system.queries" | "system.tokens":
            return among("user", {principal.name})
        case "system.grants":
            is_own = among("user", {principal.name})
            is_managed = among("database", set(principal.databases(catalog, Right.ADMIN)) - {"*"})
            return lambda row: is_own(row) or is_managed(row)
    if table in _PER_DATABASE_TABLES:
        principal.check(catalog, Right.READ, context.database)
    elif "database" in columns:
        return among("database", set(principal.databases(catalog, Right.READ)))
    elif "table_schema" in columns:
        return among("table_schema", set(principal.databases(catalog, Right.READ)))
    else:
        principal.check(catalog, Right.ADMIN, None)
    return lambda _: True

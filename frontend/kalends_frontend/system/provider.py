"""Which rows of a system table a principal sees. A table that no rule fits needs ADMIN ON *."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa

from kalends.errors import NotFoundError, OutOfRangeError, SemanticError
from kalends_common.calendar import MAX_TICKS
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.catalog.users import Right
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.derived.continuous import stored
from kalends_frontend.sql.binder import Context, VirtualTable
from kalends_frontend.sql.binder.context import SYSTEM_SCHEMAS
from kalends_frontend.sql.syntax import TableName
from kalends_frontend.system.tables import TABLES

_Row: TypeAlias = Sequence[Any]

_OF_THE_SESSIONS_DATABASE = {"system.files", "system.continuous_queries", "system.dynamic_tables"}


class SystemTables:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def find(self, context: Context, name: TableName) -> VirtualTable | None:
        if (name.database or "").casefold() not in SYSTEM_SCHEMAS:
            return None
        qualified = f"{name.database}.{name.name}".casefold()
        if qualified not in TABLES:
            raise NotFoundError(f"There is no table {qualified}. Use {', '.join(TABLES)}.")
        types, list_rows = TABLES[qualified]
        is_visible = _row_filter(context, qualified, list(types))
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


def _row_filter(context: Context, table: str, columns: Sequence[str]) -> Callable[[_Row], bool]:
    """Raises if none could be seen, so that they need not be fetched."""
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
    if table in _OF_THE_SESSIONS_DATABASE:
        principal.check(catalog, Right.READ, context.database)
    elif column := next((name for name in ("database", "table_schema") if name in columns), None):
        return among(column, set(principal.databases(catalog, Right.READ)))
    else:
        principal.check(catalog, Right.ADMIN, None)
    return lambda _: True

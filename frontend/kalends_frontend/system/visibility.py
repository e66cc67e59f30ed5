"""Which rows of a system table a principal sees. A table that no rule fits needs ADMIN ON *."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from kalends_common.catalog.users import Right
from kalends_frontend.sql.binder import Context

Row: TypeAlias = Sequence[Any]

_OF_THE_SESSIONS_DATABASE = {"system.files", "system.continuous_queries", "system.dynamic_tables"}


def row_filter(context: Context, table: str, columns: Sequence[str]) -> Callable[[Row], bool]:
    """Raises if none could be seen, so that they need not be fetched."""
    principal, catalog = context.principal, context.catalog
    if principal.is_administrator(catalog):
        return lambda _: True

    def among(column: str, allowed: set[str]) -> Callable[[Row], bool]:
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

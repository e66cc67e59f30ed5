"""Keeps the bound body of each derived table, since binding costs more than a small repair."""

from collections.abc import Callable
from typing import Any, TypeVar

from kalends_common.caches import SizedCache
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import Right
from kalends_common.limits import KIB, MIB
from kalends_frontend.sql.binder import Context

_T = TypeVar("_T")

_BYTES_PER_COLUMN = 2 * KIB
"""About what a bound body takes for each column of its table and of its sources."""

_BODIES: SizedCache[Any] = SizedCache(max_bytes=32 * MIB)


def cached(context: Context, table: Table, bind: Callable[[Context], _T]) -> _T:
    """Returns what `bind` gives for a derived table, until it or one of its sources changes.

    The context's user must be able to read the sources, as if the body were bound each time.
    """
    catalog = context.catalog
    context.principal.check(catalog, Right.READ, context.database)
    tables = [table, *(catalog.tables[id_] for id_ in table.source_ids)]
    key = (catalog.cluster_id, context.limits, *((each.id, each.version) for each in tables))
    found: _T | None = _BODIES.get(key)
    if found is None:
        size_bytes = _BYTES_PER_COLUMN * sum(len(each.columns) for each in tables)
        found = _BODIES.keep(key, bind(context), size_bytes)
    return found

"""Which tables derive from which. Continuous queries and dynamic tables count alike."""

from collections.abc import Collection, Iterable, Mapping
from graphlib import TopologicalSorter
from typing import TypeAlias

from kalends_common.catalog import names
from kalends_common.catalog.schema import Table

Tables: TypeAlias = Mapping[int, Table]


def readers(tables: Tables, table_id: int) -> list[Table]:
    """The derived tables whose queries read it."""
    return [table for table in tables.values() if table_id in table.source_ids]


def upstream_first(tables: Tables, wanted: Iterable[Table]) -> list[Table]:
    """These, and every derived table that they derive from, each after those that it reads."""
    reads: dict[int, list[int]] = {}
    frontier = [table.id for table in wanted]
    while frontier:
        if (table_id := frontier.pop()) not in reads:
            reads[table_id] = [id_ for id_ in tables[table_id].source_ids if tables[id_].source_ids]
            frontier += reads[table_id]
    return [tables[table_id] for table_id in TopologicalSorter(reads).static_order()]


def path(tables: Tables, origin: int, goals: Collection[int]) -> list[Table] | None:
    """The derived tables, in order, through which one of `goals` derives from `origin`."""
    paths: dict[int, list[Table]] = {origin: []}
    for table in upstream_first(tables, (tables[id_] for id_ in goals)):
        if before := [paths[id_] for id_ in table.source_ids if id_ in paths]:
            paths[table.id] = [*min(before, key=len), table]
    return min((paths[id_] for id_ in goals if id_ in paths), key=len, default=None)


def writers(derived: Iterable[Table]) -> str:
    """For a message: the names of their continuous queries, or of dynamic tables their own."""
    return ", ".join(names.quote(table.writer) for table in derived)

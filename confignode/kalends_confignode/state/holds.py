"""Keeps expired rows for the continuous queries that may still need them.

A hold begins at the first instant, in the very command that gives a table both a TTL and a query,
so it covers changes that nobody has read yet. The leader raises it as it learns what is needed.
"""

from collections.abc import Iterable
from dataclasses import replace

from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.schema import Retention, Table
from kalends_confignode.state.model import State


def as_needed(state: State, table: Table) -> Table:
    """With a hold if it can expire and a query reads it, and else with none."""
    is_read = any(table.id in query.source_ids for query in state.queries.using(table.id))
    if not is_read or table.retention == Retention():
        return replace(table, held_from=None)
    return replace(table, held_from=MIN_TICKS) if table.held_from is None else table


def widen(state: State, table_ids: Iterable[int]) -> None:
    """For a new query. The new version also voids a raise that was decided without it."""
    for table in [state.tables[id_] for id_ in table_ids]:
        if table.retention != Retention():
            state.put_table(replace(table, held_from=MIN_TICKS))


def release(state: State, table_ids: Iterable[int]) -> None:
    for table in [state.tables[id_] for id_ in table_ids]:
        if (released := as_needed(state, table)) != table:
            state.put_table(released)


def raise_to(state: State, table_id: int, version: int, held_from: int) -> None:
    if (table := state.tables.get(table_id)) and table.version == version:
        state.put_table(replace(table, held_from=held_from))

"""Creating and dropping dynamic tables. None can be read until a frontend has filled it."""

from collections.abc import Collection
from dataclasses import replace

from kalends.errors import NotFoundError, SemanticError, UnavailableError
from kalends_common.catalog import lineage, names
from kalends_common.catalog.dynamic import Key
from kalends_common.catalog.schema import Table
from kalends_confignode.state import derived, tables
from kalends_confignode.state.model import State


def create(state: State, table: Table, states: Table | None, live: Collection[str]) -> None:
    """It is new and reads only tables that exist, so it cannot come to derive from itself."""
    assert table.dynamic is not None
    sources = [state.tables.get(id_) for id_ in table.source_ids]
    if not all(source and source.database == table.database for source in sources):
        raise UnavailableError(
            f"The sources of {names.quote(table.name)} changed while it was being checked. "
            "Try again."
        )
    created = tables.create_table(state, table, live, in_one_region=True)
    created = derived.attach(state, created, table.name, table.source_ids, is_new=True)
    states_id = derived.add_part(state, created, states).id if states else 0
    definition = replace(table.dynamic, states_id=states_id, is_filled=False)
    state.put_table(replace(created, dynamic=definition, freshness_ms=table.freshness_ms))


def publish(state: State, table_id: int) -> None:
    table = _table(state, table_id)
    if table.dynamic and not table.dynamic.is_filled:
        state.put_table(replace(table, dynamic=replace(table.dynamic, is_filled=True)))


def drop(state: State, table_id: int) -> None:
    table = _table(state, table_id)
    if dependants := lineage.readers(state.tables, table_id):
        raise SemanticError(
            f"The dynamic table {names.quote(table.name)} is read by continuous queries or "
            f"dynamic tables. Drop them first: {lineage.writers(dependants)}."
        )
    derived.detach(state, table)
    tables.drop_table(state, table_id)


def forget_keys(state: State, source_id: int) -> None:
    """For a source that has gained a tag, which the tables that took its key do not select."""
    for reader in lineage.readers(state.tables, source_id):
        if reader.dynamic and reader.dynamic.key is Key.SOURCE:
            state.put_table(replace(reader, dynamic=replace(reader.dynamic, key=Key.NONE)))
            forget_keys(state, reader.id)


def _table(state: State, table_id: int) -> Table:
    table = state.table(table_id)
    if table.dynamic is None:
        raise NotFoundError(
            f"{names.quote(table.name)} is not a dynamic table. SHOW DYNAMIC TABLES lists them."
        )
    return table

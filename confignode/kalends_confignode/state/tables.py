"""Databases and tables. No derived table ever loses a table that it reads."""

from collections.abc import Collection
from dataclasses import replace

from kalends.errors import AlreadyExistsError, SemanticError
from kalends_common.catalog import lineage, names
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Database
from kalends_common.catalog.schema import Column, Retention, Table
from kalends_confignode.state import holds, placement
from kalends_confignode.state.model import State


def found_cluster(state: State, cluster_id: str, cluster_version: int) -> None:
    if not state.cluster_id:
        state.cluster_id, state.cluster_version = cluster_id, cluster_version
        create_database(state, Database(DEFAULT_DATABASE))


def create_database(state: State, database: Database) -> None:
    if database.name in state.databases:
        raise AlreadyExistsError(
            f"The database {names.quote(database.name)} exists already. "
            "Choose another name, or add IF NOT EXISTS."
        )
    state.databases[database.name] = replace(database, id=state.new_id(), regions=())
    state.table_ids[database.name] = {}
    state.version += 1


def drop_database(state: State, name: str) -> None:
    """Its continuous queries go with it: all their tables are in it."""
    state.database(name)
    if name == DEFAULT_DATABASE:
        raise SemanticError(
            f"The database {names.quote(name)} is the default, and cannot be dropped. "
            "Drop its tables instead."
        )
    for table_id in state.table_ids.pop(name).values():
        for query in state.queries.using(table_id):
            state.queries.remove(query.definition.id)
    for table in [each for each in state.tables.values() if each.database == name]:
        del state.tables[table.id]
    del state.databases[name]
    state.version += 1


def create_table(
    state: State, table: Table, live: Collection[str], *, in_one_region: bool
) -> Table:
    database = state.database(table.database)
    siblings = state.table_ids[database.name]
    if table.name in siblings:
        raise AlreadyExistsError(
            f"The table {names.quote(table.name)} exists already in {names.quote(database.name)}. "
            "Choose another name, or add IF NOT EXISTS."
        )
    if not database.regions:
        database = state.databases[database.name] = placement.place_regions(state, database, live)
    home = placement.home_region(database, len(siblings), live) if in_one_region else None
    return state.put_table(
        replace(
            table, id=state.new_id(), home_region=home, writer="", writer_token=0, source_ids=()
        )
    )


def with_columns(table: Table, columns: Collection[Column]) -> Table:
    for column in columns:
        if column.name in table.by_name:
            raise AlreadyExistsError(
                f"The table {names.quote(table.name)} has a column {names.quote(column.name)} "
                "already. Choose another name."
            )
    table.check_growth(columns)
    return replace(table, columns=(*table.columns, *columns))


def add_columns(state: State, table_id: int, columns: Collection[Column], policy: str) -> None:
    """Also gives the table to a retention policy, if one is named."""
    table = state.table(table_id)
    owner = table.retention_policy or policy
    if policy and policy != owner:
        raise AlreadyExistsError(
            f"The table {names.quote(table.name)} belongs to the retention policy "
            f"{names.quote(owner)} already. Write again."
        )
    if columns or owner != table.retention_policy:
        state.put_table(replace(with_columns(table, columns), retention_policy=owner))


def set_retention(state: State, table_id: int, retention: Retention) -> None:
    table = state.table(table_id)
    watermark = max(table.retention.expired_before, retention.expired_before)
    table = replace(table, retention=replace(retention, expired_before=watermark))
    state.put_table(holds.as_needed(state, table))


def drop_table(state: State, table_id: int) -> None:
    table = state.table(table_id)
    own = [table] if table.writer else []
    if dependants := [*own, *lineage.readers(state.tables, table_id)]:
        raise SemanticError(
            f"The table {names.quote(table.name)} is read or written by continuous queries or "
            f"dynamic tables. Drop them first: {lineage.writers(dependants)}."
        )
    del state.tables[table_id]
    del state.table_ids[table.database][table.name]
    state.version += 1

"""The rules for databases and tables. No table can be dropped while a derived table reads it.

A table's **hold** keeps its expired rows, from the time `held_from` on, for the readers that may
still need them: every continuous query, and each dynamic table that copies its last expired rows.
The command that leaves a table with both a ttl and such a reader sets `held_from` to the earliest
possible time, so no row is lost before it has been read. The leader raises `held_from` as it learns
which rows are still needed.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from kalends.errors import AlreadyExistsError, SemanticError
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog import names
from kalends_common.catalog.catalog import DEFAULT_DATABASE, Database
from kalends_common.catalog.kinds import BaseTable
from kalends_common.catalog.schema import Column, Retention, Table
from kalends_common.catalog.tables import quote_writers
from kalends_confignode.state import parts, placement
from kalends_confignode.state.model import ConfigState


def found_cluster(state: ConfigState, cluster_id: str, cluster_version: int) -> None:
    """Gives a new cluster its id, its version and the default database. A repeat does nothing."""
    if not state.cluster_id:
        state.cluster_id, state.cluster_version = cluster_id, cluster_version
        create_database(state, Database(DEFAULT_DATABASE))


def create_database(state: ConfigState, database: Database) -> None:
    """Creates a database. It gets its regions with its first table."""
    if database.name in state.databases:
        raise AlreadyExistsError(
            f"The database {names.quote(database.name)} exists already. "
            "Choose another name, or add IF NOT EXISTS."
        )
    state.put_database(replace(database, id=state.new_id(), regions=()))
    state.version += 1


def drop_database(state: ConfigState, name: str) -> None:
    """Drops a database with its tables, and with its continuous queries, which use no others."""
    state.database(name)
    if name == DEFAULT_DATABASE:
        raise SemanticError(
            f"The database {names.quote(name)} is the default, and cannot be dropped. "
            "Drop its tables instead."
        )
    for table in state.tables.in_database(name).values():
        for query in state.queries.using(table.id):
            state.queries.remove(query.definition.id)
        parts.drop_all(state, table)
        state.remove_table(table.id)
    state.databases = {other: each for other, each in state.databases.items() if other != name}
    state.version += 1


def create_table(
    state: ConfigState, table: Table, live: Collection[str], *, in_one_region: bool
) -> Table:
    """Creates a base table like `table`, and returns it as stored.

    The ids, kind and home region of `table` are ignored, and set here. `live` names the datanodes
    that are up, which are preferred for its regions.
    """
    database = state.database(table.database)
    siblings = state.tables.in_database(database.name)
    if table.name in siblings:
        raise AlreadyExistsError(
            f"The table {names.quote(table.name)} exists already in {names.quote(database.name)}. "
            "Choose another name, or add IF NOT EXISTS."
        )
    if not database.regions:
        database = placement.place_regions(state, database, live)
        state.put_database(database)
    home = placement.home_region(database, len(siblings), live) if in_one_region else None
    table = replace(table, id=state.new_id(), home_region=home, kind=BaseTable())
    return state.put_table(table.with_fresh_column_ids())


def create_missing_tables(
    state: ConfigState, tables: Sequence[Table], live: Collection[str]
) -> None:
    """Creates each of these base tables whose name is free. All must be in one database."""
    # With one database only the first creation can be refused, so a refusal changes nothing.
    if len({table.database for table in tables}) > 1:
        raise SemanticError("The tables are in several databases. Send a request for each.")
    for table in tables:
        if table.name not in state.tables.in_database(table.database):
            create_table(state, table, live, in_one_region=not table.has_time)


def with_columns(table: Table, columns: Collection[Column]) -> Table:
    """Returns the table with these columns added, or raises if it cannot take them."""
    for column in columns:
        if column.name in table.by_name:
            raise AlreadyExistsError(
                f"The table {names.quote(table.name)} has a column {names.quote(column.name)} "
                "already. Choose another name."
            )
    table.check_growth(columns)
    return table.with_new_columns(columns)


def add_columns(
    state: ConfigState, table_id: int, columns: Collection[Column], policy: str
) -> None:
    """Adds columns to a table, and records the InfluxDB retention `policy` that it belongs to.

    An empty `policy` records none. A table that belongs to another policy is refused.
    """
    table = state.table(table_id)
    owner = table.retention_policy or policy
    if policy and policy != owner:
        raise AlreadyExistsError(
            f"The table {names.quote(table.name)} belongs to the retention policy "
            f"{names.quote(owner)} already. Write again."
        )
    if columns or owner != table.retention_policy:
        table = state.put_table(replace(with_columns(table, columns), retention_policy=owner))
        parts.update_lasting(state, table)


def set_retention(state: ConfigState, table_id: int, retention: Retention) -> None:
    """Changes a table's ttl. Its `expired_before` never falls, so no expired row comes back."""
    table = state.table(table_id)
    watermark = max(table.retention.expired_before, retention.expired_before)
    table = replace(table, retention=replace(retention, expired_before=watermark))
    parts.update_lasting(state, state.put_table(_with_needed_hold(state, table)))


def drop_table(state: ConfigState, table_id: int) -> None:
    """Drops a base table with its parts, unless a derived table reads it."""
    table = state.table(table_id)
    own = [table] if table.writer else []
    if dependants := [*own, *state.tables.readers_of(table_id)]:
        raise SemanticError(
            f"The table {names.quote(table.name)} is read or written by continuous queries or "
            f"dynamic tables. Drop them first: {quote_writers(dependants)}."
        )
    if table.is_hidden:
        raise SemanticError(
            f"The table with the id {table_id} is a hidden part of {names.quote(table.name)}. "
            "Drop that table instead."
        )
    parts.drop_all(state, table)
    state.remove_table(table_id)
    state.version += 1


def widen_holds(state: ConfigState, table_ids: Iterable[int]) -> None:
    """Holds every expired row of the tables, for a reader whose needs are not yet known.

    Each table gets a new version, which voids a `raise_hold` that was decided without the reader.
    """
    for table in [state.tables[id_] for id_ in table_ids]:
        if table.retention != Retention():
            state.put_table(replace(table, held_from=MIN_TICKS))


def release_holds(state: ConfigState, table_ids: Iterable[int]) -> None:
    """Ends the hold on each of the tables whose expired rows no reader needs any longer."""
    for table in [state.tables[id_] for id_ in table_ids]:
        released = _with_needed_hold(state, table)
        if released != table:
            state.put_table(released)


def raise_hold(state: ConfigState, table_id: int, version: int, held_from: int) -> None:
    """Moves the start of a table's hold to `held_from`, so that earlier expired rows can go.

    It does nothing unless the table is still at `version`, for which the leader decided this.
    """
    table = state.tables.get(table_id)
    if table and table.version == version:
        state.put_table(replace(table, held_from=held_from))


def _with_needed_hold(state: ConfigState, table: Table) -> Table:
    """Returns the table with a hold if its rows expire and a reader may need them after that."""
    is_read = any(table.id in query.source_ids for query in state.queries.using(table.id))
    is_copied = bool(state.tables.last_expired_rows_of(table.id))
    if not (is_read or is_copied) or table.retention == Retention():
        return replace(table, held_from=None)
    return replace(table, held_from=MIN_TICKS) if table.held_from is None else table

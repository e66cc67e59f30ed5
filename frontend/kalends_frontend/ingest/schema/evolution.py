"""Creates the tables and columns that a write names for the first time.

The config nodes settle a race between writers. The loser plans again, with the winner's columns.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace

from kalends.errors import (
    AlreadyExistsError,
    BusyError,
    LimitError,
    OutcomeUnknownError,
    UnavailableError,
)
from kalends.v1 import config_pb2
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.schema import Column, Table, default_shard_duration
from kalends_common.catalog.versions import ClusterVersion
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.ingest.schema.policies import DEFAULT_POLICY

# Config nodes answer no read or heartbeat while they apply a command, and refuse one that is too
# long. So one command creates only this many tables, with this many columns in all.
_TABLES_PER_COMMAND = 200
_COLUMNS_PER_COMMAND = 5_000


def draft(database: Database, name: str, columns: Sequence[Column] = ()) -> Table:
    """Returns a draft: the definition of a table that is not created yet, marked by an id of 0."""
    return Table(database.name, name, tuple(columns), default_shard_duration(database.precision))


def with_columns(table: Table, columns: Sequence[Column]) -> Table:
    """Returns a copy of the table with more columns, and changes nothing in the catalog."""
    return replace(table, columns=(*table.columns, *columns))


def create_or_extend(
    cluster: Cluster, catalog: Catalog, table: Table, columns: Sequence[Column], policy: str = ""
) -> tuple[Catalog, Table]:
    """Creates the table if its id is 0, adds the columns, and returns the catalog and table after.

    A table that belongs to no InfluxDB retention policy yet is assigned to `policy`, unless that is
    "".
    """
    if not table.id or columns:
        return _change(cluster, catalog, table, columns, policy)
    if table.retention_policy or not policy:
        return catalog, table
    if policy != DEFAULT_POLICY:
        return _change(cluster, catalog, table, (), policy)
    # Plain writes to an existing table go on without the config nodes. A later one claims it.
    try:
        if cluster.member.is_connected:
            return _change(cluster, catalog, table, (), policy)
    except rpc.StaleCatalogError:
        raise
    except (UnavailableError, BusyError):
        pass
    return catalog, table


def create_together(
    cluster: Cluster, catalog: Catalog, drafts: Sequence[Table], policy: str
) -> tuple[Catalog, dict[str, Table]]:
    """Creates many tables of one database in a few catalog changes, under a retention policy.

    Returns the new catalog, and the created tables by name. It creates none if there are fewer than
    two drafts, or the cluster version is below `DECLARED_KEYS`. The caller then uses
    `create_or_extend` for each.
    """
    if len(drafts) < 2 or not catalog.has_reached(ClusterVersion.DECLARED_KEYS):
        return catalog, {}
    database = catalog.databases[drafts[0].database]
    wanted = [replace(table, retention_policy=policy) for table in drafts]
    for batch in _batches(wanted):
        request = config_pb2.CreateTablesRequest(tables=[table.to_proto() for table in batch])
        with _safe_to_send_again():
            catalog = cluster.change(lambda stub: stub.CreateTables, request)
        current = catalog.databases.get(database.name)
        if current is None or current.id != database.id:
            raise rpc.StaleCatalogError("The database was dropped during the write.")
    created = {}
    for table in wanted:
        found = catalog.tables_in(database).get(table.name)
        # A name that was taken is passed over, so the table may be another writer's.
        if found is None or replace(found, id=0, version=0) != table:
            raise rpc.StaleCatalogError("A table was created or changed during the write.")
        created[table.name] = found
    return catalog, created


def _batches(tables: Sequence[Table]) -> Iterator[list[Table]]:
    """Splits the tables, in order, into the lists that one command each may create."""
    batch: list[Table] = []
    column_count = 0
    for table in tables:
        is_too_wide = column_count + len(table.columns) > _COLUMNS_PER_COMMAND
        if batch and (is_too_wide or len(batch) == _TABLES_PER_COMMAND):
            yield batch
            batch, column_count = [], 0
        batch.append(table)
        column_count += len(table.columns)
    yield batch


@contextmanager
def _safe_to_send_again() -> Iterator[None]:
    """Turns `OutcomeUnknownError` from a catalog change into `UnavailableError`.

    No row has been sent yet, so the client can repeat its write whether or not the change was made.
    """
    try:
        yield
    except OutcomeUnknownError as error:
        raise UnavailableError(
            "The write needs a new table, column or retention policy. "
            f"{error.message} Then send the write again."
        ) from None


def _change(
    cluster: Cluster, catalog: Catalog, table: Table, columns: Sequence[Column], policy: str
) -> tuple[Catalog, Table]:
    """Has the config nodes create the table or add the columns, and returns the catalog and table.

    Raises `StaleCatalogError` if another statement created, changed or dropped the table first, in
    a way that conflicts.
    """
    wanted, database = with_columns(table, columns), catalog.databases[table.database]
    try:
        if table.id:
            request = config_pb2.AddColumnsRequest(
                table_id=table.id,
                columns=[column.to_proto() for column in columns],
                retention_policy=policy,
            )
            with _safe_to_send_again():
                catalog = cluster.change(lambda stub: stub.AddColumns, request)
        else:
            owned = replace(wanted, retention_policy=policy)
            creation = config_pb2.CreateTableRequest(table=owned.to_proto())
            with _safe_to_send_again():
                catalog = cluster.change(lambda stub: stub.CreateTable, creation)
    except AlreadyExistsError as error:
        raise rpc.StaleCatalogError(error.message) from None
    except LimitError as error:
        if table.id and cluster.member.refresh().tables.get(table.id) != table:
            raise rpc.StaleCatalogError(error.message) from None  # Another writer took the room.
        raise
    current = catalog.databases.get(database.name)
    changed = None
    if current and current.id == database.id:
        changed = catalog.tables_in(current).get(table.name)
    is_replaced = changed and policy and changed.retention_policy not in ("", policy)
    if not changed or is_replaced or not set(wanted.columns) <= set(changed.columns):
        raise rpc.StaleCatalogError("The table was dropped during the write.")
    return catalog, changed


def check_current(cluster: Cluster, tables: Sequence[Table]) -> None:
    """Raises `StaleCatalogError` if the newest catalog has dropped a table or changed its ttl.

    Call this before refusing rows. If the refusal rested on an outdated table, the write is then
    planned again instead.
    """
    existing = [table for table in tables if table.id]
    newest = cluster.member.catalog
    if existing:
        with suppress(UnavailableError):
            newest = cluster.member.refresh()
    if any(table.id not in newest.tables for table in existing):
        raise rpc.StaleCatalogError("The table was dropped before the write.")
    if any(table.retention != newest.tables[table.id].retention for table in existing):
        raise rpc.StaleCatalogError("The table's ttl changed before the write.")

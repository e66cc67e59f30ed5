"""The data that config nodes replicate: the catalog, and continuous queries with their progress.

Everything is indexed, so that a change to one table or query never scans the others.
"""

from collections import deque
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeVar

from kalends.errors import NotFoundError
from kalends.v1 import catalog_pb2, config_pb2
from kalends.v1.config_state_pb2 import ConfigSnapshot
from kalends_common.calendar import Precision
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, CatalogChanges, Database, Node
from kalends_common.catalog.continuous import ContinuousQuery, Revision, cq_id
from kalends_common.catalog.kinds import SourceBinding, read_bindings, widths_of
from kalends_common.catalog.schema import Table
from kalends_common.catalog.tables import Tables
from kalends_common.catalog.users import User
from kalends_common.catalog.versions import ClusterVersion

MAX_REMEMBERED_TABLE_CHANGES = 100_000
"""How many changes to tables a `CatalogHistory` keeps. A reader further behind gets every id."""

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class QueryRecord:
    """A continuous query as config nodes keep it: its definition, its tables and its progress."""

    definition: ContinuousQuery
    precision: Precision
    """The precision of the query's database, in whose ticks the definition is written."""
    token: int
    """A number that the query's commits and progress must carry, or else be refused.

    A later CREATE gets a greater one, so a dropped query's runs cannot affect its successor.
    """
    next_index: int
    """The index of the first occurrence that is not yet durably completed or discarded."""
    target_id: int
    sources: tuple[SourceBinding, ...]
    """The tables that the query's first body reads, and then any more that `revisions` read."""
    source_offsets: Mapping[int, int] = field(default_factory=dict)
    """The log offset of each source region at CREATE. Only a later change dirties a window."""
    last_success_ns: int | None = None
    """When a run last succeeded, in nanoseconds since 1970, or None if none has."""
    revisions: tuple[Revision, ...] = ()
    """The bodies that ALTER CONTINUOUS QUERY has given the query, oldest first."""

    @property
    def source_ids(self) -> tuple[int, ...]:
        return tuple(source.table_id for source in self.sources)

    @property
    def table_ids(self) -> set[int]:
        """The ids of the tables that the query reads or writes."""
        return {self.target_id, *self.source_ids}

    def to_proto(self) -> config_pb2.ContinuousQuery:
        return config_pb2.ContinuousQuery(
            definition=self.definition.to_proto(),
            token=self.token,
            next_index=self.next_index,
            target_id=self.target_id,
            source_ids=self.source_ids,
            bound_columns=[source.to_proto() for source in self.sources],
            source_widths=widths_of(self.sources),
            source_offsets=self.source_offsets,
            revisions=[revision.to_proto() for revision in self.revisions],
        )

    @classmethod
    def from_proto(
        cls,
        stored: ConfigSnapshot.Query | config_pb2.SavedCatalog.Query,
        databases: Mapping[str, Database],
    ) -> Self:
        """Decodes a query from a snapshot or a backup. `databases` must hold its database."""
        message = stored.query
        definition = ContinuousQuery.from_proto(message.definition)
        return cls(
            definition=definition,
            precision=databases[definition.database].precision,
            token=message.token,
            next_index=message.next_index,
            target_id=message.target_id,
            sources=read_bindings(message.source_ids, message.bound_columns, message.source_widths),
            source_offsets=dict(message.source_offsets),
            last_success_ns=stored.last_success_ns if stored.HasField("last_success_ns") else None,
            revisions=tuple(Revision.from_proto(revision) for revision in message.revisions),
        )


class QueryRecords(Mapping[str, QueryRecord]):
    """The continuous queries by id, indexed by their tables and by their ids in any letter case."""

    def __init__(self) -> None:
        self._by_id: dict[str, QueryRecord] = {}
        self._by_table: dict[int, set[str]] = {}
        self._by_folded_id: dict[str, set[str]] = {}
        self._changed: set[str] = set()

    def __getitem__(self, id_: str) -> QueryRecord:
        return self._by_id[id_]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_id)

    def __len__(self) -> int:
        return len(self._by_id)

    def using(self, table_id: int) -> list[QueryRecord]:
        """Returns the queries that read or write the table, in order of id."""
        return [self._by_id[id_] for id_ in sorted(self._by_table.get(table_id, ()))]

    def of_database(self, database: str, name: str = "") -> list[QueryRecord]:
        """Returns a database's queries in order of name.

        If `name` is given, only the queries that have that name in some letter case are returned.
        """
        folded_id = cq_id(database, name).casefold()
        ids = self._by_folded_id.get(folded_id, ()) if name else self._by_id
        found = (self._by_id[id_] for id_ in sorted(ids))
        return [query for query in found if query.definition.database == database]

    def add(self, query: QueryRecord) -> None:
        id_ = query.definition.id
        for table_id in query.table_ids:
            self._by_table.setdefault(table_id, set()).add(id_)
        self._by_folded_id.setdefault(id_.casefold(), set()).add(id_)
        self.update(query)

    def update(self, query: QueryRecord) -> None:
        """Replaces a query with one that reads and writes the same tables."""
        self._by_id[query.definition.id] = query
        self._changed.add(query.definition.id)

    def remove(self, id_: str) -> None:
        for table_id in self._by_id.pop(id_).table_ids:
            _unindex(self._by_table, table_id, id_)
        _unindex(self._by_folded_id, id_.casefold(), id_)
        self._changed.add(id_)

    def take_changed(self) -> Collection[str]:
        """Returns the ids of the queries that were touched since the last call.

        This is not replicated. It spares this node's scheduler from looking at every query.
        """
        changed, self._changed = self._changed, set()
        return changed


def _unindex(index: dict[_Key, set[str]], key: _Key, id_: str) -> None:
    index[key].remove(id_)
    if not index[key]:
        del index[key]


class _TableChange(NamedTuple):
    version: int
    table_id: int


class CatalogHistory:
    """Remembers what the recent versions of the catalog changed, so that only that need be sent.

    The history is not replicated. A node that has just loaded a snapshot starts an empty one.
    """

    def __init__(self, first_version: int = 0) -> None:
        self._first_version = first_version
        """The oldest version since which every change is remembered."""
        self._table_changes: deque[_TableChange] = deque()
        self._other_change_version = 0

    def note_table(self, version: int, table_id: int) -> None:
        """Records that this version of the catalog created, changed or dropped the table."""
        self._table_changes.append(_TableChange(version, table_id))
        if len(self._table_changes) > MAX_REMEMBERED_TABLE_CHANGES:
            self._first_version = self._table_changes.popleft().version

    def note_others(self, before: Catalog, after: Catalog) -> None:
        """Records whether a command changed the nodes, databases or users."""
        if (
            after.nodes is not before.nodes
            or after.databases is not before.databases
            or after.users is not before.users
        ):
            self._other_change_version = after.version

    def since(self, version: int) -> CatalogChanges | None:
        """Returns what has changed after this version, or None if that has been forgotten."""
        if version < self._first_version:
            return None
        table_ids = set()
        for change in reversed(self._table_changes):
            if change.version <= version:
                break
            table_ids.add(change.table_id)
        return CatalogChanges(version, table_ids, self._other_change_version <= version)


@dataclass
class ConfigState:
    """All that config nodes replicate. The fields that `Catalog` also has mean the same here.

    To change `nodes`, `databases` or `users`, assign a new mapping, and never change one in place.
    Change `tables` only through `put_table` and `remove_table`.
    """

    cluster_id: str = ""
    version: int = 0
    """The version of the catalog. The progress of a query is no part of it, and leaves it alone."""
    last_id: int = 0
    """The greatest id that a database, region, table or user has been given."""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    databases: Mapping[str, Database] = field(default_factory=dict)
    tables: Tables = field(default_factory=Tables)
    users: Mapping[str, User] = field(default_factory=dict)
    queries: QueryRecords = field(default_factory=QueryRecords)
    restoring: str = ""
    cluster_version: int = ClusterVersion.FIRST
    history: CatalogHistory = field(default_factory=CatalogHistory, compare=False)

    def catalog(self) -> Catalog:
        """Returns the current catalog, which later changes leave as it is. Nothing is copied."""
        return Catalog(
            self.version,
            self.cluster_id,
            self.nodes,
            self.databases,
            self.tables,
            self.users,
            self.restoring,
            self.cluster_version,
        )

    def catalog_for(self, request: config_pb2.GetCatalogRequest) -> catalog_pb2.Catalog:
        """Encodes the catalog for a reader that has the version `request.known_version`.

        The reader gets only the changes since then, if it `reads_changes` and they are remembered.
        Otherwise it gets the whole catalog, with only an id for each table that has not changed.
        """
        known_version = request.known_version
        if known_version and request.reads_changes:
            changes = self.history.since(known_version)
            if changes is not None:
                return self.catalog().changes_to_proto(changes)
        return self.catalog().to_proto(known_version)

    def new_id(self) -> int:
        """Returns an id that nothing in the cluster has had."""
        self.last_id += 1
        return self.last_id

    def database(self, name: str) -> Database:
        """Returns the database with exactly this name, or raises `NotFoundError`."""
        if name not in self.databases:
            raise NotFoundError(
                f"There is no database {names.quote(name)}. SHOW DATABASES lists them."
            )
        return self.databases[name]

    def table(self, table_id: int) -> Table:
        """Returns the table with this id, or raises `NotFoundError`."""
        if table_id not in self.tables:
            raise NotFoundError(
                f"There is no table with the id {table_id}. It may just have been dropped; "
                "SHOW TABLES lists those that remain."
            )
        return self.tables[table_id]

    def put_database(self, database: Database) -> None:
        """Stores a new or changed database. The caller raises the catalog's version."""
        self.databases = {**self.databases, database.name: database}

    def put_table(self, table: Table) -> Table:
        """Stores a new or changed table, and raises the catalog's version.

        Returns the table as stored, whose `version` is that new version.
        """
        self.version += 1
        table = replace(table, version=self.version)
        self.tables = self.tables.changed(put=[table])
        self.history.note_table(self.version, table.id)
        return table

    def remove_table(self, table_id: int) -> None:
        """Removes a table. The caller must then raise the catalog's version."""
        self.tables = self.tables.changed(dropped_ids=[table_id])
        self.history.note_table(self.version + 1, table_id)

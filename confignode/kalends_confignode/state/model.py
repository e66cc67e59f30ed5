"""The replicated data, with the indexes that keep a change from scanning it."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TypeVar

from kalends.errors import NotFoundError
from kalends.v1 import config_pb2
from kalends_common.calendar import Precision
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database, Node
from kalends_common.catalog.continuous import ContinuousQuery, cq_id
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import User
from kalends_common.catalog.versions import ClusterVersion

_Key = TypeVar("_Key")


@dataclass(frozen=True)
class Query:
    """See `ContinuousQuery` in config.proto."""

    definition: ContinuousQuery
    precision: Precision
    token: int
    next_index: int
    target_id: int
    source_ids: tuple[int, ...]
    source_widths: tuple[int, ...]
    source_offsets: Mapping[int, int] = field(default_factory=dict)
    last_success_ns: int | None = None

    @property
    def table_ids(self) -> set[int]:
        return {self.target_id, *self.source_ids}

    def to_proto(self) -> config_pb2.ContinuousQuery:
        return config_pb2.ContinuousQuery(
            definition=self.definition.to_proto(),
            token=self.token,
            next_index=self.next_index,
            target_id=self.target_id,
            source_ids=self.source_ids,
            source_widths=self.source_widths,
            source_offsets=self.source_offsets,
        )


class Queries(Mapping[str, Query]):
    """The live continuous queries, by id."""

    def __init__(self) -> None:
        self._by_id: dict[str, Query] = {}
        self._by_table: dict[int, set[str]] = {}
        self._by_folded_id: dict[str, set[str]] = {}
        self._changed: set[str] = set()

    def __getitem__(self, id_: str) -> Query:
        return self._by_id[id_]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_id)

    def __len__(self) -> int:
        return len(self._by_id)

    def using(self, table_id: int) -> list[Query]:
        """Those that read or write the table, in order of id."""
        return [self._by_id[id_] for id_ in sorted(self._by_table.get(table_id, ()))]

    def of_database(self, database: str, name: str = "") -> list[Query]:
        """In order of name. If a name is given, only those that have it in some letter case."""
        folded_id = cq_id(database, name).casefold()
        ids = self._by_folded_id.get(folded_id, ()) if name else self._by_id
        found = (self._by_id[id_] for id_ in sorted(ids))
        return [query for query in found if query.definition.database == database]

    def add(self, query: Query) -> None:
        id_ = query.definition.id
        for table_id in query.table_ids:
            self._by_table.setdefault(table_id, set()).add(id_)
        self._by_folded_id.setdefault(id_.casefold(), set()).add(id_)
        self.update(query)

    def update(self, query: Query) -> None:
        """For a query whose tables are as they were."""
        self._by_id[query.definition.id] = query
        self._changed.add(query.definition.id)

    def remove(self, id_: str) -> None:
        for table_id in self._by_id.pop(id_).table_ids:
            _unindex(self._by_table, table_id, id_)
        _unindex(self._by_folded_id, id_.casefold(), id_)
        self._changed.add(id_)

    def take_changed(self) -> Collection[str]:
        """The ids touched since the last call: this node's hint to its own reconciler."""
        changed, self._changed = self._changed, set()
        return changed


def _unindex(index: dict[_Key, set[str]], key: _Key, id_: str) -> None:
    index[key].remove(id_)
    if not index[key]:
        del index[key]


@dataclass
class State:
    cluster_id: str = ""
    version: int = 0
    """Of the catalog. Progress is not part of the catalog, and does not move it."""
    last_id: int = 0
    nodes: dict[str, Node] = field(default_factory=dict)
    databases: dict[str, Database] = field(default_factory=dict)
    tables: dict[int, Table] = field(default_factory=dict)
    table_ids: dict[str, dict[str, int]] = field(default_factory=dict)
    """By database, then by name."""
    users: dict[str, User] = field(default_factory=dict)
    queries: Queries = field(default_factory=Queries)
    restoring: str = ""
    cluster_version: int = ClusterVersion.FIRST

    def catalog(self) -> Catalog:
        """A view, valid only until the next change."""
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

    def new_id(self) -> int:
        self.last_id += 1
        return self.last_id

    def database(self, name: str) -> Database:
        if name not in self.databases:
            raise NotFoundError(
                f"There is no database {names.quote(name)}. SHOW DATABASES lists them."
            )
        return self.databases[name]

    def table(self, table_id: int) -> Table:
        if table_id not in self.tables:
            raise NotFoundError(
                f"There is no table with the id {table_id}. It may just have been dropped; "
                "SHOW TABLES lists those that remain."
            )
        return self.tables[table_id]

    def put_table(self, table: Table) -> Table:
        """Stores a new or changed table, as a new version of the catalog."""
        self.version += 1
        table = self.tables[table.id] = replace(table, version=self.version)
        if not table.owner_id:
            self.table_ids[table.database][table.name] = table.id
        return table

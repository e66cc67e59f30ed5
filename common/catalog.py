"""One immutable version of the catalog: nodes, databases, regions and tables."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from common import names
from common.calendar import Calendar, Precision, Zone
from common.schema import Table
from kalends.errors import NotFoundError
from kalends.v1 import catalog_pb2

DEFAULT_DATABASE = "public"
DEFAULT_CHANGELOG_RETENTION_MS = 7 * 86_400_000


class Role(enum.Enum):
    CONFIGNODE = "confignode"
    DATANODE = "datanode"
    FRONTEND = "frontend"
    STANDALONE = "standalone"

    def plays(self, role: "Role") -> bool:
        return self in (role, Role.STANDALONE)


@dataclass(frozen=True)
class Node:
    name: str
    role: Role
    address: str
    version: str
    tzdata_version: str
    max_duration_encoding: int
    store_id: str = ""

    def to_proto(self) -> catalog_pb2.Node:
        return catalog_pb2.Node(
            name=self.name,
            role=catalog_pb2.Node.Role.Value(self.role.name),
            address=self.address,
            version=self.version,
            tzdata_version=self.tzdata_version,
            max_duration_encoding=self.max_duration_encoding,
            store_id=self.store_id,
        )

    @classmethod
    def from_proto(cls, message: catalog_pb2.Node) -> Self:
        return cls(
            name=message.name,
            role=Role[catalog_pb2.Node.Role.Name(message.role)],
            address=message.address,
            version=message.version,
            tzdata_version=message.tzdata_version,
            max_duration_encoding=message.max_duration_encoding,
            store_id=message.store_id,
        )


@dataclass(frozen=True)
class Region:
    id: int
    primary: str


@dataclass(frozen=True)
class Database:
    name: str
    precision: Precision = Precision.NS
    time_zone: str = "UTC"
    region_count: int = 0
    id: int = 0
    regions: tuple[Region, ...] = ()
    changelog_retention_ms: int = DEFAULT_CHANGELOG_RETENTION_MS

    @property
    def calendar(self) -> Calendar:
        return Calendar(Zone.named(self.time_zone), self.precision)

    def regions_of(self, table: Table) -> tuple[Region, ...]:
        """The regions that may hold rows of the table, in hash order."""
        if table.home_region is None:
            return self.regions
        return tuple(region for region in self.regions if region.id == table.home_region)

    def to_proto(self) -> catalog_pb2.Database:
        return catalog_pb2.Database(
            id=self.id,
            name=self.name,
            precision=self.precision.value,
            time_zone=self.time_zone,
            regions=[catalog_pb2.Region(id=r.id, primary=r.primary) for r in self.regions],
            region_count=self.region_count,
            changelog_retention_ms=self.changelog_retention_ms,
        )

    @classmethod
    def from_proto(cls, message: catalog_pb2.Database) -> Self:
        return cls(
            id=message.id,
            name=message.name,
            precision=Precision(message.precision),
            time_zone=message.time_zone,
            regions=tuple(Region(region.id, region.primary) for region in message.regions),
            region_count=message.region_count,
            changelog_retention_ms=message.changelog_retention_ms or DEFAULT_CHANGELOG_RETENTION_MS,
        )


@dataclass(frozen=True, eq=False)
class Catalog:
    version: int = 0
    cluster_id: str = ""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    databases: Mapping[str, Database] = field(default_factory=dict)
    tables: Mapping[int, Table] = field(default_factory=dict)

    @cached_property
    def _tables_by_database(self) -> dict[str, dict[str, Table]]:
        found: dict[str, dict[str, Table]] = {name: {} for name in self.databases}
        for table in self.tables.values():
            if not table.owner_id:
                found[table.database][table.name] = table
        return found

    def tables_in(self, database: Database) -> Mapping[str, Table]:
        """Without the hidden parts of derived tables."""
        return self._tables_by_database[database.name]

    def database(self, name: str) -> Database:
        found = names.match(name, self.databases)
        if found is None:
            remedy = names.suggest(name, self.databases, "Make it with CREATE DATABASE.")
            raise NotFoundError(f"There is no database {names.quote(name)}. {remedy}")
        return self.databases[found]

    def find_table(self, database: Database, name: str) -> Table | None:
        tables = self.tables_in(database)
        found = names.match(name, tables)
        return None if found is None else tables[found]

    def table(self, database: Database, name: str) -> Table:
        table = self.find_table(database, name)
        if table is None:
            remedy = names.suggest(name, self.tables_in(database), "SHOW TABLES lists them.")
            raise NotFoundError(
                f"There is no table {names.quote(name)} in {names.quote(database.name)}. {remedy}"
            )
        return table

    def to_proto(self, known_version: int = 0) -> catalog_pb2.Catalog:
        """For a reader that holds `known_version`, and so needs only the tables changed since."""
        tables = self.tables.values()
        return catalog_pb2.Catalog(
            version=self.version,
            cluster_id=self.cluster_id,
            nodes=[node.to_proto() for node in self.nodes.values()],
            databases=[database.to_proto() for database in self.databases.values()],
            tables=[table.to_proto() for table in tables if table.version > known_version],
            unchanged_table_ids=[table.id for table in tables if table.version <= known_version],
        )

    def updated(self, message: catalog_pb2.Catalog) -> "Catalog":
        """The catalog that `message` describes, given that it was made for a reader of this one."""
        tables = {id_: self.tables[id_] for id_ in message.unchanged_table_ids}
        tables |= {table.id: Table.from_proto(table) for table in message.tables}
        return Catalog(
            version=message.version,
            cluster_id=message.cluster_id,
            nodes={node.name: Node.from_proto(node) for node in message.nodes},
            databases={db.name: Database.from_proto(db) for db in message.databases},
            tables=tables,
        )

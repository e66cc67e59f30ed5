"""One immutable version of the catalog: nodes, databases, regions, tables and users."""

import enum
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from kalends.errors import IncompatibleError, NotFoundError, UnavailableError
from kalends.v1 import catalog_pb2
from kalends_common.calendar import Calendar, Precision, Zone
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table
from kalends_common.catalog.users import User
from kalends_common.catalog.versions import LATEST, ClusterVersion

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
    is_draining: bool = False
    is_retiring: bool = False

    def to_proto(self) -> catalog_pb2.Node:
        return catalog_pb2.Node(
            name=self.name,
            role=catalog_pb2.Node.Role.Value(self.role.name),
            address=self.address,
            version=self.version,
            tzdata_version=self.tzdata_version,
            max_duration_encoding=self.max_duration_encoding,
            store_id=self.store_id,
            is_draining=self.is_draining,
            is_retiring=self.is_retiring,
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
            is_draining=message.is_draining,
            is_retiring=message.is_retiring,
        )


@dataclass(frozen=True)
class Region:
    """See `Region` in catalog.proto."""

    id: int
    primary: str
    epoch: int = 1
    replicas: frozenset[str] = frozenset()
    in_sync: frozenset[str] = frozenset()
    version: int = 0

    def __post_init__(self) -> None:
        if not self.replicas:  # The primary is alone.
            object.__setattr__(self, "replicas", frozenset([self.primary]))
            object.__setattr__(self, "in_sync", self.replicas)

    def to_proto(self) -> catalog_pb2.Region:
        return catalog_pb2.Region(
            id=self.id,
            primary=self.primary,
            epoch=self.epoch,
            replicas=sorted(self.replicas),
            in_sync=sorted(self.in_sync),
            version=self.version,
        )

    @classmethod
    def from_proto(cls, message: catalog_pb2.Region) -> Self:
        return cls(
            id=message.id,
            primary=message.primary,
            epoch=message.epoch,
            replicas=frozenset(message.replicas),
            in_sync=frozenset(message.in_sync),
            version=message.version,
        )


@dataclass(frozen=True)
class Database:
    name: str
    precision: Precision = Precision.NS
    time_zone: str = "UTC"
    region_count: int = 0
    id: int = 0
    regions: tuple[Region, ...] = ()
    changelog_retention_ms: int = DEFAULT_CHANGELOG_RETENTION_MS
    replicas: int = 0

    @property
    def majority(self) -> int:
        """How many datanodes a write needs in sync. A move adds a replica without raising it."""
        return self.replicas // 2 + 1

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
            regions=[region.to_proto() for region in self.regions],
            region_count=self.region_count,
            changelog_retention_ms=self.changelog_retention_ms,
            replicas=self.replicas,
        )

    @classmethod
    def from_proto(cls, message: catalog_pb2.Database) -> Self:
        return cls(
            id=message.id,
            name=message.name,
            precision=Precision(message.precision),
            time_zone=message.time_zone,
            regions=tuple(Region.from_proto(region) for region in message.regions),
            region_count=message.region_count,
            changelog_retention_ms=message.changelog_retention_ms or DEFAULT_CHANGELOG_RETENTION_MS,
            replicas=message.replicas,
        )


@dataclass(frozen=True, eq=False)
class Catalog:
    version: int = 0
    cluster_id: str = ""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    databases: Mapping[str, Database] = field(default_factory=dict)
    tables: Mapping[int, Table] = field(default_factory=dict)
    users: Mapping[str, User] = field(default_factory=dict)
    restoring: str = ""
    cluster_version: int = LATEST

    @cached_property
    def token_owners(self) -> Mapping[str, User]:
        return {id_: user for user in self.users.values() for id_ in user.tokens}

    @cached_property
    def _tables_by_database(self) -> dict[str, dict[str, Table]]:
        found: dict[str, dict[str, Table]] = {name: {} for name in self.databases}
        for table in self.tables.values():
            if not table.owner_id:
                found[table.database][table.name] = table
        return found

    @cached_property
    def tables_with_key_columns(self) -> list[Table]:
        """Those of every database, without the hidden parts of derived tables."""
        return [table for table in self.tables.values() if table.keys and not table.owner_id]

    @cached_property
    def _parts_by_owner(self) -> dict[int, list[Table]]:
        found: dict[int, list[Table]] = {}
        for table in self.tables.values():
            if table.owner_id:
                found.setdefault(table.owner_id, []).append(table)
        return found

    @cached_property
    def regions(self) -> Mapping[int, Region]:
        return {region.id: region for db in self.databases.values() for region in db.regions}

    def check_is_whole(self) -> None:
        if self.restoring:
            raise UnavailableError(
                "The cluster is being restored from a backup. Wait for `kalends restore`, or run "
                "it again if it has stopped."
            )

    def has_reached(self, version: int) -> bool:
        """Whether every node reads what this version brought, and none that does not can join."""
        return self.cluster_version >= version

    def require(self, version: int, what: str) -> None:
        """Refuse `what`, such as "A PRIMARY KEY", while an older node could misread it."""
        if not self.has_reached(version):
            raise IncompatibleError(
                f"{what} needs cluster version {version}, and the cluster is at "
                f"{self.cluster_version}. It rises once every node is up, upgraded and not held "
                "back: see max_cluster_version in SHOW NODES."
            )

    def tables_in(self, database: Database) -> Mapping[str, Table]:
        """Without the hidden parts of derived tables."""
        return self._tables_by_database[database.name]

    def parts_of(self, owner: Table) -> list[Table]:
        return self._parts_by_owner.get(owner.id, [])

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
            for target in self.tables_in(database).values():
                if target.writer and target.writer.casefold() == name.casefold():
                    remedy = f"That is the query which writes {names.quote(target.name)}."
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
            users=[user.to_proto() for user in self.users.values()],
            restoring=self.restoring,
            cluster_version=self.cluster_version,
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
            users={user.name: User.from_proto(user) for user in message.users},
            restoring=message.restoring,
            cluster_version=message.cluster_version or ClusterVersion.FIRST,
        )

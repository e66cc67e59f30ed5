"""One immutable version of the catalog: its nodes, databases, regions, tables and users.

Config nodes keep the catalog, and every other node caches a copy. A reader names the version that
it holds, and is sent only what has changed since.
"""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from kalends.errors import IncompatibleError, NotFoundError, UnavailableError
from kalends.v1 import catalog_pb2
from kalends_common.calendar import Calendar, Precision, Zone
from kalends_common.catalog import names
from kalends_common.catalog.kinds import HiddenPart, PartRole
from kalends_common.catalog.schema import Table
from kalends_common.catalog.tables import Namespace, Tables
from kalends_common.catalog.users import User
from kalends_common.catalog.versions import LATEST, ClusterVersion

DEFAULT_DATABASE = "public"
DEFAULT_CHANGELOG_RETENTION_MS = 7 * 86_400_000


class Role(enum.Enum):
    """The job of a node in its cluster. A standalone node does all three."""

    CONFIGNODE = "confignode"
    DATANODE = "datanode"
    FRONTEND = "frontend"
    STANDALONE = "standalone"

    def plays(self, role: "Role") -> bool:
        """Whether a node with this role does the work of `role`."""
        return self in (role, Role.STANDALONE)


@dataclass(frozen=True)
class Node:
    """A process that has registered with the cluster. It stays listed until REMOVE NODE."""

    name: str
    role: Role
    address: str
    """The host and port of the node's gRPC listener."""
    version: str
    """The release of Kalends that the node runs."""
    tzdata_version: str
    max_duration_encoding: int
    """The highest encoding of a continuous query's durations that the node reads."""
    store_id: str = ""
    """A random id of the data directory, so that an emptied one cannot pass for the old one."""
    is_draining: bool = False
    """Whether the datanode is about to stop.

    Its regions get other primaries, and it takes on no new work until it registers again.
    """
    is_retiring: bool = False
    """Whether the datanode's regions are moving to other datanodes for good."""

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
    """A share of a database's series, and the datanodes that hold it."""

    id: int
    primary: str
    """The name of the datanode that serves the region."""
    epoch: int = 1
    """A number that rises when the primary changes or restarts, or a replica loses its data."""
    replicas: frozenset[str] = frozenset()
    """The datanodes that should hold the region. During a move there is one more than usual."""
    in_sync: frozenset[str] = frozenset()
    """The replicas that hold every acknowledged write. The primary is always one of them."""
    version: int = 0
    """The version of the catalog that last changed the region."""

    def __post_init__(self) -> None:
        if not self.replicas:  # A region that lists no replicas is held by its primary alone.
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
    """A set of tables that share a precision, a time zone and regions."""

    name: str
    precision: Precision = Precision.NS
    time_zone: str = "UTC"
    region_count: int = 0
    """The number of regions that was asked for, or 0 for twice the number of datanodes."""
    id: int = 0
    regions: tuple[Region, ...] = ()
    """The regions, in hash order. They are made with the first table, and their ids then stay."""
    changelog_retention_ms: int | None = None
    """How long a changelog keeps a row unless its table says, or None if that was not set."""
    replicas: int = 0
    """The number of datanodes that hold each region.

    It is 0 if none was asked for and the regions have yet to be made, which settles the number.
    """

    @property
    def majority(self) -> int:
        """The number of in-sync replicas that a write needs: over half of `replicas`.

        The extra replica that a region has while it moves does not raise it.
        """
        return self.replicas // 2 + 1

    @property
    def calendar(self) -> Calendar:
        return Calendar(Zone.named(self.time_zone), self.precision)

    def regions_of(self, table: Table) -> tuple[Region, ...]:
        """Returns the regions that may hold rows of the table, in hash order."""
        if table.home_region is None:
            return self.regions
        return tuple(region for region in self.regions if region.id == table.home_region)

    def lead_region(self, table: Table) -> Region:
        """Returns the region whose ledger decides the commits to a derived table.

        Stored data depends on this choice, so it may never change.
        """
        regions = self.regions_of(table)
        return regions[table.id % len(regions)]

    def to_proto(self) -> catalog_pb2.Database:
        return catalog_pb2.Database(
            id=self.id,
            name=self.name,
            precision=self.precision.value,
            time_zone=self.time_zone,
            regions=[region.to_proto() for region in self.regions],
            region_count=self.region_count,
            changelog_retention_ms=self.changelog_retention_ms or DEFAULT_CHANGELOG_RETENTION_MS,
            sets_default_retention=self.changelog_retention_ms == DEFAULT_CHANGELOG_RETENTION_MS,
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
            changelog_retention_ms=read_changelog_retention_ms(message),
            replicas=message.replicas,
        )


def read_changelog_retention_ms(message: catalog_pb2.Database) -> int | None:
    """Decodes a database's `changelog_retention`, which is None if it was not set.

    The first release stored the default as if it had been set, so there 7 days count as not set.
    """
    is_default = message.changelog_retention_ms == DEFAULT_CHANGELOG_RETENTION_MS
    if is_default and not message.sets_default_retention:
        return None
    return message.changelog_retention_ms or None


@dataclass(frozen=True)
class CatalogChanges:
    """What may differ between one version of the catalog and a later one."""

    since_version: int
    table_ids: Collection[int]
    """The ids of the tables that were created, changed or dropped after `since_version`."""
    is_only_tables: bool
    """Whether the nodes, databases and users are all as they were."""


@dataclass(frozen=True, eq=False)
class Catalog:
    """All that a node knows of its cluster at one version. A change makes a new `Catalog`."""

    version: int = 0
    """A number that rises with every change. It is 0 before a node has fetched a catalog."""
    cluster_id: str = ""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    databases: Mapping[str, Database] = field(default_factory=dict)
    tables: Tables = field(default_factory=Tables)
    users: Mapping[str, User] = field(default_factory=dict)
    restoring: str = ""
    """The id of the backup that is being restored, or "". No table can be used meanwhile."""
    cluster_version: int = LATEST
    changes: CatalogChanges | None = None
    """How this catalog differs from the one that it was made from, or None if that is unknown."""

    @cached_property
    def token_owners(self) -> Mapping[str, User]:
        """The user to whom each token belongs, by the token's id."""
        return {id_: user for user in self.users.values() for id_ in user.tokens}

    @cached_property
    def regions(self) -> Mapping[int, Region]:
        """The regions of every database, by id."""
        return {region.id: region for db in self.databases.values() for region in db.regions}

    def check_is_whole(self) -> None:
        """Raises while the cluster is being restored from a backup."""
        if self.restoring:
            raise UnavailableError(
                "The cluster is being restored from a backup. Wait for `kalends restore`, or run "
                "it again if it has stopped."
            )

    def has_reached(self, version: int) -> bool:
        """Whether the cluster version is at least `version`.

        If so, every node reads that version's formats, and no node that does not can join.
        """
        return self.cluster_version >= version

    def require(self, version: int, what: str) -> None:
        """Raises `IncompatibleError` unless the cluster version is at least `version`.

        `what` names the feature that needs it, as in "A PRIMARY KEY".
        """
        if not self.has_reached(version):
            raise IncompatibleError(
                f"{what} needs cluster version {version}, and the cluster is at "
                f"{self.cluster_version}. It rises once every node is up, upgraded and not held "
                "back: see max_cluster_version in SHOW NODES."
            )

    def tables_in(self, database: Database) -> Namespace:
        """Returns the database's tables by name, without the hidden parts of derived tables."""
        return self.tables.in_database(database.name)

    def parts_of(self, owner: Table) -> list[Table]:
        """Returns the hidden parts of a derived table."""
        return self.tables.parts_of(owner.id)

    def part(self, owner: Table, role: PartRole, copied_table_id: int = 0) -> Table | None:
        """Returns the table's hidden part that has this role and copies that table, or None."""
        for part in self.parts_of(owner):
            assert isinstance(part.kind, HiddenPart)
            if (part.kind.role, part.kind.copied_table_id) == (role, copied_table_id):
                return part
        return None

    def owner_of(self, part: Table) -> Table:
        """Returns the table that a hidden part serves."""
        assert isinstance(part.kind, HiddenPart)
        return self.tables[part.kind.owner_id]

    def log_retention_ms(self, log: Table) -> int | None:
        """Returns how long a changelog, or a log of adjustments, keeps a row after its commit.

        None means that the row lasts until the ttl of the log's owner passes the row's own time.
        That is so for adjustments, and for a target's changelog without a `changelog_retention`.
        """
        owner = self.owner_of(log)
        if log.id != owner.changelog_id:
            return None
        database = self.databases[owner.database]
        default_ms = DEFAULT_CHANGELOG_RETENTION_MS if owner.dynamic else None
        return owner.changelog_retention_ms or database.changelog_retention_ms or default_ms

    def database(self, name: str) -> Database:
        """Returns the database that a statement means by this name, or raises `NotFoundError`."""
        found = names.match(name, self.databases)
        if found is None:
            remedy = names.suggest(name, self.databases, "Make it with CREATE DATABASE.")
            raise NotFoundError(f"There is no database {names.quote(name)}. {remedy}")
        return self.databases[found]

    def find_table(self, database: Database, name: str) -> Table | None:
        """Returns the table that a statement means by this name, or None if there is none."""
        return self.tables_in(database).find(name)

    def table(self, database: Database, name: str) -> Table:
        """Returns the table that a statement means by this name, or raises `NotFoundError`."""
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

    def table_ids_changed_since(self, older: "Catalog") -> Collection[int]:
        """Returns the ids of the tables that may be new, different or gone since an older catalog.

        If the changes are not known that far back, that is every table of either catalog.
        """
        if self.changes and self.changes.since_version <= older.version <= self.version:
            return self.changes.table_ids
        return {*older.tables, *self.tables}

    def to_proto(self, known_version: int = 0) -> catalog_pb2.Catalog:
        """Encodes the catalog in the form that every release reads, which lists every table.

        A table that has not changed since the reader's `known_version` is listed only by its id.
        """
        message = self._to_proto_without_tables(is_complete=True)
        for table in self.tables.values():
            if table.version > known_version:
                message.tables.append(table.to_proto())
            else:
                message.unchanged_table_ids.append(table.id)
        return message

    def changes_to_proto(self, changes: CatalogChanges) -> catalog_pb2.Catalog:
        """Encodes only what has changed, for a reader that holds `changes.since_version`."""
        message = self._to_proto_without_tables(is_complete=not changes.is_only_tables)
        message.changes.since_version = changes.since_version
        message.changes.is_only_tables = changes.is_only_tables
        for table_id in sorted(changes.table_ids):
            if table_id in self.tables:
                message.tables.append(self.tables[table_id].to_proto())
            else:
                message.changes.dropped_table_ids.append(table_id)
        return message

    @classmethod
    def from_proto(cls, message: catalog_pb2.Catalog) -> "Catalog":
        """Decodes a whole catalog, as a config node's Raft snapshot or a backup holds it."""
        return cls().updated(message)

    def updated(self, message: catalog_pb2.Catalog) -> "Catalog":
        """Returns the newer catalog that `message` describes.

        Whatever the message leaves out as unchanged is taken from this catalog.
        """
        sent = [Table.from_proto(table) for table in message.tables]
        sent_ids = {table.id for table in sent}
        is_only_tables = message.changes.is_only_tables
        if message.HasField("changes"):
            dropped_ids = set(message.changes.dropped_table_ids)
            since_version = message.changes.since_version
            changes = CatalogChanges(since_version, sent_ids | dropped_ids, is_only_tables)
        else:
            unchanged_ids = set(message.unchanged_table_ids)
            if unknown := unchanged_ids - self.tables.keys():
                raise LookupError(f"The message leaves out the unknown table {min(unknown)}")
            dropped_ids = set(self.tables) - unchanged_ids - sent_ids
            changes = None
        if is_only_tables:
            nodes, databases, users = self.nodes, self.databases, self.users
        else:
            nodes = {node.name: Node.from_proto(node) for node in message.nodes}
            databases = {db.name: Database.from_proto(db) for db in message.databases}
            users = {user.name: User.from_proto(user) for user in message.users}
        return Catalog(
            version=message.version,
            cluster_id=message.cluster_id,
            nodes=nodes,
            databases=databases,
            tables=self.tables.changed(sent, dropped_ids),
            users=users,
            restoring=message.restoring,
            cluster_version=message.cluster_version or ClusterVersion.FIRST,
            changes=changes,
        )

    def _to_proto_without_tables(self, *, is_complete: bool) -> catalog_pb2.Catalog:
        """Encodes the scalar fields, and the nodes, databases and users too if `is_complete`."""
        message = catalog_pb2.Catalog(
            version=self.version,
            cluster_id=self.cluster_id,
            restoring=self.restoring,
            cluster_version=self.cluster_version,
        )
        if is_complete:
            message.nodes.extend(node.to_proto() for node in self.nodes.values())
            message.databases.extend(database.to_proto() for database in self.databases.values())
            message.users.extend(user.to_proto() for user in self.users.values())
        return message

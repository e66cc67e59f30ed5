"""A datanode's replicas of regions, kept in step with the catalog.

Requests come through `find`, `open` and `snapshots`, which let in only a primary that may serve.
"""

import threading
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from kalends.v1 import storage_pb2
from kalends.v1.datanode_pb2 import TableVersion
from kalends_common.calendar.ranges import Ranges
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.clock import Clock
from kalends_common.files import records
from kalends_common.files.disk import Disk
from kalends_common.files.records import DamagedError, damaged
from kalends_common.logs import log
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage.region import manifest
from kalends_datanode.storage.region.flusher import Flusher
from kalends_datanode.storage.region.pins import FilePins
from kalends_datanode.storage.region.recovery import was_dropped
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.table.snapshots import Pinned, TableSnapshot
from kalends_datanode.storage.wal.quorum import LocalQuorum, Quorum

_INCOMING, _OUTGOING = ".incoming", ".outgoing"


_ROSTER_FORMAT = records.Format(b"KALROSTR", 1)


@dataclass(frozen=True, eq=False)
class OpenRegion:
    """A region that is open on this node: its store, and the flusher that looks after its files."""

    region: RegionStore
    flusher: Flusher


class CreatedRegions:
    """The ids of the regions that this datanode has created, kept in the file `roster`.

    If a region has no folder, they show whether it is new or its folder was lost.
    """

    def __init__(self, disk: Disk, path: Path) -> None:
        self._disk = disk
        self._path = path
        self._ids: frozenset[int] = frozenset()
        self._lock = threading.Lock()

    def __contains__(self, region_id: int) -> bool:
        return region_id in self._ids

    def load(self) -> None:
        if self._path.exists():
            payloads = _ROSTER_FORMAT.read(self._path)
            if len(payloads) != 1:
                raise records.damaged(self._path, "it should hold one record")
            # It may never have been synced, and is about to be acted on.
            self._disk.sync_folder(self._path.parent)
            self._ids = frozenset(storage_pb2.Roster.FromString(bytes(payloads[0])).region_ids)

    def add(self, region_id: int, live: Collection[int]) -> None:
        """Records a region, after its folder is made and before it is used.

        Regions that are not among the `live` ones are forgotten.
        """
        with self._lock:
            if region_id not in self._ids:
                self._store(self._ids.intersection(live) | {region_id})

    def remove(self, region_id: int) -> None:
        with self._lock:
            if region_id in self._ids:
                self._store(self._ids - {region_id})

    def _store(self, ids: frozenset[int]) -> None:
        message = storage_pb2.Roster(region_ids=sorted(ids))
        _ROSTER_FORMAT.write(self._disk, self._path, message.SerializeToString())
        self._ids = ids


class Store:
    """All the regions of one datanode, which it opens, creates and removes as the catalog says."""

    def __init__(
        self,
        disk: Disk,
        data_dir: Path,
        node_name: str,
        clock: Clock,
        on_removed: Callable[[Path], None],
    ) -> None:
        self.catalog = Catalog()
        self.clock = clock
        self.quorum_of: Callable[[int], Quorum] = lambda _: LocalQuorum()
        """Gives the `Quorum` of a region id. Replication sets this before any region is opened."""
        self._disk = disk
        self._folder = data_dir / "regions"
        self._created = CreatedRegions(disk, data_dir / "roster")
        self._node_name = node_name
        self._on_removed = on_removed
        self._databases: dict[int, Database] = {}
        """The database of each region that this node holds, by region id."""
        self._open: dict[int, OpenRegion] = {}
        self._found_at_start: set[int] = set()
        self._leaving: dict[int, OpenRegion | None] = {}
        self._closed = False
        self._catalog_lock = threading.Lock()
        # Apart from `_catalog_lock`, so that a long recovery holds up no heartbeat.
        self._open_lock = threading.Lock()

    def follow(self, catalog: Catalog) -> None:
        """Switches to a newer catalog, after syncing every record that an older one allowed."""
        with self._catalog_lock:
            if catalog.version <= self.catalog.version:
                return
            before = self._databases
            self._databases = {
                region.id: database
                for database in catalog.databases.values()
                for region in database.regions
                if self._node_name in region.replicas
            }
            for each in self.regions():
                each.region.follow(catalog)
            for region_id in before.keys() - self._databases.keys():
                self._leaving.setdefault(region_id, self._open.pop(region_id, None))
            self.catalog = catalog

    def recover(self) -> None:
        """Opens every region on disk. One that is damaged fails its own requests, and no others."""
        self._disk.make_folder(self._folder)
        self._created.load()
        catalog = self.catalog
        for folder in list(self._folder.iterdir()):
            try:
                if folder.suffix in (_INCOMING, _OUTGOING):
                    self._disk.remove(folder)
                elif not folder.name.isdigit():
                    continue
                elif (region_id := int(folder.name)) in self._databases:
                    self._found_at_start.add(region_id)
                    self.replica(region_id)
                elif was_dropped(folder, catalog):
                    self._remove(region_id)
            except Exception as error:
                log.error("a region cannot be opened", folder=str(folder), exc_info=error)

    def find(self, region_id: int, *, to_write: bool = False) -> OpenRegion | None:
        """Returns a region for a request, and raises unless this node may serve it as primary.

        For a read it returns None if the region was never written to, so that reads need no disk
        space.
        """
        quorum = self.quorum_of(region_id)
        while True:
            found = self._open.get(region_id)
            was_unused = found is None and self._is_unused(region_id)
            quorum.admit(to_write=to_write)
            # One that was opened before or after that moment may be a follower's.
            if found is not None and found is self._open.get(region_id):
                return found
            if was_unused and not to_write and self._is_unused(region_id):
                return None
            if to_write or not self._is_unused(region_id):
                self.replica(region_id)

    def open(self, region_id: int) -> OpenRegion:
        """Returns a region for its primary to write to, and creates the region if it is new."""
        found = self.find(region_id, to_write=True)
        assert found is not None
        return found

    def snapshots(
        self, region_id: int, tables: Sequence[TableVersion], ranges: Ranges
    ) -> Pinned[list[TableSnapshot]]:
        """Pins snapshots of tables in a region, which are empty if it was never written to."""
        if found := self.find(region_id):
            return found.region.snapshots(tables, ranges)
        return Pinned([TableSnapshot() for _ in tables], lambda: None)

    def replica(self, region_id: int) -> OpenRegion:
        """Returns a region whatever this node's role in it, and creates the region if it is new."""
        if found := self._open.get(region_id):
            return found
        with self._open_lock:
            return self._open.get(region_id) or self._load(region_id)

    def used_replica(self, region_id: int) -> OpenRegion | None:
        """Returns a region whatever this node's role in it, or None if it was never written to."""
        return None if self._is_unused(region_id) else self.replica(region_id)

    def opened(self, region_id: int) -> OpenRegion | None:
        """Returns a region if it is open already, and never touches the disk."""
        return self._open.get(region_id)

    def reopen(self, region_id: int, last_offset: int | None = None) -> None:
        """Reads a region from disk again, after removing any log records that follow `last_offset`.

        Whatever was prepared in memory and never logged is forgotten.
        """
        old = self.replica(region_id)
        old.flusher.close_and_wait()
        with self._open_lock:
            self._withdraw(region_id)
            if last_offset is not None:
                old.region.log.cut(last_offset)
            self._load(region_id, old.region.pins)

    @contextmanager
    def incoming(self, region_id: int) -> Iterator[Path]:
        """Gives an empty folder to fill with an image and pass to `install`.

        The folder is removed after the block, unless it was installed.
        """
        folder = self._folder / f"{region_id}-{uuid.uuid4().hex}{_INCOMING}"
        try:
            self._disk.make_folder(folder)
            yield folder
        finally:
            self._disk.remove(folder)

    def install(self, region_id: int, incoming: Path) -> None:
        """Replaces a region's folder with an `incoming` one, and opens it.

        A crash may leave neither folder, which counts as damage.
        """
        if old := self._open.get(region_id):
            old.flusher.close_and_wait()
            old.region.pins.wait_until_idle()  # The new files reuse the names that scans read.
        folder = self._folder / str(region_id)
        outgoing = folder.with_suffix(_OUTGOING)
        with self._open_lock:
            self._withdraw(region_id)
            self._disk.remove(outgoing)
            if folder.exists():
                self._disk.rename(folder, outgoing)
            self._disk.rename(incoming, folder)
            self._disk.sync_folder(self._folder)
            self._on_removed(folder)
            self._load(region_id)
        self._disk.remove(outgoing)

    @contextmanager
    def reporting_damage(self) -> Iterator[None]:
        """Calls `report_damage` if the block raises `DamagedError`."""
        try:
            yield
        except DamagedError as error:
            self.report_damage(error)
            raise

    def report_damage(self, error: DamagedError) -> None:
        """Marks as damaged the replica that holds an error's file.

        If another replica can take over, this raises an error that says to try again.
        """
        quorum = self.quorum_of(int(error.path.relative_to(self._folder).parts[0]))
        quorum.report(error)
        quorum.admit(to_write=False)

    def database_of(self, region_id: int) -> Database:
        """Returns a region's database, and raises if this node lacks the region or is stopping."""
        if self._closed:
            raise StaleCatalogError("The datanode is stopping. Try again.")
        if region_id not in self._databases or region_id in self._leaving:
            raise StaleCatalogError(f"{self._node_name} has no region {region_id}. Try again.")
        return self._databases[region_id]

    def relative(self, path: Path) -> str:
        """Returns a path relative to the node's data directory, as users are shown it."""
        return path.relative_to(self._folder.parent).as_posix()

    def regions(self) -> list[OpenRegion]:
        return list(self._open.values())

    def remove_dropped(self) -> None:
        """Removes the folders of regions that are dropped or moved, once no scan reads them."""
        for region_id, each in list(self._leaving.items()):
            if each is not None:
                each.flusher.close()
            if each is None or each.region.pins.is_idle:
                with self._open_lock:
                    self._remove(region_id)
                    del self._leaving[region_id]

    def close(self) -> None:
        with self._open_lock:
            self._closed = True
            for each in filter(None, [*self.regions(), *self._leaving.values()]):
                each.flusher.close()

    def _is_unused(self, region_id: int) -> bool:
        is_known = region_id in self._created or region_id in self._found_at_start
        return not is_known and region_id in self._databases

    def _withdraw(self, region_id: int) -> None:
        with self._catalog_lock:
            self.database_of(region_id)
            self._open.pop(region_id, None)

    def _load(self, region_id: int, pins: FilePins | None = None) -> OpenRegion:
        with self._catalog_lock:
            catalog, database = self.catalog, self.database_of(region_id)
        folder = self._folder / str(region_id)
        if region_id in self._created and not (folder / manifest.FILE_NAME).exists():
            raise damaged(folder / manifest.FILE_NAME, "it is missing")
        quorum = self.quorum_of(region_id)
        region = RegionStore(
            self._disk, folder, catalog, database.precision, self.clock, quorum, pins
        )
        found = OpenRegion(region, Flusher(self._disk, region, self._on_removed))
        try:
            self._created.add(region_id, catalog.regions)
            region.log.settle()
            with self._catalog_lock:
                self.database_of(region_id)
                region.follow(self.catalog)
                self._open[region_id] = found
        except Exception:
            region.log.close()
            raise
        return found

    def _remove(self, region_id: int) -> None:
        folder = self._folder / str(region_id)
        if folder.exists():
            self._on_removed(folder)
            self._disk.remove(folder)
        self._found_at_start.discard(region_id)
        if region_id in self.catalog.regions:  # It may come back, and would be taken for lost.
            self._disk.sync_folder(self._folder)
            self._created.remove(region_id)

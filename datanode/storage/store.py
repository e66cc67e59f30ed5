"""A datanode's regions, kept in step with the catalog."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from common.catalog import Catalog, Database
from common.disk import Disk
from common.ranges import Ranges
from common.records import damaged
from common.rpc import StaleCatalogError
from common.telemetry import log
from datanode.storage import manifest
from datanode.storage.flushing import Flusher
from datanode.storage.recovery import was_dropped
from datanode.storage.region import Clock, Region
from datanode.storage.roster import Roster
from datanode.storage.snapshots import Snapshot
from kalends.errors import UnavailableError
from kalends.v1.datanode_pb2 import TableVersion


def wall_clock_ms() -> int:
    return time.time_ns() // 1_000_000


@dataclass(frozen=True, eq=False)
class OpenRegion:
    region: Region
    flusher: Flusher


class Store:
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
        self._disk = disk
        self._folder = data_dir / "regions"
        self._roster = Roster(disk, data_dir / "roster")
        self._node_name = node_name
        self._on_removed = on_removed
        self._databases: dict[int, Database] = {}
        """Of the regions that this node serves, by region id."""
        self._open: dict[int, OpenRegion] = {}
        self._found_at_start: set[int] = set()
        self._dropped: list[OpenRegion] = []
        self._closed = False
        self._following = threading.Lock()
        # Apart from `_following`, so that a long recovery holds up no heartbeat.
        self._opening = threading.Lock()

    def follow(self, catalog: Catalog) -> None:
        """Acts on this catalog from now on, having finished all that an older one allowed."""
        with self._following:
            if catalog.version <= self.catalog.version:
                return
            self._databases = {
                region.id: database
                for database in catalog.databases.values()
                for region in database.regions
                if region.primary == self._node_name
            }
            for region_id, each in list(self._open.items()):
                each.region.follow(catalog)
                if region_id not in self._databases:
                    self._dropped.append(self._open.pop(region_id))
            self.catalog = catalog

    def recover(self) -> None:
        """Opens every region on disk. One that is damaged fails its own requests, and no others."""
        self._disk.make_folder(self._folder)
        self._roster.load()
        catalog = self.catalog
        known = _regions_in(catalog)
        for folder in [path for path in self._folder.iterdir() if path.name.isdigit()]:
            try:
                if int(folder.name) in known:
                    self._found_at_start.add(int(folder.name))
                    self.open(int(folder.name))
                elif was_dropped(folder, catalog):
                    self._disk.remove(folder)
            except Exception as error:
                log.error("a region cannot be opened", folder=str(folder), exc_info=error)

    def find(self, region_id: int) -> OpenRegion | None:
        """None for a region that was never written to, so that reading it needs no disk space."""
        unused = region_id not in self._roster and region_id not in self._found_at_start
        return None if unused and region_id in self._databases else self.open(region_id)

    def snapshots(
        self, region_id: int, tables: Sequence[TableVersion], ranges: Ranges
    ) -> AbstractContextManager[list[Snapshot]]:
        if found := self.find(region_id):
            return found.region.snapshots(tables, ranges)
        return nullcontext([Snapshot() for _ in tables])

    def open(self, region_id: int) -> OpenRegion:
        """Creates the region if it is new."""
        if found := self._open.get(region_id):
            return found
        with self._opening:
            if self._closed:
                raise UnavailableError("The datanode is stopping. Try again.")
            with self._following:
                catalog, database = self.catalog, self._databases.get(region_id)
                if found := self._open.get(region_id):
                    return found
            if database is None:
                raise StaleCatalogError(f"{self._node_name} has no region {region_id}. Try again.")
            folder = self._folder / str(region_id)
            if region_id in self._roster and not (folder / manifest.FILE_NAME).exists():
                raise damaged(folder / manifest.FILE_NAME, "it is missing")
            region = Region(self._disk, folder, catalog, database.precision, self.clock)
            try:
                self._roster.add(region_id, _regions_in(catalog))
            except Exception:
                region.log.close()
                raise
            found = OpenRegion(region, Flusher(self._disk, region, self._on_removed))
            with self._following:
                region.follow(self.catalog)
                if region_id in self._databases:
                    self._open[region_id] = found
                else:
                    self._dropped.append(found)
            return found

    def relative(self, path: Path) -> str:
        """Its place within the node's data directory."""
        return path.relative_to(self._folder.parent).as_posix()

    def regions(self) -> list[OpenRegion]:
        return list(self._open.values())

    def remove_dropped(self) -> None:
        """Removes the folders of dropped regions, once no scan reads them."""
        for each in list(self._dropped):
            each.flusher.close()
            if each.region.pins.is_idle:
                self._on_removed(each.region.folder)
                self._disk.remove(each.region.folder)
                self._dropped.remove(each)

    def close(self) -> None:
        with self._opening:
            self._closed = True
            for each in [*self.regions(), *self._dropped]:
                each.flusher.close()


def _regions_in(catalog: Catalog) -> set[int]:
    return {region.id for database in catalog.databases.values() for region in database.regions}

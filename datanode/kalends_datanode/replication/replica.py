"""This node's copy of one region: it takes the role that the core gives it, and does as told.

Whatever is slow is a job on its own thread, so that it holds up no other region. A replica has one
job at a time, and meanwhile neither leads nor takes records.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import assert_never

from kalends.errors import (
    AlreadyExistsError,
    Error,
    IncompatibleError,
    LimitError,
    NotFoundError,
    UnavailableError,
)
from kalends.v1.replication_pb2 import Image
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.catalog.catalog import Region as Placed
from kalends_common.files.disk import Disk
from kalends_common.logs import log, presentable
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.replication.backup import Copy, Cut, Protest, Refuse, Take
from kalends_datanode.replication.copying import Copier
from kalends_datanode.replication.leading import Leading
from kalends_datanode.replication.messages import Receipt, Shipment, Standing
from kalends_datanode.replication.shared import Shared, now_ms
from kalends_datanode.storage import images, logged_rows
from kalends_datanode.storage.lineage import Position
from kalends_datanode.storage.log import Log
from kalends_datanode.storage.region import Region
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.upkeep import Upkeep

_FIRST_PAUSE_MS, _MAX_PAUSE_MS = 250, 30_000


class Replica:
    def __init__(
        self, region_id: int, shared: Shared, disk: Disk, store: Store, upkeep: Upkeep
    ) -> None:
        self.leading = Leading(region_id, shared, self.log, self.take_role)
        self._id = region_id
        self._shared, self._core = shared, shared.core
        self._store, self._upkeep = store, upkeep
        self._copier = Copier(region_id, shared, disk, store)
        self._lock = threading.Lock()
        self._job: Standing | None = None
        """What to answer while it runs."""
        self._has_led = False
        self._pause_ms = self._paused_until_ms = 0

    def log(self) -> Log | None:
        found = self._store.opened(self._id)
        return None if found is None else found.region.log

    def take_role(self) -> None:
        """Call this when the core's role for the region has changed."""
        with self._lock:
            with self._shared.lock:
                role = self._core.primaries.get(self._id)
                is_held = role is not None or self._id in self._core.backups
                if role is not None and role is self.leading.primary:
                    return
                self.leading.primary = None
                self.leading.changed.notify_all()
            self._pause_ms = self._paused_until_ms = 0
            if self._job is not None:
                self._copier.cancel()
            elif role is not None:
                self._lead()
            elif self._has_led:
                self._has_led = False
                if is_held and self.log() is not None:
                    # A primary numbers series ahead of its log, and its writers hold on to it.
                    self._start(Standing.BUSY, partial(self._store.reopen, self._id))

    def accept(self, shipment: Shipment, payloads: Sequence[bytes]) -> Receipt:
        with self._lock:
            if self._job is not None or now_ms() < self._paused_until_ms:
                return Receipt(self._job or Standing.LACKING)
            if self._has_led or self._id not in self._core.backups:
                return Receipt(Standing.BUSY)
            try:
                return self._accept(shipment, payloads)
            except LimitError:
                return Receipt(Standing.FULL)
            except Exception as error:
                self._fail(error)
                return Receipt(Standing.BUSY)

    def restore(self, epoch: int, install: Callable[[], None]) -> None:
        """Gives a primary that has no records those that `install` brings, to commit as its own."""
        with self._lock:
            with self._shared.lock:
                role, self.leading.primary = self.leading.primary, None
            try:
                if role is None or role.is_deposed or role.region.epoch != epoch:
                    raise StaleCatalogError(f"Region {self._id} has a new primary. Try again.")
                if self._position().end:
                    raise AlreadyExistsError(
                        f"Region {self._id} has been written to. Restore into an empty cluster."
                    )
                install()
            finally:
                if role is not None:
                    self._lead(is_restored=not role.committed)

    def _lead(self, *, is_restored: bool = False) -> None:
        self._has_led = True
        try:
            position = self._position()
            if found := self.log():
                found.persist(position.end)
        except Exception as error:
            self._fail(error)
            return
        if is_restored or self._store.catalog.restoring:
            # An image says that it is committed, though this cluster's backups may yet lack it.
            position = replace(position, committed=0)
        with self._shared.lock:
            if self._id not in self._core.damaged:
                self.leading.failure = None
            if role := self._core.primaries.get(self._id):
                self._core.open(role, position, now_ms())
                self.leading.primary = role
                self._shared.wake_links()
        with suppress(Error):  # It has been reported.
            self.leading.apply()

    def _position(self) -> Position:
        found = self._store.used_replica(self._id)
        return Position() if found is None else found.region.log.position()

    def _accept(self, shipment: Shipment, payloads: Sequence[bytes]) -> Receipt:
        position = Position() if self._id in self._core.damaged else self._position()
        with self._shared.lock:
            step = self._core.accept(shipment, position)
            backup = self._core.backups.get(self._id)
        if backup is None:
            return Receipt(Standing.BUSY)
        match step:
            case Refuse():
                return Receipt(Standing.BUSY)
            case Cut(offset):
                return self._start(Standing.BUSY, partial(self._store.reopen, self._id, offset))
            case Copy():
                return self._start(Standing.LACKING, partial(self._copy, backup.region))
            case Protest():
                log.error(
                    "a primary has lost committed records",
                    region=self._id,
                    primary=backup.region.primary,
                )
                return Receipt(Standing.AHEAD)
            case Take():
                self.leading.told_everywhere = shipment.everywhere
                fresh = payloads[position.end + 1 - shipment.first :]
                if not self._take(fresh, shipment.committed, backup.region):
                    return Receipt(Standing.BUSY)
                found = self.log()
                return Receipt(
                    Standing.MATCHED, found.synced if found else 0, backup.region.version
                )
            case _:
                assert_never(step)

    def _take(self, payloads: Sequence[bytes], committed: int, placed: Placed) -> bool:
        """Says whether it took them all."""
        found = self._store.replica(self._id) if payloads else self._store.opened(self._id)
        if found is None:
            return True
        region = found.region
        region.log.check_usable()
        region.log.commit(committed)
        try:
            if payloads and not self._upkeep.has_room():
                return False
            return all(self._take_one(region, payload, placed) for payload in payloads)
        finally:
            region.log.persist(region.log.offset)
            region.log.commit(committed)

    def _take_one(self, region: Region, payload: bytes, placed: Placed) -> bool:
        record, catalog = LogRecord.FromString(payload), region.catalog
        if any(part.table.version > catalog.version for part in logged_rows.parts_of(record)):
            return False
        staged = images.staged_files(record, catalog.tables)
        if missing := [file for file in staged if not (region.folder / file.name).exists()]:
            self._start(Standing.BUSY, partial(self._fetch, placed, region, missing))
            return False
        region.accept(record, payload)
        return True

    def _fetch(self, placed: Placed, region: Region, files: Sequence[Image.File]) -> None:
        try:
            self._copier.fetch(placed, region.folder, files)
        except NotFoundError:  # The primary has merged it away.
            self._job = Standing.LACKING
            self._copy(placed)

    def _copy(self, placed: Placed) -> None:
        self._copier.copy(placed)
        with self._shared.lock:
            self._core.damaged.discard(self._id)
            self.leading.failure = None

    def _start(self, standing: Standing, work: Callable[[], None]) -> Receipt:
        def run() -> None:
            pause_ms = 0
            try:
                work()
            except Exception as error:
                cause = presentable(error).message
                log.warning("a replica could not catch up", region=self._id, cause=cause)
                pause_ms = min(max(_FIRST_PAUSE_MS, 2 * self._pause_ms), _MAX_PAUSE_MS)
            with self._lock:
                self._job = None
            self.take_role()
            self._pause_ms, self._paused_until_ms = pause_ms, now_ms() + pause_ms

        self._job = standing
        threading.Thread(target=run, name=f"region-{self._id}", daemon=True).start()
        return Receipt(standing)

    def _fail(self, error: Exception) -> None:
        """A file of a newer format, or an older catalog, is no reason to give up a copy."""
        if isinstance(error, StaleCatalogError):
            return
        if isinstance(error, IncompatibleError | UnavailableError | LimitError):
            self.leading.failure = error
            with self._shared.lock:
                self._core.cannot_write(self._id, now_ms())
                if self._id not in self._core.damaged:
                    self._paused_until_ms = now_ms() + _MAX_PAUSE_MS
        else:
            self.leading.report(error)

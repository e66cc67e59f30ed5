"""This node's copy of one region, which carries out what the `ReplicationCore` decides.

Slow work, such as copying an image, is a job on its own thread, so that it holds up no other
region. A replica has one job at a time, and meanwhile neither acts as primary nor takes records.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, assert_never

from kalends.errors import (
    AlreadyExistsError,
    Error,
    IncompatibleError,
    LimitError,
    NotFoundError,
    UnavailableError,
)
from kalends.v1 import replication_pb2 as pb
from kalends.v1.replication_pb2 import Image
from kalends.v1.storage_pb2 import LogRecord
from kalends_common import rpc
from kalends_common.catalog.catalog import Region
from kalends_common.clock import monotonic_ms
from kalends_common.files.disk import Disk
from kalends_common.logs import log, presentable
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.replication.context import ReplicationContext
from kalends_datanode.replication.protocol.follower import (
    AppendRecords,
    CopyImage,
    RejectAppend,
    ReportLostRecords,
    TruncateLog,
)
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
)
from kalends_datanode.replication.quorum import ReplicatedQuorum
from kalends_datanode.storage import images
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.wal import log_records
from kalends_datanode.storage.wal.epochs import LogPosition
from kalends_datanode.storage.wal.log import RegionLog

_FIRST_PAUSE_MS, _MAX_PAUSE_MS = 250, 30_000


class ImageCopier:
    """Brings files from a region's primary: those that a log record names, or a whole image."""

    def __init__(
        self, region_id: int, context: ReplicationContext, disk: Disk, store: Store
    ) -> None:
        self._id = region_id
        self._context, self._disk, self._store = context, disk, store
        self._call: Any = None

    def fetch(self, region: Region, folder: Path, files: Sequence[pb.Image.File]) -> None:
        """Copies these staged shard files from the primary into the region's folder."""
        for file in files:
            request = pb.ReadStagedFileRequest(region_id=self._id, file=file)
            with self._reading(region, "ReadStagedFile", request) as parts:
                images.receive_file(self._disk, folder / file.name, file, parts)

    def copy(self, region: Region) -> None:
        """Replaces the region with the primary's image.

        The old copy is kept until the new one is whole.
        """
        request = pb.ReadImageRequest(region_id=self._id, epoch=region.epoch)
        with self._context.copying, self._store.incoming(self._id) as folder:
            with self._reading(region, "ReadImage", request) as parts:
                image = images.receive(self._disk, folder, parts)
            self._context.member.catalog_since(image.catalog_version)
            self._store.install(self._id, folder)
        size_bytes = sum(file.size_bytes for file in image.files)
        log.info("copied a region", region=self._id, source=region.primary, bytes=size_bytes)

    def cancel(self) -> None:
        if call := self._call:
            call.cancel()

    @contextmanager
    def _reading(self, region: Region, method: str, request: Any) -> Iterator[Iterator[Any]]:
        with rpc.calling(f"The datanode {region.primary}"):
            self._call = getattr(self._context.stub(region.primary), method)(request)
            try:
                yield self._call
            finally:
                self.cancel()
                self._call = None


class RegionReplica:
    """Carries out on one region's storage what the replication core decides."""

    def __init__(
        self,
        region_id: int,
        context: ReplicationContext,
        disk: Disk,
        store: Store,
        maintenance: Maintenance,
    ) -> None:
        self.quorum = ReplicatedQuorum(region_id, context, self.log, self.take_role)
        self._id = region_id
        self._context, self._core = context, context.core
        self._store, self._maintenance = store, maintenance
        self._copier = ImageCopier(region_id, context, disk, store)
        self._lock = threading.Lock()
        self._job: FollowerStatus | None = None
        """The status to answer the primary with while a background job runs, or else None."""
        self._has_led = False
        self._pause_ms = self._paused_until_ms = 0

    def log(self) -> RegionLog | None:
        """Returns the region's log, or None if the region is not open on this node."""
        found = self._store.opened(self._id)
        return None if found is None else found.region.log

    def take_role(self) -> None:
        """Becomes the region's primary or a follower.

        Call this when the core's role has changed.
        """
        with self._lock:
            with self._context.lock:
                role = self._core.primaries.get(self._id)
                is_held = role is not None or self._id in self._core.followers
                if role is not None and role is self.quorum.primary:
                    return
                self.quorum.primary = None
                self.quorum.changed.notify_all()
            self._pause_ms = self._paused_until_ms = 0
            if self._job is not None:
                self._copier.cancel()
            elif role is not None:
                self._lead()
            elif self._has_led:
                self._has_led = False
                if is_held and self.log() is not None:
                    # A primary numbers series ahead of its log, and its writers hold on to it.
                    self._start(FollowerStatus.BUSY, partial(self._store.reopen, self._id))

    def accept(self, append_request: AppendRequest, payloads: Sequence[bytes]) -> AppendResponse:
        """Handles, on a follower, one append request and the log records that came with it."""
        with self._lock:
            if self._job is not None or monotonic_ms() < self._paused_until_ms:
                return AppendResponse(self._job or FollowerStatus.LACKING)
            if self._has_led or self._id not in self._core.followers:
                return AppendResponse(FollowerStatus.BUSY)
            try:
                return self._accept(append_request, payloads)
            except LimitError:
                return AppendResponse(FollowerStatus.FULL)
            except Exception as error:
                self._fail(error)
                return AppendResponse(FollowerStatus.BUSY)

    def restore(self, epoch: int, install: Callable[[], None]) -> None:
        """Restores a backup into this region, by calling `install` to put its image in place.

        It raises unless this node is the primary of `epoch` and the log is empty. The image's
        records are committed once the followers have them.
        """
        with self._lock:
            with self._context.lock:
                role, self.quorum.primary = self.quorum.primary, None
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
            # An image says that it is committed, though this cluster's followers may yet lack it.
            position = replace(position, committed=0)
        with self._context.lock:
            if self._id not in self._core.damaged:
                self.quorum.failure = None
            if role := self._core.primaries.get(self._id):
                self._core.open(role, position, monotonic_ms())
                self.quorum.primary = role
                self._context.wake_links()
        with suppress(Error):  # It has been reported.
            self.quorum.apply()

    def _position(self) -> LogPosition:
        found = self._store.used_replica(self._id)
        return LogPosition() if found is None else found.region.log.position()

    def _accept(self, append_request: AppendRequest, payloads: Sequence[bytes]) -> AppendResponse:
        position = LogPosition() if self._id in self._core.damaged else self._position()
        with self._context.lock:
            action = self._core.accept(append_request, position)
            follower = self._core.followers.get(self._id)
        if follower is None:
            return AppendResponse(FollowerStatus.BUSY)
        match action:
            case RejectAppend():
                return AppendResponse(FollowerStatus.BUSY)
            case TruncateLog(offset):
                return self._start(
                    FollowerStatus.BUSY, partial(self._store.reopen, self._id, offset)
                )
            case CopyImage():
                return self._start(FollowerStatus.LACKING, partial(self._copy, follower.region))
            case ReportLostRecords():
                log.error(
                    "a primary has lost committed records",
                    region=self._id,
                    primary=follower.region.primary,
                )
                return AppendResponse(FollowerStatus.AHEAD)
            case AppendRecords():
                self.quorum.primary_min_synced = append_request.min_synced
                fresh = payloads[position.end + 1 - append_request.first :]
                if not self._take(fresh, append_request.committed, follower.region):
                    return AppendResponse(FollowerStatus.BUSY)
                found = self.log()
                return AppendResponse(
                    FollowerStatus.MATCHED, found.synced if found else 0, follower.region.version
                )
            case _:
                assert_never(action)

    def _take(self, payloads: Sequence[bytes], committed: int, placed: Region) -> bool:
        """Appends and syncs the primary's records, and says whether it could take them all.

        `committed` is the primary's committed offset, and `placed` is the region in the catalog.
        """
        found = self._store.replica(self._id) if payloads else self._store.opened(self._id)
        if found is None:
            return True
        region = found.region
        region.log.check_usable()
        region.log.commit(committed)
        try:
            if payloads and not self._maintenance.has_room():
                return False
            return all(self._take_one(region, payload, placed) for payload in payloads)
        finally:
            region.log.persist(region.log.offset)
            region.log.commit(committed)

    def _take_one(self, region: RegionStore, payload: bytes, placed: Region) -> bool:
        record, catalog = LogRecord.FromString(payload), region.catalog
        if any(part.table.version > catalog.version for part in log_records.parts_of(record)):
            return False
        staged = images.staged_files(record, catalog.tables)
        if missing := [file for file in staged if not (region.folder / file.name).exists()]:
            self._start(FollowerStatus.BUSY, partial(self._fetch, placed, region, missing))
            return False
        region.accept(record, payload)
        return True

    def _fetch(self, placed: Region, region: RegionStore, files: Sequence[Image.File]) -> None:
        try:
            self._copier.fetch(placed, region.folder, files)
        except NotFoundError:  # The primary has merged it away.
            self._job = FollowerStatus.LACKING
            self._copy(placed)

    def _copy(self, placed: Region) -> None:
        self._copier.copy(placed)
        with self._context.lock:
            self._core.damaged.discard(self._id)
            self.quorum.failure = None

    def _start(self, status: FollowerStatus, work: Callable[[], None]) -> AppendResponse:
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
            self._pause_ms, self._paused_until_ms = pause_ms, monotonic_ms() + pause_ms

        self._job = status
        threading.Thread(target=run, name=f"region-{self._id}", daemon=True).start()
        return AppendResponse(status)

    def _fail(self, error: Exception) -> None:
        """Records an error, and marks the replica as damaged unless its files may be sound.

        They may be if one has a newer format, if the catalog is older than they are, or if the disk
        is full.
        """
        if isinstance(error, StaleCatalogError):
            return
        if isinstance(error, IncompatibleError | UnavailableError | LimitError):
            self.quorum.failure = error
            with self._context.lock:
                self._core.cannot_write(self._id, monotonic_ms())
                if self._id not in self._core.damaged:
                    self._paused_until_ms = monotonic_ms() + _MAX_PAUSE_MS
        else:
            self.quorum.report(error)

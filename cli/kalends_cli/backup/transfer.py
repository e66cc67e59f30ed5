"""Copies a backup between a cluster and a store, through one frontend and a chunk at a time.

Both directions can be run again after a failure, and then copy only what is still lacking.
"""

import itertools
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import TypeVar

from kalends.errors import BusyError, OutcomeUnknownError, UnavailableError
from kalends.login import Login
from kalends.v1.backup_pb2 import BackupPart, BackupRequest, RestoreRegionRequest
from kalends.v1.backup_pb2_grpc import BackupServiceStub
from kalends.v1.replication_pb2 import ImagePart
from kalends_cli.addresses import Address
from kalends_cli.backup.layout import StoredBackup
from kalends_cli.backup.stores import BackupStore, BackupStoreError
from kalends_cli.client import connections
from kalends_cli.terminal import display
from kalends_common import rpc
from kalends_common.files import backups

_T = TypeVar("_T")

_RETRY_PAUSES_S = (1, 3, 6)


class _ByteCount:
    """Counts the bytes that have been copied, and shows the count on a progress bar."""

    def __init__(self, on_progress: Callable[[int], None]) -> None:
        self._on_progress = on_progress
        self.total = 0

    def counting(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        """Yields the chunks, and counts each one once its consumer asks for the next."""
        for data in chunks:
            yield data
            self.total += len(data)
            self._on_progress(self.total)


def with_retries(address: Address, login: Login, work: Callable[[BackupServiceStub], _T]) -> _T:
    """Runs `work` against a frontend, and up to three times more if a failover interrupts it."""
    grpc, pauses_s = str(connections.grpc_address(address, login)), list(_RETRY_PAUSES_S)
    with closing(login.channel(grpc, rpc.CHANNEL_OPTIONS)) as channel:
        while True:
            try:
                with rpc.calling(f"The frontend at {address}"):
                    return work(BackupServiceStub(channel))
            except (UnavailableError, OutcomeUnknownError, BusyError) as error:
                if isinstance(error, BackupStoreError) or not pauses_s:
                    raise
                display.warn(f"Trying again in {pauses_s[0]} s, after: {error.message}")
            time.sleep(pauses_s.pop(0))


def save(store: BackupStore, stub: BackupServiceStub) -> str:
    """Stores a new backup of the cluster, and returns a summary to print.

    Shard files that the store has from earlier backups are not copied again.
    """
    stored = store.sizes(backups.SHARDS)
    call = stub.Backup(BackupRequest(stored=stored))
    try:
        with display.waiting("Taking a cut"):
            backup = StoredBackup.new(store, next(call).contents)
        files = list(backup.files())
        new = {
            (region_id, file.name): file
            for region_id, file in files
            if not backups.is_stored(region_id, file, stored)
        }
        total_bytes = sum(file.size_bytes for file in new.values())
        with display.progress("Backing up", total_bytes) as on_progress:
            copied = _ByteCount(on_progress)
            for (region_id, name), parts in itertools.groupby(call, _region_and_file):
                chunks = copied.counting(part.chunk.data for part in parts)
                backup.put(region_id, new[region_id, name], chunks)
    finally:
        call.cancel()
    backup.seal()
    return (
        f"Made the backup {backup.name} at {store.uri}: copied "
        f"{display.counted(len(new), 'file')} ({display.counted(copied.total, 'byte')}), "
        f"and reused {len(files) - len(new):,}."
    )


def restore(backup: StoredBackup, stub: BackupServiceStub) -> str:
    """Sends the regions of a backup that the cluster lacks, and returns a summary."""
    contents = backup.contents
    with display.waiting("Placing the regions"):
        unfilled = stub.BeginRestore(contents).unfilled_region_ids
    total_bytes = sum(file.size_bytes for id_ in unfilled for file in contents.images[id_].files)
    with display.progress("Restoring", total_bytes) as on_progress:
        copied = _ByteCount(on_progress)
        for region_id in unfilled:
            _send_region(backup, stub, region_id, copied)
    for warning in stub.FinishRestore(contents).warnings:
        display.warn(warning)
    catalog = contents.saved.catalog
    counts = {
        "database": len(catalog.databases),
        "table": len([table for table in catalog.tables if not table.owner_id]),
        "user": len(catalog.users),
    }
    held = ", ".join(display.counted(number, noun) for noun, number in counts.items())
    return (
        f"Restored the backup {backup.name} ({held}): filled "
        f"{display.counted(len(unfilled), 'region')} with {display.counted(copied.total, 'byte')}."
    )


def _region_and_file(part: BackupPart) -> tuple[int, str]:
    return part.chunk.region_id, part.chunk.name


def _send_region(
    backup: StoredBackup, stub: BackupServiceStub, region_id: int, copied: _ByteCount
) -> None:
    """Streams one region's image. If reading the store fails, that failure is the one raised."""
    image, failures = backup.contents.images[region_id], []

    def requests() -> Iterator[RestoreRegionRequest]:
        first = ImagePart(image=image)
        yield RestoreRegionRequest(backup_id=backup.contents.id, region_id=region_id, part=first)
        try:
            for file in image.files:
                for data in copied.counting(backup.get(region_id, file)):
                    chunk = ImagePart.Chunk(name=file.name, data=data)
                    yield RestoreRegionRequest(part=ImagePart(chunk=chunk))
        except Exception as error:  # gRPC would only log it. The image stops short, and is refused.
            failures.append(error)

    try:
        stub.RestoreRegion(requests())
    finally:
        if failures:
            raise failures[0] from None

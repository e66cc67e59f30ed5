"""The frontend that a backup or a restore goes through, and patience with a failover behind it."""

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

_PAUSES_S = (1, 3, 6)


def attempt(address: Address, login: Login, work: Callable[[BackupServiceStub], _T]) -> _T:
    """`work` must take up where it left off, since it may be run four times."""
    grpc, pauses_s = str(connections.grpc_address(address, login)), list(_PAUSES_S)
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


def save(shelf: BackupStore, stub: BackupServiceStub) -> str:
    """Gives a summary."""
    stored, done_bytes = shelf.sizes(backups.SHARDS), 0

    def counted(parts: Iterable[BackupPart]) -> Iterator[bytes]:
        nonlocal done_bytes
        for part in parts:
            yield (data := part.chunk.data)
            show(done_bytes := done_bytes + len(data))

    call = stub.Backup(BackupRequest(stored=stored))
    try:
        with display.waiting("Taking a cut"):
            backup = StoredBackup.new(shelf, next(call).contents)
        files = list(backup.files())
        new = {(id_, f.name): f for id_, f in files if not backups.is_stored(id_, f, stored)}
        with display.progress("Backing up", sum(f.size_bytes for f in new.values())) as show:
            for key, parts in itertools.groupby(call, lambda p: (p.chunk.region_id, p.chunk.name)):
                backup.put(key[0], new[key], counted(parts))
    finally:
        call.cancel()
    backup.seal()
    return (
        f"Made the backup {backup.name} at {shelf.uri}: copied "
        f"{display.counted(len(new), 'file')} ({display.counted(done_bytes, 'byte')}), "
        f"and reused {len(files) - len(new):,}."
    )


def restore(backup: StoredBackup, stub: BackupServiceStub) -> str:
    """Gives a summary."""
    contents, done_bytes = backup.contents, 0

    def count(size_bytes: int) -> None:
        nonlocal done_bytes
        show(done_bytes := done_bytes + size_bytes)

    with display.waiting("Placing the regions"):
        unfilled = stub.BeginRestore(contents).unfilled_region_ids
    total_bytes = sum(file.size_bytes for id_ in unfilled for file in contents.images[id_].files)
    with display.progress("Restoring", total_bytes) as show:
        for region_id in unfilled:
            _fill(backup, stub, region_id, count)
    for warning in stub.FinishRestore(contents).warnings:
        display.warn(warning)
    catalog = contents.saved.catalog
    counts = {
        "database": len(catalog.databases),
        "table": sum(not table.owner_id for table in catalog.tables),
        "user": len(catalog.users),
    }
    held = ", ".join(display.counted(number, noun) for noun, number in counts.items())
    return (
        f"Restored the backup {backup.name} ({held}): filled "
        f"{display.counted(len(unfilled), 'region')} with {display.counted(done_bytes, 'byte')}."
    )


def _fill(
    backup: StoredBackup, stub: BackupServiceStub, region_id: int, count: Callable[[int], None]
) -> None:
    image, failures = backup.contents.images[region_id], []

    def requests() -> Iterator[RestoreRegionRequest]:
        first = ImagePart(image=image)
        yield RestoreRegionRequest(backup_id=backup.contents.id, region_id=region_id, part=first)
        try:
            for file in image.files:
                for data in backup.get(region_id, file):
                    chunk = ImagePart.Chunk(name=file.name, data=data)
                    yield RestoreRegionRequest(part=ImagePart(chunk=chunk))
                    count(len(data))
        except Exception as error:  # gRPC would only log it. The image stops short, and is refused.
            failures.append(error)

    try:
        stub.RestoreRegion(requests())
    finally:
        if failures:
            raise failures[0] from None

"""Stores what a frontend streams, one chunk at a time, and then the index."""

import itertools
from collections.abc import Iterable, Iterator

from kalends.v1.backup_pb2 import BackupPart, BackupRequest
from kalends.v1.backup_pb2_grpc import BackupServiceStub
from kalends_cli import terminal
from kalends_cli.backup.layout import Backup
from kalends_cli.backup.shelf import Shelf
from kalends_common.files import backups


def save(shelf: Shelf, stub: BackupServiceStub) -> str:
    """Gives a summary."""
    stored, done_bytes = shelf.sizes(backups.SHARDS), 0

    def counted(parts: Iterable[BackupPart]) -> Iterator[bytes]:
        nonlocal done_bytes
        for part in parts:
            yield (data := part.chunk.data)
            show(done_bytes := done_bytes + len(data))

    call = stub.Backup(BackupRequest(stored=stored))
    try:
        with terminal.waiting("Taking a cut"):
            backup = Backup.new(shelf, next(call).contents)
        files = list(backup.files())
        new = {(id_, f.name): f for id_, f in files if not backups.is_stored(id_, f, stored)}
        with terminal.progress("Backing up", sum(f.size_bytes for f in new.values())) as show:
            for key, parts in itertools.groupby(call, lambda p: (p.chunk.region_id, p.chunk.name)):
                backup.put(key[0], new[key], counted(parts))
    finally:
        call.cancel()
    backup.seal()
    return (
        f"Made the backup {backup.name} at {shelf.uri}: copied "
        f"{terminal.counted(len(new), 'file')} ({terminal.counted(done_bytes, 'byte')}), "
        f"and reused {len(files) - len(new):,}."
    )

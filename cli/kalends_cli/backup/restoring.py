"""Sends a backup to a frontend, region by region. A second run sends only what is lacking."""

from collections.abc import Callable, Iterator

from kalends.v1.backup_pb2 import RestoreRegionRequest
from kalends.v1.backup_pb2_grpc import BackupServiceStub
from kalends.v1.replication_pb2 import ImagePart
from kalends_cli import terminal
from kalends_cli.backup.layout import Backup


def restore(backup: Backup, stub: BackupServiceStub) -> str:
    """Gives a summary."""
    contents, done_bytes = backup.contents, 0

    def count(size_bytes: int) -> None:
        nonlocal done_bytes
        show(done_bytes := done_bytes + size_bytes)

    with terminal.waiting("Placing the regions"):
        unfilled = stub.BeginRestore(contents).unfilled_region_ids
    total_bytes = sum(file.size_bytes for id_ in unfilled for file in contents.images[id_].files)
    with terminal.progress("Restoring", total_bytes) as show:
        for region_id in unfilled:
            _fill(backup, stub, region_id, count)
    for warning in stub.FinishRestore(contents).warnings:
        terminal.warn(warning)
    catalog = contents.saved.catalog
    counts = {
        "database": len(catalog.databases),
        "table": sum(not table.owner_id for table in catalog.tables),
        "user": len(catalog.users),
    }
    held = ", ".join(terminal.counted(number, noun) for noun, number in counts.items())
    return (
        f"Restored the backup {backup.name} ({held}): filled "
        f"{terminal.counted(len(unfilled), 'region')} with {terminal.counted(done_bytes, 'byte')}."
    )


def _fill(
    backup: Backup, stub: BackupServiceStub, region_id: int, count: Callable[[int], None]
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

"""CutService: images of this node's regions, whose derived tables are as they were a moment before.

In that moment the caller hears that every other datanode holds its commits too.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack

import grpc

from kalends.v1 import backup_pb2 as pb
from kalends.v1.backup_pb2_grpc import CutServiceServicer
from kalends_common.files import backups
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.derived.commit_lock import CommitLock
from kalends_datanode.replication.driver import ReplicationDriver
from kalends_datanode.storage import images
from kalends_datanode.storage.store import Store


class CutService(CutServiceServicer):
    def __init__(
        self,
        store: Store,
        replication: ReplicationDriver,
        turnstile: CommitLock,
        catch_up: Callable[[int], None],
    ) -> None:
        self._store, self._replication = store, replication
        self._turnstile, self._catch_up = turnstile, catch_up

    def Cut(
        self, requests: Iterator[pb.CutRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.BackupPart]:
        if (request := next(requests, None)) is None:
            return
        self._catch_up(request.catalog_version)
        contents, taken = pb.BackupContents(), []
        with self._store.reporting_damage(), ExitStack() as held:
            with self._turnstile.held():
                terms = [self._term(region_id) for region_id in request.region_ids]
                yield pb.BackupPart()
                if next(requests, None) is None:
                    return
                for region_id in request.region_ids:
                    if found := self._store.find(region_id):
                        pinned = held.enter_context(ExitStack())
                        offset, sources = pinned.enter_context(
                            images.open_image(found, whole=False)
                        )
                        image = contents.images[region_id]
                        image.offset, image.catalog_version = offset, found.region.catalog.version
                        image.files.extend(source.file for source in sources)
                        taken.append((region_id, sources, pinned))
                # Another primary would have held no commit back.
                if terms != [self._term(region_id) for region_id in request.region_ids]:
                    raise StaleCatalogError("A region failed over during the cut. Try again.")
            yield pb.BackupPart(contents=contents)
            for region_id, sources, pinned in taken:
                with pinned:
                    for source in sources:
                        if not backups.is_stored(region_id, source.file, request.stored):
                            yield from _parts(region_id, source)

    def _term(self, region_id: int) -> object:
        """What stays the same for as long as this node leads the region."""
        leading = self._replication.replica(region_id).leading
        leading.admit(to_write=False)
        return leading.primary


def _parts(region_id: int, source: images.ImageFile) -> Iterator[pb.BackupPart]:
    for data in source.read():
        chunk = pb.BackupPart.Chunk(region_id=region_id, name=source.file.name, data=data)
        yield pb.BackupPart(chunk=chunk)

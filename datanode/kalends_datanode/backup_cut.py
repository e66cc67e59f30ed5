"""CutService: this node's share of a backup, as images of the regions whose primary it is.

A *cut* is a set of images in which derived tables agree with one another. Each datanode pauses
commits to derived tables and tells the frontend so. Once all have, the frontend sends each a second
message, on which it takes its images.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from typing import NamedTuple

import grpc

from kalends.v1 import backup_pb2 as pb
from kalends.v1.backup_pb2_grpc import CutServiceServicer
from kalends_common.files import backups
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.derived.commit_lock import CommitLock
from kalends_datanode.replication.driver import ReplicationDriver
from kalends_datanode.storage import images
from kalends_datanode.storage.store import Store


class _PinnedImage(NamedTuple):
    """The files of one region's image, which stay readable until `pins` is closed."""

    region_id: int
    files: list[images.ImageFile]
    pins: ExitStack


class CutService(CutServiceServicer):
    """Streams the images of this node's regions to the frontend that is taking a backup."""

    def __init__(
        self,
        store: Store,
        replication: ReplicationDriver,
        commit_lock: CommitLock,
        catch_up: Callable[[int], None],
    ) -> None:
        self._store, self._replication = store, replication
        self._commit_lock, self._catch_up = commit_lock, catch_up

    def Cut(
        self, requests: Iterator[pb.CutRequest], context: grpc.ServicerContext
    ) -> Iterator[pb.BackupPart]:
        if (request := next(requests, None)) is None:
            return
        self._catch_up(request.catalog_version)
        contents, taken = pb.BackupContents(), []
        with self._store.reporting_damage(), ExitStack() as held:
            with self._commit_lock.exclusive():
                roles = [self._primary_role(region_id) for region_id in request.region_ids]
                yield pb.BackupPart()
                if next(requests, None) is None:
                    return
                for region_id in request.region_ids:
                    if found := self._store.find(region_id):
                        pinned = held.enter_context(ExitStack())
                        offset, files = pinned.enter_context(images.open_image(found, whole=False))
                        image = contents.images[region_id]
                        image.offset, image.catalog_version = offset, found.region.catalog.version
                        image.files.extend(image_file.file for image_file in files)
                        taken.append(_PinnedImage(region_id, files, pinned))
                # Another primary would have held no commit back.
                if roles != [self._primary_role(region_id) for region_id in request.region_ids]:
                    raise StaleCatalogError("A region failed over during the cut. Try again.")
            yield pb.BackupPart(contents=contents)
            for region_id, files, pinned in taken:
                with pinned:
                    for image_file in files:
                        if not backups.is_stored(region_id, image_file.file, request.stored):
                            yield from _parts(region_id, image_file)

    def _primary_role(self, region_id: int) -> object:
        """Returns an object that stays the same while this node is the region's primary."""
        quorum = self._replication.replica(region_id).quorum
        quorum.admit(to_write=False)
        return quorum.primary


def _parts(region_id: int, image_file: images.ImageFile) -> Iterator[pb.BackupPart]:
    for data in image_file.read():
        chunk = pb.BackupPart.Chunk(region_id=region_id, name=image_file.file.name, data=data)
        yield pb.BackupPart(chunk=chunk)

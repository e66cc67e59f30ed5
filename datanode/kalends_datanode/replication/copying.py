"""Brings files from a region's primary: those that a record names, or a whole image."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from kalends.v1 import replication_pb2 as pb
from kalends_common import rpc
from kalends_common.catalog.catalog import Region
from kalends_common.files.disk import Disk
from kalends_common.logs import log
from kalends_datanode.replication.shared import Shared
from kalends_datanode.storage import images
from kalends_datanode.storage.store import Store


class Copier:
    def __init__(self, region_id: int, shared: Shared, disk: Disk, store: Store) -> None:
        self._id = region_id
        self._shared, self._disk, self._store = shared, disk, store
        self._call: Any = None

    def fetch(self, region: Region, folder: Path, files: Sequence[pb.Image.File]) -> None:
        for file in files:
            request = pb.ReadStagedFileRequest(region_id=self._id, file=file)
            with self._reading(region, "ReadStagedFile", request) as parts:
                images.receive_file(self._disk, folder / file.name, file, parts)

    def copy(self, region: Region) -> None:
        """The old copy is kept until the new one is whole."""
        request = pb.ReadImageRequest(region_id=self._id, epoch=region.epoch)
        with self._shared.copying, self._store.incoming(self._id) as folder:
            with self._reading(region, "ReadImage", request) as parts:
                image = images.receive(self._disk, folder, parts)
            self._shared.member.catalog_since(image.catalog_version)
            self._store.install(self._id, folder)
        size_bytes = sum(file.size_bytes for file in image.files)
        log.info("copied a region", region=self._id, source=region.primary, bytes=size_bytes)

    def cancel(self) -> None:
        if call := self._call:
            call.cancel()

    @contextmanager
    def _reading(self, region: Region, method: str, request: Any) -> Iterator[Iterator[Any]]:
        with rpc.calling(f"The datanode {region.primary}"):
            self._call = getattr(self._shared.stub(region.primary), method)(request)
            try:
                yield self._call
            finally:
                self.cancel()
                self._call = None

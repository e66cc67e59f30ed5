"""Reads and receives images: the files of a region's folder as they were at one log offset.

An image is read while the region goes on serving. Images catch a follower up, and make up backups.
Each file has a digest, so that both sender and receiver can detect damage.
"""

import hashlib
import itertools
import os
import re
import struct
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from zlib_ng import zlib_ng

from kalends.errors import DataError
from kalends.v1.replication_pb2 import Image, ImagePart
from kalends.v1.storage_pb2 import FileEntry, LogRecord
from kalends_common.calendar import Precision
from kalends_common.catalog.catalog import Catalog
from kalends_common.clock import Clock
from kalends_common.files import records
from kalends_common.files.disk import TEMPORARY_SUFFIX, Bytes, Disk
from kalends_common.limits import MIB
from kalends_datanode.storage.index import series
from kalends_datanode.storage.region import manifest
from kalends_datanode.storage.region.flusher import Flusher
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.shard.reader import BLOCK_BYTES, SUFFIX
from kalends_datanode.storage.store import OpenRegion
from kalends_datanode.storage.wal import log_records
from kalends_datanode.storage.wal.epochs import EpochHistory
from kalends_datanode.storage.wal.log import read_payloads
from kalends_datanode.storage.wal.quorum import LocalQuorum

CHUNK_BYTES = MIB

_NAME = re.compile(r"manifest|[0-9]{1,20}(\.log|/series|/[0-9]{1,20}\.parquet)")
"""Matches the name of every file that an image may hold, so that none can leave its folder."""


class Digest:
    """Computes the size and digest of an image's file. See `Image.File` in replication.proto.

    A shard file's digest follows from the checksums in the manifest, without the file being read.
    """

    def __init__(self) -> None:
        self.size_bytes = 0
        self._checksums: list[int] = []

    def add(self, data: Bytes) -> None:
        rest = memoryview(data)
        while rest:
            used = self.size_bytes % BLOCK_BYTES
            part, rest = rest[: BLOCK_BYTES - used], rest[BLOCK_BYTES - used :]
            self._checksums.append(zlib_ng.crc32(part, self._checksums.pop() if used else 0))
            self.size_bytes += len(part)

    def file(self, name: str) -> Image.File:
        """Returns the `Image.File` with this name, and the size and digest of what was added."""
        return _file(name, self.size_bytes, self._checksums)


@dataclass(frozen=True)
class ImageFile:
    """One file of an image: its name, size and digest, and a function that reads its bytes."""

    file: Image.File
    read: Callable[[], Iterable[bytes]]

    def parts(self) -> Iterator[ImagePart]:
        for data in self.read():
            yield ImagePart(chunk=ImagePart.Chunk(name=self.file.name, data=data))


def read(each: OpenRegion, *, whole: bool) -> Iterator[ImagePart]:
    """Streams a region's image: first the list of its files, and then their bytes.

    It stops at the committed offset, or with `whole` at the end of the log.
    """
    with open_image(each, whole=whole) as (offset, found):
        files, version = [source.file for source in found], each.region.catalog.version
        yield ImagePart(image=Image(offset=offset, files=files, catalog_version=version))
        for source in found:
            yield from source.parts()


def receive(disk: Disk, folder: Path, parts: Iterator[ImagePart]) -> Image:
    """Durably stores a streamed image in an empty folder, and returns the list of its files."""
    first = next(parts, None)
    if first is None or not first.HasField("image"):
        raise DataError("An image must start with the list of its files.")
    missing = {file.name: file for file in first.image.files}
    for name, chunks in itertools.groupby(parts, lambda part: part.chunk.name):
        if name not in missing:
            raise DataError(f"The image does not list {name[:100]!r}, or holds it twice.")
        receive_file(disk, path_of(folder, name), missing.pop(name), chunks)
    if missing:
        raise DataError(f"The image lacks {min(missing)[:100]!r}. Send all of it again.")
    return first.image


def receive_file(disk: Disk, path: Path, listed: Image.File, parts: Iterable[ImagePart]) -> None:
    """Stores one file of an image, which appears only once it is whole, checked and synced."""
    disk.make_folder(path.parent)
    temporary, digest = path.with_name(path.name + TEMPORARY_SUFFIX), Digest()
    disk.remove(temporary)
    try:
        with closing(disk.open(temporary)) as file:
            for part in parts:
                data = part.chunk.data
                digest.add(data)
                if digest.size_bytes > listed.size_bytes:
                    break
                file.append(data)
            file.sync()
        if digest.file(listed.name) != listed:
            raise DataError(f"The image's {listed.name} does not match its digest. Send it again.")
        disk.rename(temporary, path)
    finally:
        disk.remove(temporary)
    disk.sync_folder(path.parent)


def path_of(folder: Path, name: str) -> Path:
    """Returns the path in a folder of an image's file, and refuses a name that no region has."""
    if not _NAME.fullmatch(name):
        raise DataError(f"{name[:100]!r} is not the name of any file that a region has.")
    return folder / name


def staged_files(record: LogRecord, table_ids: Container[int]) -> list[Image.File]:
    """Lists the shard files that a commit's log record names in place of holding their rows.

    Only files of the tables with these ids are listed.
    """
    return _staged_files(log_records.parts_of(record), table_ids)


def _staged_files(parts: Iterable[LogRecord], table_ids: Container[int]) -> list[Image.File]:
    staged = log_records.staged_files(parts)
    return [_shard_file(table_id, entry) for table_id, entry in staged if table_id in table_ids]


def immutable_file(folder: Path, listed: Image.File) -> ImageFile:
    """Returns a reader of a file that never changes. The file must be pinned while it is read."""

    def chunks() -> Iterator[bytes]:
        path, digest = path_of(folder, listed.name), Digest()
        if not path.exists():
            raise records.damaged(path, "it is missing")
        with path.open("rb") as file:
            while data := file.read(CHUNK_BYTES):
                digest.add(data)
                yield data
        if digest.file(listed.name) != listed:
            raise records.damaged(path, "it fails its checksums")

    return ImageFile(listed, chunks)


@contextmanager
def open_image(each: OpenRegion, *, whole: bool) -> Iterator[tuple[int, list[ImageFile]]]:
    """Gives the offset and files of a region's image, which can be read during the block.

    The image ends at the committed offset, or with `whole` at the end of the log.
    """
    region, folder = each.region, each.region.folder
    with region.pins.pinned(), ExitStack() as held:
        with each.flusher.paused():
            offset = region.log.offset if whole else region.log.committed
            flushed = manifest.read(folder)
            tables = {table.schema.id: table for table in region.contents()}
            small = {manifest.FILE_NAME: (folder / manifest.FILE_NAME).read_bytes()}
            for id_, table in tables.items():
                small[f"{id_}/{series.FILE_NAME}"] = table.series.read_saved()
            # Once it is open, a flush may trim a log file.
            logs = [
                (file, held.enter_context(_opened(file.path)))
                for file in region.log.files
                if flushed.offset < file.start <= offset + 1
            ]
        files = [_in_memory(name, data) for name, data in small.items() if data]
        shards = [
            _shard_file(table.table.id, entry)
            for table in flushed.tables
            for entry in table.files
            if table.table.id in tables
        ]
        for entry in flushed.tables:
            shards += _staged_files(entry.prepared.parts, tables)
        for file, descriptor in logs:
            bounds, digest = file.bounds_through(offset), Digest()
            for payload in read_payloads(file.path, descriptor, bounds):
                shards += staged_files(LogRecord.FromString(bytes(payload)), tables)
            read = partial(_prefix, descriptor, bounds[-1])
            for data in read():
                digest.add(data)
            files.append(ImageFile(digest.file(file.path.name), read))
        # A share's files are named when it is prepared, and again when it is applied.
        distinct = {file.name: file for file in shards}
        yield offset, [*files, *(immutable_file(folder, file) for file in distinct.values())]


@contextmanager
def _opened(path: Path) -> Iterator[int]:
    if not path.exists():
        raise records.damaged(path, "it is missing")
    with path.open("rb", buffering=0) as file:
        yield file.fileno()


def _prefix(descriptor: int, size_bytes: int) -> Iterator[bytes]:
    for start in range(0, size_bytes, CHUNK_BYTES):
        yield os.pread(descriptor, min(CHUNK_BYTES, size_bytes - start), start)


def _in_memory(name: str, data: bytes) -> ImageFile:
    digest = Digest()
    digest.add(data)
    starts = range(0, len(data), CHUNK_BYTES)
    return ImageFile(digest.file(name), lambda: (data[at : at + CHUNK_BYTES] for at in starts))


def _shard_file(table_id: int, entry: FileEntry) -> Image.File:
    return _file(f"{table_id}/{entry.number}{SUFFIX}", entry.size_bytes, entry.checksums)


def _file(name: str, size_bytes: int, checksums: Sequence[int]) -> Image.File:
    packed = struct.pack(f"<{len(checksums)}I", *checksums)
    digest = hashlib.blake2b(packed, digest_size=16).digest()
    return Image.File(name=name, size_bytes=size_bytes, digest=digest)


def adopt_foreign(
    disk: Disk, folder: Path, catalog: Catalog, precision: Precision, clock: Clock, epoch: int
) -> None:
    """Makes another cluster's image, in `folder`, fit to be a region of this one, for a restore.

    It flushes the image's log, and records every offset as written in `epoch`, since the old epochs
    mean nothing here.
    """
    region = RegionStore(disk, folder, catalog, precision, clock, LocalQuorum())
    flusher = Flusher(disk, region, lambda _: None)
    try:
        flusher.flush()
    finally:
        flusher.close()
    stored = manifest.read(folder)
    stored.catalog_version = catalog.version
    stored.lineage[:] = EpochHistory().with_record(epoch, 1).through(stored.offset).numbers()
    manifest.store(disk, folder, stored)

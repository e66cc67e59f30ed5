"""The objects that make up a backup. Its index is written last, so a backup that has one is whole.

`backups/NAME.index` lists the contents, and `backups/NAME/REGION/` holds the files of this backup
alone. Shard files are under `shards/`, where all backups share them.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Self

from kalends.errors import DataError, Error, NotFoundError
from kalends.v1.backup_pb2 import BackupContents
from kalends.v1.replication_pb2 import Image
from kalends_cli.backup.stores import BackupStore
from kalends_common.catalog.versions import LATEST, ClusterVersion
from kalends_common.files import backups, records
from kalends_datanode.public import Digest, path_of

_FORMAT = records.Format(b"KALBACKP", LATEST)
_INDEX = re.compile(r"backups/([0-9]{6,}-[0-9]{8}T[0-9]{6}Z)\.index")
_ID = re.compile(r"[0-9a-f]{32}")
_SHOWN_NAMES = 5


@dataclass(frozen=True)
class StoredBackup:
    """One backup in a store, named like `000007-20240131T233000Z`, with what its index lists."""

    store: BackupStore
    name: str
    contents: BackupContents

    @classmethod
    def new(cls, store: BackupStore, contents: BackupContents) -> Self:
        """Returns a backup that is not stored yet, numbered one above the store's highest.

        Backups are ordered by that number, not by time, so a wrong clock cannot hide the newest.
        """
        number = 1 + max(map(_number, names(store)), default=0)
        taken = datetime.fromtimestamp(contents.taken_ns // 10**9, UTC)
        return cls(store, f"{number:06}-{taken:%Y%m%dT%H%M%SZ}", contents)

    @classmethod
    def find(cls, store: BackupStore, wanted: str | None) -> Self:
        """Returns the backup with this name, number or id, or the newest if `wanted` is None."""
        known = names(store)
        if not known:
            raise NotFoundError(f"There is no whole backup at {store.uri}. Check the URI.")
        if wanted and _ID.fullmatch(wanted):
            for name in reversed(known):
                with suppress(DataError):  # The damage may be another backup's.
                    backup = cls._read(store, name)
                    if backup.contents.id == wanted:
                        return backup
        found = [name for name in known if wanted is None or wanted in _spellings(name)]
        if not found:
            raise NotFoundError(
                f"There is no backup {wanted} at {store.uri}. "
                f"Name another, such as {', '.join(known[-_SHOWN_NAMES:])}."
            )
        return cls._read(store, found[-1])

    @classmethod
    def _read(cls, store: BackupStore, name: str) -> Self:
        index = _index_name(name)
        try:
            payloads = _FORMAT.decode(Path(index), b"".join(store.get(index)))
        except records.DamagedError:
            payloads = []
        if len(payloads) != 1:
            raise _unusable(store.uri_of(index), "is damaged")
        return cls(store, name, BackupContents.FromString(bytes(payloads[0])))

    def files(self) -> Iterator[tuple[int, Image.File]]:
        """Yields `(region id, file)` for each file of each region's image."""
        for region_id, image in sorted(self.contents.images.items()):
            yield from ((region_id, file) for file in image.files)

    def put(self, region_id: int, file: Image.File, chunks: Iterable[bytes]) -> None:
        """Stores one file of a region, and refuses it if it does not match its digest."""

        def refusal() -> Error:
            return DataError(f"{file.name} of region {region_id} arrived damaged. Back up again.")

        self.store.put(self._object_name(region_id, file), _verified(file, chunks, refusal))

    def seal(self) -> None:
        """Writes the index, which makes the backup whole, once all of its files are stored."""
        self.check_is_complete()
        # A release can restore the backup if it could have joined the cluster.
        version = self.contents.saved.catalog.cluster_version or ClusterVersion.FIRST
        index = replace(_FORMAT, version=version).encode(self.contents.SerializeToString())
        self.store.put(_index_name(self.name), [b"".join(index)])

    def check_is_complete(self) -> None:
        """Raises `DataError` unless the store has every file, at its right size."""
        sizes = self.store.sizes(backups.SHARDS) | self.store.sizes(f"backups/{self.name}")
        for region_id, file in self.files():
            name = self._object_name(region_id, file)
            if name not in sizes:
                raise _unusable(self.store.uri_of(name), "is missing")
            if sizes[name] != file.size_bytes:
                cause = f"has {sizes[name]} bytes, and should have {file.size_bytes}"
                raise _unusable(self.store.uri_of(name), cause)

    def get(self, region_id: int, file: Image.File) -> Iterator[bytes]:
        """Yields one file of a region in chunks, and raises `DataError` if it is damaged."""
        name = self._object_name(region_id, file)
        return _verified(
            file,
            self.store.get(name),
            lambda: _unusable(self.store.uri_of(name), "fails its checksum"),
        )

    def _object_name(self, region_id: int, file: Image.File) -> str:
        own = path_of(Path("backups", self.name, str(region_id)), file.name)
        return backups.shared_name(region_id, file) or own.as_posix()


def names(store: BackupStore) -> list[str]:
    """Returns the names of the whole backups in a store, oldest first."""
    found = filter(None, map(_INDEX.fullmatch, store.sizes("backups", deep=False)))
    return sorted((each[1] for each in found), key=lambda name: (_number(name), name))


def _verified(
    file: Image.File, chunks: Iterable[bytes], refusal: Callable[[], Error]
) -> Iterator[bytes]:
    """Yields a file's chunks, and raises `refusal()` unless they have its size and digest.

    The error comes before the chunk that would complete the file, so a consumer never gets the full
    length of a damaged file.
    """
    digest = Digest()
    for data in chunks:
        digest.add(data)
        if digest.size_bytes >= file.size_bytes and digest.file(file.name) != file:
            raise refusal()
        yield data
    if digest.size_bytes != file.size_bytes:
        raise refusal()


def _number(name: str) -> int:
    return int(name.partition("-")[0])


def _spellings(name: str) -> tuple[str, ...]:
    """Returns what a user may call a backup: its name, or its number with or without zeros."""
    return name, name.partition("-")[0], str(_number(name))


def _index_name(name: str) -> str:
    return f"backups/{name}.index"


def _unusable(uri: str, cause: str) -> DataError:
    return DataError(f"{uri} {cause}. Put a sound copy there, or use another backup.")

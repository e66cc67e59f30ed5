"""The objects of one backup. Its index is written last, so a backup that has one is whole."""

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
    shelf: BackupStore
    name: str
    contents: BackupContents

    @classmethod
    def new(cls, shelf: BackupStore, contents: BackupContents) -> Self:
        """Numbered, so that the newest is known whatever clocks have done."""
        number = 1 + max(map(_number, names(shelf)), default=0)
        taken = datetime.fromtimestamp(contents.taken_ns // 10**9, UTC)
        return cls(shelf, f"{number:06}-{taken:%Y%m%dT%H%M%SZ}", contents)

    @classmethod
    def find(cls, shelf: BackupStore, wanted: str | None) -> Self:
        """By its name, its number or the id that a cluster knows it by, or else the newest."""
        if not (known := names(shelf)):
            raise NotFoundError(f"There is no whole backup at {shelf.uri}. Check the URI.")
        if wanted and _ID.fullmatch(wanted):
            for name in reversed(known):
                with suppress(DataError):  # The damage may be another backup's.
                    if (backup := cls._read(shelf, name)).contents.id == wanted:
                        return backup
        found = [n for n in known if wanted in (None, n, str(_number(n)), n.partition("-")[0])]
        if not found:
            raise NotFoundError(
                f"There is no backup {wanted} at {shelf.uri}. "
                f"Name another, such as {', '.join(known[-_SHOWN_NAMES:])}."
            )
        return cls._read(shelf, found[-1])

    @classmethod
    def _read(cls, shelf: BackupStore, name: str) -> Self:
        index = _index(name)
        try:
            payloads = _FORMAT.decode(Path(index), b"".join(shelf.get(index)))
        except records.DamagedError:
            payloads = []
        if len(payloads) != 1:
            raise _unusable(shelf.place(index), "is damaged")
        return cls(shelf, name, BackupContents.FromString(bytes(payloads[0])))

    def files(self) -> Iterator[tuple[int, Image.File]]:
        for region_id, image in sorted(self.contents.images.items()):
            yield from ((region_id, file) for file in image.files)

    def put(self, region_id: int, file: Image.File, chunks: Iterable[bytes]) -> None:
        def refusal() -> Error:
            return DataError(f"{file.name} of region {region_id} arrived damaged. Back up again.")

        self.shelf.put(self._object(region_id, file), _checked(file, chunks, refusal))

    def seal(self) -> None:
        self.check_is_complete()
        # A release can restore the backup if it could have joined the cluster.
        version = self.contents.saved.catalog.cluster_version or ClusterVersion.FIRST
        index = replace(_FORMAT, version=version).encode(self.contents.SerializeToString())
        self.shelf.put(_index(self.name), [b"".join(index)])

    def check_is_complete(self) -> None:
        sizes = self.shelf.sizes(backups.SHARDS) | self.shelf.sizes(f"backups/{self.name}")
        for region_id, file in self.files():
            if (size := sizes.get(name := self._object(region_id, file))) != file.size_bytes:
                cause = f"has {size} bytes, and should have {file.size_bytes}"
                raise _unusable(self.shelf.place(name), "is missing" if size is None else cause)

    def get(self, region_id: int, file: Image.File) -> Iterator[bytes]:
        name = self._object(region_id, file)
        return _checked(
            file,
            self.shelf.get(name),
            lambda: _unusable(self.shelf.place(name), "fails its checksum"),
        )

    def _object(self, region_id: int, file: Image.File) -> str:
        own = path_of(Path("backups", self.name, str(region_id)), file.name)
        return backups.shared_name(region_id, file) or own.as_posix()


def names(shelf: BackupStore) -> list[str]:
    """Of the whole backups, oldest first."""
    found = filter(None, map(_INDEX.fullmatch, shelf.sizes("backups", deep=False)))
    return sorted((each[1] for each in found), key=lambda name: (_number(name), name))


def _checked(
    file: Image.File, chunks: Iterable[bytes], refusal: Callable[[], Error]
) -> Iterator[bytes]:
    """The last chunk comes only if the file is sound, so a damaged one is never passed on whole."""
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


def _index(name: str) -> str:
    return f"backups/{name}.index"


def _unusable(place: str, cause: str) -> DataError:
    return DataError(f"{place} {cause}. Put a sound copy there, or use another backup.")

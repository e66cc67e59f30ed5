"""Files of checksummed records: the frame around every log, manifest and snapshot.

    file   = magic (8 bytes) | version (u32) | crc32 of those 12 bytes (u32) | record*
    record = length (u64) | crc32 of length (u32) | payload | crc32 of payload (u32)

Integers are little-endian. A crash while appending leaves a file that stops short, ends in zeros,
or has sectors of zeros among the records of its last sync; that is a torn tail. Any other mismatch
is damage, and is an error that names the file.
"""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from zlib_ng import zlib_ng

from kalends.errors import IncompatibleError, InternalError
from kalends_common.files.disk import AppendFile, Bytes, Disk
from kalends_common.logs import log

_HEADER = struct.Struct("<8sI")
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")

HEADER_BYTES = _HEADER.size + _CHECKSUM.size
FRAME_BYTES = _LENGTH.size + 2 * _CHECKSUM.size
"""The bytes that a record takes besides its payload."""
_PREFIX_BYTES = _LENGTH.size + _CHECKSUM.size
_SECTOR_BYTES = 512
_SEARCH_BYTES = 1 << 20


class DamagedError(InternalError):
    """A stored file does not hold what was written to it."""

    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


def damaged(path: Path, cause: str) -> DamagedError:
    return DamagedError(f"The file {path} is damaged: {cause}. Restore it from a copy.", path)


def frame(payload: Bytes) -> bytes:
    """Returns the record that holds a payload."""
    length = _LENGTH.pack(len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def unframe(path: Path, framed: memoryview) -> memoryview:
    """Returns the payload of one whole record. `path` names its file if it is damaged."""
    payload = _checked(framed, _PREFIX_BYTES, max(0, len(framed) - FRAME_BYTES))
    if payload is None:
        raise damaged(path, "a record fails its checksum")
    return payload


@dataclass(frozen=True)
class Format:
    """A kind of stored file: its magic bytes, and the version that this release writes.

    Files of older versions are read too, and a newer one is refused.
    """

    magic: bytes
    version: int

    def write(self, disk: Disk, path: Path, *payloads: Bytes) -> None:
        """Atomically and durably makes `path` a file of just these records."""
        disk.replace(path, *self.encode(*payloads))

    def encode(self, *payloads: Bytes) -> list[bytes]:
        """Returns the pieces of a file of these records: its header, and then each record."""
        header = _HEADER.pack(self.magic, self.version)
        return [header + _checksum(header), *map(frame, payloads)]

    def read(self, path: Path) -> list[memoryview]:
        """Returns the payloads of a file that `write` made.

        Such a file is written atomically, so even an incomplete last record raises `DamagedError`.
        """
        return self.decode(path, path.read_bytes())

    def decode(self, path: Path, data: bytes) -> list[memoryview]:
        payloads, end = self._parse(path, memoryview(data))
        if not _stops_short(memoryview(data), end):
            raise _mismatch(path, end)
        if end != len(data):
            raise damaged(path, f"it is cut short after byte {end}")
        return payloads

    def read_log(
        self, path: Path, unsynced_before: Callable[[memoryview], int] = lambda _: 0
    ) -> "LogContents":
        """Returns the whole records of a file that is appended to, and any torn tail after them.

        It changes nothing on disk. `unsynced_before` reads, from a payload, how many of the records
        just before it were still waiting for their sync when it was appended. A sector of zeros in
        a record that a later one shows to have been synced is damage, and raises `DamagedError`.
        """
        data = memoryview(path.read_bytes())
        payloads, end = self._parse(path, data)
        has_hole = not _stops_short(data, end)
        if has_hole and not _has_unwritten_sector(data, end, unsynced_before):
            raise _mismatch(path, end)
        return LogContents(path, payloads, end, data[end:], has_hole)

    def _parse(self, path: Path, data: memoryview) -> tuple[list[memoryview], int]:
        """Returns the payloads before the first record that is not whole, and where they end."""
        header = _checked(data, 0, _HEADER.size)
        if header is None or _HEADER.unpack(header)[0] != self.magic.ljust(8, b"\0"):
            raise damaged(path, "its header is wrong")
        if (version := _HEADER.unpack(header)[1]) > self.version:
            raise IncompatibleError(
                f"The file {path} has format version {version}, and this release reads up to "
                f"{self.version}. Run a newer release."
            )
        return _whole_records(data, HEADER_BYTES)


@dataclass(frozen=True)
class LogContents:
    """A log's whole records, which stop at the byte `end`, and the torn tail after them."""

    path: Path
    payloads: list[memoryview]
    end: int
    tail: memoryview
    has_hole: bool
    """Whether the tail has a sector of zeros with data after it, instead of just stopping short.

    A crash during a sync can cause that, but so can a failing disk, in a record that was
    acknowledged.
    """

    def reopen(self, disk: Disk, *, may_set_aside: bool) -> AppendFile:
        """Cuts off the torn tail, and returns the file to append `frame`s to.

        If the tail `has_hole`, this raises `DamagedError`, unless `may_set_aside`. Then the tail is
        first copied to a `.torn` file beside the log.
        """
        if self.has_hole:
            if not may_set_aside:
                raise _mismatch(self.path, self.end)
            kept = self.path.with_name(f"{self.path.name}.{self.end}.torn")
            disk.replace(kept, self.tail)
            log.error("the end of a log has a hole, and is set aside", kept_in=str(kept))
        elif self.tail:
            log.warning("a torn tail is cut off", path=str(self.path), size_bytes=len(self.tail))
        file = disk.open(self.path)
        file.truncate(self.end)
        # What was just read may never have been synced, and is about to be acted on.
        file.sync()
        return file


def _mismatch(path: Path, position: int) -> DamagedError:
    return damaged(path, f"the record at byte {position} fails its checksum")


def _whole_records(data: memoryview, position: int) -> tuple[list[memoryview], int]:
    payloads: list[memoryview] = []
    while (size := _size_at(data, position)) is not None:
        if (payload := _checked(data, position + _PREFIX_BYTES, size)) is None:
            break
        payloads.append(payload)
        position += FRAME_BYTES + size
    return payloads, position


def _size_at(data: memoryview, position: int) -> int | None:
    """Returns the payload's size for the record here, or None if its length fails its checksum."""
    length = _checked(data, position, _LENGTH.size)
    return None if length is None else _LENGTH.unpack(length)[0]


def _stops_short(data: memoryview, position: int) -> bool:
    """Returns whether the file ends, or turns to zeros for good, before this record is whole."""
    if (size := _size_at(data, position)) is None:
        start, stop = position, position + _LENGTH.size
    else:
        start, stop = position + _PREFIX_BYTES, position + _PREFIX_BYTES + size
    if stop + _CHECKSUM.size > len(data):
        return True
    # The zeros may begin inside the checksum that failed.
    return _checksum(data[start:stop]).startswith(bytes(data[stop:]).rstrip(b"\0"))


def _has_unwritten_sector(
    data: memoryview, position: int, unsynced_before: Callable[[memoryview], int]
) -> bool:
    """Returns whether a crash during a sync can explain the bad record at `position`.

    Until a sync returns, a disk may write a file's sectors in any order. So it can if one of the
    record's sectors is all zeros, and no later record shows that this one had been synced.
    """
    next_sector = position - position % _SECTOR_BYTES + _SECTOR_BYTES
    if (size := _size_at(data, position)) is None:
        parts = [data[position:next_sector]]
        if next_sector < position + _PREFIX_BYTES:
            parts.append(data[next_sector : next_sector + _SECTOR_BYTES])
        return not all(map(any, parts)) and not _ends_in_a_record(data[position:])
    end = position + FRAME_BYTES + size
    starts = range(next_sector, end, _SECTOR_BYTES)
    if all(any(data[start : start + _SECTOR_BYTES]) for start in starts):
        return False
    later, later_end = _whole_records(data, end)
    return _stops_short(data, later_end) and all(
        unsynced_before(payload) >= distance for distance, payload in enumerate(later, 1)
    )


def _ends_in_a_record(data: memoryview) -> bool:
    """Returns whether `data` seems to end in a whole record, wherever that starts.

    It looks at every byte for a length that passes its checksum, and whose record would end just
    where `data` does.
    """
    last = len(data) - FRAME_BYTES
    for first in range(0, last + 1, _SEARCH_BYTES):
        starts = np.arange(first, min(first + _SEARCH_BYTES, last + 1))
        lengths = np.ndarray(len(starts), "<i8", data, first, (1,))
        if any(_size_at(data, int(at)) is not None for at in starts[lengths == last - starts]):
            return True
    return False


def _checksum(data: Bytes) -> bytes:
    return _CHECKSUM.pack(zlib_ng.crc32(data))


def _checked(data: memoryview, start: int, size: int) -> memoryview | None:
    """Returns the `size` bytes at `start`, if the checksum after them is there and right."""
    part = data[start : start + size]
    return part if data[start + size : start + size + _CHECKSUM.size] == _checksum(part) else None

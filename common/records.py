"""Files of checksummed records: the frame around every log, manifest and snapshot.

    file   = magic (8 bytes) | version (u32) | crc32 of those 12 bytes (u32) | record*
    record = length (u64) | crc32 of length (u32) | payload | crc32 of payload (u32)

Integers are little-endian. A crash while appending leaves a file that stops short or ends in
zeros; that is a torn tail. Any other mismatch is damage, and is an error that names the file.
"""

import struct
import zlib
from dataclasses import dataclass
from pathlib import Path

from common.disk import AppendFile, Bytes, Disk
from kalends.errors import IncompatibleError, InternalError

_HEADER = struct.Struct("<8sI")
_LENGTH = struct.Struct("<Q")
_CHECKSUM = struct.Struct("<I")

HEADER_BYTES = _HEADER.size + _CHECKSUM.size
FRAME_BYTES = _LENGTH.size + 2 * _CHECKSUM.size
"""What a record takes besides its payload."""


class DamagedError(InternalError):
    def __init__(self, message: str, path: Path) -> None:
        super().__init__(message)
        self.path = path


def damaged(path: Path, cause: str) -> DamagedError:
    return DamagedError(f"The file {path} is damaged: {cause}. Restore it from a copy.", path)


def frame(payload: Bytes) -> bytes:
    length = _LENGTH.pack(len(payload))
    return b"".join((length, _checksum(length), payload, _checksum(payload)))


def unframe(path: Path, framed: memoryview) -> memoryview:
    """The payload of one whole record, which was read from `path`."""
    payload = _checked(framed, FRAME_BYTES - _CHECKSUM.size, max(0, len(framed) - FRAME_BYTES))
    if payload is None:
        raise damaged(path, "a record fails its checksum")
    return payload


@dataclass(frozen=True)
class Format:
    magic: bytes
    version: int

    def write(self, disk: Disk, path: Path, *payloads: Bytes) -> None:
        """Atomically and durably makes `path` a file of just these records."""
        disk.replace(path, *self.encode(*payloads))

    def encode(self, *payloads: Bytes) -> list[bytes]:
        header = _HEADER.pack(self.magic, self.version)
        return [header + _checksum(header), *map(frame, payloads)]

    def read(self, path: Path) -> list[memoryview]:
        """The records of a file that `write` made whole, where even a torn tail is damage."""
        return self.decode(path, path.read_bytes())

    def decode(self, path: Path, data: bytes) -> list[memoryview]:
        payloads, end = self._parse(path, memoryview(data))
        if end != len(data):
            raise damaged(path, f"it is cut short after byte {end}")
        return payloads

    def recover(self, disk: Disk, path: Path) -> tuple[list[memoryview], AppendFile]:
        """A log's records, and the file to append `frame`s to, with any torn tail cut off."""
        payloads, end = self._parse(path, memoryview(path.read_bytes()))
        file = disk.open(path)
        file.truncate(end)
        # What was just read may never have been synced, and is about to be acted on.
        file.sync()
        return payloads, file

    def _parse(self, path: Path, data: memoryview) -> tuple[list[memoryview], int]:
        header = _checked(data, 0, _HEADER.size)
        if header is None or _HEADER.unpack(header)[0] != self.magic.ljust(8, b"\0"):
            raise damaged(path, "its header is wrong")
        if (version := _HEADER.unpack(header)[1]) > self.version:
            raise IncompatibleError(
                f"The file {path} has format version {version}, and this release reads up to "
                f"{self.version}. Run a newer release."
            )
        payloads: list[memoryview] = []
        position = HEADER_BYTES
        while position < len(data):
            end = position + _LENGTH.size + _CHECKSUM.size
            payload = None
            if (length := _checked(data, position, _LENGTH.size)) is not None:
                (size,) = _LENGTH.unpack(length)
                payload = _checked(data, end, size)
                end += size + _CHECKSUM.size
            if payload is None:
                # The zeros of a torn tail may begin inside the checksum that failed.
                start = position if length is None else position + _LENGTH.size + _CHECKSUM.size
                written = bytes(data[end - _CHECKSUM.size :]).rstrip(b"\0")
                expected = _checksum(data[start : end - _CHECKSUM.size])
                if end <= len(data) and not expected.startswith(written):
                    raise damaged(path, f"the record at byte {position} fails its checksum")
                break
            payloads.append(payload)
            position = end
        return payloads, position


def _checksum(data: Bytes) -> bytes:
    return _CHECKSUM.pack(zlib.crc32(data))


def _checked(data: memoryview, start: int, size: int) -> memoryview | None:
    """The `size` bytes at `start`, if the checksum after them is there and right."""
    part = data[start : start + size]
    return part if data[start + size : start + size + _CHECKSUM.size] == _checksum(part) else None

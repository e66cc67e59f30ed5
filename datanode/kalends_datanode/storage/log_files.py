"""The files of a region's log, and where in them each record is."""

import bisect
import itertools
import os
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kalends_common.files import records

SUFFIX = ".log"
FORMAT = records.Format(b"KALLOG\0\0", 1)


@dataclass(eq=False)
class LogFile:
    folder: Path
    start: int
    """The offset of its first record."""
    bounds: "array[int]" = field(default_factory=lambda: array("Q", [records.HEADER_BYTES]))
    """The byte at which each record starts, and then the file's size."""

    @property
    def path(self) -> Path:
        return self.folder / f"{self.start}{SUFFIX}"

    @property
    def last(self) -> int:
        return self.start + len(self.bounds) - 2

    def note(self, payload_bytes: int) -> None:
        self.bounds.append(self.bounds[-1] + records.FRAME_BYTES + payload_bytes)

    def bounds_through(self, offset: int) -> Sequence[int]:
        return self.bounds[: offset - self.start + 2]

    def read(self, first: int, max_bytes: int) -> list[bytes]:
        """The records from an offset on: at least one, if there is any."""
        low = first - self.start
        high = bisect.bisect_right(self.bounds, self.bounds[low] + max_bytes, low)
        bounds = self.bounds[low : max(high, low + 2)]
        with self.path.open("rb", buffering=0) as file:
            return [bytes(each) for each in payloads(self.path, file.fileno(), bounds)]


def listed(folder: Path) -> list[LogFile]:
    starts = sorted(int(path.stem) for path in folder.glob(f"*{SUFFIX}"))
    return [LogFile(folder, start) for start in starts]


def payloads(path: Path, descriptor: int, bounds: Sequence[int]) -> Iterator[memoryview]:
    for start, stop in itertools.pairwise(bounds):
        yield records.unframe(path, memoryview(os.pread(descriptor, stop - start, start)))

"""Tables kept on disk between the steps of an import, so that memory holds only one at a time."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class SpillFile:
    def __init__(self, scratch: Path) -> None:
        descriptor, name = tempfile.mkstemp(dir=scratch)
        os.close(descriptor)
        self.scratch, self._path = scratch, Path(name)
        self._sizes: list[int] = []
        self.rows = 0
        self.memory_bytes = 0
        """What its tables would take if they were all read."""

    def add(self, table: pa.Table) -> None:
        if not len(table):
            return
        with self._path.open("ab") as file:
            start = file.tell()
            with pa.ipc.new_stream(file, table.schema, options=_COMPRESSED) as writer:
                writer.write(table)
            self._sizes.append(file.tell() - start)
        self.rows += len(table)
        self.memory_bytes += table.nbytes

    def __iter__(self) -> Iterator[pa.Table]:
        with self._path.open("rb") as file:
            for size in self._sizes:
                yield pa.ipc.open_stream(file.read(size), options=_ONE_THREAD).read_all()

    def drain(self) -> Iterator[pa.Table]:
        """The last reading, which gives the disk space back."""
        yield from self
        self._path.unlink()


_T = TypeVar("_T")


def prefetched(items: Iterator[_T]) -> Iterator[_T]:
    """The same items, each made by another thread while the one before it is in use."""
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item

"""What carries data from one step of an import to the next: a file on disk, or a second thread."""

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import pyarrow as pa

_T = TypeVar("_T")

_COMPRESSED = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_ONE_THREAD = pa.ipc.IpcReadOptions(use_threads=False)


class SpillFile:
    """A sequence of Arrow tables kept on disk, so that memory holds only one at a time.

    The tables need not share a schema. Iterating reads them back in order, any number of times.
    """

    def __init__(self, scratch: Path) -> None:
        descriptor, name = tempfile.mkstemp(dir=scratch)
        os.close(descriptor)
        self.scratch, self._path = scratch, Path(name)
        self._sizes: list[int] = []
        self.rows = 0
        self.memory_bytes = 0
        """The memory that the tables would take if they were all read back at once."""

    def add(self, table: pa.Table) -> None:
        """Appends a table to the file, unless the table has no rows."""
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
        """Yields the tables for the last time, and then deletes the file."""
        yield from self
        self._path.unlink()


def prefetched(items: Iterator[_T]) -> Iterator[_T]:
    """Yields the items, while a second thread computes the next one. No item may be None.

    Arrow and NumPy release the GIL, so the producer and the consumer do work at the same time.
    """
    with ThreadPoolExecutor(1) as thread:
        coming = thread.submit(next, items, None)
        while (item := coming.result()) is not None:
            coming = thread.submit(next, items, None)
            yield item

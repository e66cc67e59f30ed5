"""Keeps a query's intermediate rows, so that they can be read more than once."""

import os
import tempfile
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import IO

import pyarrow as pa

from kalends_common.files.disk import room_for


class Spool:
    """Batches that are held in memory up to a size, and past that in a temporary file."""

    def __init__(self, batches: Iterable[pa.RecordBatch], max_memory_bytes: int) -> None:
        self._held: list[pa.RecordBatch] = []
        self._file: IO[bytes] | None = None
        self._offsets = [0]
        """Where each batch starts in the file, and where the last one ends."""
        self.rows = 0
        rest, size = map(self._counted, batches), 0
        for batch in rest:
            self._held.append(batch)
            size += batch.nbytes
            if size > max_memory_bytes:
                self._spill(rest)

    def __iter__(self) -> Iterator[pa.RecordBatch]:
        """Yields every batch. Each iterator has its own position, so several can read at once."""
        yield from self._held
        if self._file is not None:
            for start, end in pairwise(self._offsets):
                data = pa.py_buffer(os.pread(self._file.fileno(), end - start, start))
                yield pa.ipc.read_record_batch(data, self._held[0].schema)

    def _counted(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self.rows += len(batch)
        return batch

    def _spill(self, rest: Iterable[pa.RecordBatch]) -> None:
        # The file has no name, so it goes when this object or the process does.
        with room_for(Path(tempfile.gettempdir()) / "spool"):
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            for batch in rest:
                self._offsets.append(self._offsets[-1] + self._file.write(batch.serialize()))
            self._file.flush()

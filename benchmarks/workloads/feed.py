"""A workload's rows as bodies of requests. They are made once, off the clock, and kept in files."""

import mmap
import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.workloads import Column, Workload, decimal_text, line_protocol
from kalends_common.limits import Limits

_BATCH_ROWS = 1_000_000


class Feed:
    """A workload's rows, encoded for the engines that take lines and for those that take Arrow."""

    def __init__(self, workload: Workload, folder: Path) -> None:
        self.workload, self._folder = workload, folder

    @cached_property
    def lines(self) -> list[memoryview]:
        """The rows as requests of line protocol, in the order of their arrival."""
        workload = self.workload
        heads = [line_protocol.head(workload.table, tags) for tags in workload.series.to_pylist()]
        fields = {name: _spelled(column) for name, column in workload.fields.items()}
        bodies = line_protocol.requests(heads, workload.times_s, fields, workload.arrival)
        return _spool(self._folder / "lines", bodies)

    @cached_property
    def batches(self) -> list[memoryview]:
        """The rows as Arrow streams of whole series, in the order that a column store keeps."""
        return _spool(self._folder / "batches", _batches(self.workload))


def _spelled(column: Column) -> line_protocol.Field:
    amounts = range(int(column.units.max()) + 1)
    texts = [decimal_text(n, column.scale) if column.scale else f"{n}i" for n in amounts]
    return line_protocol.Field(column.units, texts, column.only)


def _batches(workload: Workload) -> Iterator[pa.Buffer]:
    steps = len(workload.times_s)
    cells_per_row = 1 + workload.series.num_columns + len(workload.fields)
    width = max(1, min(_BATCH_ROWS, Limits().max_write_cells // cells_per_row) // steps)
    for first in range(0, len(workload.series), width):
        series = workload.series.slice(first, width)
        owners = np.repeat(np.arange(len(series), dtype=np.int32), steps)
        columns = {
            "time": pa.array(np.tile(workload.times_s, len(series)), pa.timestamp("s", "UTC"))
        }
        for tag in series.column_names:
            columns[tag] = series[tag].combine_chunks().dictionary_encode().take(owners)
        for name, (units, scale, only) in workload.fields.items():
            is_null = None if only is None else ~only[first + owners]
            values = pa.array(units[:, first : first + width].T.ravel(), mask=is_null)
            if scale:
                values = values.cast(pa.decimal128(12, 0)).view(pa.decimal128(12, scale))
            columns[name] = values
        table, sink = pa.table(columns), pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as stream:
            stream.write_table(table)
        yield sink.getvalue()


def _spool(path: Path, bodies: Iterable[bytes]) -> list[memoryview]:
    with path.open("w+b") as file:
        edges = [0, *accumulate(map(file.write, bodies))]
        file.flush()
        # Or the kernel would write it out while an engine is being timed on the same disk.
        os.fsync(file.fileno())
        whole = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
    return [whole[start:end] for start, end in pairwise(edges)]

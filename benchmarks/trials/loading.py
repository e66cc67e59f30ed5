"""Loads Arrow tables through the Python client, for trials that do not measure the write path."""

from collections import deque
from collections.abc import Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import kalends

_WRITERS = 2


def readings(
    series: pa.Table, times_s: NDArray[np.int64], fields: Mapping[str, NDArray[Any] | pa.Array]
) -> pa.Table:
    """Returns a row for each time and series. Fields are flat, by time and then series."""
    tags = pa.concat_tables([series] * len(times_s)).combine_chunks()
    time = pa.array(np.repeat(times_s * 10**9, len(series)), pa.timestamp("ns", "UTC"))
    return pa.table({"time": time, **{name: tags[name] for name in tags.column_names}, **fields})


def load(db: kalends.Connection, table: str, parts: Iterable[pa.Table]) -> None:
    """Writes every part, and returns once the table is compacted."""
    write_all(db, table, parts)
    db.query(f"FLUSH {table}")
    db.query(f"COMPACT {table}")


def write_all(db: kalends.Connection, table: str, parts: Iterable[pa.Table]) -> None:
    """Writes the parts, holding in memory only those that are being written."""
    writes: deque[Future[int]] = deque()
    with ThreadPoolExecutor(_WRITERS) as pool:
        for part in parts:
            if len(writes) == _WRITERS:
                writes.popleft().result()
            writes.append(pool.submit(db.write, table, part))
        for write in writes:
            write.result()

"""Brings the rows that share a key together, by hashing, partitioning and sorting."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_cli.importing.buffers import SpillFile
from kalends_common.columnar.arrays import Mask, Positions, numbers_of
from kalends_common.limits import MIB

Hashes = NDArray[np.uint64]

LINE = "\0line"
"""The name of the column that holds each row's line. No column of a table can have such a name."""
PARTITION_BYTES = 24 * MIB
"""About how much memory one partition of rows, or of hashes, may take."""

_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


def hashes(rows: pa.Table, key: Sequence[str], start: Hashes | None = None) -> Hashes:
    """Returns a hash of each row's `key` columns, which is stable only within one process.

    If the key's first columns have been hashed already, `start` holds those hashes, and `key` names
    the rest.
    """
    mixed = np.zeros(len(rows), np.uint64) if start is None else start
    for name in key:
        mixed = (mixed ^ _hashed(rows[name].combine_chunks())) * _MULTIPLIER
        mixed ^= mixed >> np.uint64(29)
    return mixed


def partitions(spilled: SpillFile, key: Sequence[str]) -> Iterator[pa.Table]:
    """Drains a spill file as tables that fit in memory. All rows of one key are in one table."""
    files = [spilled]
    if spilled.memory_bytes > PARTITION_BYTES:
        count = 1 + spilled.memory_bytes // PARTITION_BYTES
        files = [SpillFile(spilled.scratch) for _ in range(count)]
        for rows in spilled.drain():
            numbers = hashes(rows, key) % np.uint64(count)
            for number in np.unique(numbers).tolist():
                files[number].add(rows.filter(numbers == number))
    return (pa.concat_tables(file.drain()).combine_chunks() for file in files if file.rows)


def sort_by_key(
    columns: Sequence[pa.ChunkedArray], ranks: NDArray[np.int64]
) -> tuple[Positions, Mask]:
    """Sorts rows so that equal values of `columns` are adjacent, and in the order of `ranks`.

    Returns the rows' positions in that order, and which of them have the key of the row before.
    """
    codes = [c.combine_chunks().dictionary_encode("encode").indices.to_numpy() for c in columns]
    order = np.lexsort([ranks, *codes])
    same_key = np.arange(len(order)) > 0
    for code in codes:
        same_key[1:] &= np.diff(code[order]) == 0
    return order, same_key


def _hashed(column: pa.Array) -> Hashes:
    if column.type == pa.int64():
        return numbers_of(column).view(np.uint64)
    encoded = column.dictionary_encode("encode")
    distinct = [hash(str(value)) for value in encoded.dictionary.to_pylist()]
    return np.array(distinct, np.int64).view(np.uint64).take(numbers_of(encoded.indices))

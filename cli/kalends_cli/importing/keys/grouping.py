"""Brings rows with one key together, however many rows there are."""

from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_cli.importing.buffers import SpillFile
from kalends_common.columnar.arrays import Mask, Positions, numbers_of
from kalends_common.limits import MIB

Hashes = NDArray[np.uint64]

LINE = "\0line"
"""The column that holds each row's line. No column of a table can have such a name."""
PART_BYTES = 24 * MIB

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def hashes(rows: pa.Table, key: Sequence[str], start: Hashes | None = None) -> Hashes:
    """Equal for equal keys, within one process. `start` are those of the key's earlier columns."""
    mixed = np.zeros(len(rows), np.uint64) if start is None else start
    for name in key:
        mixed = (mixed ^ _hashed(rows[name].combine_chunks())) * _MIXER
        mixed ^= mixed >> np.uint64(29)
    return mixed


def parts(stash: SpillFile, key: Sequence[str]) -> Iterator[pa.Table]:
    """Drains the stash in parts that fit in memory. All rows of one key are in one part."""
    dealt = [stash]
    if stash.memory_bytes > PART_BYTES:
        dealt = [SpillFile(stash.scratch) for _ in range(1 + stash.memory_bytes // PART_BYTES)]
        for rows in stash.drain():
            numbers = hashes(rows, key) % np.uint64(len(dealt))
            for number in np.unique(numbers).tolist():
                dealt[number].add(rows.filter(numbers == number))
    return (pa.concat_tables(part.drain()).combine_chunks() for part in dealt if part.rows)


def in_order(
    columns: Sequence[pa.ChunkedArray], ranks: NDArray[np.int64]
) -> tuple[Positions, Mask]:
    """The rows by key and then by rank; and which in that order have the key of the one before."""
    codes = [c.combine_chunks().dictionary_encode("encode").indices.to_numpy() for c in columns]
    order = np.lexsort([ranks, *codes])
    follows = np.arange(len(order)) > 0
    for code in codes:
        follows[1:] &= np.diff(code[order]) == 0
    return order, follows


def _hashed(column: pa.Array) -> Hashes:
    if column.type == pa.int64():
        return numbers_of(column).view(np.uint64)
    encoded = column.dictionary_encode("encode")
    distinct = [hash(str(value)) for value in encoded.dictionary.to_pylist()]
    return np.array(distinct, np.int64).view(np.uint64).take(numbers_of(encoded.indices))

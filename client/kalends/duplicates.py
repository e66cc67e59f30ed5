"""Finds rows that disagree under one key when a write is too large for one request.

A frontend does that within a request, and cannot across them.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends.errors import DataError

_MIXER = np.uint64(0x9E3779B97F4A7C15)


def checked(
    pieces: Iterator[pa.Table],
    find_key: Callable[[pa.Schema], Sequence[str]],
    *,
    is_in_memory: bool,
) -> Iterator[pa.Table]:
    """The same pieces. Data that is in memory is checked whole before the first is given.

    A stream may not fit in memory, so each of its pieces is compared with the one before.
    """
    if is_in_memory:
        if len(every := list(pieces)) > 1:
            _check_agree(pa.concat_tables(every), find_key(every[0].schema))
        yield from every
        return
    yield (previous := next(pieces))
    key = None
    for piece in pieces:
        key = find_key(piece.schema) if key is None else key
        _check_agree(pa.concat_tables([previous, piece]), key)
        yield (previous := piece)


def _check_agree(rows: pa.Table, key: Sequence[str]) -> None:
    """Refuses two rows that share a key and give a field different values. NULL gives none."""
    if not key:
        return
    hashes = np.zeros(len(rows), np.uint64)
    for name in key:
        hashes = (hashes + _codes(rows[name]).view(np.uint64)) * _MIXER
    ordered = np.sort(hashes)
    if not len(repeated := ordered[1:][ordered[1:] == ordered[:-1]]):
        return
    suspects = rows.filter(pc.is_in(pa.array(hashes), pa.array(repeated)))
    for field in (name for name in rows.column_names if name not in key):
        given = suspects.select([*key, field]).filter(suspects[field].is_valid())
        if len(given) < 2:
            continue
        codes = np.array([_codes(column) for column in given.columns])
        order = np.lexsort(codes[::-1])
        steps = np.diff(codes[:, order]) != 0
        if len(found := np.flatnonzero(steps[-1] & ~steps[:-1].any(axis=0))):
            raise _refusal(given.take(order[found[0] : found[0] + 2]), key, field)


def _codes(column: pa.ChunkedArray) -> NDArray[np.int64]:
    """For each row a number, which is the same for equal values."""
    if pa.types.is_timestamp(column.type) and not column.null_count:
        numbers = column
    else:
        encoded = pc.dictionary_encode(column, null_encoding="encode")
        numbers = pa.chunked_array([chunk.indices for chunk in encoded.chunks])
    codes: NDArray[np.int64] = numbers.cast(pa.int64()).to_numpy()
    return codes


def _refusal(pair: pa.Table, key: Sequence[str], field: str) -> DataError:
    shown = ", ".join(f"{name} {pair[name][0]}" for name in key)
    return DataError(
        f'Two rows have one key ({shown}), and give "{field}" the values {pair[field][0]} and '
        f"{pair[field][1]}, so one would be lost. To keep both, put what tells them apart in the "
        "key, as a TAG or in a PRIMARY KEY. Otherwise aggregate them, or send the correction in a "
        "later write."
    )

"""Finds rows that share a key and disagree, when a write is too large for one request.

A frontend finds such rows within one request, but cannot compare one request with another.
"""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError


def checked(
    pieces: Iterator[pa.Table],
    find_key: Callable[[pa.Schema], Sequence[str]],
    *,
    is_in_memory: bool,
) -> Iterator[pa.Table]:
    """Yields the pieces of a write, and raises `DataError` before a piece that has a conflict.

    A conflict is two rows that share a key and give a field different values. `find_key` gives the
    names of the table's key columns, for rows of a schema.

    Data that `is_in_memory` is checked whole before the first piece is yielded. A stream may not
    fit in memory, so each of its pieces is compared only with the one before.
    """
    if is_in_memory:
        every = list(pieces)
        if len(every) > 1:
            _check_agree(pa.concat_tables(every), find_key(every[0].schema))
        yield from every
        return
    previous = next(pieces)
    yield previous
    key = None
    for piece in pieces:
        if key is None:
            key = find_key(piece.schema)
        _check_agree(pa.concat_tables([previous, piece]), key)
        yield piece
        previous = piece


def _check_agree(rows: pa.Table, key: Sequence[str]) -> None:
    """Raises `DataError` if two rows share a key and give a field different values.

    A NULL conflicts with no value. An empty `key` means that the table has none.
    """
    if not key:
        return
    suspects = _with_repeated_hash(rows, key)
    for field in rows.column_names:
        if field in key:
            continue
        given = suspects.select([*key, field]).filter(suspects[field].is_valid())
        if len(given) >= 2 and (pair := _first_conflict(given)):
            raise _refusal(given.take(pair), key, field)


def _with_repeated_hash(rows: pa.Table, key: Sequence[str]) -> pa.Table:
    """Returns every row that shares its key with another, and perhaps a few whose hashes collide.

    Repeats are found by sorting a hash of the key. Time is the hash's most significant part, so
    rows that come in order of time are quick to sort.
    """
    radix = 2 * len(rows) + 1  # It is above every code, and odd so that overflow loses no bits.
    hashes = pa.scalar(0, pa.int64())
    for name in sorted(key, key=lambda name: not pa.types.is_timestamp(rows[name].type)):
        hashes = pc.add(pc.multiply(hashes, radix), _codes(rows[name]))
    ordered = hashes.take(pc.sort_indices(hashes))
    repeated = ordered[1:].filter(pc.equal(ordered[1:], ordered[:-1]))
    if not len(repeated):
        return rows.slice(0, 0)
    return rows.filter(pc.is_in(hashes, repeated))


def _first_conflict(rows: pa.Table) -> list[int]:
    """Returns the numbers of two rows that differ in the last column alone, or an empty list."""
    codes = pa.table({str(number): _codes(column) for number, column in enumerate(rows.columns)})
    order = pc.sort_indices(codes, [(name, "ascending") for name in codes.column_names])
    *key, field = codes.take(order).columns
    conflicts = pc.not_equal(field[1:], field[:-1])
    for column in key:
        conflicts = pc.and_(conflicts, pc.equal(column[1:], column[:-1]))
    found = pc.index(conflicts, True).as_py()
    return [] if found < 0 else list(order[found : found + 2].to_pylist())


def _codes(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Returns an integer for each row, which is the same for equal values."""
    if pa.types.is_timestamp(column.type) and not column.null_count:
        return column.cast(pa.int64())
    encoded = pc.dictionary_encode(column, null_encoding="encode")
    indices = pa.chunked_array([chunk.indices for chunk in encoded.chunks], pa.int32())
    return indices.cast(pa.int64())


def _refusal(pair: pa.Table, key: Sequence[str], field: str) -> DataError:
    shown = ", ".join(f"{name} {pair[name][0]}" for name in key)
    return DataError(
        f'Two rows have one key ({shown}), and give "{field}" the values {pair[field][0]} and '
        f"{pair[field][1]}, so one would be lost. To keep both, put what tells them apart in the "
        "key, as a TAG or in a PRIMARY KEY. Otherwise aggregate them, or send the correction in a "
        "later write."
    )

"""Moves between Arrow arrays and NumPy's view of their buffers, with no copy where it can."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends import ipc

Bytes = NDArray[np.uint8]
Mask = NDArray[np.bool_]
"""A truth value for each row."""
Positions = NDArray[np.intp]
"""Indexes into a column."""

_TYPES = {
    np.dtype(name): pa.from_numpy_dtype(np.dtype(name))
    for name in ("i1", "i2", "i4", "i8", "u8", "f8")
}


def wrapped(numbers: NDArray[Any]) -> pa.Array:
    """Returns numbers as an Arrow array, as `pa.array` does but faster.

    A contiguous array is not copied. `pa.array` would first test for many kinds of input, and
    release the GIL.
    """
    buffer = pa.py_buffer(np.ascontiguousarray(numbers))
    return pa.Array.from_buffers(_TYPES[numbers.dtype], len(numbers), [None, buffer], 0)


def offsets_of(texts: pa.Array) -> NDArray[np.int32]:
    """Returns where each value of a string or binary array starts, and where the last ends."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def bytes_of(texts: pa.Array) -> Bytes:
    """Returns the bytes of a string or binary array's values, end to end."""
    if not len(texts):
        return np.empty(0, np.uint8)
    offsets = offsets_of(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def spans(
    data: Bytes, starts: Positions, ends: Positions, order: Positions | None = None
) -> pa.BinaryArray:
    """Returns `data[start:end]` for each span, or for those that `order` lists.

    The spans ascend and do not overlap. They and the gaps between them are read as one array, from
    which the spans are taken.
    """
    if not len(starts):
        return pa.array([], pa.binary())
    edges = np.empty(2 * len(starts), np.int32)
    edges[0::2], edges[1::2] = starts, ends
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(data)]
    spans_and_gaps = pa.Array.from_buffers(pa.binary(), len(edges) - 1, buffers)
    return spans_and_gaps.take(np.arange(0, len(edges), 2) if order is None else 2 * order)


def mask_of(truths: pa.BooleanArray) -> Mask:
    """Returns booleans as a new NumPy mask, in which NULL is False."""
    filled = truths.fill_null(False) if truths.null_count else truths
    mask: Mask = filled.to_numpy(zero_copy_only=False)
    return mask


def nulls_in(values: pa.Array) -> Positions:
    """Returns the positions of the NULLs."""
    if not values.null_count:
        return np.empty(0, np.intp)
    return np.flatnonzero(mask_of(values.is_null()))


def null_unless(values: pa.Array, wanted: pa.BooleanArray | Mask) -> pa.Array:
    """Returns the values, with NULL in place of each one that is not wanted."""
    return pc.if_else(wanted, values, pa.scalar(None, values.type))


def numbers_of(values: pa.Array) -> NDArray[np.int64]:
    """Returns integers as a NumPy array, in which NULL is 0."""
    numbers: NDArray[np.int64] = (values.fill_null(0) if values.null_count else values).to_numpy()
    return numbers


def grouped(numbers: NDArray[np.integer]) -> Iterator[tuple[int, Positions]]:
    """Yields each distinct number, in ascending order, with the positions at which it occurs.

    The numbers must not be negative, and must be small: the work grows with the greatest.
    """
    counts = np.bincount(numbers).tolist()
    order, start = np.argsort(numbers.astype(np.min_scalar_type(len(counts))), kind="stable"), 0
    for number, count in enumerate(counts):
        if count:
            yield number, order[start : start + count]
        start += count


def runs(values: NDArray[np.integer]) -> list[tuple[int, int]]:
    """Returns the start and the exclusive end of each run of equal values."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(pairwise(edges)) if len(values) else []


def as_array(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Returns the column as one array, without a copy if it has only one chunk."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def encode_columns(columns: Mapping[str, pa.Array]) -> bytes:
    """Returns equally long columns as an Arrow IPC stream."""
    return ipc.encode(pa.record_batch(list(columns.values()), names=list(columns)))


def decode_columns(stream: bytes) -> dict[str, pa.Array]:
    """Returns the columns of an Arrow IPC stream, by name."""
    table = ipc.decode(stream)
    return dict(zip(table.column_names, map(as_array, table.columns), strict=True))

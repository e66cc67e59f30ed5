"""Moves between Arrow arrays and NumPy's view of their buffers, with no copy where it can."""

from collections.abc import Mapping
from itertools import pairwise
from typing import Any, TypeVar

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

_Number = TypeVar("_Number", np.int64, np.uint64, np.float64)

_SMALL_BYTES = 16 << 10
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


def values_of(values: pa.Array, dtype: type[_Number]) -> NDArray[_Number]:
    """Returns the buffer of an array of 64-bit values, read as `dtype`."""
    return np.frombuffer(values.buffers()[1], dtype, len(values), 8 * values.offset)


def offsets_of(texts: pa.Array) -> NDArray[np.int32]:
    """Returns where each value of a string or binary array starts, and where the last ends."""
    return np.frombuffer(texts.buffers()[1], np.int32, len(texts) + 1, 4 * texts.offset)


def bytes_of(texts: pa.Array) -> Bytes:
    """Returns the bytes of a string or binary array's values, end to end."""
    if not len(texts):
        return np.empty(0, np.uint8)
    offsets = offsets_of(texts)
    return np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]


def binary_buffers(texts: pa.Array) -> tuple[NDArray[np.int32], Bytes]:
    """Returns the offsets and the data of a string or binary array, as a kernel takes them."""
    if not len(texts):
        return np.zeros(1, np.int32), np.empty(0, np.uint8)
    return offsets_of(texts), np.frombuffer(texts.buffers()[2] or b"", np.uint8)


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


def runs(values: NDArray[np.integer]) -> list[tuple[int, int]]:
    """Returns the start and the exclusive end of each run of equal values."""
    edges = [0, *(np.flatnonzero(values[1:] != values[:-1]) + 1).tolist(), len(values)]
    return list(pairwise(edges)) if len(values) else []


def as_array(column: pa.ChunkedArray | pa.Array) -> pa.Array:
    """Returns the column as one array, without a copy if it has only one chunk."""
    if isinstance(column, pa.Array):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def size_of(batch: pa.RecordBatch) -> int:
    """Returns about how many bytes a batch takes, without the rest of any that it is a slice of."""
    # The size of its buffers is far quicker to learn than the size of the part that it uses.
    whole: int = batch.get_total_buffer_size()
    return whole if whole <= _SMALL_BYTES else batch.nbytes


def decoded(values: pa.Array) -> pa.Array:
    """Returns a dictionary array's values, and any other array as it is."""
    return values.dictionary_decode() if isinstance(values, pa.DictionaryArray) else values


def encode_columns(columns: Mapping[str, pa.Array]) -> bytes:
    """Returns equally long columns as an Arrow IPC stream."""
    return ipc.encode(pa.record_batch(list(columns.values()), names=list(columns)))


def decode_columns(stream: bytes) -> dict[str, pa.Array]:
    """Returns the columns of an Arrow IPC stream, by name."""
    table = ipc.decode(stream)
    return dict(zip(table.column_names, map(as_array, table.columns), strict=True))

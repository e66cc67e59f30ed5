"""Moves Arrow arrays into and out of `kalends_common.kernels.row_text`, which sees only buffers.

Under a NULL a buffer may hold anything, so a column of such buffers goes through `with_nulls_of`.
"""

from typing import TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.columnar.arrays import Bytes, values_of
from kalends_common.kernels import row_text

_Column = TypeVar("_Column", bound=row_text.Column)


def words_of(values: pa.Array) -> NDArray[np.uint64]:
    """Returns the low and the high 64 bits of each decimal or unsigned integer."""
    if pa.types.is_decimal128(values.type):
        return np.frombuffer(values.buffers()[1], np.uint64, 2 * len(values), 16 * values.offset)
    words = np.zeros(2 * len(values), np.uint64)
    words[::2] = values_of(values, np.uint64)
    return words


def booleans(values: pa.BooleanArray, false: bytes, true: bytes) -> row_text.Booleans:
    """Returns a column that writes each value as one of two words."""
    return row_text.Booleans(_bytes(values.buffers()[1]), values.offset, len(values), false, true)


def with_nulls_of(values: pa.Array, column: _Column) -> _Column:
    """Makes a column NULL wherever the array is, and returns it."""
    if values.null_count:
        column.set_validity(_bytes(values.buffers()[0]), values.offset)
    return column


def strings(column: row_text.Column) -> pa.StringArray:
    """Returns the text of each of a column's values. A NULL is an empty string."""
    offsets, text = row_text.cells(column)
    return pa.StringArray.from_buffers(column.rows, pa.py_buffer(offsets), pa.py_buffer(text))


def _bytes(buffer: pa.Buffer | None) -> Bytes:
    return np.frombuffer(buffer or b"", np.uint8)

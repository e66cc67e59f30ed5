"""The form in which a datanode holds a field: its own Arrow type, but for narrow decimals.

A decimal of up to 18 digits is held as the int64 count of its last digit, so that it takes every
fast path that an integer does.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from common.ranges import Mask

_INT64_DIGITS = 18


def is_narrow_decimal(type_: pa.DataType) -> bool:
    return bool(pa.types.is_decimal128(type_) and type_.precision <= _INT64_DIGITS)


def to_stored(values: pa.Array) -> pa.Array:
    if not is_narrow_decimal(values.type):
        return values
    nulls = ~validity(values) if values.null_count else None
    return pa.array(np.ascontiguousarray(decimal_words(values)[:, 0]), mask=nulls)


def from_stored(values: pa.Array, type_: pa.DataType) -> pa.Array:
    if not is_narrow_decimal(type_):
        return values
    return values.view(pa.decimal64(type_.precision, type_.scale)).cast(type_)


def validity(values: pa.Array) -> Mask:
    valid: Mask = values.is_valid().to_numpy(zero_copy_only=False)
    return valid


def decimal_words(values: pa.Array) -> NDArray[np.int64]:
    """For each value, its low and its high 64 bits."""
    words = np.frombuffer(values.buffers()[1], np.int64, 2 * len(values), 16 * values.offset)
    return words.reshape(-1, 2)


def decimals(low: NDArray[Any], high: NDArray[np.int64], type_: pa.DataType) -> pa.Array:
    """The inverse of `decimal_words`."""
    words = np.empty((len(low), 2), dtype=np.int64)
    words[:, 0], words[:, 1] = low, high
    return pa.Array.from_buffers(type_, len(low), [None, pa.py_buffer(words)])

"""Arrow's 128-bit decimals as the 64-bit words that NumPy can compute with."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray


def decimal_words(values: pa.Array) -> NDArray[np.int64]:
    """For each value, its low and its high 64 bits."""
    words = np.frombuffer(values.buffers()[1], np.int64, 2 * len(values), 16 * values.offset)
    return words.reshape(-1, 2)


def decimals(low: NDArray[Any], high: NDArray[np.int64], type_: pa.DataType) -> pa.Array:
    """The inverse of `decimal_words`."""
    words = np.empty((len(low), 2), dtype=np.int64)
    words[:, 0], words[:, 1] = low, high
    return pa.Array.from_buffers(type_, len(low), [None, pa.py_buffer(words)])


def unscaled(values: pa.Array) -> NDArray[np.int64] | None:
    """Each value as a count of its last digit, and NULL as 0. None if one needs both words."""
    words = decimal_words(values)
    if values.null_count:
        words = words * values.is_valid().to_numpy(zero_copy_only=False)[:, None]
    low = np.ascontiguousarray(words[:, 0])
    return low if (words[:, 1] == low >> 63).all() else None

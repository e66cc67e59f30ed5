"""Arrow's 128-bit decimals as the 64-bit words that NumPy can compute with."""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.columnar.arrays import Mask, mask_of

INT64_DIGITS = 18
"""A number of up to this many digits always fits in int64."""

_EXACT_IN_A_DOUBLE = 1 << 53


def decimal_words(values: pa.Array) -> NDArray[np.int64]:
    """Returns a row for each decimal: its low 64 bits, and then its high 64 bits."""
    words = np.frombuffer(values.buffers()[1], np.int64, 2 * len(values), 16 * values.offset)
    return words.reshape(-1, 2)


def decimals(low: NDArray[Any], high: NDArray[np.int64], type_: pa.DataType) -> pa.Array:
    """Returns the decimals with these low and high words. It is the inverse of `decimal_words`."""
    words = np.empty((len(low), 2), dtype=np.int64)
    words[:, 0], words[:, 1] = low, high
    return pa.Array.from_buffers(type_, len(low), [None, pa.py_buffer(words)])


def unscaled(values: pa.Array) -> NDArray[np.int64] | None:
    """Returns each decimal's digits as an integer (1.25 is 125), and NULL as 0.

    Returns None if any of them does not fit in int64.
    """
    words = decimal_words(values)
    if values.null_count:
        words = np.where(mask_of(values.is_valid())[:, None], words, 0)
    low = np.ascontiguousarray(words[:, 0])
    return low if (words[:, 1] == low >> 63).all() else None


def to_integers(values: pa.Array) -> pa.Array | None:
    """Converts decimals of scale 0 to int64. Returns None if one does not fit."""
    counts = unscaled(values)
    return None if counts is None else pa.array(counts, mask=_nulls(values))


def to_doubles(values: pa.Array, scale: int) -> pa.Array | None:
    """Converts decimals of this `scale` to the nearest doubles.

    Returns None if the digits of any, read as an integer, reach 2**53. `values` must not be empty,
    and ten to the `scale` must be exact in a double.
    """
    counts = unscaled(values)
    if counts is None or max(int(counts.max()), -int(counts.min())) >= _EXACT_IN_A_DOUBLE:
        return None
    return pa.array(counts / 10.0**scale, mask=_nulls(values))


def _nulls(values: pa.Array) -> Mask | None:
    return mask_of(values.is_null()) if values.null_count else None

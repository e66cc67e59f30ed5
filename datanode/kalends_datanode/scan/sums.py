"""Exact sums of integers and decimals over consecutive rows.

NumPy wraps silently. So values are summed as they are only when their bounds prove that it cannot
happen, and otherwise as 32-bit limbs, of which 2**31 can be added safely.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends.errors import OutOfRangeError
from kalends_common.catalog.types import MAX_DIGITS
from kalends_common.columnar.decimal_words import decimal_words, decimals, unscaled
from kalends_datanode.storage.runs import Positions

_LIMB_BITS = 32
_LIMB = (1 << _LIMB_BITS) - 1
_LIMIT_HIGH, _LIMIT_LOW = divmod(10**MAX_DIGITS, 1 << 64)


def exact_sums(values: pa.Array, bounds: Positions, type_: pa.DataType) -> pa.Array:
    """From each bound to the next. `values` has no NULL, and has the scale of the decimal type."""
    starts = bounds[:-1]
    low = unscaled(values) if pa.types.is_decimal(values.type) else values.to_numpy()
    if low is None:
        low, high = decimal_words(values).T
        return _limb_sums(low, high, starts, type_)
    if low.itemsize < 8:
        # The narrower the sums, the less memory NumPy moves to make them.
        reach = int((bounds[1:] - starts).max()) << 8 * low.itemsize
        sums = np.add.reduceat(low, starts, dtype=np.int32 if reach <= 1 << 32 else np.int64)
        return decimals(sums, sums >> 8 * sums.itemsize - 1, type_)
    if max(int(low.max()), -int(low.min())) * len(low) >= 1 << 63:
        high = low >> 63 if low.dtype == np.int64 else np.zeros(len(low), np.int64)
        return _limb_sums(low.view(np.int64), high, starts, type_)
    sums = np.add.reduceat(low.view(np.int64), starts)
    return decimals(sums, sums >> 63, type_)


def _limb_sums(
    low: NDArray[np.int64], high: NDArray[np.int64], starts: Positions, type_: pa.DataType
) -> pa.Array:
    limbs: list[NDArray[Any]] = []
    carry: Any = 0
    for limb in (low & _LIMB, (low >> _LIMB_BITS) & _LIMB, high & _LIMB):
        total = np.add.reduceat(limb, starts) + carry
        limbs.append(total & _LIMB)
        carry = total >> _LIMB_BITS
    top = np.add.reduceat(high >> _LIMB_BITS, starts) + carry
    low, high = limbs[0] | limbs[1] << _LIMB_BITS, limbs[2] | top << _LIMB_BITS
    if (high >> _LIMB_BITS != top).any() or not _fits(low.view(np.uint64), high):
        raise OutOfRangeError(
            f"A sum has more than {MAX_DIGITS} digits. CAST its argument to DOUBLE."
        )
    return decimals(low, high, type_)


def _fits(low: NDArray[np.uint64], high: NDArray[np.int64]) -> bool:
    """Whether every 128-bit number is strictly between minus and plus 10**38."""
    below = (high < _LIMIT_HIGH) | ((high == _LIMIT_HIGH) & (low < _LIMIT_LOW))
    above = (high > ~_LIMIT_HIGH) | ((high == ~_LIMIT_HIGH) & (low > (1 << 64) - _LIMIT_LOW))
    return bool((below & above).all())

"""Reads short integers where they lie, a decimal place at a time for all of them.

That is quicker than copying their texts out for `numbers.parse_integers`, its plain twin.
"""

import numpy as np
from numpy.typing import NDArray

from kalends_common.columnar.arrays import Bytes, Positions

# With more places, the twin is as quick.
_MAX_CHARACTERS = 7


def read(text: Bytes, starts: Positions, ends: Positions) -> NDArray[np.int64] | None:
    """None unless each span is short, and is digits after an optional minus sign."""
    lengths = ends - starts
    if (widest := int(lengths.max())) > _MAX_CHARACTERS:
        return None
    is_negative = text.take(starts, mode="clip") == ord("-")
    sign_bytes = is_negative.view(np.uint8)
    digit_counts = lengths.astype(np.uint8) - sign_bytes
    if not digit_counts.all():
        return None
    values, positions = np.zeros(len(starts), np.int32), ends - widest
    for place in reversed(range(widest)):
        digits = text.take(positions, mode="clip") - ord("0")
        digits *= digit_counts > place  # This zeroes what precedes a number, without a branch.
        if digits.max() > 9:
            return None
        values *= 10
        values += digits
        positions += 1
    if is_negative.any():
        values *= 1 - 2 * is_negative.view(np.int8)
    return values.astype(np.int64)

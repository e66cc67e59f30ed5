"""Casts of exact numbers that NumPy can do just as the engine would."""

import numpy as np
import pyarrow as pa

from common.types import BIGINT, DOUBLE, Kind, Type

_EXACT_IN_A_DOUBLE = 1 << 53
_MAX_EXACT_POWER_OF_TEN = 22


def may_convert(source: Type, target: Type) -> bool:
    if source.kind is not Kind.DECIMAL:
        return (source, target) == (BIGINT, DOUBLE)
    return (target == DOUBLE and source.scale <= _MAX_EXACT_POWER_OF_TEN) or (
        target == BIGINT and not source.scale
    )


def converted(values: pa.Array, source: Type, target: Type) -> pa.Array | None:
    """None if a value is so large that the engine must round it, or refuse it."""
    if source == BIGINT:
        return values.cast(pa.float64(), safe=False)
    words = np.frombuffer(values.buffers()[1], np.int64, 2 * len(values), 16 * values.offset)
    low, high = words[0::2], words[1::2]
    nulls = values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None
    fits = high == low >> 63
    if target == DOUBLE:
        fits &= (low < _EXACT_IN_A_DOUBLE) & (low > -_EXACT_IN_A_DOUBLE)
    if not (fits if nulls is None else fits | nulls).all():
        return None
    return pa.array(low / 10.0**source.scale if target == DOUBLE else low.copy(), mask=nulls)

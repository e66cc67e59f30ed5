"""Casts of exact numbers that NumPy can do just as the engine would."""

import pyarrow as pa

from kalends_common.catalog.types import BIGINT, DOUBLE, Kind, Type
from kalends_common.columnar.decimal_words import unscaled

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
    if (counts := unscaled(values)) is None:
        return None
    nulls = values.is_null().to_numpy(zero_copy_only=False) if values.null_count else None
    if target != DOUBLE:
        return pa.array(counts, mask=nulls)
    if max(int(counts.max()), -int(counts.min())) >= _EXACT_IN_A_DOUBLE:
        return None
    return pa.array(counts / 10.0**source.scale, mask=nulls)

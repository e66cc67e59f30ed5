"""The form in which a datanode holds a field: its own Arrow type, but for narrow decimals.

A decimal of up to 18 digits is held as the int64 count of its last digit, so that it takes every
fast path that an integer does.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.columnar.decimal_words import decimal_words
from kalends_common.plan.ranges import Mask

_INT64_DIGITS = 18
_SMALL_TYPES = [np.iinfo(type_) for type_ in (np.int8, np.int16, np.int32)]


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


def shrunk(values: NDArray[np.int64]) -> NDArray[np.signedinteger]:
    """In the smallest type that holds them all."""
    least, greatest = int(values.min()), int(values.max())
    fitting = (each.dtype for each in _SMALL_TYPES if each.min <= least and greatest <= each.max)
    return values.astype(next(fitting, values.dtype), copy=False)


def validity(values: pa.Array) -> Mask:
    valid: Mask = values.is_valid().to_numpy(zero_copy_only=False)
    return valid

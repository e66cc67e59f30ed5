"""Keys of every SQL type as ordinals, which are equal and ordered exactly as SQL's values are.

Nodes exchange ordinals, so this table may never change.

    BIGINT, TIMESTAMP       int64   itself
    BOOLEAN                 int64   0 or 1
    UBIGINT                 int64   less 2**63
    DOUBLE                  int64   the bits of its magnitude, negated if it is negative, so that
                                    -0.0 is 0.0; every NaN is 2**63 - 1, the greatest
    DECIMAL to 18 digits    int64   its digits as a whole number
    a wider DECIMAL         bytes   its digits plus 2**127, in 16 big-endian bytes
    STRING                  bytes   its UTF-8
"""

from typing import TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.catalog.types import Kind, Type
from kalends_common.columnar.decimals import INT64_DIGITS, decimal_words

Ordinal: TypeAlias = int | bytes

MAX_BOUND_BYTES = 256
"""The length to which a string is cut to serve as a filter's bound.

A lower bound is rounded down and an upper bound up, so the cut rules out no key.
"""

_SIGN = np.uint64(1 << 63)
_GREATEST = np.iinfo(np.int64).max


def ordinal_type(type_: Type) -> pa.DataType:
    is_bytes = type_.kind is Kind.STRING or type_.digits > INT64_DIGITS
    return pa.binary() if is_bytes else pa.int64()


def ordinals_of(values: pa.Array, type_: Type) -> pa.Array:
    """Returns the ordinals of the values as values of `type_`, and NULL for NULL.

    An ordinal is an int64 or bytes that compare as the SQL values do. `values` may have any Arrow
    type that casts to `type_`.
    """
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if values.null_count == len(values):
        return pa.nulls(len(values), ordinal_type(type_))
    if pa.types.is_dictionary(values.type):
        return ordinals_of(values.dictionary, type_).take(values.indices)
    if values.type != type_.arrow:
        values = values.cast(type_.arrow)
    match type_.kind:
        case Kind.STRING:
            return values.view(pa.binary())
        case Kind.UBIGINT:
            ordinals = pa.array((_bits(values) ^ _SIGN).view(np.int64))
        case Kind.DOUBLE:
            ordinals = pa.array(_double_ordinals(_bits(values).view(np.float64)))
        case Kind.DECIMAL if type_.digits <= INT64_DIGITS:
            ordinals = pa.array(decimal_words(values)[:, 0])
        case Kind.DECIMAL:
            ordinals = _wide_decimal_ordinals(decimal_words(values).view(np.uint64))
        case _:
            return values.cast(pa.int64())
    return pc.if_else(values.is_valid(), ordinals, None) if values.null_count else ordinals


def bound_below(ordinal: Ordinal) -> Ordinal:
    """Returns an ordinal of bounded size that is at most this one."""
    return ordinal[:MAX_BOUND_BYTES] if isinstance(ordinal, bytes) else ordinal


def bound_above(ordinal: Ordinal) -> Ordinal:
    """Returns an ordinal of bounded size that is at least this one."""
    if isinstance(ordinal, bytes) and len(ordinal) > MAX_BOUND_BYTES:
        # No UTF-8 holds this byte, so the bound is above every string that starts the same way.
        return ordinal[:MAX_BOUND_BYTES] + b"\xff"
    return ordinal


def _bits(values: pa.Array) -> NDArray[np.uint64]:
    """Returns the 64 bits of each value. Those of a NULL are arbitrary."""
    return np.frombuffer(values.buffers()[1], "<u8", len(values), 8 * values.offset)


def _double_ordinals(doubles: NDArray[np.float64]) -> NDArray[np.int64]:
    bits = doubles.view(np.int64)
    ordinals = np.where(bits < 0, -(bits & _GREATEST), bits)
    ordinals[np.isnan(doubles)] = _GREATEST
    return ordinals


def _wide_decimal_ordinals(words: NDArray[np.uint64]) -> pa.Array:
    data = np.column_stack([words[:, 1] ^ _SIGN, words[:, 0]]).astype(">u8")
    fixed = pa.Array.from_buffers(pa.binary(16), len(words), [None, pa.py_buffer(data.tobytes())])
    return fixed.cast(pa.binary())

"""Exact decimal division, which DuckDB would do in floating point.

Operands and results travel as text, such as `-12.50`, so that one function serves every width and
scale.
"""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError
from kalends_common.columnar.decimals import INT64_DIGITS


def division_by_zero() -> DataError:
    return DataError("Division by zero. Divide by nullif(divisor, 0) to get NULL instead.")


def divide_digits(dividends: pa.Array, divisors: pa.Array, scale: int) -> pa.Array:
    """Divides decimals that are written as text, and returns the quotients as text.

    They have `scale` places, and are rounded half away from zero. Within an operand every value has
    the same number of places, and `scale` is at least the dividends'.
    """
    shift = scale - _places(dividends) + _places(divisors)
    above, below = _integers(dividends, shift), _integers(divisors, 0)
    if not below.all():
        raise division_by_zero()
    sizes = (2 * abs(above) + abs(below)) // (2 * abs(below))
    texts = pa.array(sizes.astype(str)) if sizes.dtype == object else pa.array(sizes).cast("string")
    texts = pc.utf8_lpad(texts, scale + 1, "0")
    if scale:
        texts = pc.utf8_replace_slice(texts, -scale, -scale, ".")
    signs = pc.if_else(pa.array((above < 0) != (below < 0)), "-", "")
    return pc.binary_join_element_wise(signs, texts, "")


def _places(texts: pa.Array) -> int:
    return len(texts[0].as_py().partition(".")[2])


def _integers(texts: pa.Array, shift: int) -> Any:
    """Reads decimal texts as integers, without their point, and multiplies by `10**shift`.

    The result is an array of int64 if all are sure to fit, and otherwise of Python's ints.
    """
    digits = pc.replace_substring(texts, ".", "")
    if pc.max(pc.binary_length(digits)).as_py() + shift <= INT64_DIGITS:
        return digits.cast(pa.int64()).to_numpy() * 10**shift
    return np.frompyfunc(int, 1, 1)(digits.to_numpy(zero_copy_only=False)) * 10**shift

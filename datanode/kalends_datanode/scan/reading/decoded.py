"""A column of some row groups, in the form in which the cache keeps it.

Integers without a NULL take the narrowest type that holds them all. Most readings then take a byte
or two, so the cache holds several times as many, and a scan moves as much less memory.
"""

from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.columnar.arrays import wrapped
from kalends_datanode.storage.rows.runs import shrunk

Decoded: TypeAlias = NDArray[Any] | pa.Array
"""NumPy's for integers and doubles without a NULL, and otherwise the stored form."""

_INT64, _FLOAT64 = pa.int64(), pa.float64()


def plainly(values: pa.Array) -> Decoded:
    """Without a copy."""
    return (
        values.to_numpy() if values.type in (_INT64, _FLOAT64) and not values.null_count else values
    )


def narrowly(values: pa.Array) -> Decoded:
    numbers = plainly(values)
    is_whole = values.type == _INT64 and isinstance(numbers, np.ndarray)
    return shrunk(numbers) if is_whole else numbers


def size_of(values: Decoded) -> int:
    return values.nbytes if isinstance(values, np.ndarray) else int(values.get_total_buffer_size())


def stored_size_of(values: Decoded) -> int:
    return 8 * len(values) if isinstance(values, np.ndarray) else size_of(values)


def stored(values: Decoded) -> pa.Array:
    if not isinstance(values, np.ndarray):
        return values
    return wrapped(values if values.itemsize == 8 else values.astype(np.int64))


def joined(parts: Sequence[Decoded]) -> pa.Array:
    """End to end. Integers stay as narrow as the widest part."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return wrapped(parts[0] if len(parts) == 1 else np.concatenate(parts))
    return pa.concat_arrays([stored(part) for part in parts])


def widened(values: pa.Array) -> pa.Array:
    """The stored form of what `joined` gave."""
    is_narrow = pa.types.is_signed_integer(values.type) and values.type != _INT64
    return stored(values.to_numpy()) if is_narrow else values

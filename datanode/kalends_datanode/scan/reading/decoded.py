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
from kalends_common.kernels.runs import gather
from kalends_datanode.storage.rows.narrowing import widened
from kalends_datanode.storage.rows.runs import Positions, SortedRun, expand_ranges

Decoded: TypeAlias = NDArray[Any] | pa.Array
"""A decoded column: a NumPy array for integers or doubles with no NULL, else the stored form."""

_FLOAT64 = pa.float64()


def plainly(values: pa.Array) -> Decoded:
    """Returns a column, whose integers may be narrow, as a `Decoded` without copying it."""
    is_numeric = values.type == _FLOAT64 or pa.types.is_signed_integer(values.type)
    return values.to_numpy() if is_numeric and not values.null_count else values


def size_of(values: Decoded) -> int:
    """Returns the bytes of memory that a decoded column takes."""
    return values.nbytes if isinstance(values, np.ndarray) else int(values.get_total_buffer_size())


def stored_size_of(values: Decoded) -> int:
    """Returns the bytes that a decoded column would take in its stored form."""
    return 8 * len(values) if isinstance(values, np.ndarray) else size_of(values)


def run_bytes(run: SortedRun) -> int:
    """Returns the size of a run in its stored form. It is quicker than `SortedRun.nbytes`."""
    others = [each for each in run.fields.values() if not pa.types.is_primitive(each.type)]
    return 8 * len(run) * (1 + len(run.fields) - len(others)) + sum(each.nbytes for each in others)


def stored(values: Decoded) -> pa.Array:
    """Converts a decoded column back to its stored form."""
    if not isinstance(values, np.ndarray):
        return values
    return wrapped(values if values.itemsize == 8 else values.astype(np.int64))


def gathered(values: Decoded, starts: Positions, stops: Positions) -> Decoded:
    """Returns the values from each start up to its stop, end to end. One range is not copied."""
    if len(starts) == 1:
        return values[starts[0] : stops[0]]
    if isinstance(values, np.ndarray):
        return gather(values.view(np.uint8), values.itemsize, starts, stops).view(values.dtype)
    return values.take(wrapped(expand_ranges(starts, stops - starts)))


def widened_run(run: SortedRun) -> SortedRun:
    """Returns a run whose integers may be narrow with all its fields in their stored form."""
    fields = {name: widened(values) for name, values in run.fields.items()}
    return SortedRun(run.series, run.bounds, run.time, fields)


def as_arrow(values: Decoded) -> pa.Array:
    """Returns a decoded column as an Arrow array, whose integers may stay narrow."""
    return wrapped(values) if isinstance(values, np.ndarray) else values


def joined(parts: Sequence[Decoded]) -> pa.Array:
    """Lays decoded columns end to end in one Arrow array, whose integers may stay narrow."""
    if all(isinstance(part, np.ndarray) for part in parts):
        return wrapped(parts[0] if len(parts) == 1 else np.concatenate(parts))
    return pa.concat_arrays([stored(part) for part in parts])

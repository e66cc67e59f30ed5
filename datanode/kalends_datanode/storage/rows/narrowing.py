"""Holds integer fields in as few bytes as they need, while their rows wait to be written.

Most readings are small. So this saves most of the memory of a memtable, a flush and a merge, and
takes about as long as the page faults that it spares. No stored form is an integer of under 64
bits, so an array of such a type is always a narrowed int64.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.columnar.arrays import values_of, wrapped
from kalends_common.kernels.numbers import bounds

Fields: TypeAlias = Mapping[str, pa.Array]

_INT64 = pa.int64()
_NARROW_TYPES = {pa.int8(), pa.int16(), pa.int32()}
_BOUNDS = [(np.dtype(f"int{bits}"), 1 << (bits - 1)) for bits in (8, 16, 32)]


class NarrowFields(Mapping[str, pa.Array]):
    """Fields of which the narrowed ones are widened to int64 whenever they are read."""

    def __init__(self, held: Fields) -> None:
        self.held = held

    def __getitem__(self, name: str) -> pa.Array:
        return widened(self.held[name])

    def __contains__(self, name: object) -> bool:
        return name in self.held

    def __iter__(self) -> Iterator[str]:
        return iter(self.held)

    def __len__(self) -> int:
        return len(self.held)


def held_arrays(fields: Fields) -> Fields:
    """Returns fields as they are in memory, narrowed or not."""
    return fields.held if isinstance(fields, NarrowFields) else fields


def rearranged(fields: Fields, move: Callable[[pa.Array], pa.Array]) -> Fields:
    """Returns what `move` makes of each field, which stays narrow if it was.

    `move` may pick and order values, but must not depend on their type.
    """
    moved = {name: move(values) for name, values in held_arrays(fields).items()}
    return NarrowFields(moved) if isinstance(fields, NarrowFields) else moved


def shrunk(values: NDArray[np.int64]) -> NDArray[np.signedinteger]:
    """Returns integers in the smallest signed type that holds them all."""
    least, greatest = bounds(values)
    for dtype, bound in _BOUNDS:
        if -bound <= least and greatest < bound:
            return values.astype(dtype)
    return values


def narrow(values: pa.Array) -> pa.Array:
    """Returns a narrower copy of an array of small int64, and any other array as it is."""
    if values.type != _INT64 or not len(values):
        return values
    # Whatever lies under a NULL is narrowed with the rest, and at worst prevents that.
    numbers = shrunk(values_of(values, np.int64))
    if numbers.itemsize == 8:
        return values
    if not values.null_count:
        return wrapped(numbers)
    return pa.array(numbers, mask=values.is_null().to_numpy(zero_copy_only=False))


def widened(values: pa.Array) -> pa.Array:
    """Undoes `narrow`."""
    if values.type not in _NARROW_TYPES:
        return values
    # NumPy is the faster, and reuses the memory that a sort has just freed.
    return values.cast(_INT64) if values.null_count else wrapped(values.to_numpy().astype(np.int64))


def wide_type(values: pa.Array) -> pa.DataType:
    """Returns the type that an array has once it is widened."""
    return _INT64 if values.type in _NARROW_TYPES else values.type


def wide_bytes(values: pa.Array) -> int:
    """Returns the size that an array has once it is widened."""
    if values.type not in _NARROW_TYPES:
        return int(values.nbytes)
    return int(values.nbytes + len(values) * (_INT64.byte_width - values.type.byte_width))

"""Pre-aggregates: the count, extremes, sum, first and last value of a field in each segment.

Only fields that are stored in eight bytes have them. The pre-aggregates of one field in one sorted
run are called its summary.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.calendar import Ticks
from kalends_common.catalog.types import Type
from kalends_common.columnar.arrays import Mask
from kalends_common.files.disk import Bytes
from kalends_datanode.storage.rows.runs import Positions, is_narrow_decimal, validity
from kalends_datanode.storage.rows.segments import (
    MAX_SEGMENT_ROWS,
    Segments,
    decode_matrix,
    encode_matrix,
)

MIN_MEAN_ROWS = 16
"""A run whose segments have fewer rows on average is cheaper to read than to summarise."""

_MATRIX_ROWS = 8
_MAX_SAFE_TERM = 2**62 // MAX_SEGMENT_ROWS
_NUMPY_TYPES = {pa.int64(): np.int64, pa.uint64(): np.uint64, pa.float64(): np.float64}

Values = NDArray[Any]


def numpy_type(type_: Type) -> type | None:
    """Returns the NumPy type of a column's pre-aggregates, or None if its type has none."""
    return np.int64 if is_narrow_decimal(type_.arrow) else _NUMPY_TYPES.get(type_.arrow)


def are_worthwhile(rows: int, segment_count: int) -> bool:
    """Says whether a run's segments are long enough to be given pre-aggregates."""
    return rows >= MIN_MEAN_ROWS * segment_count


@dataclass(frozen=True, eq=False)
class FieldSummary:
    """The pre-aggregates of one field, as arrays with an element for each segment.

    They leave out NULLs. Where `count` is 0, the other arrays mean nothing.
    """

    count: Positions
    least: Values
    greatest: Values
    """The greatest value in each segment. NaN is greater than any number."""
    total: Values
    first: Values
    last: Values
    first_time: Ticks
    last_time: Ticks

    @classmethod
    def of(cls, field: pa.Array, time: Ticks, segments: Segments) -> Self:
        """Computes the pre-aggregates of a run's field, which is given in its stored form."""
        bounds = segments.bounds
        if field.null_count:
            valid = np.flatnonzero(validity(field))
            field, time, bounds = field.drop_null(), time[valid], valid.searchsorted(bounds)
        values, count = field.to_numpy(), np.diff(bounds)
        filled = count > 0
        starts, ends = bounds[:-1][filled], bounds[1:][filled] - 1
        least, greatest, total, first, last = np.zeros((5, len(segments)), values.dtype)
        with np.errstate(all="ignore"):
            least[filled] = np.fmin.reduceat(values, starts)
            greatest[filled] = np.maximum.reduceat(values, starts)
            total[filled] = np.add.reduceat(values, starts)
        first[filled], last[filled] = values[starts], values[ends]
        first_time, last_time = segments.first.copy(), segments.last.copy()
        first_time[filled], last_time[filled] = time[starts], time[ends]
        return cls(count, least, greatest, total, first, last, first_time, last_time)

    @classmethod
    def of_nulls(cls, segments: Segments, type_: type) -> Self:
        """Returns the pre-aggregates of a field that is NULL in every row."""
        count = np.zeros(len(segments), np.intp)
        zeros: Values = np.zeros(len(segments), type_)
        return cls(count, zeros, zeros, zeros, zeros, zeros, segments.first, segments.last)

    @property
    def nbytes(self) -> int:
        return _MATRIX_ROWS * self.count.nbytes

    @cached_property
    def has_total(self) -> Mask:
        """A mask of the segments whose `total` is usable.

        A sum of large integers may have wrapped.
        """
        if self.total.dtype == np.float64:
            return np.ones(len(self.count), np.bool_)
        return (self.least > -_MAX_SAFE_TERM) & (self.greatest < _MAX_SAFE_TERM)

    def encode(self, segments: Segments) -> bytes:
        """Returns the matrix that a shard file stores for the field."""
        values = np.stack([self.least, self.greatest, self.total, self.first, self.last])
        nulls = np.diff(segments.bounds) - self.count
        margins = self.first_time - segments.first, segments.last - self.last_time
        return encode_matrix(np.vstack([nulls, values.view(np.int64), *margins]))

    @classmethod
    def decode(cls, data: Bytes, segments: Segments, type_: type) -> Self:
        matrix = decode_matrix(data, _MATRIX_ROWS, len(segments))
        count, first_time, last_time = matrix[0], matrix[6], matrix[7]
        np.subtract(np.diff(segments.bounds), count, out=count)
        np.add(segments.first, first_time, out=first_time)
        np.subtract(segments.last, last_time, out=last_time)
        least, greatest, total, first, last = matrix[1:6].view(type_)
        return cls(count, least, greatest, total, first, last, first_time, last_time)

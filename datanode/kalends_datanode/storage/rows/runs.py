"""Rows in memory: a batch as it was written, and a run once it is sorted.

In both, a series is its id in the table's index, and a field that is left out is NULL. Fields are
in their *stored form*, which is their own Arrow type except for decimals of up to 18 digits. Such a
decimal is held as the int64 count of its last digit, so that it takes every fast path that an
integer does: 12.34 in a DECIMAL(10, 2) is 1234.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import TimeRange
from kalends_common.columnar.arrays import Mask, wrapped
from kalends_common.columnar.decimals import INT64_DIGITS, decimal_words
from kalends_common.kernels import numbers as kernel
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.rows.narrowing import (
    held_arrays,
    rearranged,
    wide_bytes,
    wide_type,
    widened,
)

SeriesIds: TypeAlias = NDArray[np.int32]
"""An array of series, each given by its number in its table's `SeriesIndex`."""
Positions: TypeAlias = NDArray[np.intp]
"""An array of indexes into another array, such as row numbers."""


def is_narrow_decimal(type_: pa.DataType) -> bool:
    """Says whether a type is a decimal of up to 18 digits, whose stored form is an int64."""
    return bool(pa.types.is_decimal128(type_) and type_.precision <= INT64_DIGITS)


def to_stored(values: pa.Array) -> pa.Array:
    """Converts values to their stored form, which changes only narrow decimals."""
    if not is_narrow_decimal(values.type):
        return values
    counts = np.ascontiguousarray(decimal_words(values)[:, 0])
    return pa.array(counts, mask=~validity(values)) if values.null_count else wrapped(counts)


def from_stored(values: pa.Array, type_: pa.DataType) -> pa.Array:
    """Converts values from their stored form back to the column's Arrow type."""
    if not is_narrow_decimal(type_):
        return values
    return values.view(pa.decimal64(type_.precision, type_.scale)).cast(type_)


def validity(values: pa.Array) -> Mask:
    """Returns a mask that is true for each value that is not NULL."""
    valid: Mask = values.is_valid().to_numpy(zero_copy_only=False)
    return valid


@dataclass(frozen=True, eq=False)
class WriteBatch:
    """Rows of one table in the order in which they were written, with a series id for each row."""

    row_series: SeriesIds
    time: Ticks
    fields: Mapping[str, pa.Array]

    @classmethod
    def of(cls, rows: Rows, ids: SeriesIds) -> "WriteBatch":
        """Makes a batch of `rows`. `ids[i]` is the series id of the `i`th series in `rows`."""
        fields = {name: to_stored(values) for name, values in rows.fields.items()}
        return cls(ids.take(rows.series), rows.time, fields)

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def times(self) -> TimeRange:
        return TimeRange(*kernel.bounds(self.time))

    def take(self, positions: Positions) -> "WriteBatch":
        indices = pa.array(positions)
        fields = {name: values.take(indices) for name, values in self.fields.items()}
        return WriteBatch(self.row_series[positions], self.time[positions], fields)


@dataclass(frozen=True, eq=False)
class SortedRun:
    """Rows of one table, laid out as chunks end to end.

    A chunk is one or more rows of one series, in order of time. Rows of one time are in the order
    of their table's `tie_breakers`.
    """

    series: SeriesIds
    """The series id of each chunk."""
    bounds: Positions
    """The first row of each chunk, followed by the number of rows in the run."""
    time: Ticks
    fields: Mapping[str, pa.Array]

    def __len__(self) -> int:
        return len(self.time)

    @property
    def lengths(self) -> Positions:
        """The number of rows in each chunk."""
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def row_series(self) -> SeriesIds:
        """The series id of each row."""
        return self.series.repeat(self.lengths)

    @cached_property
    def times(self) -> TimeRange:
        firsts, lasts = self.time[self.bounds[:-1]], self.time[self.bounds[1:] - 1]
        return TimeRange(int(firsts.min()), int(lasts.max()))

    @property
    def nbytes(self) -> int:
        return self.time.nbytes + sum(map(wide_bytes, held_arrays(self.fields).values()))

    def slice(self, start: int, stop: int) -> "SortedRun":
        if stop - start == len(self):
            return self
        fields = rearranged(self.fields, lambda values: values.slice(start, stop - start))
        if start == stop:
            return SortedRun(self.series[:0], np.zeros(1, np.intp), self.time[:0], fields)
        first = int(self.bounds.searchsorted(start, side="right")) - 1
        end = int(self.bounds.searchsorted(stop))
        bounds = self.bounds[first : end + 1] - start
        bounds[0], bounds[-1] = 0, stop - start
        return SortedRun(self.series[first:end], bounds, self.time[start:stop], fields)

    def take(self, positions: Positions) -> "SortedRun":
        """Returns a run of the rows at these positions, which must ascend."""
        if not len(positions):
            return self.slice(0, 0)
        if positions[-1] - positions[0] + 1 == len(positions):
            return self.slice(int(positions[0]), int(positions[-1]) + 1)
        indices = pa.array(positions)
        fields = rearranged(self.fields, lambda values: values.take(indices))
        # The shorter of the two arrays is sought in the longer.
        if len(positions) < len(self.series):
            chunks = self.bounds.searchsorted(positions, side="right") - 1
            bounds = group_bounds(chunks)
            series = self.series[chunks[bounds[:-1]]]
        else:
            bounds = positions.searchsorted(self.bounds)
            is_filled = bounds[1:] > bounds[:-1]
            series, bounds = self.series[is_filled], np.append(bounds[:-1][is_filled], bounds[-1])
        return SortedRun(series, bounds, self.time[positions], fields)

    def pick(self, positions: Positions) -> WriteBatch:
        """Returns a batch of the rows at these positions, which may be in any order."""
        return WriteBatch(self.row_series, self.time, self.fields).take(positions)


Piece: TypeAlias = WriteBatch | SortedRun
"""Rows in memory, sorted or not. Both kinds have `row_series`, `time`, `fields` and `take`."""


def empty_run() -> SortedRun:
    return SortedRun(np.empty(0, np.int32), np.zeros(1, np.intp), np.empty(0, np.int64), {})


def concatenate(runs: Sequence[SortedRun]) -> SortedRun:
    """Lays runs end to end without sorting them. A field that one of them lacks is NULL there.

    If there are several, their narrow integers are widened.
    """
    if len(runs) == 1:
        return runs[0]
    return SortedRun(
        np.concatenate([run.series for run in runs]),
        np.concatenate([[0], *(run.lengths for run in runs)]).cumsum(),
        np.concatenate([run.time for run in runs]),
        {name: concatenate_field(runs, name, type_) for name, type_ in field_types(runs).items()},
    )


def joined_batches(pieces: Sequence[Piece]) -> WriteBatch:
    """Lays pieces end to end as one batch. A field that one of them lacks is NULL there."""
    return WriteBatch(
        np.concatenate([piece.row_series for piece in pieces]),
        np.concatenate([piece.time for piece in pieces]),
        {name: concatenate_field(pieces, name, kind) for name, kind in field_types(pieces).items()},
    )


def field_types(pieces: Sequence[Piece]) -> dict[str, pa.DataType]:
    """Returns the name and stored type of every field that any of the pieces has."""
    examples: dict[str, pa.Array] = {}
    for piece in pieces:
        examples |= held_arrays(piece.fields)
    return {name: wide_type(values) for name, values in examples.items()}


def concatenate_field(pieces: Sequence[Piece], name: str, type_: pa.DataType) -> pa.Array:
    """Returns one field of the pieces end to end, with NULLs for a piece that lacks it."""
    return widened(concatenate_held(pieces, name, type_))


def concatenate_held(pieces: Sequence[Piece], name: str, type_: pa.DataType) -> pa.Array:
    """Does what `concatenate_field` does, but leaves integers as narrow as the widest piece's."""
    found = [held_arrays(piece.fields).get(name) for piece in pieces]
    if type_ == pa.int64():
        types = (values.type for values in found if values is not None)
        type_ = max(types, key=lambda each: each.bit_width, default=type_)
    arrays = []
    for piece, values in zip(pieces, found, strict=True):
        if values is None:
            arrays.append(pa.nulls(len(piece), type_))
        else:
            arrays.append(values if values.type == type_ else values.cast(type_))
    return arrays[0] if len(arrays) == 1 else pa.concat_arrays(arrays)


def group_bounds(*keys: NDArray[np.int32] | NDArray[np.int64]) -> Positions:
    """Returns where each group of consecutive equal keys starts, followed by the keys' length.

    For the keys [7, 7, 9, 7] that is [0, 2, 3, 4]. Given several arrays, a group ends wherever any
    of them changes.
    """
    changed = np.empty(len(keys[0]) + 1, dtype=np.bool_)
    changed[0] = changed[-1] = True
    np.not_equal(keys[0][1:], keys[0][:-1], out=changed[1:-1])
    for key in keys[1:]:
        changed[1:-1] |= key[1:] != key[:-1]
    return changed.nonzero()[0]


def expand_ranges(starts: Positions, lengths: Positions) -> Positions:
    """Returns `lengths[i]` consecutive numbers from each `starts[i]`, end to end.

    The starts [10, 20] with the lengths [2, 3] give [10, 11, 20, 21, 22].
    """
    ends = lengths.cumsum()
    numbers: Positions = (starts - (ends - lengths)).repeat(lengths)
    numbers += np.arange(len(numbers))
    return numbers


def encode_series_ids(series: SeriesIds | None) -> list[int]:
    """Encodes ascending series ids for a protobuf's `series_steps`, as each less the one before.

    So [3, 4, 9] becomes [3, 1, 5]. None, which means every series, becomes an empty list.
    """
    return [] if series is None else np.diff(series, prepend=0).tolist()


def decode_series_ids(steps: Sequence[int]) -> SeriesIds | None:
    """Decodes a protobuf's `series_steps`. An empty list gives None, which means every series."""
    return np.array(steps, np.int32).cumsum(dtype=np.int32) if steps else None


def is_among(series: SeriesIds, ascending: SeriesIds) -> Mask:
    """Says for each of `series` whether it is in the sorted array `ascending`."""
    if not len(ascending):
        return np.zeros(len(series), np.bool_)
    found: Mask = ascending.take(ascending.searchsorted(series), mode="clip") == series
    return found

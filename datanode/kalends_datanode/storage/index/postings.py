"""The inverted index of one tag: its distinct values in order, and the series that have each."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.kernels.sorting import stable_order
from kalends_datanode.storage.rows.runs import Positions, SeriesIds, expand_ranges

_SMALL_BYTES = 64 << 10
"""Tag values that take no more than this are also kept in a dict, which beats bisecting."""


@dataclass(frozen=True, eq=False)
class Postings:
    """For each distinct value of one tag, the list of the series that have it."""

    values: pa.Array
    """The tag's distinct values in ascending order, followed by NULL if a series lacks the tag."""
    series: SeriesIds
    """The series ids, grouped by value. Every id below the array's length is in it once."""
    bounds: Positions
    """Where each value's group starts in `series`, followed by the number of series."""

    @classmethod
    def of(cls, tag: pa.Array) -> Self:
        """Builds the postings from the tag's value for each of one or more series."""
        encoded = pc.dictionary_encode(tag, null_encoding="encode")
        order = pc.array_sort_indices(encoded.dictionary)
        ranks = np.empty(len(order), np.int32)
        ranks[order.to_numpy()] = np.arange(len(order))
        codes = ranks[encoded.indices.to_numpy()]
        bounds = np.append(0, np.bincount(codes).cumsum())
        return cls(encoded.dictionary.take(order), stable_order(codes).astype(np.int32), bounds)

    def find(self, wanted: Sequence[Any]) -> Sequence[int]:
        """Returns where in `values` each `wanted` value is, if it occurs. NULL is not allowed."""
        if (positions := self._positions) is not None:
            return [positions[value] for value in positions.keys() & wanted]
        values, count = self.values, len(self.values) - self.values.null_count
        found = set()
        for value in wanted:
            at = bisect_left(values, value, hi=count, key=_unwrap)
            if at < count and values[at].as_py() == value:
                found.add(at)
        return [*found]

    def compared(self, operator: str, value: Any) -> range:
        """Returns where in `values` are those that are `<`, `<=`, `>` or `>=` a non-NULL value."""
        count = len(self.values) - self.values.null_count
        bisect = bisect_left if operator in ("<", ">=") else bisect_right
        edge = bisect(self.values, value, hi=count, key=_unwrap)
        return range(edge) if operator in ("<", "<=") else range(edge, count)

    def having(self, positions: Sequence[int] | Positions) -> SeriesIds:
        """Returns the series with the values at these distinct positions, in ascending order."""
        if not len(positions):
            return self.series[:0]
        if len(positions) == 1:
            return self.series[self.bounds[positions[0]] : self.bounds[positions[0] + 1]]
        at = np.asarray(positions)
        return np.sort(
            self.series[expand_ranges(self.bounds[at], self.bounds[at + 1] - self.bounds[at])]
        )

    @cached_property
    def _positions(self) -> dict[str, int] | None:
        """Where each value is, or None unless the values are texts that take little room."""
        if self.values.type != pa.string() or self.values.get_total_buffer_size() > _SMALL_BYTES:
            return None
        return {value: position for position, value in enumerate(self.values.to_pylist())}


def _unwrap(scalar: pa.Scalar) -> Any:
    return scalar.as_py()

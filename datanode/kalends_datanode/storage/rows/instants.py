"""Sets of *instants*: exact pairs of a series and a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import TimeRange
from kalends_common.columnar.arrays import Mask
from kalends_datanode.storage.rows.runs import Piece, Positions, SeriesIds, group_bounds


@dataclass(frozen=True, eq=False)
class Instants:
    """Distinct pairs of a series and a time, in order of series and then time.

    A search costs a bisection for each row that is sought, however many pairs there are.
    """

    series: SeriesIds
    time: Ticks

    @classmethod
    def of(cls, series: SeriesIds, time: Ticks) -> Self:
        """Makes the set from pairs that come in any order, and may repeat."""
        kept = last_of_each(series, time)
        return cls(series[kept], time[kept])

    def __len__(self) -> int:
        return len(self.time)

    @cached_property
    def distinct_series(self) -> SeriesIds:
        return self.series[group_bounds(self.series)[:-1]]

    @cached_property
    def times(self) -> TimeRange:
        """The smallest range that holds every pair's time. The set must not be empty."""
        return TimeRange(int(self.time.min()), int(self.time.max()))

    def where(self, mask: Mask) -> "Instants":
        return Instants(self.series[mask], self.time[mask])

    def find(self, piece: Piece) -> Positions:
        """Returns the position of each row's series and time among the pairs, or -1."""
        if not len(self):
            return np.full(len(piece), -1, np.intp)
        series = piece.row_series
        keys = self._key(series, self._distinct_times.searchsorted(piece.time))
        found = np.minimum(self._keys.searchsorted(keys), len(self) - 1)
        return np.where(
            (self.series[found] == series) & (self.time[found] == piece.time), found, -1
        )

    def holds(self, piece: Piece) -> Mask:
        """Says for each row whether its series and time are one of the pairs."""
        return self.find(piece) >= 0

    def touches(self, series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
        """Says for each segment, given by its series and times, whether a pair lies within it."""
        start = self._key(series, self._distinct_times.searchsorted(first))
        stop = self._key(series, self._distinct_times.searchsorted(last, side="right"))
        touching: Mask = self._keys.searchsorted(stop) > self._keys.searchsorted(start)
        return touching

    @cached_property
    def _distinct_times(self) -> Ticks:
        ascending = np.sort(self.time)
        return ascending[group_bounds(ascending)[:-1]]

    @cached_property
    def _keys(self) -> NDArray[np.int64]:
        return self._key(self.series, self._distinct_times.searchsorted(self.time))

    def _key(self, series: SeriesIds, time_ranks: Positions) -> NDArray[np.int64]:
        """Returns numbers that sort as pairs do, given each time's place in `_distinct_times`."""
        return series.astype(np.int64) * len(self._distinct_times) + time_ranks


def last_of_each(series: SeriesIds, time: Ticks) -> Positions:
    """Returns the position of the last copy of each distinct pair, in order of series and time."""
    order = np.lexsort((time, series))
    return order[group_bounds(series[order], time[order])[1:] - 1]

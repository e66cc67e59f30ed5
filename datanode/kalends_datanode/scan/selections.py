"""What is left of one source as each level of pruning narrows it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from kalends_common.calendar import Ticks
from kalends_common.plan.fragments import TimeRange
from kalends_common.plan.ranges import Mask, Ranges, clip, enclose, hull
from kalends_datanode.scan.sources import Source
from kalends_datanode.storage.runs import Positions, SeriesIds, changes
from kalends_datanode.storage.segments import Segments

_Element = TypeVar("_Element", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows of some of a source's segments that lie in `ranges` and have not been deleted."""

    source: Source
    segments: Segments
    kept: Positions
    """Ascending."""
    ranges: Ranges

    def __len__(self) -> int:
        return len(self.kept)

    @property
    def series(self) -> SeriesIds:
        return self.pick(self.segments.series)

    @property
    def first(self) -> Ticks:
        return self.pick(self.segments.first)

    @property
    def last(self) -> Ticks:
        return self.pick(self.segments.last)

    @property
    def lengths(self) -> Positions:
        return self.pick(self.segments.bounds[1:]) - self.pick(self.segments.bounds[:-1])

    @property
    def times(self) -> TimeRange:
        return hull(clip(self.ranges, TimeRange(int(self.first.min()), int(self.last.max()))))

    def pick(self, values: NDArray[_Element]) -> NDArray[_Element]:
        """Of values for all the source's segments, those for its own. It may not be a copy."""
        return values if len(self.kept) == len(values) else values.take(self.kept)

    def where(self, mask: Mask) -> "Selection":
        return Selection(self.source, self.segments, self.kept[mask], self.ranges)

    def in_ranges(self) -> Mask:
        """Which segments lie wholly inside them."""
        if self.ranges == [self.source.times]:
            return np.ones(len(self), np.bool_)
        return enclose(self.ranges, self.first, self.last)

    def intact(self) -> Mask:
        """Which segments have all their rows selected."""
        intact = self.in_ranges()
        for deletion in self.source.deletions:
            intact &= ~deletion.touches(self.series, self.first, self.last)
        return intact

    def by_band(self) -> Iterator["Selection"]:
        if not len(self) or self.source.rows <= self.source.band_rows:
            return filter(None, [self])
        return self._split(self.segments.bounds[self.kept] // self.source.band_rows)

    def in_lots(self, rows: int) -> Iterator["Selection"]:
        """Each has so many rows, give or take a segment."""
        lengths = self.lengths
        return iter([self]) if lengths.sum() <= rows else self._split(lengths.cumsum() // rows)

    def _split(self, numbers: Positions) -> Iterator["Selection"]:
        if numbers[0] == numbers[-1]:
            yield self
            return
        for start, stop in pairwise(changes(numbers).tolist()):
            yield Selection(self.source, self.segments, self.kept[start:stop], self.ranges)

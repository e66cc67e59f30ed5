"""What is left of one source as each level of pruning narrows it."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from common.calendar import Ticks
from common.fragments import TimeRange
from common.ranges import Mask, Ranges, clip, enclose, hull
from datanode.scan.sources import Source
from datanode.storage.runs import Positions, SeriesIds, changes
from datanode.storage.segments import Segments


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
        return self.segments.series[self.kept]

    @property
    def first(self) -> Ticks:
        return self.segments.first[self.kept]

    @property
    def last(self) -> Ticks:
        return self.segments.last[self.kept]

    @property
    def lengths(self) -> Positions:
        return self.segments.lengths(self.kept)

    @property
    def times(self) -> TimeRange:
        return hull(clip(self.ranges, TimeRange(int(self.first.min()), int(self.last.max()))))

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
            yield from filter(None, [self])
            return
        bands = self.segments.bounds[self.kept] // self.source.band_rows
        if bands[0] == bands[-1]:
            yield self
            return
        for start, stop in pairwise(changes(bands).tolist()):
            yield Selection(self.source, self.segments, self.kept[start:stop], self.ranges)

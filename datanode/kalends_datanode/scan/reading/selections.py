"""Selections: the segments of one source that pruning has left, and how they are read as a run."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, enclose, hull, touch
from kalends_common.catalog.schema import TIME
from kalends_common.columnar.arrays import Mask
from kalends_common.kernels.runs import rows_where, rows_within
from kalends_common.kernels.sorting import time_order
from kalends_common.plan.expressions import columns_of
from kalends_datanode.scan.reading.decoded import Decoded, as_arrow, gathered, widened_run
from kalends_datanode.scan.reading.sources import ScanSource
from kalends_datanode.storage.rows.deletions import without
from kalends_datanode.storage.rows.runs import (
    Positions,
    SeriesIds,
    SortedRun,
    empty_run,
    group_bounds,
)
from kalends_datanode.storage.rows.segments import Segments

MIN_PREFILTERED_ROWS = 4_096
"""With fewer rows than this, reading all their fields is faster than testing them first."""

_Element = TypeVar("_Element", bound=np.generic)


@dataclass(frozen=True, eq=False)
class Selection:
    """The rows of some of a source's segments that lie in `ranges` and have not been deleted.

    Its length is its number of segments. `series`, `first`, `last` and `lengths` have an element
    for each.
    """

    source: ScanSource
    segments: Segments
    kept: Positions
    """The positions in `segments` of the selected ones, in ascending order."""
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
        """Returns the elements of `values` for the selected segments, perhaps without a copy.

        `values` has an element for every segment of the source.
        """
        kept = self.kept
        if len(kept) and kept[-1] - kept[0] + 1 == len(kept):
            return values[kept[0] : kept[-1] + 1]
        return values.take(kept)

    def where(self, mask: Mask) -> "Selection":
        """Returns the selection of those of its segments for which a mask is true."""
        return Selection(self.source, self.segments, self.kept[mask], self.ranges)

    def in_ranges(self) -> Mask:
        """Says for each selected segment whether it lies wholly inside the selection's ranges."""
        if self.ranges == [self.source.times]:
            return np.ones(len(self), np.bool_)
        return enclose(self.ranges, self.first, self.last)

    def intact(self) -> Mask:
        """Says for each selected segment whether all its rows are in range and undeleted."""
        intact = self.in_ranges()
        for deletion in self.source.deletions:
            intact &= ~deletion.touches(self.series, self.first, self.last)
        return intact

    def by_stripe(self) -> Iterator["Selection"]:
        """Splits the selection into one for each stripe of row groups that it touches."""
        if not len(self) or self.source.rows <= self.source.stripe_rows:
            return filter(None, [self])
        first_rows = np.arange(0, self.source.rows, self.source.stripe_rows)
        starts = self.kept.searchsorted(self.segments.bounds.searchsorted(first_rows))
        return self._split([*starts.tolist(), len(self)])

    def split_by_rows(self, rows: int) -> Iterator["Selection"]:
        """Splits the selection into ones of this many rows each, give or take a segment."""
        lengths = self.lengths
        if lengths.sum() <= rows:
            return iter([self])
        return self._split(group_bounds(lengths.cumsum() // rows).tolist())

    def _split(self, bounds: Sequence[int]) -> Iterator["Selection"]:
        """Yields the selected segments from each of some places among them up to the next."""
        for start, stop in pairwise(bounds):
            if start < stop:
                yield Selection(self.source, self.segments, self.kept[start:stop], self.ranges)


class Prefilter(NamedTuple):
    """A test that drops rows by some of their fields, before their other fields are read."""

    fields: Sequence[str]
    mask: Callable[[SortedRun], Mask]
    """It says which rows of a run with those fields to keep. It must not raise for any value."""


def read_run(
    selection: Selection, fields: Sequence[str], prefilter: Prefilter | None = None
) -> SortedRun:
    """Reads a selection within one stripe as a run, which ascends by series and then time.

    Its integers may be narrower than int64. It copies values only if rows must be left out. The
    `prefilter` may be ignored, so the caller must still test the rows.
    """
    source, segments, kept = selection.source, selection.segments, selection.kept
    base, stop = int(segments.bounds[kept[0]]), int(segments.bounds[kept[-1] + 1])
    if source.deletions:
        keys = columns_of(*(deletion.key_condition for deletion in source.deletions))
        fields = [*fields, *keys]
    if prefilter and selection.lengths.sum() < MIN_PREFILTERED_ROWS:
        prefilter = None
    columns = source.decoded(base, stop, [TIME, *(prefilter.fields if prefilter else fields)])
    time = columns.pop(TIME) if TIME in columns else np.zeros(stop - base, np.int64)
    firsts, lasts = np.array(selection.ranges, np.int64).T.copy()
    starts, stops, bounds, examples = rows_within(
        segments.series, segments.bounds, kept, time, firsts, lasts
    )
    if not len(starts):
        return empty_run()
    series = segments.series.take(examples)
    run = SortedRun(series, bounds, gathered(time, starts, stops), _fields(columns, starts, stops))
    if prefilter:
        starts, stops, bounds, chunks = rows_where(
            prefilter.mask(run).view(np.uint8), starts, stops, bounds
        )
        if not len(starts):
            return empty_run()
        found = _fields(source.decoded(base, stop, fields), starts, stops)
        run = SortedRun(series.take(chunks), bounds, gathered(time, starts, stops), found)
    return without(widened_run(run), source.deletions) if source.deletions else run


def _fields(
    columns: Mapping[str, Decoded], starts: Positions, stops: Positions
) -> dict[str, pa.Array]:
    return {name: as_arrow(gathered(values, starts, stops)) for name, values in columns.items()}


def split_overlapping(selections: Sequence[Selection]) -> tuple[list[Selection], list[Selection]]:
    """Splits selections into the segments that stand alone, and those that must be merged.

    A segment must be merged if its series and times overlap a segment of another source, since the
    two may hold the same key. Both lists keep the selections' order.
    """
    shared = _shared_times([hull(each.ranges) for each in selections])
    if not shared:
        return list(selections), []
    masks = [touch(shared, each.first, each.last) for each in selections]
    near = [each.where(mask) for each, mask in zip(selections, masks, strict=True)]
    overlapping = _overlapping(
        np.concatenate([each.series for each in near]),
        np.concatenate([each.first for each in near]),
        np.concatenate([each.last for each in near]),
    )
    if not overlapping.any():
        return list(selections), []
    parts = np.split(overlapping, np.cumsum([len(each) for each in near])[:-1])
    alone, merged = [], []
    for selection, mask, part in zip(selections, masks, parts, strict=True):
        mask[mask.copy()] = part
        alone.append(selection.where(~mask))
        merged.append(selection.where(mask))
    return list(filter(None, alone)), list(filter(None, merged))


def _shared_times(times: Sequence[TimeRange]) -> Ranges:
    """Returns the instants that two or more of these ranges hold."""
    shared: list[TimeRange] = []
    (_, reached), *rest = sorted(times)
    for first, last in rest:
        if first <= reached:
            both = TimeRange(first, min(last, reached))
            if shared and first <= shared[-1].last:
                both = hull([shared.pop(), both])
            shared.append(both)
        reached = max(reached, last)
    return shared


def _overlapping(series: SeriesIds, first: Ticks, last: Ticks) -> Mask:
    # With starts and ends sorted apart, two segments are open wherever a start precedes the end
    # that is one place before it.
    (order, _), (by_end, _) = time_order(series, first), time_order(series, last)
    ends = last[by_end]
    series, first = series[order], first[order]
    joins = (series[1:] == series[:-1]) & (first[1:] <= ends[:-1])
    overlapping = np.zeros(len(order), np.bool_)
    overlapping[order[1:][joins]] = overlapping[order[:-1][joins]] = True
    return overlapping

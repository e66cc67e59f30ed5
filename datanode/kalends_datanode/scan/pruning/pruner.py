"""Narrows a snapshot by time and tags: to files, then series, then chunks, then segments."""

from collections.abc import Callable, Iterator

import numpy as np

from kalends_common.calendar import MAX_TICKS
from kalends_common.calendar.ranges import (
    ALL_TIME,
    Ranges,
    TimeRange,
    clip,
    hull,
    meets,
    subtract,
    touch,
)
from kalends_common.catalog.schema import Table
from kalends_common.plan.fragments import Fragment
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.scan.reading.sources import FileSource, MemorySource, ScanSource
from kalends_datanode.storage.index.matching import matching, matching_plainly
from kalends_datanode.storage.rows.runs import SeriesIds
from kalends_datanode.storage.rows.sorting import shard_ranges
from kalends_datanode.storage.table.snapshots import TableSnapshot


class Pruner:
    """Finds the segments of one snapshot that a fragment's times and condition on tags may need."""

    def __init__(
        self, snapshot: TableSnapshot, table: Table, fragment: Fragment, cache: ScanCache
    ) -> None:
        self.snapshot = snapshot
        self.ranges = clip(fragment.time_ranges, TimeRange(snapshot.hidden_before, MAX_TICKS))
        """The fragment's ranges of time, less the times that expiry hides."""
        self.kept_series: SeriesIds | None = None
        """The series that meet the condition on tags, in ascending order, or None for all."""
        self.sources: list[ScanSource] = []
        """The files and memtable runs that overlap the times, oldest first.

        No file has been opened.
        """
        self._table = table
        self._is_plain = fragment.is_plain

        contents = snapshot.contents
        files = contents.files.touching(self.ranges) if self.ranges else []
        parts = [each for each in snapshot.unflushed if meets(self.ranges, each[0].times)]
        if not files and not parts:
            self.kept_series = np.empty(0, np.int32)
            return
        if (condition := fragment.series_condition) is not None:
            match = matching_plainly if self._is_plain else matching
            self.kept_series = match(snapshot.series, condition)
            if not len(self.kept_series) and not self._is_plain:
                return
        self.sources += [FileSource(file, contents, cache) for file in files]
        for part, offset in parts:
            runs = (each for each in part.runs(table) if meets(self.ranges, each.run.times))
            self.sources += [MemorySource(part, each, contents, offset) for each in runs]

    def outer_times(self, window: TimeRange = ALL_TIME[0]) -> list[tuple[ScanSource, TimeRange]]:
        """Returns each source that may have rows to scan within the range `window`.

        Each comes with one range that spans those rows. No file is opened.
        """
        ranges = clip(self.ranges, window)
        return [(each, hull(found)) for each in self.sources if (found := clip(ranges, each.times))]

    def selection_groups(
        self,
        window: TimeRange = ALL_TIME[0],
        admits: Callable[[ScanSource], bool] = lambda _: True,
        *,
        descending: bool = False,
    ) -> Iterator[list[Selection]]:
        """Yields the segments to read within the range `window`, in a list per range of shards.

        The lists come earliest first, or latest first if `descending`. Only selections in one list
        can hold the same key, and they come oldest first. A source that `admits` refuses is not
        opened.
        """
        sources = [each for each in self.sources if clip([window], each.times)]
        in_window = clip(self.ranges, window)
        found = list(shard_ranges([source.times for source in sources], self._table.shard_duration))
        for shards, positions in reversed(found) if descending else found:
            if ranges := clip(in_window, shards):
                wanted = (sources[at] for at in positions if admits(sources[at]))
                if selections := [
                    each for source in wanted if (each := self.select(source, ranges))
                ]:
                    yield selections

    def select(self, source: ScanSource, wanted: Ranges) -> Selection | None:
        """Returns the segments of a source that may hold wanted rows, or None if none does."""
        ranges = clip(wanted, source.times)
        if source.hidden:
            ranges = subtract(ranges, source.hidden)
        series = None if self._is_plain else self.kept_series
        if series is not None:
            series = within(series, source.series)
        if not ranges or (series is not None and not len(series)):
            return None
        segments = source.segments()
        kept = np.arange(len(segments)) if series is None else segments.of_series(series)
        found = Selection(source, segments, kept, ranges)
        if self._is_plain:
            return found
        if ranges != [source.times]:
            found = found.where(touch(ranges, found.first, found.last))
        for deletion in source.deletions:
            found = found.where(~deletion.covers(found.series, found.first, found.last))
        return found or None


def within(series: SeriesIds, bounds: range) -> SeriesIds:
    """Returns those of the ascending series ids that lie in a range of ids."""
    # Of the array's own type, or NumPy would convert the whole array.
    start, stop = series.searchsorted(np.array([bounds.start, bounds.stop], np.int32))
    return series[start:stop]

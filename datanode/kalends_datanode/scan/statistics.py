"""Counts the shards, series, files, chunks, segments and rows that a scan had, and that it used."""

import functools
import time
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kalends_common.calendar.ranges import Ranges, TimeRange, clip, touch
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import Bytes
from kalends_common.kernels.runs import mark_used
from kalends_common.plan.scans import ScanStats
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.scan.reading.sources import ScanSource
from kalends_datanode.scan.seeking import SegmentRange
from kalends_datanode.storage.table.contents import ShardFiles
from kalends_datanode.storage.table.snapshots import TableSnapshot

_FILES = attrgetter("contents.files")
_NO_SHARDS: frozenset[int] = frozenset()


class _Counts(NamedTuple):
    chunks: int
    segments: int
    rows: int


class StatsCollector:
    """Gathers the `ScanStats` of one scan, which EXPLAIN ANALYZE and the metrics show.

    A segment counts once, even if it spans two ranges of time that are read separately.
    """

    def __init__(self, table: Table) -> None:
        self.rows_matched = 0
        self._table = table
        self._started_ns = time.perf_counter_ns()
        self._stats = ScanStats()
        self._shards: dict[TableSnapshot, set[int]] = {}
        self._used: dict[ScanSource, tuple[Bytes, Bytes] | None] = {}
        """For each source, masks of the segments and of the series that have been counted.

        None means that the whole source has been, or that `use_segment_range` counts it.
        """

    def use(self, snapshot: TableSnapshot, selection: Selection, *, is_read: bool) -> None:
        """Counts a selection's segments as read, or else as answered from their pre-aggregates."""
        stats = self._stats
        self._use_shards(snapshot, selection.source, selection.ranges)
        chunks, segments, rows = self._first_uses(selection)
        stats.chunks_read += chunks
        if is_read:
            stats.segments_read += segments
            stats.rows_read += rows
        else:
            stats.segments_summarised += segments

    def use_segment_range(
        self, snapshot: TableSnapshot, segment_range: SegmentRange, wanted: TimeRange
    ) -> None:
        """Counts segments that `seeking` read.

        It does not look for repeats, so call it once for a chunk, and do not call `use` for its
        source.
        """
        self._use_shards(snapshot, segment_range.source, clip([wanted], segment_range.times))
        self._used[segment_range.source] = None
        self._stats.chunks_read += 1
        self._stats.segments_read += len(segment_range.segments)
        self._stats.rows_read += len(segment_range.rows)

    def finish(self, snapshots: Sequence[TableSnapshot], series_read: int) -> ScanStats:
        """Returns the statistics.

        `snapshots` are of all the table's regions here, scanned or not.
        """
        stats = self._stats
        stats.series_read, stats.rows_matched = series_read, self.rows_matched
        stats.shards_read = sum(map(len, self._shards.values()))
        stats.shard_groups_read = len(_NO_SHARDS.union(*self._shards.values()))
        for source in self._used:
            stats.files_read += source.is_file
            stats.bytes_decoded += source.decoded_bytes
        groups = _shard_groups(tuple(map(_FILES, snapshots)))
        unflushed_groups: set[int] = set()
        for snapshot in snapshots:
            files = snapshot.contents.files
            stats.shards_total += len(files.shards)
            stats.series_total += snapshot.series.count
            stats.files_total += len(files.all)
            stats.chunks_total += files.chunk_count
            stats.segments_total += files.segment_count
            stats.rows_total += snapshot.rows
            unflushed: set[int] = set()
            for part, _ in snapshot.unflushed:
                unflushed.update(part.shards(self._table))
                for indexed in part.sorted_runs or ():
                    stats.chunks_total += len(indexed.run.series)
                    stats.segments_total += len(indexed.segments)
            stats.shards_total += len(unflushed - files.shards)
            unflushed_groups |= unflushed
        stats.shard_groups_total = len(groups) + len(unflushed_groups - groups)
        stats.elapsed_us = (time.perf_counter_ns() - self._started_ns) // 1_000
        return stats

    def _use_shards(self, snapshot: TableSnapshot, source: ScanSource, ranges: Ranges) -> None:
        shards = self._shards.setdefault(snapshot, set())
        if len(source.shards) == 1:
            shards.add(source.shards[0])
        else:
            duration, numbers = self._table.shard_duration, np.array(source.shards)
            wanted = [TimeRange(a // duration, b // duration) for a, b in ranges]
            shards.update(numbers[touch(wanted, numbers, numbers)].tolist())

    def _first_uses(self, selection: Selection) -> _Counts:
        """Marks a selection as used, and counts its chunks, segments and rows that are new."""
        source = selection.source
        if source not in self._used:
            if len(selection) == len(selection.segments):
                self._used[source] = None
                return _Counts(source.chunks, len(selection), source.rows)
            sizes = len(selection.segments), len(source.series)
            self._used[source] = np.zeros(sizes[0], np.uint8), np.zeros(sizes[1], np.uint8)
        if (used := self._used[source]) is None:
            return _Counts(0, 0, 0)
        segments, first_series = selection.segments, source.series.start
        return _Counts(
            *mark_used(segments.series, segments.bounds, selection.kept, *used, first_series)
        )


@functools.lru_cache(maxsize=32)
def _shard_groups(files: tuple[ShardFiles, ...]) -> frozenset[int]:
    """Returns the shards that any region has files in.

    It is cached, so a small scan stays cheap.
    """
    return _NO_SHARDS.union(*(each.shards for each in files))

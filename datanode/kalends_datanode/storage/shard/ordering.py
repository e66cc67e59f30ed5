"""Keeps late rows apart from the rest.

Within a shard, an ordered file has only rows that are later, series by series, than those of the
ordered files before it. So ordered files never need merging on read, and late rows lie in small
files that a query on other times passes over.
"""

from collections.abc import Iterable, Sequence

import numpy as np

from kalends.errors import InternalError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Ticks
from kalends_common.calendar.ranges import TimeRange, clip
from kalends_common.columnar.arrays import Mask
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun
from kalends_datanode.storage.rows.segments import Segments
from kalends_datanode.storage.shard.reader import ShardFile


def split(
    run: SortedRun, earlier: Iterable[ShardFile], shard_duration: int
) -> tuple[SortedRun, SortedRun]:
    """Splits a run into the rows that can go into an ordered file, and the late rows.

    A row is late if an ordered file among `earlier` has a row of its series at its time or later.
    Only files that reach into the run's shards count.
    """
    is_late = np.zeros(len(run), np.bool_)
    for file in _ordered_in(earlier, _onward(run.times, shard_duration)):
        try:
            held, last = _last_times(file.read_footer().segments, run.series)
        except InternalError:
            # A damaged file stops no flush, since any row may go in an out-of-order file.
            return run.slice(0, 0), run
        is_late |= held.repeat(run.lengths) & (run.time <= last.repeat(run.lengths))
    if not is_late.any():
        return run, run.slice(0, 0)
    return run.take(np.flatnonzero(~is_late)), run.take(np.flatnonzero(is_late))


def mark(new: Iterable[ShardFile], files: Sequence[ShardFile], shard_duration: int) -> None:
    """Sets `is_ordered` on each of the `new` files, which are among a table's `files`.

    A file is ordered if, for each series in its shards, its rows come after those of the ordered
    files before it, and before those of the ordered files after it. No manifest may name the new
    files yet.
    """
    places = sorted(map(files.index, new))
    for place in places:
        files[place].entry.is_ordered = False
    for place in places:
        file = files[place]
        file.entry.is_ordered = _fits(file, files[:place], files[place + 1 :], shard_duration)


def _fits(
    file: ShardFile, earlier: Iterable[ShardFile], later: Iterable[ShardFile], shard_duration: int
) -> bool:
    start = max(MIN_TICKS, file.times.first // shard_duration * shard_duration)
    pairs = [
        *((each, file) for each in _ordered_in(earlier, _onward(file.times, shard_duration))),
        *((file, each) for each in _ordered_in(later, TimeRange(start, file.times.last))),
    ]
    try:
        return all(_precedes(before, after) for before, after in pairs)
    except InternalError:
        return False


def _precedes(before: ShardFile, after: ShardFile) -> bool:
    if before.series.stop <= after.series.start or after.series.stop <= before.series.start:
        return True
    segments = after.read_footer().segments
    held, last = _last_times(before.read_footer().segments, segments.series)
    return not (held & (segments.first <= last)).any()


def _onward(times: TimeRange, shard_duration: int) -> TimeRange:
    """Returns the range from the start of `times` to the end of the last shard that they reach."""
    end = (times.last // shard_duration + 1) * shard_duration - 1
    return TimeRange(times.first, min(MAX_TICKS, end))


def _ordered_in(files: Iterable[ShardFile], times: TimeRange) -> Sequence[ShardFile]:
    return [file for file in files if file.entry.is_ordered and clip([times], file.times)]


def _last_times(segments: Segments, series: SeriesIds) -> tuple[Mask, Ticks]:
    """Says for each series whether the segments hold it, and if so gives its last time there."""
    at = segments.series.searchsorted(series, side="right") - 1
    return segments.series[at] == series, segments.last[at]

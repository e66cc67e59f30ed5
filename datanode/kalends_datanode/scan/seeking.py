"""Finds a few segments of a few series by bisection, and reads them as one run.

For so few rows, pruning segments with arrays, as `pipeline` does, costs more than reading them.
`pipeline` is this module's plain twin, and takes any scan in which there is something to hide,
skip or summarise, or more than numbers to merge.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, pairwise
from operator import attrgetter
from typing import NamedTuple

import numpy as np

from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import STRING
from kalends_common.plan.fragments import Fragment
from kalends_datanode.scan.aggregation.slices import Slices, share_a_slice
from kalends_datanode.scan.pruning.pruner import Pruner
from kalends_datanode.scan.reading.decoded import Decoded, stored
from kalends_datanode.scan.reading.sources import ScanSource
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.runs import SortedRun
from kalends_datanode.storage.rows.segments import Segments

MAX_SERIES = 16
MAX_SOURCES = 8
MAX_ROWS = 16_384

_BY_SERIES = attrgetter("series")
_BY_SERIES_AND_TIME = attrgetter("series", "times")


class SegmentRange(NamedTuple):
    """Consecutive segments of one series in one source, with the rows and times that they span."""

    source: ScanSource
    all_segments: Segments
    series: int
    segments: range
    rows: range
    times: TimeRange


class _StripeRows(NamedTuple):
    """The wanted rows of one segment range that lie in one stripe."""

    series: int
    time: Ticks
    fields: Mapping[str, Decoded]


def suits(fragment: Fragment, table: Table) -> bool:
    """Says whether a fragment reads one range of time, with only tags to narrow it further."""
    has_more_to_skip = fragment.row_condition or fragment.dynamic_filters or fragment.head
    is_one_range = table.has_time and len(fragment.time_ranges) == 1
    return is_one_range and not (has_more_to_skip or fragment.is_plain)


def find(pruner: Pruner) -> list[SegmentRange] | None:
    """Returns the segments that a scan needs, in order of series and then oldest source first.

    Returns None if they are too many, or may hold deleted rows.
    """
    kept, sources = pruner.kept_series, pruner.sources
    if kept is None or len(kept) > MAX_SERIES or len(sources) > MAX_SOURCES:
        return None
    (wanted,), kept_ids = pruner.ranges, kept.tolist()
    found, row_count = [], 0
    for source in sources:
        if source.hidden or source.deletions:
            return None
        if not (held := [series for series in kept_ids if series in source.series]):
            continue
        # Through a memoryview an item is a plain int, and bisecting does not let go of the GIL.
        among = source.segments()
        numbers, bounds = among.series.data, among.bounds.data
        for series in held:
            low = bisect_left(numbers, series)
            if own := _touching(among, range(low, bisect_right(numbers, series, low)), wanted):
                rows = range(bounds[own.start], bounds[own.stop])
                times = TimeRange(among.first.item(own.start), among.last.item(own.stop - 1))
                found.append(SegmentRange(source, among, series, own, rows, times))
                row_count += len(rows)
    return sorted(found, key=_BY_SERIES) if row_count <= MAX_ROWS else None


def overlap(segment_ranges: Sequence[SegmentRange]) -> bool:
    """Says whether two of the ranges are of one series and share a time, as after a late row."""
    return len(segment_ranges) > 1 and any(
        earlier.series == later.series and earlier.times.last >= later.times.first
        for earlier, later in pairwise(sorted(segment_ranges, key=_BY_SERIES_AND_TIME))
    )


def can_merge(table: Table, fields: Sequence[str]) -> bool:
    """Says whether `merged` suits some fields. Texts may be too long to hold all at once."""
    has_text = any(table.stored[name].type == STRING for name in fields)
    return table.is_keyed and not (table.keys or has_text)


def could_be_summarised(
    segment_ranges: Sequence[SegmentRange], wanted: TimeRange, slices: Slices | None
) -> bool:
    """Says whether a segment overlaps no other, and lies inside the wanted times and one slice."""
    for own in segment_ranges:
        part = slice(own.segments.start, own.segments.stop)
        for first, last in zip(
            own.all_segments.first.data[part], own.all_segments.last.data[part], strict=True
        ):
            is_whole = wanted.first <= first and last <= wanted.last
            if is_whole and share_a_slice(slices, first, last):
                times = TimeRange(first, last)
                others = (e for e in segment_ranges if e.series == own.series and e is not own)
                if not any(_touching(each.all_segments, each.segments, times) for each in others):
                    return True
    return False


def merged(
    segment_ranges: Sequence[SegmentRange], wanted: TimeRange, fields: Sequence[str], table: Table
) -> Iterator[SortedRun]:
    """Yields the wanted rows of segments that `overlap` as one run, with one row for each key."""
    if pieces := [_as_run([part]) for part in _parts(segment_ranges, wanted, fields)]:
        yield sorting.merge(pieces, table)


def read(
    segment_ranges: Sequence[SegmentRange], wanted: TimeRange, fields: Sequence[str], max_rows: int
) -> SortedRun | Iterator[SortedRun]:
    """Reads the rows whose times are in `wanted`, from segments that do not `overlap`.

    They come as one run if the segments have at most `max_rows` rows, and every field is a number
    without NULLs. Otherwise they come as an iterator, with a run for each series in each stripe.
    """
    parts = _parts(sorted(segment_ranges, key=_BY_SERIES_AND_TIME), wanted, fields)
    if max_rows < MAX_ROWS and sum(len(each.rows) for each in segment_ranges) > max_rows:
        return (_as_run([part]) for part in parts)
    found: list[_StripeRows] = []
    for part in parts:
        found.append(part)
        if [*map(type, part.fields.values())].count(np.ndarray) < len(fields):
            return (_as_run([each]) for each in chain(found, parts))
    return _as_run(found) if found else iter(())


def _parts(
    segment_ranges: Sequence[SegmentRange], wanted: TimeRange, fields: Sequence[str]
) -> Iterator[_StripeRows]:
    for source, _, series, _, rows, _ in segment_ranges:
        edges = range(rows.start - rows.start % source.stripe_rows, rows.stop, source.stripe_rows)
        for start, stop in pairwise([rows.start, *edges[1:], rows.stop]):
            found = source.decoded(start, stop, [TIME, *fields])
            time = found.pop(TIME)
            low, high = bisect_left(time.data, wanted.first), bisect_right(time.data, wanted.last)
            if low < high:
                columns = {name: values[low:high] for name, values in found.items()}
                yield _StripeRows(series, time[low:high], columns)


def _as_run(parts: Sequence[_StripeRows]) -> SortedRun:
    """Makes a run with one chunk per series, so a bucket that spans two files has one state."""
    ends, end = {}, 0
    for part in parts:
        ends[part.series] = end = end + len(part.time)
    _, time, fields = parts[0]
    if len(parts) > 1:
        time = np.concatenate([part.time for part in parts])
        fields = {name: np.concatenate([part.fields[name] for part in parts]) for name in fields}
    columns = {name: stored(values) for name, values in fields.items()}
    return SortedRun(np.array([*ends], np.int32), np.array([0, *ends.values()]), time, columns)


def _touching(segments: Segments, among: range, times: TimeRange) -> range:
    """Returns those of some consecutive segments of one series that overlap a range of time."""
    low = bisect_left(segments.last.data, times.first, among.start, among.stop)
    return range(low, bisect_right(segments.first.data, times.last, low, among.stop))

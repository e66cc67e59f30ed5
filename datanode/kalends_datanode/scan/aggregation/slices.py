"""Cuts a run wherever its series or its slice of time changes.

A slice is an interval of time that a fragment aggregates by: a bucket, or a part of one. Slices
have a fixed width, or their starts are listed, as those of months are.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Ticks
from kalends_common.calendar.ranges import TimeRange
from kalends_common.plan.fragments import FixedSlices, ListedSlices
from kalends_datanode.storage.rows.runs import Positions, SortedRun, expand_ranges, group_bounds

_ROWS_PER_SEARCH = 24
"""Searching for one slice's edge costs about as much as finding the slices of this many rows."""

_FEW_ROWS = 8_192
"""In a run of fewer rows, the fixed cost of searching for edges is more than it can save."""

Slices = FixedSlices | ListedSlices


class SlicedRun(NamedTuple):
    """A run that is cut so that each of its chunks lies in one slice."""

    run: SortedRun
    starts: Ticks | None
    """The start of each chunk's slice, or None if the aggregation has no slices."""


def cut(run: SortedRun, slices: Slices | None) -> SlicedRun:
    """Cuts a run's chunks at the edges of slices, in whichever way is cheaper."""
    if slices is None:
        return SlicedRun(run, None)
    bounds = cut_by_search(run, slices) if len(run) > _FEW_ROWS else None
    if bounds is None:
        bounds = cut_by_rows(run, slices)
    series = run.series[run.bounds.searchsorted(bounds[:-1], side="right") - 1]
    starts = starts_of(slices, numbers_of(slices, run.time[bounds[:-1]]))
    return SlicedRun(SortedRun(series, bounds, run.time, run.fields), starts)


def cut_by_rows(run: SortedRun, slices: Slices) -> Positions:
    """Returns the bounds of a run's chunks once cut into slices, by finding every row's slice."""
    if len(run.series) == 1:
        return group_bounds(numbers_of(slices, run.time))
    chunks = np.arange(len(run.series), dtype=np.int32).repeat(run.lengths)
    return group_bounds(numbers_of(slices, run.time), chunks)


def cut_by_search(run: SortedRun, slices: Slices) -> Positions | None:
    """Returns what `cut_by_rows` does, by bisecting every chunk for every edge inside it at once.

    Returns None if there are too many edges for that to pay.
    """
    starts, stops = run.bounds[:-1], run.bounds[1:]
    first, last = numbers_of(slices, run.time[starts]), numbers_of(slices, run.time[stops - 1])
    # Unsigned, since the difference of two numbers may not fit an int64.
    total = (last - first).view(np.uint64).sum(dtype=np.float64)
    if not total:
        return run.bounds
    if total * _ROWS_PER_SEARCH > len(run):
        return None
    counts = last - first
    edges = starts_of(slices, expand_ranges(first + 1, counts))
    # Throughout, the row at `before` is earlier than its edge, and a chunk's last row is not.
    before, limit = starts.repeat(counts), (stops - 1).repeat(counts)
    for bit in reversed(range(int((stops - starts).max()).bit_length())):
        probe = np.minimum(before + (1 << bit), limit)
        np.copyto(before, probe, where=run.time.take(probe) < edges)
    bounds = np.concatenate([run.bounds, before + 1])
    bounds.sort()
    return bounds[group_bounds(bounds)[:-1]]


def share_a_slice(slices: Slices | None, first: int, last: int) -> bool:
    """Says whether two times lie in the same slice. With no slices, any two do."""
    if isinstance(slices, FixedSlices):
        return (first - slices.origin) // slices.width == (last - slices.origin) // slices.width
    starts = () if slices is None else slices.starts
    return bisect_right(starts, first) == bisect_right(starts, last)


def reaching(slices: Slices, times: TimeRange) -> Slices:
    """Returns only the slices that overlap `times`, so that there are fewer to search.

    Fixed slices come back unchanged. Listed ones are numbered from 0 again, for `numbers_of`.
    """
    if isinstance(slices, FixedSlices):
        return slices
    low, high = slices.starts.searchsorted(times, side="right").tolist()
    return ListedSlices(slices.starts[max(low - 1, 0) : high], times.last)


def least_width(slices: Slices) -> int:
    """Returns the width of the narrowest slice that has another on either side."""
    if isinstance(slices, FixedSlices):
        return slices.width
    return int(np.diff(slices.starts[1:]).min(initial=MAX_TICKS))


def numbers_of(slices: Slices, times: Ticks) -> Ticks:
    """Returns the number of the slice that holds each time. Later slices have greater numbers."""
    if isinstance(slices, ListedSlices):
        if len(slices.starts) == 1:
            return np.zeros(len(times), np.int64)
        return slices.starts[1:].searchsorted(times, side="right")
    numbers = times // slices.width
    if phase := slices.origin % slices.width:
        # Subtracting the phase first could wrap. The product can too, but the remainder is right.
        is_before_phase = times - numbers * slices.width < phase
        numbers -= is_before_phase  # This takes 1 from those numbers, without a branch.
    return numbers


def starts_of(slices: Slices, numbers: Ticks) -> Ticks:
    """Returns the time at which each of these numbered slices starts."""
    if isinstance(slices, ListedSlices):
        return slices.starts[numbers]
    phase = slices.origin % slices.width
    if int(numbers.min()) * slices.width + phase < MIN_TICKS:
        raise OutOfRangeError(
            "A row's bucket starts before the earliest timestamp. Leave the row out with WHERE."
        )
    return numbers * slices.width + phase

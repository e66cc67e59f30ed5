"""Cuts a run wherever its series or its slice of time changes.

A slice is an interval of time that a fragment aggregates by: a bucket, or a part of one. Slices
have a fixed width, or their starts are listed, as those of months are.
"""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MIN_TICKS, Ticks
from kalends_common.kernels import runs as kernels
from kalends_common.plan.fragments import FixedSlices, ListedSlices
from kalends_datanode.storage.rows.runs import SortedRun

Slices = FixedSlices | ListedSlices

_ONE_SLICE = np.array([MIN_TICKS], np.int64)


class SlicedRun(NamedTuple):
    """A run that is cut so that each of its chunks lies in one slice."""

    run: SortedRun
    starts: Ticks | None
    """The start of each chunk's slice, or None if the aggregation has no slices."""


def cut(run: SortedRun, slices: Slices | None) -> SlicedRun:
    """Cuts a run's chunks at the edges of slices."""
    if slices is None:
        return SlicedRun(run, None)
    slicer = slicer_of(slices)
    bounds, chunks, starts = kernels.cut(run.time, run.bounds, slicer)
    check_starts(slicer)
    return SlicedRun(SortedRun(run.series.take(chunks), bounds, run.time, run.fields), starts)


def slicer_of(slices: Slices | None) -> kernels.Slicer:
    """Returns the slices in the form that kernels take. With none, all time is one slice."""
    if isinstance(slices, FixedSlices):
        return kernels.Slicer(slices.origin, slices.width, _ONE_SLICE)
    return kernels.Slicer(0, 0, _ONE_SLICE if slices is None else slices.starts)


def check_starts(slicer: kernels.Slicer) -> None:
    """Raises if a slicer has met a slice whose start is no timestamp."""
    if slicer.is_too_early:
        raise OutOfRangeError(
            "A row's bucket starts before the earliest timestamp. Leave the row out with WHERE."
        )


def share_a_slice(slices: Slices | None, first: int, last: int) -> bool:
    """Says whether two times lie in the same slice. With no slices, any two do."""
    if isinstance(slices, FixedSlices):
        return (first - slices.origin) // slices.width == (last - slices.origin) // slices.width
    starts = () if slices is None else slices.starts
    return bisect_right(starts, first) == bisect_right(starts, last)

"""Reads segments whose rows are evenly spaced, as most sensors' are, without reading their times.

In such a segment, the row at which a range or a slice begins is found by dividing by the step
between rows. So an aggregation that does not itself ask for times needs only its fields, and of
those only the rows that it counts.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from kalends_common.calendar import MAX_TICKS, Ticks
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import STRING
from kalends_common.plan.expressions import columns_of
from kalends_common.plan.fragments import AggregateFunction, Aggregation
from kalends_datanode.scan.aggregation.slices import (
    SlicedRun,
    Slices,
    least_width,
    numbers_of,
    reaching,
    starts_of,
)
from kalends_datanode.scan.reading import decoded
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.scan.reading.sources import ScanSource
from kalends_datanode.storage.rows.runs import (
    Positions,
    SeriesIds,
    SortedRun,
    expand_ranges,
    group_bounds,
)

MIN_ROWS = 8_192
"""With fewer rows than this, reading their times is faster than working them out."""


@dataclass(frozen=True, eq=False)
class _RowRanges:
    """Ranges of evenly spaced rows, as arrays.

    Each range is of one series and within one stripe.
    """

    series: SeriesIds
    start: Positions
    stop: Positions
    first: Ticks
    step: Ticks


class _SliceParts(NamedTuple):
    """Row ranges cut at the edges of slices, as arrays with an element for each part."""

    series: SeriesIds
    start: Positions
    stop: Positions
    slice_start: Ticks


def suits(aggregation: Aggregation) -> bool:
    """Says whether an aggregation needs no times and reads no text.

    Text is ruled out because many stripes are read at once, under a limit that counts only their
    rows.
    """
    aggregates = aggregation.aggregates
    is_timed = any(
        each.function in (AggregateFunction.FIRST, AggregateFunction.LAST) for each in aggregates
    )
    columns = columns_of(*(each.argument for each in aggregates))
    return not is_timed and TIME not in columns and STRING not in columns.values()


def split(selection: Selection, slices: Slices | None) -> tuple[Selection | None, Selection]:
    """Splits a selection into the evenly spaced segments, which `read` takes, and the rest.

    The first is None if the selection has several ranges, deletions, or under `MIN_ROWS` rows.
    """
    source = selection.source
    if len(selection.ranges) > 1 or source.deletions or selection.lengths.sum() < MIN_ROWS:
        return None, selection
    steps = source.steps(selection.kept)
    # Slices narrower than a step are mostly empty, and could be far more than the rows.
    longest = MAX_TICKS if slices is None else least_width(reaching(slices, selection.ranges[0]))
    is_even = (steps > 0) & (steps <= longest)
    return selection.where(is_even), selection.where(~is_even)


def read(selection: Selection, fields: Sequence[str], slices: Slices | None) -> SlicedRun | None:
    """Reads evenly spaced segments, already cut into slices, or returns None if no row is in range.

    The run's times are all 0, and its integers may be narrower than int64.
    """
    row_ranges = _row_ranges(selection)
    if not len(row_ranges.series):
        return None
    series, start, stop, starts = row_ranges.series, row_ranges.start, row_ranges.stop, None
    if slices is not None:
        series, start, stop, starts = _cut(row_ranges, reaching(slices, selection.ranges[0]))
    bounds = np.append(0, (stop - start).cumsum())
    found = _gather(selection.source, row_ranges, fields) if fields else {}
    no_times = np.broadcast_to(np.int64(0), int(bounds[-1]))
    columns = {name: decoded.joined(parts) for name, parts in found.items()}
    return SlicedRun(SortedRun(series, bounds, no_times, columns), starts)


def _row_ranges(selection: Selection) -> _RowRanges:
    """Joins the segments that continue one another, and trims them to the selection's times."""
    segments, kept = selection.segments, selection.kept
    series, first, last = selection.series, selection.first, selection.last
    start, step = segments.bounds[kept], selection.source.steps(kept)
    is_head = np.ones(len(kept) + 1, np.bool_)
    is_head[1:-1] = first[1:] - last[:-1] != step[1:]
    gaps_before, stripes = kept - np.arange(len(kept)), start // selection.source.stripe_rows
    is_head[group_bounds(series, step, gaps_before, stripes)] = True
    edges = is_head.nonzero()[0]
    heads, tails = edges[:-1], edges[1:] - 1
    series, start, first, step = series[heads], start[heads], first[heads], step[heads]
    (wanted,) = selection.ranges
    skipped = -((first - np.maximum(first, wanted.first)) // step)
    reached = (np.minimum(last[tails], wanted.last) - first) // step + 1
    start, stop, first = start + skipped, start + reached, first + skipped * step
    filled = reached > skipped
    if filled.all():
        return _RowRanges(series, start, stop, first, step)
    return _RowRanges(series[filled], start[filled], stop[filled], first[filled], step[filled])


def _cut(row_ranges: _RowRanges, slices: Slices) -> _SliceParts:
    """Cuts row ranges at the edges of slices.

    No slice may be narrower than the time between two rows, so that no part is empty.
    """
    first, step, rows = row_ranges.first, row_ranges.step, row_ranges.stop - row_ranges.start
    earliest = numbers_of(slices, first)
    latest = numbers_of(slices, np.add(first, (rows - 1) * step))
    counts = latest - earliest + 1
    starts, ends = starts_of(slices, expand_ranges(earliest, counts)), counts.cumsum()
    start = row_ranges.start.repeat(counts) - (first.repeat(counts) - starts) // step.repeat(counts)
    start[ends - counts] = row_ranges.start
    stop = np.empty_like(start)
    stop[:-1] = start[1:]
    stop[ends - 1] = row_ranges.stop
    return _SliceParts(row_ranges.series.repeat(counts), start, stop, starts)


def _gather(
    source: ScanSource, row_ranges: _RowRanges, fields: Sequence[str]
) -> dict[str, list[decoded.Decoded]]:
    """Returns each field's values in the row ranges, as one array for each stripe."""
    found: dict[str, list[decoded.Decoded]] = {}
    for low, high in pairwise(group_bounds(row_ranges.start // source.stripe_rows).tolist()):
        start, stop = row_ranges.start[low:high], row_ranges.stop[low:high]
        base, end, lengths = int(start[0]), int(stop[-1]), stop - start
        rows = None if lengths.sum() == end - base else expand_ranges(start - base, lengths)
        for name, values in source.decoded(base, end, fields).items():
            found.setdefault(name, []).append(values if rows is None else values.take(rows))
    return found

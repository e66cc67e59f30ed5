"""Reads segments whose rows are evenly spaced, as most sensors' are, without reading their times.

In such a segment, the row at which a range or a slice begins is found by dividing by the step
between rows. So an aggregation that does not itself ask for times needs only its fields, and of
those only the rows that it counts.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import STRING
from kalends_common.kernels.runs import cut_evenly
from kalends_common.plan.expressions import columns_of
from kalends_common.plan.fragments import AggregateFunction, Aggregation
from kalends_datanode.scan.aggregation.slices import SlicedRun, Slices, check_starts, slicer_of
from kalends_datanode.scan.reading import decoded
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.scan.reading.sources import ScanSource
from kalends_datanode.storage.rows.runs import Positions, SortedRun, group_bounds

MIN_ROWS = 8_192
"""With fewer rows than this, reading their times is faster than working them out."""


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


def split(selection: Selection) -> tuple[Selection | None, Selection]:
    """Splits a selection into the evenly spaced segments, which `read` takes, and the rest.

    The first is None if the selection has several ranges, deletions, or under `MIN_ROWS` rows.
    """
    source = selection.source
    if len(selection.ranges) > 1 or source.deletions or selection.lengths.sum() < MIN_ROWS:
        return None, selection
    is_even = selection.pick(source.evenly_spaced())
    return selection.where(is_even), selection.where(~is_even)


def read(selection: Selection, fields: Sequence[str], slices: Slices | None) -> SlicedRun | None:
    """Reads evenly spaced segments, already cut into slices, or returns None if no row is in range.

    The run's times are all 0, and its integers may be narrower than int64.
    """
    source, segments = selection.source, selection.segments
    (wanted,), slicer = selection.ranges, slicer_of(slices)
    (bounds, parts, slice_starts), starts, stops = cut_evenly(
        segments.series,
        segments.bounds,
        segments.first,
        segments.last,
        selection.kept,
        source.stripe_rows,
        (wanted.first, wanted.last),
        slicer,
    )
    if not len(parts):
        return None
    check_starts(slicer)
    found = _gather(source, starts, stops, fields) if fields else {}
    no_times = np.broadcast_to(np.int64(0), int(bounds[-1]))
    columns = {name: decoded.joined(each) for name, each in found.items()}
    run = SortedRun(segments.series.take(parts), bounds, no_times, columns)
    return SlicedRun(run, None if slices is None else slice_starts)


def _gather(
    source: ScanSource, starts: Positions, stops: Positions, fields: Sequence[str]
) -> dict[str, list[decoded.Decoded]]:
    """Returns each field's values in some ranges of rows, as one array for each stripe."""
    found: dict[str, list[decoded.Decoded]] = {}
    for low, high in pairwise(group_bounds(starts // source.stripe_rows).tolist()):
        base, end = int(starts[low]), int(stops[high - 1])
        own_starts, own_stops = starts[low:high] - base, stops[low:high] - base
        for name, values in source.decoded(base, end, fields).items():
            found.setdefault(name, []).append(decoded.gathered(values, own_starts, own_stops))
    return found

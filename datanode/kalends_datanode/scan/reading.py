"""Reads segments of one band of row groups as a run, copying only if rows must be left out."""

from collections.abc import Sequence

import numpy as np

from kalends_common.catalog.schema import TIME
from kalends_common.plan.expressions import columns_of
from kalends_common.plan.ranges import contain
from kalends_datanode.scan.decoded import stored
from kalends_datanode.scan.selections import Selection
from kalends_datanode.storage.deletions import without
from kalends_datanode.storage.runs import Run, changes, spread


def read(selection: Selection, fields: Sequence[str]) -> Run:
    """Ascending by series, then time."""
    source, segments, kept = selection.source, selection.segments, selection.kept
    low, high = int(kept[0]), int(kept[-1]) + 1
    base, stop = int(segments.bounds[low]), int(segments.bounds[high])
    series, count = segments.series[low:high], stop - base
    keys = columns_of(*(deletion.key_condition for deletion in source.deletions))
    columns = source.decoded(base, stop, list(dict.fromkeys([TIME, *fields, *keys])))
    time = columns.pop(TIME) if TIME in columns else np.zeros(count, np.int64)
    chunks = changes(series)
    run = Run(series[chunks[:-1]], segments.bounds[low + chunks] - base, time, {})

    rows = None
    all_inside = selection.ranges == [source.times] or selection.in_ranges().all()
    if len(kept) < high - low:
        rows = spread(segments.bounds[kept] - base, selection.lengths)
        rows = rows if all_inside else rows[contain(selection.ranges, time[rows])]
    elif not all_inside:
        rows = np.flatnonzero(contain(selection.ranges, time))
    if rows is not None:
        run, columns = run.take(rows), {name: each.take(rows) for name, each in columns.items()}
    found = {name: stored(values) for name, values in columns.items()}
    return without(Run(run.series, run.bounds, run.time, found), source.deletions)

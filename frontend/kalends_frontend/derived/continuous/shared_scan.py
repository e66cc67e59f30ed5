"""One scan of the source that serves the plans of many windows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import ListedSlices
from kalends_frontend.derived.continuous.windows import Windows
from kalends_frontend.execution import Execution
from kalends_frontend.plan.nodes import Scan, Values
from kalends_frontend.planner.rules.push_aggregates import MAX_LISTED_SLICES, sliced

_WHEN = Ref("when", TIMESTAMP)


class SharedScan:
    """Holds rows, or partial states cut at every edge that any window needs, in order of time."""

    def __init__(
        self, execution: Execution, scan: Scan, windows: Windows, cuts: Sequence[np.ndarray]
    ) -> None:
        """`scan` is that of one window; `cuts` are the edges of all the windows' buckets."""
        self._outputs, self._grid = scan.outputs, scan.grid
        fragment, reach = scan.fragment, windows.reach
        fragment = replace(fragment, time_ranges=(reach,), head=None, dynamic_filters=())
        if fragment.aggregation is None:
            has_time, position = TIME in fragment.columns, 0
            if has_time:
                position = fragment.columns.index(TIME)
            else:
                fragment = replace(fragment, columns=(TIME, *fragment.columns))
        else:
            has_time, position = bool(scan.grid or fragment.aggregation.slices), 0
        outputs = scan.outputs if has_time else (_WHEN, *scan.outputs)
        scan = replace(scan, outputs=outputs, fragment=fragment)
        if fragment.aggregation is not None:
            scan = sliced(scan, _slices(scan, windows, cuts))
        rows = execution.gather(execution.scanner.open(scan), outputs)
        self._rows = rows.sort_by(outputs[position].name)
        self._times = self._rows.column(position).to_numpy()

    def serves(self, scan: Scan) -> bool:
        return scan.outputs == self._outputs

    def has_rows_in(self, window: TimeRange) -> bool:
        return len(self._within(window)) > 0

    def values(self, window: TimeRange) -> Values:
        """What that window's own scan would give, if in more pieces."""
        rows = self._within(window).select([ref.name for ref in self._outputs])
        if self._grid is not None:
            starts = self._grid.floor(rows.column(0).to_numpy())
            rows = rows.set_column(0, self._outputs[0].name, pa.array(starts))
        return Values(self._outputs, rows)

    def _within(self, window: TimeRange) -> pa.Table:
        first = np.searchsorted(self._times, window.first)
        return self._rows.slice(first, np.searchsorted(self._times, window.last, "right") - first)


def _slices(scan: Scan, windows: Windows, cuts: Sequence[np.ndarray]) -> ListedSlices:
    reach, edges = windows.reach, [windows.starts, windows.ends, *cuts]
    if scan.grid is not None:
        count, what = scan.grid.count_between(*reach), "The number of buckets in the windows"
        Limits(max_buckets=MAX_LISTED_SLICES).check("max_buckets", count, what, "Refresh fewer")
        edges.append(scan.grid.starts_between(*reach)[1:])
    return ListedSlices(np.unique(np.concatenate(edges))[:-1], reach.last)

"""Runs one fragment over some regions' snapshots, as a stream of batches in bounded memory."""

from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from kalends.errors import CancelledError
from kalends_common import memory
from kalends_common.calendar.ranges import TimeRange, hull
from kalends_common.catalog.schema import Table
from kalends_common.limits import Limits
from kalends_common.plan.fragments import (
    Aggregation,
    FixedSlices,
    Fragment,
    HeadOrder,
    ListedSlices,
)
from kalends_common.plan.scans import ScanStats
from kalends_datanode.filters import ScanFilters
from kalends_datanode.scan import early_stop, pipeline
from kalends_datanode.scan.aggregation.aggregator import Aggregator, PartialStates, reduce
from kalends_datanode.scan.pipeline import RegionScan
from kalends_datanode.scan.pruning.pruner import Pruner
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.statistics import StatsCollector
from kalends_datanode.storage.rows.runs import SortedRun
from kalends_datanode.storage.table.snapshots import TableSnapshot

_MANY_STATES = 8_192
"""After so many partial states at once, it is worth looking whether to return freed memory."""
_AGGREGATION_DIVISOR = 64
"""A scan aggregates at most `memory_bytes` divided by this at once, and buffers as much.

Grouping takes several times the size of what it groups.
"""


class FragmentScan:
    """One scan of one table on this datanode, which gives rows or partial aggregate states."""

    def __init__(
        self,
        table: Table,
        fragment: Fragment,
        schema: pa.Schema,
        snapshots: Sequence[TableSnapshot],
        cache: ScanCache,
        filters: ScanFilters,
        is_wanted: Callable[[], bool],
        limits: Limits,
    ) -> None:
        """`schema` is the fragment's output schema, whatever its names."""
        self._table, self._fragment, self._schema = table, fragment, schema
        self._snapshots = snapshots
        self._collector = StatsCollector(table)
        self._budget_bytes = limits.memory_bytes
        self._max_bytes = limits.memory_bytes // _AGGREGATION_DIVISOR

        def before_step() -> None:
            if not is_wanted():
                raise CancelledError("The scan was cancelled.")

        pruners = [Pruner(snapshot, table, fragment, cache) for snapshot in snapshots]
        self._regions = [
            RegionScan(
                pruner, table, fragment, filters, self._collector, before_step, self._max_bytes
            )
            for pruner in pruners
            if pruner.sources
        ]

    @property
    def has_sources(self) -> bool:
        """Whether any file or memtable is left to read after pruning by time and tags."""
        return bool(self._regions)

    def uncovered(self) -> TimeRange | None:
        """Returns None if the scan can run, or else the range of time that its slices must span.

        Slices of uneven width, such as months, are listed in the fragment. If rows to be read lie
        outside the list, the frontend must send the scan again with a longer one.
        """
        aggregation = self._fragment.aggregation
        if aggregation is None or not isinstance(slices := aggregation.slices, ListedSlices):
            return None

        def beyond(times: Sequence[TimeRange]) -> TimeRange | None:
            if not times:
                return None
            found = hull(times)
            listed = len(slices.starts) and slices.starts[0] <= found.first
            return None if listed and found.last <= slices.last else found

        pruners = [region.pruner for region in self._regions]
        if beyond([times for pruner in pruners for _, times in pruner.outer_times()]) is None:
            return None
        return beyond(
            [each.times for p in pruners for group in p.selection_groups() for each in group]
        )

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Runs the scan, and yields batches in the fragment's output schema."""
        if self._fragment.aggregation is not None:
            yield from self._aggregated(self._fragment.aggregation)
            return
        for region, run in self._rows():
            columns = [region.evaluator.column(name, run) for name in self._fragment.columns]
            yield pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def stats(self, skipped: Sequence[TableSnapshot]) -> ScanStats:
        """Returns the scan's statistics, once its batches have been read.

        The `skipped` snapshots are of regions that were not scanned, and count only in the totals.
        """
        series_read = sum(region.dynamic_pruner.series_count for region in self._regions)
        return self._collector.finish([*self._snapshots, *skipped], series_read)

    def _rows(self) -> Iterator[tuple[RegionScan, SortedRun]]:
        head = self._fragment.head
        if head is not None and not self._fragment.is_plain:
            yield from early_stop.head_rows(self._regions, head)
            return
        for region in self._regions:
            if (runs := region.seek_runs()) is None:
                runs = region.runs(region.selection_groups(), pipeline.SMALL_RUN_ROWS)
            yield from ((region, run) for run in runs)

    def _aggregated(self, aggregation: Aggregation) -> Iterator[pa.RecordBatch]:
        aggregator = Aggregator(aggregation, self._schema, self._table, self._max_bytes)
        for region, states in self._states(aggregation):
            for batch in aggregator.add(states, region.evaluator):  # Only a large scan gives any.
                memory.keep_within(self._budget_bytes)
                yield batch
            if len(states.series) >= _MANY_STATES:
                memory.keep_within(self._budget_bytes)
        yield from aggregator.finish()

    def _states(self, aggregation: Aggregation) -> Iterator[tuple[RegionScan, PartialStates]]:
        head, slices = self._fragment.head, aggregation.slices
        if head and isinstance(slices, FixedSlices) and not self._fragment.is_plain:
            yield from early_stop.head_states(self._regions, aggregation, slices, head)
            return
        order = HeadOrder.ANY if self._fragment.is_plain else early_stop.order_of(aggregation)
        for region in self._regions:
            if order is not HeadOrder.ANY:
                found = early_stop.end_states(region, aggregation, order)
            elif (runs := region.seek_runs()) is not None:
                found = (reduce(aggregation, run, region.evaluator) for run in runs)
            else:
                found = region.states(aggregation, region.selection_groups())
            yield from ((region, states) for states in found)

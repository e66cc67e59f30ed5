"""Runs one fragment over some regions' snapshots, as a stream of batches in bounded memory."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import TypeVar

import pyarrow as pa

from kalends.errors import CancelledError
from kalends.v1.datanode_pb2 import ScanStats
from kalends_common import memory
from kalends_common.calendar.ranges import TimeRange, hull
from kalends_common.catalog.schema import Table
from kalends_common.limits import Limits
from kalends_common.pacing import ScanPacer
from kalends_common.plan.fragments import (
    Aggregation,
    FixedSlices,
    Fragment,
    HeadOrder,
    ListedSlices,
)
from kalends_datanode.filters import ScanFilters
from kalends_datanode.scan import early_stop, parallel, pipeline
from kalends_datanode.scan.aggregation.aggregator import Aggregator, PartialStates, reduce
from kalends_datanode.scan.pipeline import RegionScan
from kalends_datanode.scan.pruning.pruner import Pruner
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.statistics import StatsCollector
from kalends_datanode.storage.rows.runs import SortedRun
from kalends_datanode.storage.table.snapshots import TableSnapshot

MIN_PARALLEL_VALUES = 1 << 22
"""A scan of fewer values reads its regions one after another, since threads would only slow it."""

_Item = TypeVar("_Item")
_States = tuple[RegionScan, PartialStates]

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
        snapshots: Sequence[TableSnapshot],
        cache: ScanCache,
        filters: ScanFilters,
        is_wanted: Callable[[], bool],
        limits: Limits,
    ) -> None:
        self._table, self._fragment = table, fragment
        self._schema = fragment.output_schema(table)
        self._snapshots = snapshots
        self._collector = StatsCollector(table)
        self._budget_bytes = limits.memory_bytes
        self._max_bytes = limits.memory_bytes // _AGGREGATION_DIVISOR
        pacer = ScanPacer()

        def before_step() -> None:
            pacer.maybe_pause()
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
        aggregation, head = self._fragment.aggregation, self._fragment.head
        if aggregation is not None:
            yield from self._aggregated(aggregation)
        elif head is not None and not self._fragment.is_plain:
            for region, run in early_stop.head_rows(self._regions, head):
                yield self._batch(region, run)
        else:
            yield from self._of_each_region(self._rows)

    def stats(self, skipped: Sequence[TableSnapshot]) -> ScanStats:
        """Returns the scan's statistics, once its batches have been read.

        The `skipped` snapshots are of regions that were not scanned, and count only in the totals.
        """
        series_read = sum(region.dynamic_pruner.series_count for region in self._regions)
        return self._collector.finish([*self._snapshots, *skipped], series_read)

    def _of_each_region(self, read: Callable[[RegionScan], Iterator[_Item]]) -> Iterator[_Item]:
        """Yields what `read` does for each region, on several cores if the scan is large."""
        regions = self._regions
        if (
            len(regions) > 1
            and not self._fragment.is_plain
            and sum(region.estimate_values() for region in regions) >= MIN_PARALLEL_VALUES
        ):
            yield from parallel.in_turns(map(read, regions))
        else:
            for region in regions:
                yield from read(region)

    def _rows(self, region: RegionScan) -> Iterator[pa.RecordBatch]:
        if (runs := region.seek_runs()) is None:
            runs = region.runs(region.selection_groups(), pipeline.SMALL_RUN_ROWS)
        for run in runs:
            yield self._batch(region, run)

    def _batch(self, region: RegionScan, run: SortedRun) -> pa.RecordBatch:
        columns = [region.evaluator.column(name, run) for name in self._fragment.columns]
        return pa.RecordBatch.from_arrays(columns, schema=self._schema)

    def _aggregated(self, aggregation: Aggregation) -> Iterator[pa.RecordBatch]:
        aggregator = Aggregator(aggregation, self._schema, self._table, self._max_bytes)
        with closing(self._states(aggregation)) as found:
            for region, states in found:
                for batch in aggregator.add(states, region.evaluator):  # Only a large scan has any.
                    memory.keep_within(self._budget_bytes)
                    yield batch
        yield from aggregator.finish()

    def _states(self, aggregation: Aggregation) -> Generator[_States, None, None]:
        head, slices, is_plain = self._fragment.head, aggregation.slices, self._fragment.is_plain
        if head and isinstance(slices, FixedSlices) and not is_plain:
            yield from early_stop.head_states(self._regions, aggregation, slices, head)
        elif (order := early_stop.order_of(aggregation)) is HeadOrder.ANY or is_plain:
            yield from self._of_each_region(partial(self._region_states, aggregation))
        else:
            for region in self._regions:
                for states in early_stop.end_states(region, aggregation, order):
                    yield region, states

    def _region_states(self, aggregation: Aggregation, region: RegionScan) -> Iterator[_States]:
        if (runs := region.seek_runs()) is not None:
            for run in runs:
                yield region, reduce(aggregation, run, region.evaluator)
        else:
            for states in region.states(aggregation, region.selection_groups()):
                yield region, states

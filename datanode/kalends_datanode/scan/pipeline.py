"""Reads one region's selected segments, as rows that meet every condition or as partial states.

Segments that overlap are merged first. Only the others can be skipped by their fields' bounds, or
answered from their pre-aggregates.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property, partial

import numpy as np

from kalends_common import engine
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import columns_of, conjoin, conjuncts
from kalends_common.plan.fragments import Aggregation, Fragment
from kalends_datanode.filters import ScanFilters
from kalends_datanode.scan import evenly_spaced, seeking
from kalends_datanode.scan.aggregation.aggregator import PartialStates, reduce, reduce_sliced
from kalends_datanode.scan.aggregation.slices import SlicedRun
from kalends_datanode.scan.aggregation.summariser import Summariser
from kalends_datanode.scan.evaluation import Evaluator
from kalends_datanode.scan.pruning.bounds import may_meet
from kalends_datanode.scan.pruning.dynamic import DynamicPruner
from kalends_datanode.scan.pruning.pruner import Pruner
from kalends_datanode.scan.reading.decoded import run_bytes, widened_run
from kalends_datanode.scan.reading.selections import (
    Prefilter,
    Selection,
    read_run,
    split_overlapping,
)
from kalends_datanode.scan.statistics import StatsCollector
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.runs import SortedRun, concatenate, is_among

SMALL_RUN_ROWS = 32_768
"""Runs with fewer rows are joined, since each costs some fixed time in NumPy and in the engine."""

_SMALL_RUN_BYTES = 4 << 20
_AGGREGATED_RUN_BYTES = 32 << 20
_SHIPPED_RUN_BYTES = 4 << 20
_VALUE_BYTES = 8

SelectionGroups = Iterable[Sequence[Selection]]
"""Selections grouped by range of shards. Only those of one group can hold the same key."""
_Piece = SortedRun | SlicedRun | Selection


class RegionScan:
    """The part of a scan that reads, merges, filters and aggregates the rows of one region."""

    def __init__(
        self,
        pruner: Pruner,
        table: Table,
        fragment: Fragment,
        filters: ScanFilters,
        collector: StatsCollector,
        before_step: Callable[[], None],
        max_aggregated_bytes: int = _AGGREGATED_RUN_BYTES,
    ) -> None:
        """`before_step` is called before each read, and may end the scan by raising."""
        self.pruner = pruner
        self.evaluator = Evaluator(table, pruner.snapshot.series)
        self.dynamic_pruner = DynamicPruner(filters, table, pruner)
        self._table = table
        self._fragment = fragment
        self._collector = collector
        self._before_step = before_step
        aggregation = fragment.aggregation
        arguments = [each.argument for each in aggregation.aggregates] if aggregation else []
        keys = [each.key for each in fragment.dynamic_filters]
        names = {*columns_of(fragment.row_condition, *arguments, *keys)}
        names.update(() if aggregation else fragment.columns)
        self._fields = [field.name for field in table.stored_fields if field.name in names]
        # A tag, or a field that a source lacks, takes room only once it is made for each row.
        row_bytes = pruner.snapshot.series.max_bytes + _VALUE_BYTES * (len(names) + 1)
        aggregated_bytes = min(max_aggregated_bytes, _AGGREGATED_RUN_BYTES)
        max_bytes = aggregated_bytes if aggregation else _SHIPPED_RUN_BYTES
        self._max_rows = max(1, max_bytes // row_bytes)
        is_unconditional = fragment.row_condition is None and not fragment.is_plain
        self._unfiltered_aggregation = aggregation if is_unconditional else None
        """The fragment's aggregation, or None if it has a condition on rows or is the plain twin.
        """
        self._slices = aggregation.slices if aggregation else None

    @cached_property
    def _summariser(self) -> Summariser | None:
        if self._unfiltered_aggregation is None or not Summariser.suits(
            self._unfiltered_aggregation, self._table
        ):
            return None
        return Summariser(self._unfiltered_aggregation, self._table)

    @cached_property
    def _can_skip_times(self) -> bool:
        return self._unfiltered_aggregation is not None and evenly_spaced.suits(
            self._unfiltered_aggregation
        )

    @cached_property
    def _prefilter(self) -> Prefilter | None:
        """The parts of the condition that are quick and never raise, if they leave out a field."""
        parts = () if self._fragment.is_plain else conjuncts(self._fragment.row_condition)
        condition = conjoin([part for part in parts if engine.suits_arrow(part, guarded=True)])
        names = columns_of(condition)
        fields = [name for name in self._fields if name in names]
        if condition is None or len(fields) == len(self._fields):
            return None
        return Prefilter(fields, partial(self.evaluator.mask, condition))

    def selection_groups(
        self, window: TimeRange = ALL_TIME[0], *, descending: bool = False
    ) -> SelectionGroups:
        """Returns the segments to read within a window of time, for `runs` or `states`."""
        if self._fragment.is_plain:
            return self.pruner.selection_groups(window)
        return self.pruner.selection_groups(
            window, self.dynamic_pruner.admits, descending=descending
        )

    def seek_runs(self) -> Iterator[SortedRun] | None:
        """Returns all the region's matching rows, if they are few and bisection alone finds them.

        None means that the caller must use `runs` or `states`. No run is empty.
        """
        is_suited = seeking.suits(self._fragment, self._table)
        if not is_suited:
            return None
        if (segment_ranges := seeking.find(self.pruner)) is None:
            return None
        (wanted,) = self.pruner.ranges
        must_merge = seeking.overlap(segment_ranges)
        if must_merge and not seeking.can_merge(self._table, self._fields):
            return None
        if (
            self._unfiltered_aggregation
            and seeking.could_be_summarised(segment_ranges, wanted, self._slices)
            and self._summariser
        ):
            return None
        self._before_step()
        for segment_range in segment_ranges:
            self._collector.use_segment_range(self.pruner.snapshot, segment_range, wanted)
        if must_merge:
            return self._finished(seeking.merged(segment_ranges, wanted, self._fields, self._table))
        found = seeking.read(segment_ranges, wanted, self._fields, self._max_rows)
        if isinstance(found, SortedRun):
            self._collector.rows_matched += len(found)  # There is no condition left to test.
            return iter([found])
        return self._finished(_joined(found, self._max_rows))

    def runs(self, groups: SelectionGroups, min_rows: int) -> Iterator[SortedRun]:
        """Yields the rows of these selections that meet every condition. No run is empty.

        Small runs are joined until they have `min_rows` rows, and then filtered together.
        """
        return self._finished(_joined(self._pieces(groups), min(min_rows, self._max_rows)))

    def states(self, aggregation: Aggregation, groups: SelectionGroups) -> Iterator[PartialStates]:
        """Yields partial states for the rows of these selections that meet every condition."""
        for piece in _joined(self._pieces(groups), min(SMALL_RUN_ROWS, self._max_rows)):
            if isinstance(piece, SortedRun):
                for run in self._filtered(piece):
                    yield reduce(aggregation, run, self.evaluator)
            elif isinstance(piece, SlicedRun):
                yield reduce_sliced(aggregation, piece, self.evaluator)
            elif self._summariser:
                yield self._summariser.states(piece)

    def _pieces(self, groups: SelectionGroups) -> Iterator[_Piece]:
        """Yields runs, runs that are already cut into slices, and segments to be summarised.

        The runs' integers may be narrow, so that rows which a condition drops are never widened.
        """
        for selections in groups:
            alone, merged = (
                split_overlapping(selections) if self._table.is_keyed else (selections, [])
            )
            for selection in alone:
                yield from self._read_alone(selection)
            if merged:
                pruned = [self._pruned_by_filters(each, by_fields=False) for each in merged]
                fields = [*self._fields, *(key.name for key in self._table.keys)]
                streams = [map(widened_run, self._read(each, fields)) for each in pruned]
                yield from sorting.merge_streams(streams, self._table)

    def _read_alone(self, selection: Selection) -> Iterator[_Piece]:
        """Reads segments that overlap no others, each in the cheapest way that suits it."""
        condition = self._fragment.row_condition
        if condition is not None and not self._fragment.is_plain:
            selection = selection.where(may_meet(condition, selection, self._table))
        applied = self.dynamic_pruner.current()
        selection = self._pruned_by_filters(selection, by_fields=True)
        if self._summariser and selection:
            self._before_step()
            summarised, selection = self._summariser.split(selection)
            if summarised:
                self._collector.use(self.pruner.snapshot, summarised, is_read=False)
                yield summarised
        if self._can_skip_times and selection and self.dynamic_pruner.is_by_series():
            even, selection = evenly_spaced.split(selection)
            if even:
                yield from self._read_evenly(even)
        for stripe in selection.by_stripe():
            is_fresh = self.dynamic_pruner.current() is applied
            wanted = stripe if is_fresh else self._pruned_by_filters(stripe, by_fields=True)
            yield from self._read(wanted, self._fields, self._prefilter)

    def _pruned_by_filters(self, selection: Selection, *, by_fields: bool) -> Selection:
        if self._fragment.is_plain:
            return selection
        return self.dynamic_pruner.segments(selection, by_fields=by_fields)

    def _read(
        self, selection: Selection, fields: Sequence[str], prefilter: Prefilter | None = None
    ) -> Iterator[SortedRun]:
        for stripe in selection.by_stripe():
            self._before_step()
            self._collector.use(self.pruner.snapshot, stripe, is_read=True)
            if len(run := read_run(stripe, fields, prefilter)):
                yield run

    def _finished(
        self, pieces: Iterable[SortedRun | SlicedRun | list[Selection]]
    ) -> Iterator[SortedRun]:
        for piece in pieces:
            assert isinstance(piece, SortedRun)
            yield from map(widened_run, self._filtered(piece))

    def _read_evenly(self, selection: Selection) -> Iterator[SlicedRun]:
        for piece in selection.split_by_rows(self._max_rows):
            self._before_step()
            self._collector.use(self.pruner.snapshot, piece, is_read=True)
            if sliced := evenly_spaced.read(piece, self._fields, self._slices):
                self._collector.rows_matched += len(sliced.run)
                yield sliced

    def _filtered(self, whole: SortedRun) -> Iterator[SortedRun]:
        condition, series = self._fragment.row_condition, self.pruner.kept_series
        if self._fragment.is_plain and series is not None:
            whole = whole.take(np.flatnonzero(is_among(whole.series, series).repeat(whole.lengths)))
        for start in range(0, len(whole), self._max_rows):
            run = whole.slice(start, min(start + self._max_rows, len(whole)))
            run = self.dynamic_pruner.rows(run, self.evaluator)
            if condition is not None:
                run = run.take(np.flatnonzero(self.evaluator.mask(condition, run)))
            if len(run):
                self._collector.rows_matched += len(run)
                yield run


def _joined(
    pieces: Iterable[_Piece], min_rows: int
) -> Iterator[SortedRun | SlicedRun | list[Selection]]:
    """Joins neighbouring runs until they have `min_rows` rows, keeping their order.

    Selections are gathered into lists of about `min_rows` segments, and sliced runs pass through.
    """
    small: list[SortedRun] = []
    selections: list[Selection] = []
    rows = nbytes = segments = 0
    for piece in pieces:
        if isinstance(piece, SlicedRun):
            yield piece
            continue
        if isinstance(piece, Selection):
            selections.append(piece)
            segments += len(piece)
            if segments >= min_rows:
                yield selections
                selections, segments = [], 0
            continue
        if small and len(piece) >= min_rows:
            yield concatenate(small)
            small, rows, nbytes = [], 0, 0
        small.append(piece)
        rows += len(piece)
        if rows < min_rows:  # Measuring a run costs a call for each field.
            nbytes += run_bytes(piece)
        if rows >= min_rows or nbytes >= _SMALL_RUN_BYTES:
            yield concatenate(small)
            small, rows, nbytes = [], 0, 0
    if small:
        yield concatenate(small)
    if selections:
        yield selections

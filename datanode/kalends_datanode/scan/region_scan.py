"""Takes one region's selections the rest of the way: to rows that meet every condition, or states.

Segments that overlap are merged first. Only the others can be judged by their fields' bounds, or
stood in for by their pre-aggregates.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np

from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import columns_of
from kalends_common.plan.fragments import ALL_TIME, Aggregation, Fragment, TimeRange
from kalends_datanode.filters import ScanFilters
from kalends_datanode.scan import cadence, overlaps, seeking
from kalends_datanode.scan.aggregation import States, reduce, reduce_sliced
from kalends_datanode.scan.bounds import may_meet
from kalends_datanode.scan.evaluation import Evaluator
from kalends_datanode.scan.narrowing import Narrowing
from kalends_datanode.scan.preaggregates import Summariser
from kalends_datanode.scan.pruning import Pruner
from kalends_datanode.scan.reading import read
from kalends_datanode.scan.selections import Selection
from kalends_datanode.scan.slices import SlicedRun
from kalends_datanode.scan.tally import Tally
from kalends_datanode.storage import sorting
from kalends_datanode.storage.runs import Run, among, concatenate

SMALL_RUN_ROWS = 32_768
"""Smaller runs are joined, since each costs some fixed time in NumPy and in the engine."""

_SMALL_RUN_BYTES = 4 << 20
_AGGREGATED_RUN_BYTES = 32 << 20
_SHIPPED_RUN_BYTES = 4 << 20
_VALUE_BYTES = 8

Slabs = Iterable[Sequence[Selection]]
_Piece = Run | SlicedRun | Selection


class RegionScan:
    def __init__(
        self,
        pruner: Pruner,
        table: Table,
        fragment: Fragment,
        filters: ScanFilters,
        tally: Tally,
        before_step: Callable[[], None],
    ) -> None:
        """`before_step` may pause the scan, or end it by raising."""
        self.pruner = pruner
        self.evaluator = Evaluator(table, pruner.snapshot.series)
        self.narrowing = Narrowing(filters, table, pruner)
        self._table = table
        self._fragment = fragment
        self._tally = tally
        self._before_step = before_step
        aggregation = fragment.aggregation
        arguments = [each.argument for each in aggregation.aggregates] if aggregation else []
        keys = [each.key for each in fragment.dynamic_filters]
        names = {*columns_of(fragment.row_condition, *arguments, *keys)}
        names.update(() if aggregation else fragment.columns)
        self._fields = [field.name for field in table.stored_fields if field.name in names]
        # A tag, or a field that a source lacks, takes room only once it is made for each row.
        row_bytes = pruner.snapshot.series.max_bytes + _VALUE_BYTES * (len(names) + 1)
        run_bytes = _AGGREGATED_RUN_BYTES if aggregation else _SHIPPED_RUN_BYTES
        self._max_rows = max(1, run_bytes // row_bytes)
        is_unconditional = fragment.row_condition is None and not fragment.is_plain
        self._whole = aggregation if is_unconditional else None
        """The aggregation, if it takes every row of a segment."""
        self._slices = aggregation.slices if aggregation else None

    @cached_property
    def _summariser(self) -> Summariser | None:
        if self._whole is None or not Summariser.suits(self._whole, self._table):
            return None
        return Summariser(self._whole, self._table)

    @cached_property
    def _is_timeless(self) -> bool:
        return self._whole is not None and cadence.suits(self._whole)

    def slabs(self, window: TimeRange = ALL_TIME[0], *, descending: bool = False) -> Slabs:
        if self._fragment.is_plain:
            return self.pruner.slabs(window)
        return self.pruner.slabs(window, self.narrowing.admits, descending=descending)

    def sought(self) -> Iterator[Run] | None:
        """All its rows, if they are few and bisection alone finds them. No run is empty."""
        is_suited = seeking.suits(self._fragment, self._table)
        if not is_suited or (stretches := seeking.find(self.pruner)) is None:
            return None
        (wanted,) = self.pruner.ranges
        has_whole = (seeking.could_be_summarised(each, wanted, self._slices) for each in stretches)
        if self._whole and any(has_whole) and self._summariser:
            return None
        self._before_step()
        for stretch in stretches:
            self._tally.use_stretch(self.pruner.snapshot, stretch, wanted)
        found = seeking.read(stretches, wanted, self._fields, self._max_rows)
        if isinstance(found, Run):
            return self._filtered(found)
        return self._finished(_joined(found, self._max_rows))

    def runs(self, slabs: Slabs, min_rows: int) -> Iterator[Run]:
        """None is empty. Rows are held back only until there are `min_rows` to filter."""
        return self._finished(_joined(self._pieces(slabs), min(min_rows, self._max_rows)))

    def states(self, aggregation: Aggregation, slabs: Slabs) -> Iterator[States]:
        for piece in _joined(self._pieces(slabs), min(SMALL_RUN_ROWS, self._max_rows)):
            if isinstance(piece, Run):
                for run in self._filtered(piece):
                    yield reduce(aggregation, run, self.evaluator)
            elif isinstance(piece, SlicedRun):
                yield reduce_sliced(aggregation, piece, self.evaluator)
            elif self._summariser:
                yield self._summariser.states(piece)

    def _pieces(self, slabs: Slabs) -> Iterator[_Piece]:
        """Rows, sliced or not, and segments that are to be summarised."""
        for selections in slabs:
            alone, merged = overlaps.split(selections) if self._table.is_keyed else (selections, [])
            for selection in alone:
                yield from self._read_alone(selection)
            if merged:
                narrowed = [self._narrowed(each, by_fields=False) for each in merged]
                fields = [*self._fields, *(key.name for key in self._table.keys)]
                streams = [self._read(each, fields) for each in narrowed]
                yield from sorting.merge_streams(streams, self._table)

    def _read_alone(self, selection: Selection) -> Iterator[_Piece]:
        condition = self._fragment.row_condition
        if condition is not None and not self._fragment.is_plain:
            selection = selection.where(may_meet(condition, selection, self._table))
        applied = self.narrowing.current()
        selection = self._narrowed(selection, by_fields=True)
        if self._summariser and selection:
            self._before_step()
            summarised, selection = self._summariser.split(selection)
            if summarised:
                self._tally.use(self.pruner.snapshot, summarised, is_read=False)
                yield summarised
        if self._is_timeless and selection and self.narrowing.is_by_series():
            even, selection = cadence.split(selection, self._slices)
            yield from self._read_evenly(even) if even else ()
        for band in selection.by_band():
            is_fresh = self.narrowing.current() is applied
            wanted = band if is_fresh else self._narrowed(band, by_fields=True)
            yield from self._read(wanted, self._fields)

    def _narrowed(self, selection: Selection, *, by_fields: bool) -> Selection:
        if self._fragment.is_plain:
            return selection
        return self.narrowing.segments(selection, by_fields=by_fields)

    def _read(self, selection: Selection, fields: Sequence[str]) -> Iterator[Run]:
        for band in selection.by_band():
            self._before_step()
            self._tally.use(self.pruner.snapshot, band, is_read=True)
            if len(run := read(band, fields)):
                yield run

    def _finished(self, pieces: Iterable[Run | SlicedRun | list[Selection]]) -> Iterator[Run]:
        for piece in pieces:
            assert isinstance(piece, Run)
            yield from self._filtered(piece)

    def _read_evenly(self, selection: Selection) -> Iterator[SlicedRun]:
        for lot in selection.in_lots(self._max_rows):
            self._before_step()
            self._tally.use(self.pruner.snapshot, lot, is_read=True)
            if sliced := cadence.read(lot, self._fields, self._slices):
                self._tally.rows_matched += len(sliced.run)
                yield sliced

    def _filtered(self, whole: Run) -> Iterator[Run]:
        condition, series = self._fragment.row_condition, self.pruner.kept_series
        if self._fragment.is_plain and series is not None:
            whole = whole.take(np.flatnonzero(among(whole.series, series).repeat(whole.lengths)))
        for start in range(0, len(whole), self._max_rows):
            run = whole.slice(start, min(start + self._max_rows, len(whole)))
            run = self.narrowing.rows(run, self.evaluator)
            if condition is not None:
                run = run.take(np.flatnonzero(self.evaluator.mask(condition, run)))
            if len(run):
                self._tally.rows_matched += len(run)
                yield run


def _joined(pieces: Iterable[_Piece], min_rows: int) -> Iterator[Run | SlicedRun | list[Selection]]:
    """The same rows in the same order, with small neighbours made one; and selections in lots."""
    small: list[Run] = []
    lot: list[Selection] = []
    rows = nbytes = segments = 0
    for piece in pieces:
        if isinstance(piece, SlicedRun):
            yield piece
            continue
        if isinstance(piece, Selection):
            lot.append(piece)
            if (segments := segments + len(piece)) >= min_rows:
                yield lot
                lot, segments = [], 0
            continue
        if small and len(piece) >= min_rows:
            yield concatenate(small)
            small, rows, nbytes = [], 0, 0
        small.append(piece)
        rows += len(piece)
        if rows >= min_rows or (nbytes := nbytes + piece.nbytes) >= _SMALL_RUN_BYTES:
            yield concatenate(small)
            small, rows, nbytes = [], 0, 0
    if small:
        yield concatenate(small)
    if lot:
        yield lot

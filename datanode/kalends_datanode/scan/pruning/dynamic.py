"""Applies a scan's latest dynamic filters to the files, segments and rows of one region.

Rows with one key have the same tags and time, so a filter on those may be applied before such rows
are merged. A filter on a field may be applied only afterwards.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kalends_common import engine
from kalends_common.catalog.schema import TIME, Table
from kalends_common.columnar.arrays import Mask
from kalends_common.plan.expressions import Ref, columns_of
from kalends_common.plan.fragments import DynamicFilter
from kalends_common.plan.key_filters import KeyFilter
from kalends_datanode.filters import ScanFilters
from kalends_datanode.scan.evaluation import Evaluator
from kalends_datanode.scan.pruning.bounds import bounds_of
from kalends_datanode.scan.pruning.pruner import Pruner, within
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.scan.reading.sources import ScanSource
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun, is_among


class _ActiveFilter(NamedTuple):
    """A dynamic filter whose keys have arrived."""

    placeholder: DynamicFilter
    payload: KeyFilter
    allowed: SeriesIds | None
    """The series that pass the filter, or None unless its key is made of tags alone."""


class DynamicPruner:
    """Skips the files, segments and rows of one region that a scan's dynamic filters rule out."""

    def __init__(self, filters: ScanFilters, table: Table, pruner: Pruner) -> None:
        self.current = filters.current
        self._filters = filters
        self._table = table
        self._series = pruner.snapshot.series
        self._kept_series = pruner.kept_series
        self._allowed: dict[int, tuple[KeyFilter, SeriesIds]] = {}
        self._refused: set[ScanSource] = set()

    @property
    def series_count(self) -> int:
        """How many series the condition on tags and the dynamic filters have left."""
        kept = self._series.count if self._kept_series is None else len(self._kept_series)
        return min([kept, *(len(ids) for _, ids in self._allowed.values())])

    def is_by_series(self) -> bool:
        """Says whether every filter reads only tags, and so keeps or drops whole series."""
        return all(allowed is not None for _, _, allowed in self._in_force())

    def admits(self, source: ScanSource) -> bool:
        """Says whether a row of a source may pass the filters, without opening its file."""
        if source in self._refused:
            return False
        for placeholder, payload, allowed in self._in_force():
            if allowed is not None:
                is_kept = len(within(allowed, source.series)) > 0
            elif isinstance(placeholder.key, Ref) and placeholder.key.name == TIME:
                first, last = (pa.array([each], pa.int64()) for each in source.times)
                is_kept = bool(payload.may_hold(first, last, np.zeros(1, np.bool_))[0])
            else:
                continue
            if not is_kept:
                self._refused.add(source)
                self._filters.note_saved(placeholder.id, source.rows)
                return False
        return True

    def segments(self, selection: Selection, *, by_fields: bool) -> Selection:
        """Drops the segments that the filters rule out.

        `by_fields` also allows filters on fields, which are sound only for segments that need no
        merging.
        """
        for placeholder, payload, allowed in self._in_force():
            if allowed is not None:
                kept = is_among(selection.series, allowed)
            elif (by_fields or TIME in columns_of(placeholder.key)) and (
                bounds := bounds_of(placeholder.key, selection, self._table)
            ):
                kept = payload.may_hold(bounds.least, bounds.greatest, bounds.has_nulls)
            else:
                continue
            self._filters.note_saved(placeholder.id, int(selection.lengths[~kept].sum()))
            selection = selection.where(kept)
        return selection

    def rows(self, run: SortedRun, evaluator: Evaluator) -> SortedRun:
        """Drops the rows of a merged run that the filters rule out."""
        for placeholder, payload, allowed in self._in_force():
            kept: Mask
            if allowed is not None:
                kept = is_among(run.series, allowed).repeat(run.lengths)
            else:
                kept = payload.mask(evaluator.values(placeholder.key, run))
            if not kept.all():
                self._filters.note_saved(placeholder.id, len(run) - int(kept.sum()))
                run = run.take(np.flatnonzero(kept))
        return run

    def _in_force(self) -> Iterator[_ActiveFilter]:
        """Yields each filter whose keys have arrived."""
        for placeholder, payload in self.current():
            on_tags = all(self._table.by_name[name].is_tag for name in columns_of(placeholder.key))
            allowed = self._allow(placeholder, payload) if on_tags else None
            yield _ActiveFilter(placeholder, payload, allowed)

    def _allow(self, placeholder: DynamicFilter, payload: KeyFilter) -> SeriesIds:
        # Each epoch is sound on its own, so what an earlier one ruled out stays out.
        applied, ids = self._allowed.get(placeholder.id, (None, self._kept_series))
        if ids is None:
            ids = np.arange(self._series.count, dtype=np.int32)
        if applied is not payload:
            types = columns_of(placeholder.key).items()
            tags = {name: self._series.tag(name, type_, ids) for name, type_ in types}
            ids = ids[payload.mask(engine.evaluate(placeholder.key, tags, len(ids)))]
            self._allowed[placeholder.id] = payload, ids
        return ids

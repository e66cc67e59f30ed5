"""A table's unflushed rows.

A write only appends its batch. Sorting is left to the first scan that needs it, or to a pause in
the writes. It is done outside the region's locks, and is kept for the next scan.
"""

import operator
import threading
from collections.abc import Sequence
from functools import cached_property

from kalends_common.calendar import Precision
from kalends_common.catalog.schema import Column, Table
from kalends_common.plan.fragments import TimeRange
from kalends_common.plan.ranges import clip, hull
from kalends_datanode.storage import summaries
from kalends_datanode.storage.deletions import Deletion, without
from kalends_datanode.storage.runs import Batch, Piece, Run
from kalends_datanode.storage.segments import GROUPS_PER_BAND, SPARE_CUTS, Segments, rows_per_group
from kalends_datanode.storage.small_integers import narrowed
from kalends_datanode.storage.sorting import arrange, shards_of
from kalends_datanode.storage.summaries import Summary

SMALL_PART_ROWS = 4_096
"""Sorting so few rows again costs less than reading them as a part of their own."""

MAX_PART_ROWS = 1 << 18
"""Writes are joined only up to this, so a scan of a short time has only so much to sort."""

_MANY_PIECES = 4
"""More than this are sorted together before a delete, so that the next has few to go through."""


class IndexedRun:
    """A run with the index that it would have as a file."""

    def __init__(self, run: Run, table: Table, precision: Precision) -> None:
        self.run = run
        self.shards = shards_of(run, table.shard_duration)
        self.band_rows = rows_per_group(run) * GROUPS_PER_BAND
        self.segments = Segments.of(run, self.band_rows, precision, SPARE_CUTS)
        self._summaries: dict[str, Summary] = {}

    def summary(self, field: Column) -> Summary | None:
        type_ = summaries.numpy_type(field.type)
        if type_ is None or not summaries.are_worthwhile(self.segments):
            return None
        if field.name not in self.run.fields:
            return Summary.of_nulls(self.segments, type_)
        if field.name not in self._summaries:
            values = self.run.fields[field.name]
            self._summaries[field.name] = Summary.of(values, self.run.time, self.segments)
        return self._summaries[field.name]


class Part:
    """Consecutive writes. Its rows never change, though their form does once they are sorted."""

    def __init__(self, pieces: Sequence[Piece], precision: Precision) -> None:
        self.pieces = pieces
        self.precision = precision
        self.rows = sum(map(len, pieces))
        self.sorted_runs: list[IndexedRun] | None = None
        self._sorting = threading.Lock()
        self._shards: set[int] | None = None

    @cached_property
    def times(self) -> TimeRange:
        return hull(piece.times for piece in self.pieces)

    def shards(self, table: Table) -> set[int]:
        if self._shards is None:
            duration = table.shard_duration
            self._shards = {shard for piece in self.pieces for shard in shards_of(piece, duration)}
        return self._shards

    def runs(self, table: Table) -> list[IndexedRun]:
        with self._sorting:
            if self.sorted_runs is None:
                self.pieces = runs = arrange(self.pieces, table)
                self.sorted_runs = [IndexedRun(run, table, self.precision) for run in runs]
            return self.sorted_runs


class Memtable:
    """Its caller holds the lock."""

    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        self._parts: list[Part] = []
        self._recent: list[Batch] = []
        self._recent_rows = 0

    def append(self, batch: Batch) -> None:
        if self._recent_rows + len(batch) > MAX_PART_ROWS:
            self.parts()
        if len(batch):
            self._recent.append(narrowed(batch))
            self._recent_rows += len(batch)

    def parts(self) -> tuple[Part, ...]:
        """All rows so far, oldest first. Small parts shrink geometrically, so there are few."""
        if self._recent:
            pieces: list[Piece] = [*self._recent]
            rows, self._recent, self._recent_rows = self._recent_rows, [], 0
            while self._parts and _should_join(self._parts[-1].rows, rows):
                older = self._parts.pop()
                pieces, rows = [*older.pieces, *pieces], rows + older.rows
            self._parts.append(Part(pieces, self._precision))
        return tuple(self._parts)

    def delete(self, deletions: Sequence[Deletion], table: Table) -> None:
        parts = [_without(part, deletions, table) for part in self.parts()]
        self._parts = [part for part in parts if part.rows]


def _should_join(older_rows: int, newer_rows: int) -> bool:
    alike = older_rows <= max(2 * newer_rows, SMALL_PART_ROWS)
    return alike and older_rows + newer_rows <= MAX_PART_ROWS


def _without(part: Part, deletions: Sequence[Deletion], table: Table) -> Part:
    near = [each for each in deletions if clip(each.ranges, part.times)]
    if not near:
        return part
    before = part.pieces
    if len(before) > _MANY_PIECES:
        before = arrange(before, table)
    after = [without(piece, near) for piece in before]
    if before is part.pieces and all(map(operator.is_, before, after)):
        return part
    return Part([piece for piece in after if len(piece)], part.precision)

"""The memtable: a table's rows in one region that are not yet in shard files.

A write only appends its batch. Sorting is left to the first scan that needs it, or to a pause in
the writes. It is done outside the region's locks, and is kept for the next scan.
"""

import copy
import operator
import threading
from collections.abc import Sequence
from functools import cached_property

import pyarrow as pa

from kalends_common.calendar import Precision
from kalends_common.calendar.ranges import TimeRange, clip, hull
from kalends_common.catalog.schema import Column, Table
from kalends_datanode.storage.rows import summaries
from kalends_datanode.storage.rows.deletions import Deletion, InstantDeletion, followed_by, without
from kalends_datanode.storage.rows.narrowing import NarrowFields, narrow
from kalends_datanode.storage.rows.runs import Piece, SortedRun, WriteBatch
from kalends_datanode.storage.rows.segments import (
    MIN_STRIPE_GROUPS,
    SPARE_CUTS,
    Segments,
    rows_per_group,
)
from kalends_datanode.storage.rows.sorting import shards_of, sort_by_shard
from kalends_datanode.storage.rows.summaries import FieldSummary

SMALL_PART_ROWS = 4_096
"""A memtable part of up to this many rows is joined with the next writes, however few.

Sorting its rows again costs less than scanning them as a separate part.
"""

MAX_PART_ROWS = 1 << 18
"""Writes are joined into parts of at most this many rows, which bounds a short scan's sorting."""

_MANY_PIECES = 4
"""A part with more batches than this is sorted by a delete, so later deletes have few to check."""


MIN_NARROWED_ROWS = 1_024
"""A smaller batch is held as it came, since narrowing its integers would save too little."""


class IndexedRun:
    """A sorted run in memory, with the segments and pre-aggregates that it would have as a file."""

    def __init__(self, run: SortedRun, table: Table, precision: Precision) -> None:
        self.run = run
        self.shards = shards_of(run, table.shard_duration)
        self.stripe_rows = rows_per_group(run) * MIN_STRIPE_GROUPS
        self.segments = Segments.of(run, self.stripe_rows, precision, SPARE_CUTS)
        self._summaries: dict[str, FieldSummary] = {}

    def summary(self, field: Column) -> FieldSummary | None:
        """Returns a field's pre-aggregates, or None if its type or short segments rule them out."""
        type_ = summaries.numpy_type(field.type)
        if type_ is None or not summaries.are_worthwhile(len(self.run), len(self.segments)):
            return None
        if field.name not in self.run.fields:
            return FieldSummary.of_nulls(self.segments, type_)
        if field.name not in self._summaries:
            values = self.run.fields[field.name]
            self._summaries[field.name] = FieldSummary.of(values, self.run.time, self.segments)
        return self._summaries[field.name]


class MemtablePart:
    """The rows of some consecutive writes to a memtable.

    The rows never change, so a snapshot can share them, but their form does once they are sorted.
    """

    def __init__(self, pieces: Sequence[Piece], precision: Precision) -> None:
        self.pieces = pieces
        self.precision = precision
        self.rows = sum(map(len, pieces))
        self.sorted_runs: list[IndexedRun] | None = None
        """The part's rows as sorted runs, or None until `runs` is first called."""
        self.deletions: tuple[Deletion, ...] = ()
        """Deletions that hide some of the rows in `pieces` and `sorted_runs`."""
        self._sort_lock = threading.Lock()
        self._shards: set[int] | None = None

    @cached_property
    def times(self) -> TimeRange:
        return hull(piece.times for piece in self.pieces)

    def shards(self, table: Table) -> set[int]:
        if self._shards is None:
            duration = table.shard_duration
            self._shards = {shard for piece in self.pieces for shard in shards_of(piece, duration)}
        return self._shards

    def live_pieces(self) -> Sequence[Piece]:
        """Returns the part's rows less those that its `deletions` hide."""
        if not self.deletions:
            return self.pieces
        return [live for piece in self.pieces if len(live := without(piece, self.deletions))]

    def hiding(self, deletion: InstantDeletion) -> "MemtablePart":
        """Returns a part that shares these rows and their order, with some more of them hidden."""
        runs, series = self.sorted_runs, deletion.instants.distinct_series
        if runs is not None and not any(len(run.segments.of_series(series)) for run in runs):
            return self
        part = copy.copy(self)
        part.deletions = followed_by(self.deletions, deletion)
        return part

    def runs(self, table: Table) -> list[IndexedRun]:
        """Returns the part's rows as sorted runs, and sorts them on the first call."""
        with self._sort_lock:
            if self.sorted_runs is None:
                self.pieces = runs = sort_by_shard(self.pieces, table)
                self.sorted_runs = [IndexedRun(run, table, self.precision) for run in runs]
            return self.sorted_runs


class Memtable:
    """The rows of one table in one region that are not yet in files.

    The caller holds the region's view lock.
    """

    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        self._parts: list[MemtablePart] = []
        self._recent: list[WriteBatch] = []
        self._recent_rows = 0

    def append(self, batch: WriteBatch) -> None:
        if self._recent_rows + len(batch) > MAX_PART_ROWS:
            self.parts()
        if len(batch):
            self._recent.append(narrowed(batch))
            self._recent_rows += len(batch)

    def parts(self) -> tuple[MemtablePart, ...]:
        """Returns all rows so far as parts, oldest first.

        New writes absorb each preceding part that has at most twice their rows, up to
        `MAX_PART_ROWS` in all, so there are few parts.
        """
        if self._recent:
            pieces: list[Piece] = [*self._recent]
            rows, self._recent, self._recent_rows = self._recent_rows, [], 0
            while self._parts and _should_join(self._parts[-1].rows, rows):
                older = self._parts.pop()
                pieces, rows = [*older.live_pieces(), *pieces], rows + older.rows
            self._parts.append(MemtablePart(pieces, self._precision))
        return tuple(self._parts)

    def delete(self, deletions: Sequence[Deletion], table: Table) -> None:
        """Removes the deleted rows, by replacing the parts that held them.

        A large part only hides the rows at exact instants. Copying it and sorting it again would
        make a commit of one row cost as much as the whole part.
        """
        parts = [_without(part, deletions, table) for part in self.parts()]
        self._parts = [part for part in parts if part.rows]


def _should_join(older_rows: int, newer_rows: int) -> bool:
    alike = older_rows <= max(2 * newer_rows, SMALL_PART_ROWS)
    return alike and older_rows + newer_rows <= MAX_PART_ROWS


def _without(part: MemtablePart, deletions: Sequence[Deletion], table: Table) -> MemtablePart:
    near = [each for each in deletions if clip(each.ranges, part.times)]
    if part.rows > SMALL_PART_ROWS:
        for each in near:
            if isinstance(each, InstantDeletion):
                part = part.hiding(each)
        near = [each for each in near if not isinstance(each, InstantDeletion)]
    if not near:
        return part
    before = part.live_pieces()
    if len(before) > _MANY_PIECES:
        before = sort_by_shard(before, table)
    after = [without(piece, near) for piece in before]
    if before is part.pieces and all(map(operator.is_, before, after)):
        return part
    return MemtablePart([piece for piece in after if len(piece)], part.precision)


def narrowed(batch: WriteBatch) -> WriteBatch:
    """Returns a batch of the same rows that holds its integers in as few bytes as they need.

    It comes back unchanged if it is under `MIN_NARROWED_ROWS`, or under half its fields shrink.
    """
    if len(batch) < MIN_NARROWED_ROWS:
        return batch
    held = {name: narrow(values) for name, values in batch.fields.items()}
    unchanged = [name for name, values in held.items() if values is batch.fields[name]]
    if not held or 2 * len(unchanged) > len(held):
        return batch
    # The rest is copied too, or it would keep alive the one buffer in which it all arrived.
    held |= {name: pa.concat_arrays([held[name]]) for name in unchanged}
    return WriteBatch(batch.row_series, batch.time.copy(), NarrowFields(held))

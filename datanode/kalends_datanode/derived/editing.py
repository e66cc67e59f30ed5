"""Stages what one commit does to one table: the rows, and their changelog and journal entries.

Only rows that differ are written, unless they are very many. So a change to a few rows leaves
behind no more than those, however large its scope and its table are.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from kalends_common.catalog.schema import WRITE_ORDER, Table
from kalends_common.columnar.arrays import Mask
from kalends_datanode.derived import comparison
from kalends_datanode.derived.changelog_writer import ChangelogWriter
from kalends_datanode.derived.comparison import Inserted, Removed, Updated
from kalends_datanode.derived.staging import StagedChanges
from kalends_datanode.scan.scopes import RowScope, ScopeReader
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.deletions import Deletion, InstantDeletion, without
from kalends_datanode.storage.rows.instants import Instants
from kalends_datanode.storage.rows.runs import Piece, SortedRun, WriteBatch, empty_run
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.table.store import MAX_NUMBERED_ROWS, TableStore

MAX_ERASED_ROWS = 16_384
"""The most rows that one scope deletes one by one. With more, it deletes and writes all its own."""

_PIECE_ROWS = 1 << 17


@dataclass(frozen=True, eq=False)
class TableEditor:
    """Reads one table as a commit found it, and stages the commit's changes to it."""

    staging: StagedChanges
    snapshot: TableSnapshot
    reader: ScopeReader
    check_fits: Callable[[int], None]
    """Raises if rows of this many bytes are too large to hold in memory."""
    changelog: ChangelogWriter | None
    can_delete_instants: bool
    """Whether the cluster version allows an `InstantDeletion`, which the first release misreads."""

    @property
    def store(self) -> TableStore:
        return self.staging.table

    @property
    def schema(self) -> Table:
        return self.store.schema

    @property
    def oldest_kept(self) -> int:
        """The time before which new rows are left out, since they have expired."""
        return min(self.snapshot.expired_before, self.snapshot.writable_from)

    def stored(self, scope: RowScope) -> Iterator[SortedRun]:
        """Yields the stored rows of a scope, a run at a time."""
        return self.reader.runs(self.snapshot, self.schema, scope)

    def most_rows(self, scope: RowScope) -> int:
        """Returns an upper bound on the number of stored rows in a scope."""
        return self.reader.most_rows(self.snapshot, self.schema, scope)

    def merged(self, pieces: Iterable[Piece]) -> SortedRun:
        """Sorts pieces, oldest first, into one run, and raises if that would not fit in memory."""
        held: list[Piece] = []
        size_bytes = 0
        for piece in filter(len, pieces):
            size_bytes += piece.time.nbytes + sum(each.nbytes for each in piece.fields.values())
            self.check_fits(size_bytes)
            held.append(piece)
        return sorting.merge(held, self.schema) if held else empty_run()

    def replace(self, scope: RowScope, new: SortedRun) -> None:
        """Stages the changes that leave exactly the `new` rows in a scope."""
        new = new.take(np.flatnonzero(new.time >= self.oldest_kept))
        is_updated, is_inserted = np.zeros((2, len(new)), np.bool_)
        erased = _ErasedRows(MAX_ERASED_ROWS if self.can_delete_instants else 0)
        for difference in comparison.differences(self.stored(scope), new, self.schema):
            match difference:
                case Removed(old):
                    erased.add(old)
                    self._note(old)
                case Updated(old, positions, loses_a_value):
                    is_updated[positions] = True
                    if loses_a_value:
                        erased.add(old)
                case Inserted(positions):
                    is_inserted[positions] = True
            if self.changelog:
                self.changelog.write(difference, new)
        self._note(new.take(np.flatnonzero(is_updated | is_inserted)))
        if not self._stage_differences(new, is_updated, is_inserted, erased):
            self.staging.delete(scope.deletion())
            self._add(new)

    def append(self, batch: WriteBatch) -> None:
        """Stages a client's rows for a table that keeps every row."""
        new, rows = self.merged([batch]), self.store.rows(batch)
        # The commit's own offset is not known yet. This one is after every earlier write's.
        order = (self.snapshot.offset + 1) * MAX_NUMBERED_ROWS + np.arange(len(rows))
        self.staging.add(replace(rows, fields={**rows.fields, WRITE_ORDER.name: pa.array(order)}))
        self._note(new)
        if self.changelog:
            self.changelog.write(Inserted(np.arange(len(new))), new)

    def delete(self, deletions: Sequence[Deletion]) -> Iterator[tuple[RowScope, SortedRun]]:
        """Stages deletions, which may overlap, as the caller reads the iterator to its end.

        It yields each deleted row once, in runs of a bounded size. With each run comes a scope that
        holds it, and that no other run of the same deletion shares.
        """
        for position, deletion in enumerate(deletions):
            whole, has_rows = RowScope.around(deletion), False
            for scope in self.reader.split(self.snapshot, self.schema, whole, _PIECE_ROWS):
                rows = without(self.merged(self.stored(scope)), deletions[:position])
                if not len(rows := rows.take(np.flatnonzero(deletion.hides(rows)))):
                    continue
                has_rows = True
                self._note(rows)
                if self.changelog:
                    self.changelog.write(Removed(rows), empty_run())
                yield scope, rows
            if has_rows:
                self.staging.delete(deletion)

    def _stage_differences(
        self, new: SortedRun, is_updated: Mask, is_inserted: Mask, erased: "_ErasedRows"
    ) -> bool:
        """Stages only the rows that differ, or else nothing and returns False if they are too many.

        Every new row at an erased instant is written again, since a deletion takes them all.
        """
        if erased.are_too_many:
            return False
        instants = erased.instants()
        is_added = is_inserted if instants is None else is_inserted | instants.holds(new)
        patches = new.take(np.flatnonzero(is_updated & ~is_added))
        if len(patches) and not self.staging.patch(self.store.rows(patches)):
            return False
        if instants is not None:
            self.staging.delete(InstantDeletion.of(instants))
        self._add(new.take(np.flatnonzero(is_added)))
        return True

    def _add(self, rows: SortedRun) -> None:
        if len(rows):
            self.staging.add(self.store.rows(rows))

    def _note(self, rows: SortedRun) -> None:
        if len(rows) and not self.schema.is_hidden:
            self.staging.note(rows)


class _ErasedRows:
    """The series and times of the stored rows that must be deleted, up to a number of them.

    Those are the rows that go and those that lose a value, since a NULL overwrites nothing.
    """

    def __init__(self, max_rows: int) -> None:
        self._room = max_rows
        self._pieces: list[WriteBatch] = []

    @property
    def are_too_many(self) -> bool:
        return self._room < 0

    def add(self, rows: SortedRun) -> None:
        self._room -= len(rows)
        if not self.are_too_many:
            self._pieces.append(WriteBatch(rows.row_series, rows.time.copy(), {}))

    def instants(self) -> Instants | None:
        """Returns the rows' series and times, or None if there are no rows."""
        if not self._pieces:
            return None
        series = np.concatenate([piece.row_series for piece in self._pieces])
        return Instants.of(series, np.concatenate([piece.time for piece in self._pieces]))

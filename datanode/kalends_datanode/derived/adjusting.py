"""Keeps the adjustments and the restated rows of a target's closed windows.

For every key, the adjustments sum to the restated row less the closed one, and to 0 if there is no
restated row. All rows are compared under the target's series ids.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS
from kalends_common.calendar.ranges import TimeRange, clip
from kalends_common.catalog import adjustments, changelog, names
from kalends_common.catalog.adjustments import EXISTS
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import DOUBLE, MAX_DIGITS
from kalends_common.columnar.arrays import mask_of
from kalends_common.writes.rows import Rows
from kalends_datanode.derived import comparison
from kalends_datanode.derived.comparison import Difference, Inserted, Removed, Updated
from kalends_datanode.derived.editing import TableEditor
from kalends_datanode.derived.log_writer import LogWriter
from kalends_datanode.derived.named_scopes import NamedScope
from kalends_datanode.scan.scopes import RowScope
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.instants import Instants
from kalends_datanode.storage.rows.runs import Piece, SortedRun, WriteBatch, validity

_DENSE_SHARE = 4
"""Where one row in this many is restated, reopening takes whole series and not single rows."""
_ROUNDING = 1e-12
"""A DOUBLE that moves by at most this share of itself has only been summed in another order."""


@dataclass(frozen=True, eq=False)
class Adjuster:
    """Stages what one commit does to a target's closed windows."""

    target: TableEditor
    restated: TableEditor
    log: LogWriter

    def adjust(self, named: NamedScope, new: SortedRun) -> None:
        """Appends how `new` differs from what was last reported of a scope, and restates it."""
        # Each table reads the clock for itself, so a row may have expired in only one of them.
        oldest_kept = max(self.target.oldest_kept, self.restated.oldest_kept)
        new = new.take(np.flatnonzero(new.time >= oldest_kept))

        def unexpired(editor: TableEditor) -> RowScope:
            scope = named.in_table(editor.store)
            return replace(scope, times=clip(scope.times, TimeRange(oldest_kept, MAX_TICKS)))

        restated = _renumbered(
            self.restated.stored(unexpired(self.restated)), self.restated, self.target
        )
        scope, schema = unexpired(self.target), self.target.schema

        def reported() -> Iterator[SortedRun]:
            return _overlaid(self.target.stored(scope), restated, schema)

        if any(column.type == DOUBLE for column in schema.fields):
            new = _without_rounding(reported(), new, schema)
        has_changed = False
        for difference in comparison.differences(reported(), new, schema):
            self._append(difference, new, is_reverse=False)
            has_changed = True
        if has_changed:
            from_closed = comparison.differences(self.target.stored(scope), new, schema)
            pieces = (_restatement(difference, new, schema) for difference in from_closed)
            rows = _renumbered(pieces, self.target, self.restated)
            self.restated.replace(unexpired(self.restated), rows)

    def reopen(self, named: NamedScope) -> None:
        """Moves a scope's restated rows into the target, and reverses their adjustments."""
        self._reverse(named.deletions_in(self.restated.store), applies=True)

    def withdraw(self, deletions: Sequence[Deletion]) -> None:
        """Deletes restated rows and reverses their adjustments, and leaves the target as it is.

        That is for rows which a client changes, since the adjustments were to their old values.
        """
        self._reverse(deletions, applies=False)

    def _reverse(self, deletions: Sequence[Deletion], *, applies: bool) -> None:
        target = self.target
        for piece, rows in self.restated.delete(deletions):
            restated = _renumbered([rows], self.restated, target)
            scope = RowScope(piece.times, restated.series)
            is_sparse = target.most_rows(scope) > _DENSE_SHARE * len(restated)
            if is_sparse or piece.instants is not None:
                scope = RowScope.at(Instants.of(restated.row_series, restated.time))
            closed = target.merged(target.stored(scope))
            new = target.merged(_overlaid([closed], restated, target.schema))
            for difference in comparison.differences([closed], new, target.schema):
                self._append(difference, new, is_reverse=True)
            if applies:
                target.replace(scope, new)

    def _append(self, difference: Difference, new: SortedRun, *, is_reverse: bool) -> None:
        """Appends an adjustment for each row of a difference, earlier times first."""
        schema = self.target.schema
        before: Piece
        after: Piece
        match difference:
            case Removed(old):
                before, after = old, _only_keys(old, schema)
            case Updated(old, positions):
                before, after = old, new.pick(positions)
            case Inserted(positions):
                after = new.take(positions)
                before = _only_keys(after, schema)
        old_values = self.target.store.rows(before).to_columns(schema)
        columns = self.target.store.rows(after).to_columns(schema)
        for column in filter(adjustments.is_summed, schema.columns):
            first, last = old_values[column.name], columns[column.name]
            if is_reverse:
                first, last = last, first
            columns[column.name] = _change(first, last, column, schema)
        order = pa.array(after.time.argsort(kind="stable"))
        self.log.append({changelog.column_for(n): v.take(order) for n, v in columns.items()})


def _renumbered(pieces: Iterable[Piece], source: TableEditor, other: TableEditor) -> SortedRun:
    """Returns rows as one run under the series ids of the `other` table, given under `source`'s."""
    known, store = source.store.series.current(), other.store

    def batch(piece: Piece) -> WriteBatch:
        ids, positions = np.unique(piece.row_series, return_inverse=True)
        tags = {tag.name: known.tag(tag.name, tag.type, ids) for tag in source.schema.tags}
        numbers = store.series.number(Rows(tags, positions.astype(np.int32), piece.time, {}))
        return WriteBatch(numbers[positions], piece.time, piece.fields)

    return other.merged(map(batch, pieces))


def _overlaid(
    closed: Iterable[SortedRun], restated: SortedRun, table: Table
) -> Iterator[SortedRun]:
    """Yields the restated rows that exist, and the closed rows that are not restated."""
    if not len(restated):
        yield from closed
        return
    finder = comparison.KeyFinder(restated, table)
    for run in filter(len, closed):
        yield run.take(np.flatnonzero(finder.find(run) < 0))
    fields = dict(restated.fields)
    exists = mask_of(fields.pop(EXISTS))
    yield replace(restated, fields=fields).take(np.flatnonzero(exists))


def _without_rounding(reported: Iterable[SortedRun], new: SortedRun, table: Table) -> SortedRun:
    """Returns the new rows with each DOUBLE as it was reported, if only rounding has moved it."""
    doubles = {
        name: values.to_numpy(zero_copy_only=False, writable=True)
        for name, values in new.fields.items()
        if values.type == DOUBLE.arrow
    }
    for difference in comparison.differences(reported, new, table):
        if not isinstance(difference, Updated):
            continue
        for name in doubles.keys() & difference.old.fields.keys():
            old, positions = difference.old.fields[name], difference.positions
            before = old.to_numpy(zero_copy_only=False)
            is_close = np.isclose(doubles[name][positions], before, rtol=_ROUNDING, atol=0)
            doubles[name][positions[is_close]] = before[is_close]
    kept = {name: pa.array(doubles[name], mask=~validity(new.fields[name])) for name in doubles}
    return replace(new, fields={**new.fields, **kept})


def _restatement(difference: Difference, new: SortedRun, table: Table) -> WriteBatch:
    """Returns the restated rows for a difference between closed rows and `new` ones."""
    if isinstance(difference, Removed):
        rows, exists = _only_keys(difference.rows, table), False
    else:
        rows, exists = new.pick(difference.positions), True
    return replace(rows, fields={**rows.fields, EXISTS: pa.array(np.full(len(rows), exists))})


def _only_keys(rows: SortedRun, table: Table) -> WriteBatch:
    """Returns rows with these rows' keys, and NULL in every other field."""
    return WriteBatch(rows.row_series, rows.time, {k.name: rows.fields[k.name] for k in table.keys})


def _change(old: pa.Array, new: pa.Array, column: Column, table: Table) -> pa.Array:
    """Returns each new value less the old one, in the type of the log. NULL counts as 0."""
    type_ = adjustments.type_in_log(column)
    if pa.types.is_decimal(type_.arrow):
        wide = pa.decimal256(MAX_DIGITS + 1, type_.scale)
        old, new = old.cast(wide), new.cast(wide)
    zero = pa.scalar(0, old.type)
    old, new = old.fill_null(zero), new.fill_null(zero)
    if pa.types.is_floating(old.type):
        # An infinity less itself would be NaN, though nothing has changed.
        is_same = pc.or_(pc.equal(old, new), pc.and_(pc.is_nan(old), pc.is_nan(new)))
        return pc.if_else(is_same, zero, pc.subtract(new, old))
    try:
        return pc.subtract_checked(new, old).cast(type_.arrow)
    except pa.ArrowInvalid:
        raise OutOfRangeError(
            f"An adjustment to {names.quote(column.name)} in {names.quote(table.name)} does not "
            f"fit in a {type_}, since the value changes by too much. Correct the source's rows, or "
            "reopen the window."
        ) from None

"""A log as users see it: its columns, its modes, its commit times, and the cursors in it."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import SemanticError
from kalends_common.calendar import Precision
from kalends_common.catalog import adjustments, changelog, names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import STRING, TIMESTAMP, Type
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.plan.expressions import Expression

_OP, _CURSOR, _COMMITTED_AT, _ADJUSTED_AT = "op", "cursor", "committed_at", "adjusted_at"
_OP_SYMBOLS = pa.array(["+I", "-U", "+U", "-D"])
"""What the column `op` shows for each `Op`: an insert, an update's old and new rows, a delete."""

_MAX_NUMBER = 2**63 - 1
_NS_PER_S = 10**9
_NS_PER_US = 1_000


class ChangelogMode(enum.Enum):
    """What a reader is told of a table's changes.

    RETRACT gives an update as the old row and then the new one, and UPSERT as the new one alone.
    APPEND gives only inserts, and fails at any other change. ADJUSTMENTS gives what would have
    changed in closed windows, in place of the changelog.
    """

    RETRACT = "retract"
    UPSERT = "upsert"
    APPEND = "append"
    ADJUSTMENTS = "adjustments"


@dataclass(frozen=True)
class ChangelogView:
    """A table's changelog in one mode, or its adjustments.

    A changelog has the columns `op`, the table's, `cursor` and `committed_at`. Adjustments have the
    table's, `adjusted_at` and `cursor`.
    """

    table: Table
    log: Table
    """The hidden part that holds the rows."""
    mode: ChangelogMode
    precision: Precision
    has_committed_at: bool = True
    """False for a subscriber of the first release, which takes the last column for the cursor."""

    @classmethod
    def of(cls, catalog: Catalog, table: Table, mode_name: str) -> Self:
        """Returns the view that a user asks for, or raises if the table cannot be read that way."""
        try:
            mode = ChangelogMode(mode_name.lower() or "retract")
        except ValueError:
            raise SemanticError(
                f"{mode_name[:40]!r} is not a mode. Use 'retract', 'upsert', 'append' or "
                "'adjustments'."
            ) from None
        is_adjustments = mode is ChangelogMode.ADJUSTMENTS
        log = _adjustments_of(catalog, table) if is_adjustments else changelog_of(catalog, table)
        if mode is ChangelogMode.UPSERT and not table.shows_key:
            name = names.quote(table.name)
            raise SemanticError(f"{name} has no key, which upsert needs. Use the mode retract.")
        return cls(table, log, mode, catalog.databases[table.database].precision)

    @cached_property
    def stored_names(self) -> list[str]:
        """The log's name for each of the table's visible columns."""
        return [changelog.column_for(name) for name in self.table.visible]

    @cached_property
    def column_types(self) -> list[Type]:
        """The type that each of the table's visible columns has in the view."""
        shown = self.table.visible.values()
        if self.mode is ChangelogMode.ADJUSTMENTS:
            return [adjustments.type_in_log(column) for column in shown]
        return [column.type for column in shown]

    @cached_property
    def column_names(self) -> list[str]:
        """The name that each of the table's visible columns has in the view.

        A column that has the name of one of the view's own gets an underscore, as in `cursor_`.
        """
        own = {*self._leading_types, *self._trailing_types}
        shown = [column.name for column in self.table.visible.values()]
        taken, found = {name.casefold() for name in shown}, []
        for name in shown:
            if name.casefold() in own:
                while name.casefold() in taken:
                    name += "_"
            found.append(name)
        return found

    @cached_property
    def types(self) -> dict[str, Type]:
        """The type of each of the view's columns, by name and in order."""
        of_table = dict(zip(self.column_names, self.column_types, strict=True))
        return self._leading_types | of_table | self._trailing_types

    @property
    def commit_time_name(self) -> str:
        """The name of the column that says when a row was committed."""
        return _ADJUSTED_AT if self.mode is ChangelogMode.ADJUSTMENTS else _COMMITTED_AT

    def batch(
        self,
        ops: pa.Array | None,
        columns: Sequence[pa.Array],
        cursors: pa.Array,
        committed_ns: pa.Array,
    ) -> pa.RecordBatch:
        """Returns rows of the view. `ops` has stored `Op` numbers, or is None for adjustments."""
        found = dict(zip(self.column_names, columns, strict=True))
        own = {_CURSOR: cursors, self.commit_time_name: _shown_times(committed_ns, self.precision)}
        if ops is not None:
            own[_OP] = _OP_SYMBOLS.take(ops)
        return pa.record_batch({name: (own | found)[name] for name in self.types})

    def not_appendable(self) -> SemanticError:
        """Returns the error for an update or a delete that is met in the mode APPEND."""
        return SemanticError(
            f"A row of {names.quote(self.table.name)} was changed or removed, which the mode "
            "append cannot say. Use the mode retract."
        )

    @property
    def _leading_types(self) -> dict[str, Type]:
        return {} if self.mode is ChangelogMode.ADJUSTMENTS else {_OP: STRING}

    @property
    def _trailing_types(self) -> dict[str, Type]:
        if self.mode is ChangelogMode.ADJUSTMENTS:
            return {_ADJUSTED_AT: TIMESTAMP, _CURSOR: STRING}
        if self.has_committed_at:
            return {_CURSOR: STRING, _COMMITTED_AT: TIMESTAMP}
        return {_CURSOR: STRING}


@dataclass(frozen=True)
class LogFilter:
    """Which rows of a log a query can use. A reader may leave out the others."""

    conditions: tuple[Expression, ...] = ()
    """Conditions on the columns of the stored log."""
    committed_after_ns: int = 0


def changelog_of(catalog: Catalog, table: Table) -> Table:
    """Returns a table's changelog, or raises `SemanticError` if it has none."""
    if not table.changelog_id:
        raise SemanticError(
            f"{names.quote(table.name)} has no changelog: only a dynamic table or the target of a "
            "continuous query does. Read one made with CREATE DYNAMIC TABLE."
        )
    return catalog.tables[table.changelog_id]


def _adjustments_of(catalog: Catalog, table: Table) -> Table:
    log = catalog.part(table, PartRole.ADJUSTMENTS)
    if log is None:
        if table.writer and not table.dynamic:
            catalog.require(ClusterVersion.DECLARED_KEYS, "Reading adjustments")
        raise SemanticError(
            f"{names.quote(table.name)} has no adjustments: only the target of a continuous query "
            "does. Name the table after that query's INTO."
        )
    return log


def _shown_times(committed_ns: pa.Array, precision: Precision) -> pa.Array:
    """Returns commit times in ticks. Like `now()`, they are cut to a whole microsecond."""
    tick_ns = _NS_PER_S // precision.ticks_per_second
    step_ns = max(tick_ns, _NS_PER_US)
    return pc.multiply(pc.divide(committed_ns, step_ns), step_ns // tick_ns)


def last_commit_ns(instant: int, precision: Precision) -> int:
    """Returns the latest stored commit time that users see as at or before an instant in ticks."""
    tick_ns = _NS_PER_S // precision.ticks_per_second
    step_ns = max(tick_ns, _NS_PER_US)
    return min(max(instant * tick_ns // step_ns * step_ns + step_ns - 1, 0), _MAX_NUMBER)


_NUMBER = r"(\d{1,19})"
_CURSOR_PATTERN = re.compile(
    rf"c{_NUMBER}(?:r{_NUMBER})?-{_NUMBER}-{_NUMBER}(?:-{_NUMBER}-{_NUMBER})?", re.ASCII
)


@dataclass(frozen=True)
class ChangelogCursor:
    """A place in a log: just after one of its rows, or partway through a snapshot.

    The rows of all regions have one order, so that row gives the place in the other regions too. A
    snapshot here is the whole table as it was after the row, which a new reader gets as inserts if
    the changelog does not reach back to an empty table.

    Users see an opaque string, such as `c7r2-15-1700000000000000000`, with two more numbers within
    a snapshot. `r0` is left out, which gives the form that the first release reads and writes.
    """

    log_id: int
    place: int
    """The place of the row's region among the log's regions."""
    position: int
    committed_ns: int
    """When the row at `position` was committed, or 0 if that was no longer known."""
    snapshot_ns: int = 0
    """When the reader began its snapshot of the whole table, or 0 if it is not within one."""
    snapshot_rows: int = 0
    """How many rows the reader has had of its snapshot of the whole table."""

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _CURSOR_PATTERN.fullmatch(text)
        numbers = [int(group) for group in found.groups("0")] if found else []
        if not numbers or max(numbers) > _MAX_NUMBER:
            raise SemanticError(
                f"{text[:80]!r} is not a cursor. Give a value from the column cursor."
            )
        return cls(*numbers)

    def in_snapshot(self, count: int) -> pa.Array:
        """Returns the cursors, as text, of the snapshot's next `count` rows."""
        region = _region_prefix(self.log_id, self.place)
        prefix = f"{region}-{self.position}-{self.committed_ns}-{self.snapshot_ns}"
        return _joined(prefix, pa.array(np.arange(1, count + 1) + self.snapshot_rows))


def cursors_of_rows(
    log_id: int, places: pa.Array, positions: pa.Array, committed_ns: pa.Array
) -> pa.Array:
    """Returns the cursor, as text, that follows each of these rows of a log."""
    prefixes = [_region_prefix(log_id, place) for place in range(pc.max(places).as_py() + 1)]
    return _joined(pa.array(prefixes).take(places), positions, committed_ns)


def _region_prefix(log_id: int, place: int) -> str:
    return f"c{log_id}r{place}" if place else f"c{log_id}"


def _joined(prefix: str | pa.Array, *numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, *(each.cast(pa.string()) for each in numbers), "-")

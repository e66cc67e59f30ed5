"""A changelog as users see it: its columns, its three modes, and the cursors that mark places."""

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
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import STRING, Type

_OP, _CURSOR = "op", "cursor"
_OP_SYMBOLS = pa.array(["+I", "-U", "+U", "-D"])
"""What the column `op` shows for each `Op`: an insert, an update's old and new rows, a delete."""


class ChangelogMode(enum.Enum):
    """How a changelog shows updates and deletes.

    RETRACT gives an update as the old row and then the new one, and UPSERT as the new one alone.
    APPEND gives only inserts, and fails at any other change.
    """

    RETRACT = "retract"
    UPSERT = "upsert"
    APPEND = "append"


@dataclass(frozen=True)
class ChangelogView:
    """A derived table's changelog in one mode, with the columns `op`, the table's and `cursor`."""

    table: Table
    mode: ChangelogMode

    @classmethod
    def of(cls, table: Table, mode: str) -> Self:
        """Returns the view that a user asks for, or raises if the table cannot be read in that
        mode.
        """
        name = names.quote(table.name)
        if not table.changelog_id:
            raise SemanticError(
                f"{name} has no changelog: only a dynamic table or the target of a continuous "
                "query does. Follow one made with CREATE DYNAMIC TABLE."
            )
        try:
            view = cls(table, ChangelogMode(mode.lower() or "retract"))
        except ValueError:
            problem = f"{mode[:40]!r} is not a mode. Use 'retract', 'upsert' or 'append'."
            raise SemanticError(problem) from None
        if view.mode is ChangelogMode.UPSERT and not table.shows_key:
            raise SemanticError(f"{name} has no key, which upsert needs. Use the mode retract.")
        return view

    @cached_property
    def types(self) -> dict[str, Type]:
        """The type of each of the view's columns, by name.

        A column of the table that is itself named `op` or `cursor` is shown as `op_` or `cursor_`.
        """
        shown = self.table.visible.values()
        taken, types = {column.name.casefold() for column in shown}, {_OP: STRING}
        for column in shown:
            name = column.name
            if name.casefold() in (_OP, _CURSOR):
                while name.casefold() in taken:
                    name += "_"
            types[name] = column.type
        return types | {_CURSOR: STRING}

    def batch(
        self, ops: pa.Array, columns: Sequence[pa.Array], cursors: pa.Array
    ) -> pa.RecordBatch:
        """Returns rows of the view, from stored `Op` numbers, the table's columns and cursors."""
        return pa.record_batch([_OP_SYMBOLS.take(ops), *columns, cursors], names=[*self.types])

    def not_appendable(self) -> SemanticError:
        """Returns the error for an update or a delete that is met in the mode APPEND."""
        return SemanticError(
            f"A row of {names.quote(self.table.name)} was changed or removed, which the mode "
            "append cannot say. Use the mode retract."
        )


_MAX_NUMBER = 2**63 - 1
_NUMBER = r"(\d{1,19})"
_CURSOR_PATTERN = re.compile(rf"c{_NUMBER}-{_NUMBER}-{_NUMBER}(?:-{_NUMBER}-{_NUMBER})?", re.ASCII)


@dataclass(frozen=True)
class ChangelogCursor:
    """A place in a changelog: just after the row at `position`, or partway through a snapshot.

    A snapshot here is the whole table as it was at `position`, which a new reader gets as inserts
    if the changelog does not reach back to an empty table.

    Users see an opaque string, which is `c` and the fields joined by hyphens: three of them, or all
    five within a snapshot.
    """

    log_id: int
    position: int
    committed_ns: int
    """When the row at `position` was committed, or 0 if it had been trimmed."""
    snapshot_ns: int = 0
    """When the reader began its snapshot of the whole table, or 0 if it is not within one."""
    snapshot_rows: int = 0
    """How many rows the reader has had of its snapshot of the whole table."""

    @property
    def age_from_ns(self) -> int:
        """When the cursor's snapshot began or, without one, when its row was committed.

        The cursor expires once this is longer ago than the changelog's retention.
        """
        return self.snapshot_ns or self.committed_ns

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _CURSOR_PATTERN.fullmatch(text)
        numbers = [int(group) for group in found.groups() if group] if found else []
        if not numbers or max(numbers) > _MAX_NUMBER:
            raise SemanticError(
                f"{text[:80]!r} is not a cursor. Give a value from the changelog's column cursor."
            )
        return cls(*numbers)

    def in_snapshot(self, count: int) -> pa.Array:
        """Returns the cursors, as text, of the snapshot's next `count` rows."""
        prefix = f"c{self.log_id}-{self.position}-{self.committed_ns}-{self.snapshot_ns}"
        return _joined(prefix, pa.array(np.arange(1, count + 1) + self.snapshot_rows))


def cursors_of_rows(log_id: int, positions: pa.Array, committed_ns: pa.Array) -> pa.Array:
    """Returns the cursor, as text, that follows each of these rows of a changelog."""
    return _joined(f"c{log_id}", positions, committed_ns)


def _joined(prefix: str, *numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, *(each.cast(pa.string()) for each in numbers), "-")

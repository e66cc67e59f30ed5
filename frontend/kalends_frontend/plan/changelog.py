"""A changelog as users see it: `op`, the table's columns and `cursor`, in one of three modes."""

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
_SPELLED_OPS = pa.array(["+I", "-U", "+U", "-D"])
"""In the order of `Op`."""


class ChangelogMode(enum.Enum):
    RETRACT = "retract"
    UPSERT = "upsert"
    APPEND = "append"


@dataclass(frozen=True)
class ChangelogView:
    table: Table
    mode: ChangelogMode

    @classmethod
    def of(cls, table: Table, mode: str) -> Self:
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
        """A column that the table itself calls `op` or `cursor` gains an underscore."""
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
        return pa.record_batch([_SPELLED_OPS.take(ops), *columns, cursors], names=[*self.types])

    def not_appendable(self) -> SemanticError:
        return SemanticError(
            f"A row of {names.quote(self.table.name)} was changed or removed, which the mode "
            "append cannot say. Use the mode retract."
        )


_NUMBER = r"(\d{1,19})"
_SPELLING = re.compile(rf"c{_NUMBER}-{_NUMBER}-{_NUMBER}(?:-{_NUMBER}-{_NUMBER})?", re.ASCII)


@dataclass(frozen=True)
class ChangelogCursor:
    """Just after the row at `position`, or partway through the table as it was at that row."""

    log_id: int
    position: int
    committed_ns: int
    """Of that row; 0 if it had been trimmed."""
    snapshot_ns: int = 0
    """When the snapshot was begun; 0 if this is not in one."""
    snapshot_rows: int = 0
    """How many of its rows have been read."""

    @property
    def age_from_ns(self) -> int:
        return self.snapshot_ns or self.committed_ns

    @classmethod
    def parse(cls, text: str) -> Self:
        found = _SPELLING.fullmatch(text)
        numbers = [int(group) for group in found.groups() if group] if found else []
        if not numbers or max(numbers) >> 63:
            raise SemanticError(
                f"{text[:80]!r} is not a cursor. Give a value from the changelog's column cursor."
            )
        return cls(*numbers)

    def in_snapshot(self, count: int) -> pa.Array:
        """The cursors of the snapshot's next rows."""
        prefix = f"c{self.log_id}-{self.position}-{self.committed_ns}-{self.snapshot_ns}"
        return _joined(prefix, pa.array(np.arange(1, count + 1) + self.snapshot_rows))


def cursors_of_rows(log_id: int, positions: pa.Array, committed_ns: pa.Array) -> pa.Array:
    return _joined(f"c{log_id}", positions, committed_ns)


def _joined(prefix: str, *numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(prefix, *(each.cast(pa.string()) for each in numbers), "-")

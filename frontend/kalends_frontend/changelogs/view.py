"""A changelog as users see it: `op`, the table's columns and `cursor`, in one of three modes."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import pyarrow as pa

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import STRING, Type

_OP, _CURSOR = "op", "cursor"
_SPELLED_OPS = pa.array(["+I", "-U", "+U", "-D"])
"""In the order of `Op`."""


class Mode(enum.Enum):
    RETRACT = "retract"
    UPSERT = "upsert"
    APPEND = "append"


@dataclass(frozen=True)
class View:
    table: Table
    mode: Mode

    @classmethod
    def of(cls, table: Table, mode: str) -> Self:
        name = names.quote(table.name)
        if not table.changelog_id:
            raise SemanticError(
                f"{name} has no changelog: only a dynamic table or the target of a continuous "
                "query does. Follow one made with CREATE DYNAMIC TABLE."
            )
        try:
            view = cls(table, Mode(mode.lower() or "retract"))
        except ValueError:
            problem = f"{mode[:40]!r} is not a mode. Use 'retract', 'upsert' or 'append'."
            raise SemanticError(problem) from None
        if view.mode is Mode.UPSERT and not table.shows_key:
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

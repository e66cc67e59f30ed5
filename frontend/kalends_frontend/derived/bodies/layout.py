"""Columns of a plan as those of a table, whose primary key is a key of the plan's rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.kinds import COPY
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import BIGINT, DOUBLE
from kalends_common.columnar.arrays import as_array
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.expressions import Ref
from kalends_common.writes.rows import Rows


@dataclass(frozen=True)
class Layout:
    """The stored column for each of a plan's columns.

    A name that starts with a dot is made up. A DOUBLE key is a field, with its bits in a tag.
    """

    columns: Mapping[Column, Ref]
    names: Sequence[str]
    """The name of the column that holds each of the values that were given."""
    has_copies: bool
    """Whether rows can share the key, so that a further tag must number them."""

    @classmethod
    def of(
        cls,
        values: Sequence[tuple[str, Ref]],
        key: Sequence[Ref],
        clock: Ref | None,
        *,
        key_columns: Sequence[Ref] = (),
        has_copies: bool = False,
    ) -> Self:
        """Lays out some values, each under the given name if it can have that, and a key.

        The key need not be among the values. Those of its parts that are neither
        the clock nor `key_columns` become tags.
        """
        columns: dict[Column, Ref] = {}
        unplaced = list(key)

        def add(name: str, ref: Ref) -> str:
            name = f".{len(columns)}" if name == TIME or name.startswith(".") else name
            is_key = ref in unplaced and ref.type != DOUBLE
            if is_key:
                unplaced.remove(ref)
                name = TIME if ref == clock else name
            if is_key and ref in key_columns:
                columns[Column(name, ref.type, is_key=True)] = ref
            else:
                columns[Column(name, ref.type, is_tag=is_key and ref != clock)] = ref
            return name

        # Of several that show the clock, the one named so holds it.
        order = sorted(range(len(values)), key=lambda position: values[position][0] != TIME)
        names = {position: add(*values[position]) for position in order}
        for ref in tuple(unplaced):
            if ref.type == DOUBLE:
                columns[Column(f".{len(columns)}", BIGINT, is_tag=True)] = ref
            else:
                add(".", ref)
        return cls(columns, [names[position] for position in range(len(values))], has_copies)

    @property
    def stored(self) -> tuple[Column, ...]:
        if self.has_copies:
            return (*self.columns, Column(COPY, BIGINT, is_tag=True))
        return tuple(self.columns)

    @property
    def refs(self) -> list[Ref]:
        return list(dict.fromkeys(self.columns.values()))

    @property
    def tags(self) -> dict[Ref, str]:
        """The tag that holds each part of the key as it is."""
        pairs = self.columns.items()
        return {ref: c.name for c, ref in pairs if c.is_tag and c.type == ref.type}

    def rows(self, table: Table, values: pa.Table) -> Rows | None:
        """Returns the table's rows for a result that has `refs` by name, or None if it is empty."""
        if not len(values):
            return None
        arrays = {}
        for column, ref in self.columns.items():
            array = as_array(values[ref.name])
            arrays[column.name] = array if column.type == ref.type else _bits(array)
        rows = Rows.from_columns(table, arrays)
        if self.has_copies and (copies := _copies(rows, table)) is not None:
            return Rows.from_columns(table, {**arrays, COPY: copies})
        return rows


def _bits(doubles: pa.Array) -> pa.Array:
    """Returns the bits of doubles, equal for values that GROUP BY takes as one, such as NaNs."""
    return pc.if_else(pc.is_nan(doubles), np.nan, pc.add(doubles, 0.0)).view(pa.int64())


def _copies(rows: Rows, table: Table) -> pa.Array | None:
    """Numbers all but the first of the rows that share a key, in the order of their values."""
    key = [pa.array(rows.series), pa.array(rows.time), *(rows.fields[c.name] for c in table.keys)]
    keys, examples = number_distinct(key, len(rows))
    if len(examples) == len(rows):
        return None
    columns = [pa.array(keys), *rows.fields.values()]
    sortable = pa.table(columns, names=list(map(str, range(len(columns)))))
    order = pc.sort_indices(sortable, [(name, "ascending") for name in sortable.column_names])
    ordered, copies = keys[order], np.empty(len(rows), np.int64)
    copies[order] = np.arange(len(rows)) - ordered.searchsorted(ordered)
    return pa.array(copies, mask=copies == 0)

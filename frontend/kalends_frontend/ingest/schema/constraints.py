"""Applies DEFAULT and NOT NULL, in the same way for every kind of write."""

from collections.abc import Mapping
from dataclasses import replace

import pyarrow as pa

from kalends.errors import DataError
from kalends_common.calendar import Calendar
from kalends_common.catalog import names
from kalends_common.catalog.schema import Column, Table
from kalends_common.catalog.types import BOOLEAN, TIMESTAMP
from kalends_common.columnar.arrays import nulls_in
from kalends_common.engine.dialect import quote_string
from kalends_common.writes.rows import Rows


def default_of(column: Column, now: int) -> pa.Scalar:
    """Returns the column's DEFAULT, or NULL if it has none. `now` is in ticks."""
    if column.defaults_to_now:
        return pa.scalar(now, column.type.arrow)
    return pa.scalar(column.default_value, pa.string()).cast(column.type.arrow)


class DefaultFiller:
    """Applies a table's defaults to the columns of one write.

    If the table has a key, a field's default is not filled in here but put in `deferred`. The
    region applies it only to a new row, so a correction that leaves the field out keeps the stored
    value. Nothing is deferred for a continuous query's target, whose rows are replaced whole.
    """

    def __init__(self, table: Table, now: int) -> None:
        self._table, self._now = table, now
        self.deferred: dict[str, pa.Array] = {}
        """The defaults that the region is to apply, each as an array of one value."""

    def fill(self, arrays: dict[str, pa.Array], column: Column, length: int) -> None:
        """Puts the column's default in place of its NULLs in `arrays`, or else in `deferred`.

        If `arrays` lacks the column, all `length` rows count as NULL.
        """
        values = arrays.get(column.name)
        if values is not None and not values.null_count:
            return
        default = default_of(column, self._now)
        if column.kind == "field" and self._table.is_keyed and not self._table.writer:
            self.deferred[column.name] = pa.repeat(default, 1)
        elif values is None:
            arrays[column.name] = pa.repeat(default, length)
        else:
            arrays[column.name] = values.fill_null(default)


def rows_of(
    table: Table, given: Mapping[str, pa.Array], now: int, *, are_lines: bool = False
) -> Rows:
    """Returns the given columns as rows, with defaults for the columns left out, and enforces NOT
    NULL.

    A NULL that is given stays NULL, unless the rows `are_lines`: line protocol cannot write a NULL,
    so there one means that the line left the column out.
    """
    count = len(next(iter(given.values())))
    columns, defaults = dict(given), DefaultFiller(table, now)
    for column in table.columns:
        name = column.name
        if column.has_default and (are_lines or name not in given):
            defaults.fill(columns, column, count)
        if not column.is_required or not count or name in defaults.deferred:
            continue
        if name not in columns:
            raise DataError(f"The rows leave out {requirement(column, table)}")
        if len(nulls := nulls_in(columns[name])):
            raise DataError(f"Row {nulls[0] + 1} gives NULL for {requirement(column, table)}")
    return replace(Rows.from_columns(table, columns), defaults=defaults.deferred)


def requirement(column: Column, table: Table) -> str:
    """Returns the end of an error message about a row that lacks a required column's value.

    It names the column, and says why it is required and what to do. It can follow words such as
    "The rows leave out".
    """
    reason = "is in the key of" if column.is_tag or column.is_key else "is NOT NULL in"
    return (
        f"{names.quote(column.name)}, which {reason} {names.quote(table.name)}. "
        "Give every row a value for it."
    )


def spelled_default(column: Column, calendar: Calendar) -> str | None:
    """Returns the column's DEFAULT as SQL, or None if it has none."""
    value = column.default_value
    if value is None:
        return "now()" if column.defaults_to_now else None
    if column.type == TIMESTAMP:
        return quote_string(calendar.format(int(value)))
    is_number = column.type.is_numeric and value[-1].isdigit()  # Unlike nan and inf.
    return value if is_number or column.type == BOOLEAN else quote_string(value)

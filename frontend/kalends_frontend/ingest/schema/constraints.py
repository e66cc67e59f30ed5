"""DEFAULT and NOT NULL, as every kind of write applies them."""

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


def is_deferred(column: Column, table: Table) -> bool:
    """Whether the region applies the column's default, so that a correction keeps its value.

    A continuous query replaces whole rows, and so has none to keep.
    """
    return column.has_default and column.kind == "field" and table.is_keyed and not table.writer


def rows_of(
    table: Table, given: Mapping[str, pa.Array], now: int, *, are_lines: bool = False
) -> Rows:
    """The rows, with the defaults of the columns that they leave out.

    A NULL that is given stays one, unless the rows `are_lines`, which cannot give any.
    """
    count, columns, defaults = len(next(iter(given.values()))), dict(given), {}
    for column in table.columns:
        name = column.name
        if column.has_default and (name not in given or (are_lines and given[name].null_count)):
            default = default_of(column, now)
            if is_deferred(column, table):
                defaults[name] = pa.repeat(default, 1)
                continue
            columns[name] = given.get(name, pa.nulls(count, default.type)).fill_null(default)
        if not column.is_required or not count:
            continue
        if name not in columns:
            raise DataError(f"The rows leave out {requirement(column, table)}")
        if len(nulls := nulls_in(columns[name])):
            raise DataError(f"Row {nulls[0] + 1} gives NULL for {requirement(column, table)}")
    return replace(Rows.from_columns(table, columns), defaults=defaults)


def requirement(column: Column, table: Table) -> str:
    """Ends a sentence about a row that lacks a value for the column, and says what to do."""
    reason = "is in the key of" if column.is_tag or column.is_key else "is NOT NULL in"
    return (
        f"{names.quote(column.name)}, which {reason} {names.quote(table.name)}. "
        "Give every row a value for it."
    )


def spelled_default(column: Column, calendar: Calendar) -> str | None:
    """The column's DEFAULT as SQL."""
    value = column.default_value
    if value is None:
        return "now()" if column.defaults_to_now else None
    if column.type == TIMESTAMP:
        return quote_string(calendar.format(int(value)))
    is_number = column.type.is_numeric and value[-1].isdigit()  # Unlike nan and inf.
    return value if is_number or column.type == BOOLEAN else quote_string(value)

"""DEFAULT and NOT NULL, as every kind of write applies them."""

from collections.abc import Mapping

import pyarrow as pa

from common import names
from common.arrays import nulls_in
from common.calendar import Calendar
from common.schema import Column, Table
from common.types import BOOLEAN, TIMESTAMP
from kalends.errors import DataError


def default_of(column: Column, now: int) -> pa.Scalar:
    """It is NULL for a column without a DEFAULT. `now` is in ticks."""
    if column.defaults_to_now:
        return pa.scalar(now, column.type.arrow)
    return pa.scalar(column.default_value, pa.string()).cast(column.type.arrow)


def completed(table: Table, given: Mapping[str, pa.Array], now: int) -> dict[str, pa.Array]:
    """The given columns, and the defaults of those left out. A NULL that is given stays one."""
    count, columns = len(next(iter(given.values()))), dict(given)
    for column in table.columns:
        if column.name not in columns and column.has_default:
            columns[column.name] = pa.repeat(default_of(column, now), count)
        if not column.is_required or not count:
            continue
        if column.name not in columns:
            raise DataError(f"The rows leave out {requirement(column, table)}")
        if len(nulls := nulls_in(columns[column.name])):
            raise DataError(f"Row {nulls[0] + 1} gives NULL for {requirement(column, table)}")
    return columns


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
        return quoted(calendar.format(int(value)))
    is_number = column.type.is_numeric and value[-1].isdigit()  # Unlike nan and inf.
    return value if is_number or column.type == BOOLEAN else quoted(value)


def quoted(text: str) -> str:
    return "'{}'".format(text.replace("'", "''"))

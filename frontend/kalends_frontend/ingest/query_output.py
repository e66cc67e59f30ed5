"""Turns a query's output into rows of a table, for INSERT, INTO and continuous queries."""

from collections.abc import Collection, Mapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, OutOfRangeError, SemanticError
from kalends_common import engine
from kalends_common.calendar import Calendar
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column, Table, default_shard_duration
from kalends_common.catalog.types import STRING, TIMESTAMP
from kalends_common.columnar.arrays import as_array
from kalends_common.plan.expressions import Ref
from kalends_common.writes.rows import Rows
from kalends_frontend.ingest.schema import constraints, duplicates
from kalends_frontend.ingest.values import conversion
from kalends_frontend.plan.nodes import OutputColumn
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.binder.coercion import cast
from kalends_frontend.sql.syntax import TableName


def target_of(context: Context, name: TableName, outputs: Sequence[OutputColumn]) -> Table:
    """Returns the table that a query's rows go into, or one with the id 0 if it must be created.

    A new table has a column for each output. Those that the query selects as tags or groups by
    become its tags, except `time`.
    """
    if table := context.find_table(name):
        return table
    columns = tuple(
        Column(TIME, output.ref.type)
        if output.name.casefold() == TIME
        else Column(output.name, output.ref.type, output.is_key)
        for output in outputs
    )
    with context.at(name.at):
        database = context.database_of(name)
        table = Table(database.name, name.name, columns, default_shard_duration(database.precision))
        table.check(context.limits)
    return table


def target_columns(table: Table, outputs: Sequence[OutputColumn]) -> list[Column]:
    """Returns the table's column for each output, matched by name.

    Raises `SemanticError` if a column is missing or named twice, if a required `time` is not given,
    or if a timestamp meets any type but a timestamp or a string.
    """
    columns = [column_named(table, output.name) for output in outputs]
    if len(set(columns)) < len(columns):
        twice = next(column.name for column in columns if columns.count(column) > 1)
        raise SemanticError(f"The query has two columns {names.quote(twice)}. Rename one.")
    check_time_is_given(table, columns)
    for output, column in zip(outputs, columns, strict=True):
        types = {output.ref.type, column.type} - {STRING}
        if TIMESTAMP in types and len(types) > 1:
            raise SemanticError(
                f"The query's {names.quote(output.name)} is a {output.ref.type}, and the table's "
                f"is a {column.type}. Convert it, or store it in another column."
            )
    return columns


def column_named(table: Table, name: str) -> Column:
    """Returns the table's column of that name, or raises with a suggestion."""
    column = table.find_column(name)
    if column is None:
        guess = names.suggest(name, table.by_name, "")
        raise SemanticError(
            f"{names.quote(table.name)} has no column {names.quote(name)}. Add it with ALTER "
            f"TABLE, or use an alias. {guess}".rstrip()
        )
    return column


def check_time_is_given(table: Table, columns: Collection[Column]) -> None:
    """Raises if the table's rows need a time that these columns do not give."""
    time_column = table.by_name.get(TIME)
    if time_column and time_column not in columns and not time_column.has_default:
        raise SemanticError(
            f"Each row of {names.quote(table.name)} needs a time. Give a column time, such as "
            "now()."
        )


def convert(
    context: Context, outputs: Sequence[OutputColumn], rows: pa.Table, columns: Sequence[Column]
) -> dict[str, pa.Array]:
    """Casts the query's rows to the columns' types, and returns them by column name."""
    arrays = {}
    for output, values, column in zip(outputs, rows.columns, columns, strict=True):
        try:
            converted = cast(Ref("value", output.ref.type), column.type, context.calendar)
            arrays[column.name] = engine.evaluate(
                converted, {"value": as_array(values)}, len(values)
            )
            if column.refuses_rounding and values.null_count < len(values):
                _check_unrounded(as_array(values), column, context.calendar)
        except (DataError, OutOfRangeError, SemanticError) as error:
            raise type(error)(f"In the column {names.quote(column.name)}: {error}") from None
    return arrays


def checked_rows(
    context: Context, table: Table, arrays: Mapping[str, pa.Array], *, unique: bool
) -> Rows:
    """Returns the arrays as rows to write, after checking limits, constraints and keys.

    Rows that share a key must agree on their fields, and if `unique` no two may share one.
    """
    for name, values in arrays.items():
        if values.type == pa.string():
            longest = pc.max(pc.binary_length(values)).as_py() or 0
            what = f"The length of a value for {names.quote(name)}"
            context.limits.check("max_string_bytes", longest, what, "Shorten it")
    if TIME in arrays and arrays[TIME].null_count:
        raise DataError("A row's time cannot be NULL. Leave such rows out with WHERE.")
    rows = constraints.rows_of(table, arrays, context.now)
    if not unique:
        duplicates.check_agree(table, rows, context.calendar)
    elif found := duplicates.find(table, rows):
        key = duplicates.key_of(table, rows, int(found.positions[0]), context.calendar)
        raise DataError(
            f"Two rows of the query have one key in {names.quote(table.name)}: {key}. "
            "Select the tags that tell them apart, or aggregate them."
        )
    return rows


def _check_unrounded(values: pa.Array, column: Column, calendar: Calendar) -> None:
    texts = pc.utf8_trim_whitespace(values) if values.type == pa.string() else values
    rounded = conversion.convert(texts, column.type, calendar).rounded
    if rounded is not None and rounded.any():
        raise DataError(
            f"{values[int(rounded.argmax())]} {conversion.misfit_message(column, calendar)}"
        )

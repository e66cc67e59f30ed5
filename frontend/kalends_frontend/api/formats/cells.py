"""Says how each SQL type is spelled in JSON and in CSV, and hands its buffers to the kernel.

A `_column` function returns a column of `kalends_common.kernels.row_text`, which writes the rows.
"""

from collections.abc import Sequence

import numpy as np
import orjson
import pyarrow as pa

from kalends_common.calendar import Calendar
from kalends_common.catalog.types import Kind, Type
from kalends_common.columnar import text_columns
from kalends_common.columnar.arrays import binary_buffers, values_of
from kalends_common.columnar.text_columns import with_nulls_of
from kalends_common.kernels import row_text
from kalends_frontend.api.formats import csv_text


def json_rows(columns: Sequence[row_text.Column]) -> row_text.Output:
    """Returns the rows as JSON arrays, each followed by a comma."""
    return row_text.join_rows([*columns], [b"[", *[b","] * (len(columns) - 1), b"],"], b"null")


def json_lines(names: Sequence[bytes], columns: Sequence[row_text.Column]) -> row_text.Output:
    """Returns the rows as JSON objects, one to a line. The names are JSON already."""
    first, *others = names
    separators = [b"{%b:" % first, *(b",%b:" % name for name in others), b"}\n"]
    return row_text.join_rows([*columns], separators, b"null")


def csv_rows(columns: Sequence[row_text.Column]) -> row_text.Output:
    """Returns the rows as lines of CSV, with an empty cell for NULL."""
    return row_text.join_rows([*columns], [b"", *[b","] * (len(columns) - 1), b"\n"], b"")


def json_column(values: pa.Array, type_: Type, calendar: Calendar) -> row_text.Column:
    """Spells values as JSON. Timestamps, decimals and doubles that are not finite are strings."""
    return text_column(values, type_, calendar, is_json=True)


def csv_column(
    values: pa.Array, type_: Type, calendar: Calendar, name: str, *, escape_formulas: bool
) -> row_text.Column:
    """Spells values as CSV.

    `escape_formulas` and the column's `name` apply to strings, as in `csv_text.spelled`.
    """
    if type_.kind is Kind.STRING:
        values = csv_text.spelled(as_type(values, type_), name, escape_formulas=escape_formulas)
    return text_column(values, type_, calendar)


def text_column(
    values: pa.Array, type_: Type, calendar: Calendar, *, is_json: bool = False
) -> row_text.Column:
    """Spells values as plain text, which has no quotes or escapes unless it `is_json`.

    A double has the fewest digits that read back exactly, and always a point or an exponent.
    """
    if values.null_count == len(values):
        return row_text.Column(len(values))
    values = as_type(values, type_)
    column: row_text.Column
    match type_.kind:
        case Kind.BIGINT:
            column = row_text.Integers(values_of(values, np.int64))
        case Kind.DOUBLE:
            doubles = values_of(values, np.float64)
            listed = orjson.dumps(doubles, option=orjson.OPT_SERIALIZE_NUMPY)
            column = row_text.Floats(doubles, listed, is_quoted=is_json)
        case Kind.TIMESTAMP:
            ticks = values_of(values, np.int64)
            digits, offsets = calendar.precision.fraction_digits, calendar.offsets_to_write(ticks)
            column = row_text.Timestamps(ticks, digits, offsets, is_quoted=is_json)
        case Kind.DECIMAL:
            column = row_text.Decimals(
                text_columns.words_of(values), type_.scale, is_quoted=is_json
            )
        case Kind.UBIGINT:
            column = row_text.Decimals(text_columns.words_of(values), 0)
        case Kind.BOOLEAN:
            column = text_columns.booleans(values, b"false", b"true")
        case Kind.STRING | Kind.NULL:
            spelling = row_text.JsonStrings if is_json else row_text.Texts
            column = spelling(*binary_buffers(values))
    return with_nulls_of(values, column)


def text_cells(values: pa.Array, type_: Type, calendar: Calendar, null: str) -> list[str]:
    """Returns each value's plain text, and `null` for each NULL."""
    texts = text_columns.strings(text_column(values, type_, calendar))
    pairs = zip(texts.to_pylist(), values.is_null().to_pylist(), strict=True)
    return [null if is_null else text for text, is_null in pairs]


def as_type(values: pa.Array, type_: Type) -> pa.Array:
    """Returns the values in their SQL type's own Arrow type, whose buffers the kernel expects."""
    arrow = type_.arrow
    return values if values.type == arrow else values.cast(arrow)

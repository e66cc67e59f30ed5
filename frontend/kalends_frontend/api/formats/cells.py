"""Turns one column of a result into the text of its cells, for JSON or for CSV.

The `_cells` functions return one string for each row. The `_parts` functions return the same text
in the form that `row_text.join_rows` takes, which is quicker for many rows.
"""

import json
import math
from typing import Any

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.calendar import Calendar
from kalends_common.calendar.ticks import divide
from kalends_common.catalog.types import MAX_DIGITS, Kind, Type
from kalends_common.columnar.arrays import bytes_of, numbers_of, spans
from kalends_common.columnar.decimals import unscaled
from kalends_frontend.api.formats import csv_text
from kalends_frontend.api.formats.row_text import ROWS_PER_SHARED_TEXT, RowPart, TextColumn

_NOTHING, _QUOTE, _POINT, _MINUS, _NULL = map(pa.scalar, ("", '"', ".", "-", "null"))
_NO_TEXT = pa.scalar(None, pa.string())
_NAN, _INFINITY, _MINUS_INFINITY = range(3)
_NOT_FINITE = pa.array(["NaN", "Infinity", "-Infinity"])
_NOT_FINITE_JSON = pa.array(['"NaN"', '"Infinity"', '"-Infinity"'])
_QUOTED_IN_JSON = (Kind.STRING, Kind.TIMESTAMP, Kind.DECIMAL)
# Past this scale, Arrow writes a small decimal with an exponent.
_MAX_PLAIN_SCALE = 6


def json_cells(values: pa.Array, kind: Type, calendar: Calendar) -> pa.StringArray:
    """Returns each value as JSON text. A NULL stays NULL."""
    if kind.kind is Kind.DOUBLE:
        return _doubles(values, _NOT_FINITE_JSON)
    if kind.kind is Kind.STRING and _needs_json_escapes(values):
        distinct = pc.dictionary_encode(values)
        escaped = pa.array(map(orjson.dumps, distinct.dictionary.to_pylist()), pa.string())
        return escaped.take(distinct.indices)
    texts = _plain_text(values, kind, calendar)
    return _quoted(texts) if kind.kind in _QUOTED_IN_JSON else texts


def json_values(values: pa.Array, kind: Type, calendar: Calendar) -> list[Any]:
    """Returns a column as Python values for orjson to encode.

    For a few rows, this is quicker than building the text with Arrow, as `json_parts` does.
    """
    if kind.kind is Kind.DECIMAL or (kind.kind is Kind.TIMESTAMP and values.null_count):
        return list(_plain_text(values, kind, calendar).to_pylist())
    listed: list[Any] = values.to_pylist()
    if kind.kind is Kind.TIMESTAMP:
        return calendar.format_list(listed)
    if kind.kind is Kind.DOUBLE:
        return [
            each if each is None or math.isfinite(each) else json.dumps(each) for each in listed
        ]
    return listed


def json_parts(values: pa.Array, kind: Type, calendar: Calendar) -> list[RowPart]:
    """Returns the text of `json_cells` as parts of rows, with `null` for NULL."""
    is_escaped = kind.kind is Kind.STRING and _needs_json_escapes(values)
    if values.null_count or is_escaped or kind.kind is Kind.DOUBLE:
        return [TextColumn(_or_null(json_cells(values, kind, calendar)))]
    columns = _plain_columns(values, kind, calendar)
    return ['"', *columns, '"'] if kind.kind in _QUOTED_IN_JSON else [*columns]


def csv_parts(
    values: pa.Array, kind: Type, calendar: Calendar, name: str, *, escape_formulas: bool
) -> list[RowPart]:
    """Returns the text of `csv_cells` as parts of rows, with an empty cell for NULL."""
    if values.null_count or kind.kind is Kind.STRING:
        texts = csv_cells(values, kind, calendar, name, escape_formulas=escape_formulas)
        return [TextColumn(texts.fill_null(_NOTHING))]
    return [*_plain_columns(values, kind, calendar)]


def csv_cells(
    values: pa.Array,
    kind: Type,
    calendar: Calendar,
    name: str = "",
    *,
    escape_formulas: bool = True,
) -> pa.StringArray:
    """Returns each value as CSV text.

    A NULL stays NULL, and an empty string becomes `""`. `escape_formulas` and the column's `name`
    apply to strings, as in `csv_text.spelled`.
    """
    if kind.kind is Kind.STRING:
        return csv_text.spelled(values, name, escape_formulas=escape_formulas)
    return _plain_text(values, kind, calendar)


def _plain_text(values: pa.Array, kind: Type, calendar: Calendar) -> pa.StringArray:
    """Returns each value's text, with no quotes or escapes. A NULL stays NULL."""
    match kind.kind:
        case Kind.STRING:
            return values
        case Kind.DOUBLE:
            return _doubles(values, _NOT_FINITE)
        case Kind.TIMESTAMP:
            return _with_nulls_of(values, calendar.format_column(numbers_of(values)))
        case Kind.DECIMAL if kind.scale > _MAX_PLAIN_SCALE:
            return _long_decimals(values, kind.scale)
        case _:
            return values.cast(pa.string())


def _plain_columns(values: pa.Array, kind: Type, calendar: Calendar) -> list[TextColumn]:
    """Returns the text of `_plain_text` in pieces, formatting a repeated piece only once.

    A row's text is its piece of each column in turn: the decimal 12.50 may be `12` in one and `.50`
    in the next. No value may be NULL.
    """
    match kind.kind:
        case Kind.TIMESTAMP:
            distinct = pc.dictionary_encode(values)
            return [
                TextColumn(
                    _plain_text(distinct.dictionary, kind, calendar), distinct.indices.to_numpy()
                )
            ]
        case Kind.BIGINT:
            return [_integers(values.to_numpy())]
        case Kind.DECIMAL if 10**kind.scale * ROWS_PER_SHARED_TEXT <= len(values):
            unit, counts = 10**kind.scale, unscaled(values)
            if counts is not None and counts.min() >= 0:
                whole, fractions = divide(counts, unit)
                if not kind.scale:
                    return [_integers(whole)]
                return [_integers(whole), _fractions(fractions, unit)]
    return [TextColumn(_plain_text(values, kind, calendar))]


def _integers(numbers: NDArray[np.int64]) -> TextColumn:
    """Formats integers. If their range is small, each number in it is formatted once."""
    least = int(numbers.min())
    count = int(numbers.max()) - least + 1
    if count * ROWS_PER_SHARED_TEXT > len(numbers):
        return TextColumn(pa.array(numbers).cast(pa.string()))
    return TextColumn(pa.array(np.arange(count) + least).cast(pa.string()), numbers - least)


def _fractions(numerators: NDArray[np.int64], unit: int) -> TextColumn:
    """Formats the point and the digits after it: 5 with a `unit` of 100 gives `.05`."""
    # The leading 1 preserves a fraction's leading zeros, then gives its place to the point.
    digits = pa.array(np.arange(unit, 2 * unit)).cast(pa.string())
    return TextColumn(pc.binary_replace_slice(digits, 0, 1, "."), numerators)


def _doubles(values: pa.DoubleArray, not_finite: pa.StringArray) -> pa.StringArray:
    """Formats doubles in the fewest digits that read back exactly, always with a point or exponent.

    `not_finite` has the texts for NaN, infinity and minus infinity, in that order.
    """
    floats = (values.fill_null(0.0) if values.null_count else values).to_numpy()
    listed = np.frombuffer(orjson.dumps(floats, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
    marks = np.concatenate(([0], np.flatnonzero(listed == ord(",")), [len(listed) - 1]))
    texts = spans(listed, marks[:-1] + 1, marks[1:]).view(pa.string())
    if not (is_finite := np.isfinite(floats)).all():
        which = np.select([floats > 0, floats < 0], [_INFINITY, _MINUS_INFINITY], _NAN)
        texts = pc.if_else(is_finite, texts, not_finite.take(which))
    return _with_nulls_of(values, texts)


def _long_decimals(values: pa.Array, scale: int) -> pa.StringArray:
    """Formats decimals of a scale for which Arrow's own cast would use an exponent."""
    signed = values.view(pa.decimal128(MAX_DIGITS, 0)).cast(pa.string())
    digits = pc.ascii_lpad(pc.ascii_ltrim(signed, "-"), scale + 1, "0")
    signs = pc.if_else(pc.starts_with(signed, "-"), _MINUS, _NOTHING)
    whole = pc.utf8_slice_codeunits(digits, 0, -scale)
    fraction = pc.utf8_slice_codeunits(digits, -scale)
    return pc.binary_join_element_wise(signs, whole, _POINT, fraction, _NOTHING)


def _needs_json_escapes(texts: pa.StringArray) -> bool:
    data = bytes_of(texts)
    return bool(((data < ord(" ")) | (data == ord('"')) | (data == ord("\\"))).any())


def _quoted(texts: pa.StringArray) -> pa.StringArray:
    return pc.binary_join_element_wise(_QUOTE, texts, _QUOTE, _NOTHING)


def _or_null(texts: pa.StringArray) -> pa.StringArray:
    return texts.fill_null(_NULL) if texts.null_count else texts


def _with_nulls_of(values: pa.Array, texts: pa.StringArray) -> pa.StringArray:
    return pc.if_else(values.is_valid(), texts, _NO_TEXT) if values.null_count else texts

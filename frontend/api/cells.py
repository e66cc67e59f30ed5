"""A column of a result as the text of its cells, in JSON or in CSV."""

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc

from common.calendar import Calendar
from common.types import MAX_DIGITS, Kind, Type
from frontend.ingest.arrays import bytes_of, numbers_of, spans

_NOTHING, _QUOTE, _POINT, _MINUS = map(pa.scalar, ("", '"', ".", "-"))
_NO_TEXT = pa.scalar(None, pa.string())
_NOT_FINITE = pa.array(["NaN", "Infinity", "-Infinity"])
_NOT_FINITE_JSON = pa.array(['"NaN"', '"Infinity"', '"-Infinity"'])
# Past this scale, Arrow writes a small decimal with an exponent.
_MAX_PLAIN_SCALE = 6

_FORMULA_SIGN = r"[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}]"
_FORMULA_FIRST = rf"^(?:[\t\r]|[\s\pZ]*{_FORMULA_SIGN})"
# A spreadsheet that expects semicolons does not see our quotes, and starts a cell at these.
_FORMULA_INSIDE = rf'([;\n])([ "]*{_FORMULA_SIGN})'
_NUMBER = r"^[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?$"


def json_cells(values: pa.Array, kind: Type, calendar: Calendar) -> pa.StringArray:
    """NULL stays NULL."""
    if kind.kind is Kind.DOUBLE:
        return _doubles(values, _NOT_FINITE_JSON)
    if kind.kind is Kind.STRING and _needs_json_escapes(values):
        distinct = pc.dictionary_encode(values)
        escaped = pa.array(map(orjson.dumps, distinct.dictionary.to_pylist()), pa.string())
        return escaped.take(distinct.indices)
    texts = _plain(values, kind, calendar)
    return _quoted(texts) if kind.kind in (Kind.STRING, Kind.TIMESTAMP, Kind.DECIMAL) else texts


def csv_cells(
    values: pa.Array, kind: Type, calendar: Calendar, *, escape_formulas: bool = True
) -> pa.StringArray:
    """NULL stays NULL. An empty string is quoted, so that the two can be told apart."""
    texts = _plain(values, kind, calendar)
    if kind.kind is Kind.STRING:
        texts = _without_formulas(texts) if escape_formulas else texts
        special = pc.match_substring_regex(texts, r'^$|[",\t\r\n]')
        if special.true_count:
            return pc.if_else(special, _quoted(pc.replace_substring(texts, '"', '""')), texts)
    return texts


def _plain(values: pa.Array, kind: Type, calendar: Calendar) -> pa.StringArray:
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


def _without_formulas(texts: pa.StringArray) -> pa.StringArray:
    """Puts an apostrophe before whatever a spreadsheet would run."""
    if not pc.match_substring_regex(texts, f"{_FORMULA_FIRST}|{_FORMULA_INSIDE}").true_count:
        return texts
    runs = pc.and_not(
        pc.match_substring_regex(texts, _FORMULA_FIRST), pc.match_substring_regex(texts, _NUMBER)
    )
    texts = pc.if_else(runs, pc.binary_join_element_wise("'", texts, _NOTHING), texts)
    return pc.replace_substring_regex(texts, _FORMULA_INSIDE, r"\1'\2")


def _doubles(values: pa.DoubleArray, not_finite: pa.StringArray) -> pa.StringArray:
    """Shortest digits, with a point or an exponent so that a reader sees a float."""
    floats = (values.fill_null(0.0) if values.null_count else values).to_numpy()
    listed = np.frombuffer(orjson.dumps(floats, option=orjson.OPT_SERIALIZE_NUMPY), np.uint8)
    marks = np.concatenate(([0], np.flatnonzero(listed == ord(",")), [len(listed) - 1]))
    texts = spans(listed, marks[:-1] + 1, marks[1:]).view(pa.string())
    if not (is_finite := np.isfinite(floats)).all():
        texts = pc.if_else(is_finite, texts, not_finite.take((floats > 0) + 2 * (floats < 0)))
    return _with_nulls_of(values, texts)


def _long_decimals(values: pa.Array, scale: int) -> pa.StringArray:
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


def _with_nulls_of(values: pa.Array, texts: pa.StringArray) -> pa.StringArray:
    return pc.if_else(values.is_valid(), texts, _NO_TEXT) if values.null_count else texts

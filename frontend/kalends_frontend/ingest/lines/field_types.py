"""Reads the values and times of line protocol from their text. A value that is bad becomes NULL."""

from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar import Calendar
from kalends_common.catalog.types import BOOLEAN, DOUBLE, STRING, TIMESTAMP, Type
from kalends_common.kernels.lines import QUOTED, SIGNED, UNSIGNED
from kalends_frontend.ingest.lines.points import FIELD_TYPES, Values
from kalends_frontend.ingest.values import numbers
from kalends_frontend.ingest.values.conversion import abbreviated, convert
from kalends_frontend.ingest.values.numbers import Converted

_TRUE = [b"t", b"T", b"true", b"True", b"TRUE"]
_FALSE = [b"f", b"F", b"false", b"False", b"FALSE"]
_TRUTH_TEXTS = pa.array(_TRUE + _FALSE)
_TRUTHS = pa.array([True] * len(_TRUE) + [False] * len(_FALSE))


def read(raw: Values, kind: Type) -> pa.Array:
    """Returns values in the type of their spelling.

    The kernel has read a column of plain numbers. Arrow reads any other, such as one with an
    exponent or with more digits than a double keeps.
    """
    if raw.numbers is not None:
        return raw.numbers
    texts = raw.texts
    if kind.is_integer:
        return numbers.parse_integers(texts, kind)
    if kind == DOUBLE:
        return numbers.parse_doubles(texts)
    if kind == BOOLEAN:
        return _TRUTHS.take(pc.index_in(texts, _TRUTH_TEXTS))
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.string())
    return pa.array(map(_decoded, texts.to_pylist()), pa.string())


def for_column(
    values: pa.Array, raw: Values, given: Type, wanted: Type, calendar: Calendar
) -> Converted:
    """Converts a field's values from the type `given` by their spelling to the column's, `wanted`.

    `raw` has their texts, so that a DECIMAL gets the exact digits. A value that does not fit
    becomes NULL, and so does a quoted one in a numeric column, even `"1"`.
    """
    if given == wanted:
        return Converted(values)
    if given == DOUBLE and wanted.is_numeric:
        if raw.is_short and (exact := numbers.from_short_doubles(values, wanted)) is not None:
            return Converted(exact)
        return numbers.from_text(raw.texts, wanted)
    if (given.is_numeric and wanted.is_numeric) or (given, wanted) == (STRING, TIMESTAMP):
        return convert(values, wanted, calendar)
    return Converted(pa.nulls(len(values), wanted.arrow))


def as_written(text: bytes, kind: int) -> str:
    """Returns a value as its line had it, with its suffix or quotes, for an error message."""
    shown = abbreviated(text, quoted=False)
    return {SIGNED: f"{shown}i", UNSIGNED: f"{shown}u", QUOTED: f'"{shown}"'}.get(kind, shown)


def why_unreadable(text: bytes, kind: int) -> str:
    """Returns the end of the message for a value that `read` could not parse."""
    if FIELD_TYPES[kind] == STRING:
        return "is not UTF-8. Save the text as UTF-8."
    if FIELD_TYPES[kind].is_integer and text.removeprefix(b"-").isdigit():
        return f"is out of range for a {FIELD_TYPES[kind]}. Write it without its last letter."
    return 'is not a value. Write a finite number such as 1.5, 1i or 1u, true, false or "text".'


def _decoded(text: bytes) -> str | None:
    try:
        return text.decode()
    except UnicodeDecodeError:
        return None

"""Encodes batches as DataRow messages, a column at a time. Timestamps are cut to microseconds."""

import struct
from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends.errors import OutOfRangeError
from kalends_common.calendar import Calendar, Precision
from kalends_common.catalog.types import Kind, Type
from kalends_common.columnar.arrays import bytes_of, mask_of, numbers_of
from kalends_frontend.api.formats.cells import csv_cells
from kalends_frontend.api.postgres.protocol import wire_types

_NOTHING = pa.scalar(b"")
_MAX_SECONDS = (2**63 - 1) // 10**6 - wire_types.EPOCH_S - 1


def data_rows(
    batch: pa.RecordBatch, types: Sequence[Type], binary: Sequence[bool], calendar: Calendar
) -> bytes:
    """Returns a DataRow message for each row.

    `binary` says which columns are in the binary format.
    """
    # A message has a 32-bit length, a 16-bit count of columns, and a 32-bit length for each cell.
    parts, sizes = [], np.full(len(batch), 4 + 2 + 4 * len(types), np.int64)
    for values, type_, is_binary in zip(batch.columns, types, binary, strict=True):
        encode = _binary if is_binary else _text
        cells = encode(values, type_, calendar).cast(pa.binary())
        if values.null_count:
            cells = pc.if_else(values.is_valid(), cells, _NOTHING)
        lengths = pc.binary_length(cells).to_numpy()
        sizes += lengths
        parts += [_packed(np.where(mask_of(values.is_null()), -1, lengths), ">i4"), cells]
    head = (pa.scalar(b"D"), _packed(sizes, ">i4"), pa.scalar(struct.pack("!h", len(types))))
    return bytes_of(pc.binary_join_element_wise(*head, *parts, _NOTHING)).tobytes()


def _text(values: pa.Array, type_: Type, calendar: Calendar) -> pa.Array:
    match type_.kind:
        case Kind.BOOLEAN:
            return pc.if_else(values, "t", "f")
        case Kind.TIMESTAMP:
            return _timestamps(numbers_of(values), calendar)
        case Kind.DOUBLE:
            texts = pc.replace_substring(values.cast(pa.string()), "inf", "Infinity")
            return pc.replace_substring(texts, "nan", "NaN")
        case Kind.DECIMAL:
            return csv_cells(values, type_, calendar)
    return values.cast(pa.string())


def _binary(values: pa.Array, type_: Type, calendar: Calendar) -> pa.Array:
    match type_.kind:
        case Kind.BOOLEAN:
            return _packed(mask_of(values), "u1")
        case Kind.BIGINT:
            return _packed(numbers_of(values), ">i8")
        case Kind.DOUBLE:
            return _packed(values.to_numpy(zero_copy_only=False), ">f8")
        case Kind.TIMESTAMP:
            return _packed(_micros_since_2000(numbers_of(values), calendar.precision), ">i8")
        case Kind.DECIMAL | Kind.UBIGINT:
            return _each_distinct(_text(values, type_, calendar), wire_types.pack_numeric)
    return values.cast(pa.string())


def _timestamps(ticks: NDArray[np.int64], calendar: Calendar) -> pa.Array:
    """Formats timestamps as PostgreSQL does, as in `2024-03-01 00:00:00+01`."""
    if calendar.precision is Precision.NS:
        ticks, calendar = ticks // 1_000, Calendar(calendar.zone, Precision.US)
    texts = pc.replace_substring(calendar.format_column(ticks), "T", " ")
    if calendar.zone.is_utc:
        texts = pc.replace_substring(texts, "Z", "+00")
    else:
        texts = pc.replace_substring_regex(texts, r"([+-]\d\d):00$", r"\1")
    is_unusual = pc.or_(pc.less(texts, "0001"), pc.starts_with(texts, "+"))
    return _each_distinct(texts, _with_era) if is_unusual.true_count else texts


def _with_era(text: str) -> bytes:
    """Rewrites a timestamp's year for PostgreSQL, which has no year 0 and no sign, but has BC."""
    end = text.index("-", 1)
    year = int(text[:end])
    return (f"{year:04}{text[end:]}" if year > 0 else f"{1 - year:04}{text[end:]} BC").encode()


def _micros_since_2000(ticks: NDArray[np.int64], precision: Precision) -> NDArray[np.int64]:
    per_second = precision.ticks_per_second
    seconds, fractions = np.divmod(ticks, per_second)
    if np.abs(seconds).max(initial=0) > _MAX_SECONDS:
        raise OutOfRangeError("A timestamp is too distant for the binary format. CAST it to TEXT.")
    micros: NDArray[np.int64] = (seconds - wire_types.EPOCH_S) * 10**6
    micros += fractions * 10**6 // per_second
    return micros


def _each_distinct(texts: pa.Array, convert: Callable[[str], bytes]) -> pa.Array:
    encoded = texts.dictionary_encode()
    converted = [convert(text) for text in encoded.dictionary.to_pylist()]
    return pa.array(converted, pa.binary()).take(encoded.indices)


def _packed(numbers: NDArray[np.generic], layout: str) -> pa.BinaryArray:
    """Returns each number as its bytes in the NumPy type `layout`."""
    data = numbers.astype(layout)
    offsets = np.arange(len(data) + 1, dtype=np.int32) * data.itemsize
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(data.view(np.uint8))]
    return pa.Array.from_buffers(pa.binary(), len(data), buffers)

"""Encodes batches as DataRow messages. Timestamps are cut to microseconds."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends.errors import OutOfRangeError
from kalends_common.calendar import Calendar, Precision
from kalends_common.calendar.ticks import divide
from kalends_common.catalog.types import STRING, Kind, Type
from kalends_common.columnar import text_columns
from kalends_common.columnar.arrays import numbers_of, values_of
from kalends_common.columnar.text_columns import with_nulls_of
from kalends_common.kernels import row_text
from kalends_frontend.api.formats.cells import as_type, text_column
from kalends_frontend.api.postgres.protocol import wire_types

_MAX_SECONDS = (2**63 - 1) // 10**6 - wire_types.EPOCH_S - 1


def data_rows(
    batch: pa.RecordBatch, types: Sequence[Type], binary: Sequence[bool], calendar: Calendar
) -> bytes:
    """Returns a DataRow message for each row.

    `binary` says which columns are in the binary format.
    """
    columns = []
    for values, type_, is_binary in zip(batch.columns, types, binary, strict=True):
        if values.null_count == len(values):
            columns.append(row_text.Column(len(values)))
        else:
            spell = _binary if is_binary else _text
            columns.append(spell(as_type(values, type_), type_, calendar))
    return row_text.data_rows(columns, len(batch)).tobytes()


def _text(values: pa.Array, type_: Type, calendar: Calendar) -> row_text.Column:
    column: row_text.Column
    match type_.kind:
        case Kind.BOOLEAN:
            column = text_columns.booleans(values, b"f", b"t")
        case Kind.TIMESTAMP:
            ticks = values_of(values, np.int64)
            digits, offsets = calendar.precision.fraction_digits, calendar.offsets_to_write(ticks)
            column = row_text.PostgresTimestamps(ticks, digits, offsets)
        case Kind.DOUBLE:
            return text_column(_doubles(values), STRING, calendar)
        case _:
            return text_column(values, type_, calendar)
    return with_nulls_of(values, column)


def _binary(values: pa.Array, type_: Type, calendar: Calendar) -> row_text.Column:
    column: row_text.Column
    match type_.kind:
        case Kind.BOOLEAN:
            column = text_columns.booleans(values, b"\0", b"\1")
        case Kind.BIGINT | Kind.DOUBLE:
            column = row_text.BigEndian(values_of(values, np.uint64))
        case Kind.TIMESTAMP:
            micros = _micros_since_2000(numbers_of(values), calendar.precision)
            column = row_text.BigEndian(micros.view(np.uint64))
        case Kind.DECIMAL | Kind.UBIGINT:
            column = row_text.Numerics(text_columns.words_of(values), type_.scale)
        case _:
            return text_column(values, type_, calendar)
    return with_nulls_of(values, column)


def _doubles(values: pa.DoubleArray) -> pa.StringArray:
    """Formats doubles in their fewest digits. Unlike in JSON, a whole one has no point."""
    texts = values.cast(pa.string())
    if np.isfinite(values_of(values, np.float64)).all():
        return texts
    return pc.replace_substring(pc.replace_substring(texts, "inf", "Infinity"), "nan", "NaN")


def _micros_since_2000(ticks: NDArray[np.int64], precision: Precision) -> NDArray[np.int64]:
    per_second = precision.ticks_per_second
    seconds, fractions = divide(ticks, per_second)
    if np.abs(seconds).max(initial=0) > _MAX_SECONDS:
        raise OutOfRangeError("A timestamp is too distant for the binary format. CAST it to TEXT.")
    micros: NDArray[np.int64] = (seconds - wire_types.EPOCH_S) * 10**6
    micros += fractions * 10**6 // per_second
    return micros

"""Reads a client's Arrow IPC stream into plain, valid arrays.

A small stream can expand to a huge table, through compression, dictionaries, string views and
columns of NULLs. Each of these is measured before it is expanded, so memory stays within the limits
of a write.
"""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError
from kalends_common.catalog import names
from kalends_common.columnar.arrays import as_array, mask_of
from kalends_common.limits import Limits

_SMALLER = "Send fewer rows at a time"
_MAX_ARROW_DIGITS = 76

# Slots in Arrow's Message.fbs.
_MESSAGE_HEADER, _DICTIONARY_DATA, _BATCH_BUFFERS, _BATCH_COMPRESSION = 2, 1, 2, 3


def inflated_bytes(stream: bytes, limits: Limits) -> int:
    """Returns a stream's size once decompressed, from its headers alone.

    Raises `LimitError` if that, or the size as sent, is past `max_write_bytes`.
    """
    limits.check("max_write_bytes", len(stream), "The size of this write", _SMALLER)
    with _as_data_errors():
        source = pa.BufferReader(stream)
        size = sum(map(_message_bytes, pa.ipc.MessageReader.open_stream(source)))
    if source.tell() < len(stream):
        raise DataError("Bytes follow the end of the Arrow IPC stream. Send one in a request.")
    limits.check("max_write_bytes", size, "The inflated size of this write", _SMALLER)
    return size


def read(stream: bytes, limits: Limits) -> list[tuple[str, pa.Array]]:
    """Returns each column's name and values: booleans, 64-bit integers, floats, decimals, strings,
    timestamps or NULLs.

    Strings may still be dictionary-encoded, with no NULL in the dictionary, since a tag need never
    be spelled for each row.
    """
    inflated_bytes(stream, limits)
    with _as_data_errors():
        table = pa.ipc.open_stream(stream).read_all()
        limits.check("max_columns", table.num_columns, "The number of columns", "Split the table")
        cells = sum(len(chunk) for column in table.columns for chunk in column.chunks)
        limits.check("max_write_cells", cells, "This write's rows times columns", _SMALLER)
        columns = list(zip(table.column_names, table.columns, strict=True))
        for name, column in columns:
            _plain_type(name, column.type)
        table.validate(full=True)
        size = sum(_text_bytes(name, column, limits) for name, column in columns)
        limits.check("max_write_bytes", size, "The size of this write's strings", _SMALLER)
        return [(name, _plain(name, column)) for name, column in columns]


@contextmanager
def _as_data_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError, OverflowError, struct.error) as cause:
        raise DataError(
            f"Cannot read the rows as an Arrow IPC stream: {str(cause)[:200].rstrip('.')}. "
            "Send a whole stream, with its schema, and not the file format."
        ) from None


def _plain_type(name: str, kind: pa.DataType) -> pa.DataType:
    """Returns the Arrow type that a client's column is read as, or refuses one that no column can
    hold.
    """
    types = pa.types
    if types.is_dictionary(kind):
        return _plain_type(name, kind.value_type)
    if kind in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    if types.is_integer(kind):
        return kind if kind == pa.uint64() else pa.int64()
    if types.is_decimal(kind) and abs(kind.scale) <= _MAX_ARROW_DIGITS:
        return kind if kind.bit_width >= 128 else pa.decimal128(kind.precision, kind.scale)
    if types.is_date(kind):
        return pa.timestamp("ms")
    if kind == pa.float16():
        return pa.float32()
    if types.is_timestamp(kind):
        return pa.timestamp(kind.unit, "UTC" if kind.tz else None)
    if kind in (pa.null(), pa.bool_()) or types.is_floating(kind):
        return kind
    raise DataError(
        f"The column {names.quote(name)} is of the Arrow type {str(kind)[:80]}, which no column "
        "can hold. Cast it to a number, a string, a boolean or a timestamp, or leave it out."
    )


def _plain(name: str, column: pa.ChunkedArray) -> pa.Array:
    kind = _plain_type(name, column.type)
    if not pa.types.is_dictionary(column.type):
        return as_array(column.cast(kind))
    if column.num_chunks == 1 and column.type.value_type == pa.string():
        (only,) = column.chunks
        if not only.dictionary.null_count:
            return only.cast(pa.dictionary(pa.int32(), kind))
    chunks = [_decoded(chunk, kind) for chunk in column.chunks]
    return as_array(pa.chunked_array(chunks, kind))


def _decoded(chunk: pa.DictionaryArray, kind: pa.DataType) -> pa.Array:
    if chunk.dictionary.type != pa.string_view():
        return chunk.dictionary.take(chunk.indices).cast(kind)
    # `take` has no kernel for views, and to cast the whole dictionary may take too much memory.
    # So the views themselves are taken, as values of 16 bytes.
    _, views, *data = chunk.dictionary.buffers()
    own = pa.Array.from_buffers(
        pa.binary(16), len(chunk.dictionary), [chunk.dictionary.buffers()[0], views]
    ).take(chunk.indices)
    return pa.Array.from_buffers(pa.string_view(), len(own), [*own.buffers(), *data]).cast(kind)


def _text_bytes(name: str, column: pa.ChunkedArray, limits: Limits) -> int:
    """Returns the bytes in a column's strings once dictionaries and views are expanded.

    That is 0 for a column of another type. Raises if a string is past `max_string_bytes`.
    """
    if _plain_type(name, column.type) != pa.string():
        return 0
    lengths = pa.chunked_array(map(_lengths, column.chunks), pa.int64())
    if (pc.max(lengths).as_py() or 0) > limits.max_string_bytes:
        row = mask_of(as_array(pc.greater(lengths, limits.max_string_bytes))).argmax() + 1
        what = f"The value of {names.quote(name)} in row {row}"
        raise limits.refusal("max_string_bytes", what, "Shorten it")
    return int(pc.sum(lengths).as_py() or 0)


def _lengths(texts: pa.Array) -> pa.Int64Array:
    if pa.types.is_dictionary(texts.type):
        return _lengths(texts.dictionary).take(texts.indices)
    if texts.type == pa.string_view() and len(texts):
        lengths = np.frombuffer(texts.buffers()[1], np.int32, 4 * len(texts))[::4]
        return pa.array(lengths.astype(np.int64), mask=mask_of(texts.is_null()))
    return pc.binary_length(texts.cast(pa.large_string())).cast(pa.int64())


def _message_bytes(message: pa.ipc.Message) -> int:
    """Returns the size of a message's body once decompressed.

    A compressed buffer begins with its size.
    """
    if message.type not in ("record batch", "dictionary"):
        return 0
    metadata, body = memoryview(message.metadata), memoryview(message.body or b"")
    batch = _follow(metadata, _number(metadata, "<I", 0), _MESSAGE_HEADER)
    if message.type == "dictionary":
        batch = _follow(metadata, batch, _DICTIONARY_DATA)
    if not _follow(metadata, batch, _BATCH_COMPRESSION):
        return len(body)
    buffers = _follow(metadata, batch, _BATCH_BUFFERS)
    count = _number(metadata, "<I", buffers) if buffers else 0
    places = struct.iter_unpack("<qq", metadata[buffers + 4 : buffers + 4 + 16 * count])
    return sum(max(_number(body, "<q", start), length) for start, length in places if length)


def _follow(flatbuffer: memoryview, table: int, slot: int) -> int:
    """Returns the position that a field of a FlatBuffers table points to, or 0 if it is absent.

    `table` is the table's position in `flatbuffer`, and `slot` is the field's number in the schema.
    """
    vtable = table - _number(flatbuffer, "<i", table)
    entry = 4 + 2 * slot
    if entry >= _number(flatbuffer, "<H", vtable):
        return 0
    offset = _number(flatbuffer, "<H", vtable + entry)
    if not offset:
        return 0
    return table + offset + _number(flatbuffer, "<I", table + offset)


def _number(data: memoryview, layout: str, position: int) -> int:
    return int(struct.unpack_from(layout, data, position)[0])

"""Cuts anything that Arrow can read into pieces that each fit one write request."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from kalends.errors import DataError

MAX_BYTES = 16 << 20
MAX_CELLS = 4 << 20

_BATCH_ROWS = 1 << 16


def pieces(data: Any) -> Iterator[pa.Table]:
    """Yields the rows in order as at least one table, each within `MAX_BYTES` and `MAX_CELLS`.

    A single row that is past those limits is a table of its own. The same data always gives the
    same pieces, so a retry sends each under the same request id.
    """
    reader = _reader(data)
    schema = pa.schema(field.with_type(_sliceable(field.type)) for field in reader.schema)
    held: list[pa.RecordBatch] = []
    held_bytes = held_cells = 0
    for batch in _batches(reader, schema):
        size, cells = batch.nbytes, batch.num_rows * batch.num_columns
        if held and (held_bytes + size > MAX_BYTES or held_cells + cells > MAX_CELLS):
            yield pa.Table.from_batches(held, schema)
            held, held_bytes, held_cells = [], 0, 0
        held.append(batch)
        held_bytes, held_cells = held_bytes + size, held_cells + cells
    yield pa.Table.from_batches(held, schema)


def by_column(data: Any) -> Any:
    """Returns a list of dicts as a dict of columns, and any other data as it is."""
    if isinstance(data, list) and all(isinstance(row, dict) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        return {name: [row.get(name) for row in data] for name in names}
    return data


def _reader(data: Any) -> pa.RecordBatchReader:
    try:
        if hasattr(data, "__arrow_c_stream__"):
            return pa.RecordBatchReader.from_stream(data)
        return pa.table(by_column(data)).to_reader()
    except (pa.ArrowException, TypeError, ValueError, OverflowError) as cause:
        raise DataError(
            f"Arrow cannot read this {type(data).__name__} as a table: {cause}. Give a pyarrow, "
            "pandas or Polars table, a dict of columns or a list of dicts."
        ) from None


def _sliceable(kind: pa.DataType) -> pa.DataType:
    """Returns a type for the same values whose slices hold only their own bytes.

    A slice of a dictionary or of a string view would be sent with all the bytes of the whole.
    """
    if pa.types.is_dictionary(kind):
        return _sliceable(kind.value_type)
    return pa.large_string() if pa.types.is_string_view(kind) else kind


def _batches(reader: pa.RecordBatchReader, schema: pa.Schema) -> Iterator[pa.RecordBatch]:
    for batch in reader:
        for first in range(0, batch.num_rows, _BATCH_ROWS):
            columns = batch.slice(first, _BATCH_ROWS).columns
            yield from _halved(pa.record_batch(list(map(_plain, columns)), schema=schema))


def _plain(column: pa.Array) -> pa.Array:
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary).take(column.indices)
    return column.cast(_sliceable(column.type))


def _halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    rows = batch.num_rows
    if rows == 1 or (batch.nbytes <= MAX_BYTES and rows * batch.num_columns <= MAX_CELLS):
        yield batch
    else:
        yield from _halved(batch.slice(0, rows // 2))
        yield from _halved(batch.slice(rows // 2))

"""Encodes a result as JSON, CSV or Arrow, in batches of a bounded size."""

import io
from collections.abc import Callable, Iterator
from functools import partial

import orjson
import pyarrow as pa

from kalends_common import parallel
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.kernels import row_text
from kalends_common.limits import MIB, Limits
from kalends_frontend.api.formats import cells, csv_text
from kalends_frontend.execution.result import Result

# Half of the largest message that a gRPC client accepts by default.
_MAX_BATCH_BYTES = 2 * MIB
# Spelling a batch takes many times its size, which the allocator then keeps for that thread.
_MAX_CSV_BATCH_BYTES = MIB // 2
_MAX_BATCH_ROWS = 1 << 16

_OTHER_FORMAT = "Add a LIMIT, ask for format=csv or format=arrow"


def as_json(result: Result, limits: Limits) -> bytes:
    """Returns the whole result as one JSON object, with `columns`, `rows`, `warnings`
    and `stats`.
    """
    pieces: list[memoryview] = []
    size = 0
    for text in parallel.results_of(_json_tasks(result, limits)):
        pieces.append(text.data)
        size += len(text)
        limits.check("memory_bytes", 4 * size, "Four times the size of the result", _OTHER_FORMAT)
    if pieces:
        pieces[-1] = pieces[-1][:-1]
    columns = [{"name": name, "type": str(kind)} for name, kind in result.columns]
    head = b'{"columns":%b,"rows":[' % orjson.dumps(columns)
    tail = b'],"warnings":%b,"stats":%b}\n' % (
        orjson.dumps(result.warnings),
        orjson.dumps(result.stats),
    )
    return b"".join([head, *pieces, tail])


def as_csv(result: Result, *, escape_formulas: bool = True) -> Iterator[bytes]:
    """Yields the result as CSV.

    The header is held back until the first rows are ready, so a query that fails before then has
    yielded nothing.
    """
    names = [column.name for column in result.columns]
    header = csv_text.header(names, escape_formulas=escape_formulas).encode() if names else b""
    for batch in _batches(result, _MAX_CSV_BATCH_BYTES):
        columns = [
            cells.csv_column(values, kind, result.calendar, name, escape_formulas=escape_formulas)
            for values, (name, kind) in zip(batch.columns, result.columns, strict=True)
        ]
        yield b"".join([header, cells.csv_rows(columns).data])
        header = b""
    yield header


def as_arrow_stream(result: Result) -> Iterator[bytes]:
    """Yields the result as the pieces of an Arrow IPC stream."""
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, arrow_schema(result)) as writer:
        for batch in arrow_batches(result):
            writer.write(batch)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def arrow_schema(result: Result) -> pa.Schema:
    """Returns the schema that clients see, in which a timestamp has a unit and the
    session's zone.
    """
    calendar = result.calendar
    timestamp = pa.timestamp(calendar.precision.value, calendar.zone.name)
    return pa.schema(
        [(name, timestamp if kind == TIMESTAMP else kind.arrow) for name, kind in result.columns]
    )


def arrow_batches(result: Result) -> Iterator[pa.RecordBatch]:
    """Yields the result's rows with the types of `arrow_schema`, in batches that fit a gRPC
    message.
    """
    schema = arrow_schema(result)
    for batch in _batches(result):
        columns = [
            values.view(field.type) if column.type == TIMESTAMP else values
            for values, column, field in zip(batch.columns, result.columns, schema, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(columns, schema=schema)


def _batches(result: Result, max_bytes: int = _MAX_BATCH_BYTES) -> Iterator[pa.RecordBatch]:
    for batch in result.batches:
        if batch.num_rows and batch.num_columns:
            yield from _split(batch, max_bytes)


def _split(batch: pa.RecordBatch, max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Halves a batch until each part is within `max_bytes` and `_MAX_BATCH_ROWS`, or is one row."""
    rows = batch.num_rows
    # The size of its buffers is far quicker to learn than the size of the part that it uses.
    is_small = batch.get_total_buffer_size() <= max_bytes or batch.nbytes <= max_bytes
    if rows == 1 or (rows <= _MAX_BATCH_ROWS and is_small):
        yield batch
    else:
        yield from _split(batch.slice(0, rows // 2), max_bytes)
        yield from _split(batch.slice(rows // 2), max_bytes)


def _json_tasks(result: Result, limits: Limits) -> Iterator[Callable[[], row_text.Output]]:
    """Yields for each batch a task that writes its rows as JSON arrays, each with a comma."""
    rows = 0
    for batch in _batches(result):
        rows += batch.num_rows
        limits.check("max_json_rows", rows, "The number of rows in the result", _OTHER_FORMAT)
        columns = [
            cells.json_column(values, column.type, result.calendar)
            for values, column in zip(batch.columns, result.columns, strict=True)
        ]
        yield partial(cells.json_rows, columns)

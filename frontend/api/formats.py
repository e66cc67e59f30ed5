"""A result as JSON, CSV or Arrow. Each is made a column at a time, in pieces of a bounded size."""

import io
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import orjson
import pyarrow as pa
import pyarrow.compute as pc

from common.calendar import Calendar
from common.limits import MIB, Limits
from common.types import STRING, TIMESTAMP, Type
from frontend.api.cells import csv_cells, json_cells
from frontend.ingest.arrays import bytes_of
from frontend.result import Result

# Half of the largest message that a gRPC client accepts by default.
_MAX_BATCH_BYTES = 2 * MIB
_MAX_BATCH_ROWS = 1 << 16

_NOTHING, _COMMA, _NEWLINE, _OPEN, _CLOSE = map(pa.scalar, ("", ",", "\n", "[", "],"))
_NULL_IN_JSON = pc.JoinOptions("replace", "null")
_NULL_IN_CSV = pc.JoinOptions("replace", "")
_OTHER_FORMAT = "Add a LIMIT, ask for format=csv or format=arrow"


def as_json(result: Result, limits: Limits) -> bytes:
    pieces, rows, size = [], 0, 0
    for batch in _batches(result):
        rows += batch.num_rows
        limits.check("max_json_rows", rows, "The number of rows in the result", _OTHER_FORMAT)
        cells = _cells(batch, result, json_cells)
        pieces.append(_joined([_OPEN, *_between_commas(cells), _CLOSE], _NULL_IN_JSON))
        size += len(pieces[-1])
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
    """The header comes with the first rows, so that an early failure comes before any output."""
    names = pa.array([column.name for column in result.columns], pa.string())
    spell = partial(csv_cells, escape_formulas=escape_formulas)
    header = ",".join(spell(names, STRING, result.calendar).to_pylist()).encode()
    header += b"\n" * bool(result.columns)
    for batch in _batches(result):
        cells = _cells(batch, result, spell)
        yield b"".join([header, _joined([*_between_commas(cells), _NEWLINE], _NULL_IN_CSV)])
        header = b""
    yield header


def as_arrow_stream(result: Result) -> Iterator[bytes]:
    sink = io.BytesIO()
    with pa.ipc.new_stream(sink, arrow_schema(result)) as writer:
        for batch in arrow_batches(result):
            writer.write(batch)
            yield sink.getvalue()
            sink.seek(0)
            sink.truncate()
    yield sink.getvalue()


def arrow_schema(result: Result) -> pa.Schema:
    calendar = result.calendar
    timestamp = pa.timestamp(calendar.precision.value, calendar.zone.name)
    return pa.schema(
        [(name, timestamp if kind == TIMESTAMP else kind.arrow) for name, kind in result.columns]
    )


def arrow_batches(result: Result) -> Iterator[pa.RecordBatch]:
    schema = arrow_schema(result)
    for batch in _batches(result):
        columns = [
            values.view(field.type) if column.type == TIMESTAMP else values
            for values, column, field in zip(batch.columns, result.columns, schema, strict=True)
        ]
        yield pa.RecordBatch.from_arrays(columns, schema=schema)


def _batches(result: Result) -> Iterator[pa.RecordBatch]:
    for batch in result.batches:
        if batch.num_rows and batch.num_columns:
            yield from _halved(batch)


def _halved(batch: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
    rows = batch.num_rows
    if rows == 1 or (rows <= _MAX_BATCH_ROWS and batch.nbytes <= _MAX_BATCH_BYTES):
        yield batch
    else:
        yield from _halved(batch.slice(0, rows // 2))
        yield from _halved(batch.slice(rows // 2))


def _cells(
    batch: pa.RecordBatch, result: Result, spell: Callable[[pa.Array, Type, Calendar], pa.Array]
) -> list[pa.Array]:
    return [
        spell(values, column.type, result.calendar)
        for values, column in zip(batch.columns, result.columns, strict=True)
    ]


def _between_commas(cells: Sequence[pa.Array]) -> list[pa.Array | pa.Scalar]:
    return [piece for column in cells for piece in (_COMMA, column)][1:]


def _joined(pieces: Sequence[pa.Array | pa.Scalar], nulls: pc.JoinOptions) -> memoryview:
    """The text of all rows, which is simply the buffer of an array of them."""
    return bytes_of(pc.binary_join_element_wise(*pieces, _NOTHING, options=nulls)).data

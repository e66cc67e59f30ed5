"""Prints a result as a table, CSV, JSON or Parquet. Cells are spelled as HTTP spells them."""

import json
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout, suppress
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from kalends.errors import SemanticError
from kalends_cli.terminal import display
from kalends_common.calendar import UTC, Calendar, Precision, Zone
from kalends_common.catalog import types
from kalends_common.limits import MIB
from kalends_frontend.public import formats

_ROW_GROUP_BYTES = 32 * MIB
_NO_TIMESTAMPS = Calendar(UTC, Precision.NS)


class _TypedColumn(NamedTuple):
    """One column of a batch, with all that its spelling depends on."""

    values: pa.Array
    type: types.Type
    calendar: Calendar


@dataclass
class ResultPrinter:
    """Prints results on standard output in one format, as their rows arrive."""

    style: str
    """The format: `table`, `csv`, `json` or `parquet`."""
    escape_formulas: bool = True
    _has_written: bool = field(default=False, init=False)

    def show(self, result: pa.RecordBatchReader) -> None:
        """Prints one result. A statement without columns prints nothing."""
        if not result.schema:
            result.read_all()
        elif self.style == "table":
            count = as_table(result)
            display.say(f"({display.counted(count, 'row')})", "dim")
        elif self.style == "parquet":
            if self._has_written:
                raise SemanticError("A Parquet file holds one result. Run each query by itself.")
            self._has_written = True
            _as_parquet(result)
        elif self.style == "csv":
            _write(_as_csv(result, self.escape_formulas))
        else:
            _write(_as_json(result))
        sys.stdout.flush()

    def follow(self, batches: Iterator[pa.RecordBatch]) -> None:
        """Prints an endless stream of rows, and flushes each batch before it waits for the next."""
        first = next(batches)

        def flushed() -> Iterator[pa.RecordBatch]:
            for batch in chain([first], batches):
                yield batch
                sys.stdout.flush()

        rows = pa.RecordBatchReader.from_batches(first.schema, flushed())
        if self.style == "table":
            as_table(rows, measured_rows=len(first))
        elif self.style == "csv":
            _write(_as_csv(rows, self.escape_formulas))
        else:
            _write(_as_json_lines(rows))


@contextmanager
def into_file(path: Path) -> Iterator[None]:
    """Redirects standard output into a file, which appears only if the block succeeds."""
    if path.exists() and not path.is_file():  # A pipe or a device cannot be replaced.
        with path.open("w", encoding="utf-8") as file, redirect_stdout(file):
            yield
        return
    path = path.resolve()
    draft = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with draft.open("x", encoding="utf-8") as file, redirect_stdout(file):
            if path.exists():
                shutil.copymode(path, draft)
            yield
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def as_table(result: pa.RecordBatchReader, measured_rows: int = display.MEASURED_ROWS) -> int:
    """Prints a result in aligned columns, and returns the number of its rows."""
    count = 0

    def rows() -> Iterator[tuple[str, ...]]:
        nonlocal count
        for columns in _typed_batches(result):
            count += len(columns[0].values)
            yield from zip(*(formats.text_cells(*each, "NULL") for each in columns), strict=True)

    numeric = [n for n, f in enumerate(result.schema) if _type_of(f.type).is_numeric]
    display.table(result.schema.names, rows(), numeric, measured_rows)
    return count


def _write(texts: Iterator[bytes]) -> None:
    """Writes texts to standard output, and spells out control characters if that is a terminal."""
    for text in texts:
        if sys.stdout.isatty():
            sys.stdout.write(display.printable_lines(text.decode()))
        else:
            sys.stdout.buffer.write(text)


def _as_parquet(result: pa.RecordBatchReader) -> None:
    """Writes Parquet. The footer follows the last row, so a result cut short cannot be read."""
    import pyarrow.parquet

    name, count = Counter(result.schema.names).most_common(1)[0]
    if count > 1:
        raise SemanticError(f'Parquet cannot hold two columns "{name}". Rename one with AS.')
    with os.fdopen(os.dup(sys.stdout.fileno()), "wb") as sink:
        writer = pyarrow.parquet.ParquetWriter(sink, result.schema, compression="zstd")
        try:
            for group in _row_groups(result):
                writer.write(group)
        except BaseException:
            sink.close()
            with suppress(ValueError, OSError):
                writer.close()
            raise
        writer.close()


def _row_groups(result: pa.RecordBatchReader) -> Iterator[pa.Table]:
    held: list[pa.RecordBatch] = []
    held_bytes = 0
    for batch in result:
        held.append(batch)
        held_bytes += batch.nbytes
        if held_bytes >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(held)
            held, held_bytes = [], 0
    if held:
        yield pa.Table.from_batches(held)


def _as_csv(result: pa.RecordBatchReader, escape_formulas: bool) -> Iterator[bytes]:
    names = result.schema.names
    yield formats.csv_header(names, escape_formulas=escape_formulas).encode()
    for columns in _typed_batches(result):
        spelled = [
            formats.csv_column(*column, name, escape_formulas=escape_formulas)
            for column, name in zip(columns, names, strict=True)
        ]
        yield formats.csv_rows(spelled).tobytes()


def _as_json(result: pa.RecordBatchReader) -> Iterator[bytes]:
    described = [{"name": f.name, "type": str(_type_of(f.type))} for f in result.schema]
    yield b'{"columns":%b,"rows":[' % json.dumps(described, separators=(",", ":")).encode()
    separator = b""
    for columns in _typed_batches(result):
        rows = formats.json_rows([formats.json_column(*column) for column in columns])
        yield separator + rows.tobytes().removesuffix(b",")
        separator = b","
    yield b"]}\n"


def _as_json_lines(result: pa.RecordBatchReader) -> Iterator[bytes]:
    keys = [json.dumps(name).encode() for name in result.schema.names]
    for columns in _typed_batches(result):
        spelled = [formats.json_column(*column) for column in columns]
        yield formats.json_lines(keys, spelled).tobytes()


def _typed_batches(result: pa.RecordBatchReader) -> Iterator[list[_TypedColumn]]:
    """Yields the columns of each batch that has rows."""

    def typed(values: pa.Array) -> _TypedColumn:
        type_ = _type_of(values.type)
        calendar = _calendar_of(values.type) if type_ == types.TIMESTAMP else _NO_TIMESTAMPS
        return _TypedColumn(values, type_, calendar)

    return (list(map(typed, batch.columns)) for batch in result if batch.num_rows)


def _calendar_of(timestamp: pa.DataType) -> Calendar:
    """Returns the session's zone and the database's precision, which a timestamp's type carries."""
    return Calendar(Zone.named(timestamp.tz), Precision(timestamp.unit))


def _type_of(arrow: pa.DataType) -> types.Type:
    """Returns the SQL type of a result's column."""
    if pa.types.is_timestamp(arrow):
        return types.TIMESTAMP
    if pa.types.is_decimal(arrow):
        return types.decimal(arrow.precision, arrow.scale)
    plain = (types.BIGINT, types.UBIGINT, types.DOUBLE, types.BOOLEAN, types.STRING, types.NULL)
    return next(type_ for type_ in plain if type_.arrow == arrow)

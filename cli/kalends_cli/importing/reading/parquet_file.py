"""Reads a Parquet file as blocks of cells.

Its columns keep their types, and its text is untouched.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet

from kalends.errors import DataError
from kalends_cli.importing.cells import ColumnCells, Lines
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_common.catalog import types
from kalends_common.catalog.types import Type
from kalends_common.limits import KIB

_BLOCK_CELLS = 1 << 19
_BUFFER_BYTES = 64 * KIB


class ParquetFile:
    """A Parquet file whose schema has been read. It is a `TabularFile`."""

    noun, suffix = "Row", ".parquet"
    delimiter: str | None = None
    is_kalends_csv = False
    notes = ()

    def __init__(self, path: Path) -> None:
        self._path = path
        with self._open() as file:
            self._schema, self.size = file.schema_arrow, int(file.metadata.num_rows)
            names = self._schema.names
        for name, count in Counter(map(str.casefold, names)).items():
            if count > 1:
                raise DataError(f'The file has the column "{name}" more than once. Rename one.')
        self.columns: Mapping[str, Type | None] = {f.name: _type_of(f) for f in self._schema}

    def blocks(self, _: BadRows, on_progress: Callable[[int], None]) -> Iterator[list[ColumnCells]]:
        for batch, rows in self._batches():
            with _as_data_errors():
                batch.validate(full=True)
                columns = [
                    ColumnCells.of(_normalised(column, type_), rows)
                    for column, type_ in zip(batch.columns, self.columns.values(), strict=True)
                ]
            yield columns
            on_progress(int(rows[-1]))

    def copy_bad_rows(self, bad_rows: BadRows, file: BinaryIO) -> None:
        """Writes the bad rows to `file`, as Parquet with the same schema."""
        with pyarrow.parquet.ParquetWriter(file, self._schema) as writer:
            for batch, rows in self._batches():
                bad = bad_rows.lines.holds(rows)
                if bad.any():
                    writer.write(batch.filter(bad))

    def _batches(self) -> Iterator[tuple[pa.RecordBatch, Lines]]:
        """Yields each batch that has cells, with the numbers of its rows, counted from 1."""
        done = 0
        with self._open() as file:
            size = max(1, _BLOCK_CELLS // max(1, len(self.columns)))
            for batch in file.iter_batches(size, use_threads=False):
                if batch.num_rows and batch.num_columns:
                    yield batch, done + 1 + np.arange(len(batch))
                    done += len(batch)

    @contextmanager
    def _open(self) -> Iterator[pyarrow.parquet.ParquetFile]:
        with self._path.open("rb") as file, _as_data_errors():
            yield pyarrow.parquet.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False)


@contextmanager
def _as_data_errors() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise DataError(
            f"The Parquet file is damaged or cut short ({str(error)[:200].strip()}). "
            "Get another copy."
        ) from None


def _type_of(field: pa.Field) -> Type | None:
    """Returns the SQL type for a Parquet column, or None if it can hold nothing but NULL."""
    kind = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
    if pa.types.is_null(kind):
        return None
    if pa.types.is_boolean(kind):
        return types.BOOLEAN
    if pa.types.is_integer(kind):
        return types.UBIGINT if kind == pa.uint64() else types.BIGINT
    if pa.types.is_floating(kind):
        return types.DOUBLE
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= types.MAX_DIGITS:
        return types.decimal(kind.precision, kind.scale)
    if pa.types.is_timestamp(kind) or pa.types.is_date(kind):
        return types.TIMESTAMP
    if kind in (pa.string(), pa.large_string(), pa.string_view()) or pa.types.is_time(kind):
        return types.STRING
    raise DataError(
        f'The column "{field.name}" is of the type {str(kind)[:80]}, which no column can hold. '
        "Write the file with it as a number, text, a boolean or a timestamp, or without it."
    )


def _normalised(column: pa.Array, type_: Type | None) -> pa.Array:
    """Casts a column to the Arrow type that conversion expects for its SQL type."""
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if pa.types.is_timestamp(column.type):
        return column.cast(pa.timestamp(column.type.unit, "UTC" if column.type.tz else None))
    # A date goes as its text, so that a time of day can be joined to it.
    return column.cast(pa.string() if type_ in (None, types.TIMESTAMP) else type_.arrow)

"""One import from start to end: check the whole file, store it, and say what was done."""

import itertools
import os
from pathlib import Path
from typing import BinaryIO

import typer

import kalends
from kalends_cli.importing.checking.line_protocol import LineProtocolCheck, is_line_protocol
from kalends_cli.importing.checking.tabular import TabularCheck
from kalends_cli.importing.options import ImportOptions
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.reading.csv_file import CsvFile
from kalends_cli.importing.reading.input_file import InputFile
from kalends_cli.importing.reading.parquet_file import ParquetFile
from kalends_cli.importing.storing import writer
from kalends_cli.importing.storing.destination import Destination
from kalends_cli.importing.storing.writer import CheckedFile
from kalends_common.files.scratch import scratch_folder

_FOR_SHEETS = (
    "time",
    "tags",
    "types",
    "time_format",
    "ambiguous",
    "decimal",
    "null",
    "header_line",
)


def import_file(
    db: kalends.Connection, path: Path, table: str | None, wishes: ImportOptions
) -> None:
    with scratch_folder("import") as folder:
        destination = Destination(db)
        try:
            checked = _check(path, destination, table, wishes, folder)
        except kalends.Error as error:
            raise type(error)(f"{error.message}\nNothing was stored.") from None
        writer.store(db, destination, checked)
    checked.summary.show()


def _check(
    path: Path, destination: Destination, table: str | None, wishes: ImportOptions, scratch: Path
) -> CheckedFile:
    source, bad_rows = InputFile(path, scratch, wishes.encoding), BadRows(skip=wishes.skip_bad_rows)
    file: LineProtocolCheck | CsvFile | ParquetFile
    if not source.is_parquet and is_line_protocol(source):
        for name in _FOR_SHEETS:
            if getattr(wishes, name) != getattr(ImportOptions(), name):
                raise typer.BadParameter(f"Line protocol takes no --{name.replace('_', '-')}.")
        file = LineProtocolCheck(source, wishes, bad_rows)
        checked = file.check(destination, table, scratch)
    elif table:
        existing = destination.find(table)
        file = ParquetFile(source.path) if source.is_parquet else CsvFile(source, wishes, existing)
        checked = TabularCheck(file, wishes, bad_rows, scratch).check(destination, table, existing)
        checked.summary.notes += file.notes
    else:
        raise typer.BadParameter("Name the table that the file goes into.", param_hint="--table")
    summary = checked.summary
    summary.notes += source.notes
    if bad_rows.causes:
        if not summary.rows:
            raise kalends.DataError(f"Every row is bad. The first: {bad_rows.causes[0][1]}")
        with _file_for_bad_rows(path, wishes.bad_rows, file.suffix) as copy:
            file.copy(bad_rows, copy)
        summary.add_bad_rows(
            len(bad_rows.lines), [cause for _, cause in bad_rows.causes], copy.name
        )
    return checked


def _file_for_bad_rows(given: Path, wish: Path | None, suffix: str) -> BinaryIO:
    """Unless a flag names it, a new one in the working directory."""
    if wish:
        if wish.exists() and given.exists() and wish.samefile(given):
            raise typer.BadParameter("That is the file being imported.", param_hint="--bad-rows")
        return open(wish, "wb", opener=_private)
    stem = "stdin" if str(given) == "-" else Path(given.name.removesuffix(".gz")).stem
    names = (f"{stem}.bad{f'-{number}' * (number > 1)}{suffix}" for number in itertools.count(1))
    return open(next(name for name in names if not os.path.lexists(name)), "xb", opener=_private)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

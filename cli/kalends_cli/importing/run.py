"""One import from start to end: check the whole file, store it, and say what was done."""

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

_TABULAR_OPTIONS = (
    "time",
    "tags",
    "types",
    "time_format",
    "ambiguous",
    "decimal",
    "null",
    "header_line",
)
"""The fields of `ImportOptions` that mean nothing for line protocol."""


def import_file(
    db: kalends.Connection, path: Path, table: str | None, options: ImportOptions
) -> None:
    """Imports a file and prints a summary. Only line protocol can do without a `table`."""
    with scratch_folder("import") as scratch:
        destination = Destination(db)
        try:
            checked = _check(path, destination, table, options, scratch)
        except kalends.Error as error:
            raise type(error)(f"{error.message}\nNothing was stored.") from None
        writer.store(db, destination, checked)
    checked.summary.show()


def _check(
    path: Path, destination: Destination, table: str | None, options: ImportOptions, scratch: Path
) -> CheckedFile:
    """Checks the file in the way that its format needs, and copies out any rows that it skips."""
    source = InputFile(path, scratch, options.encoding)
    bad_rows = BadRows(skip=options.skip_bad_rows)
    file: LineProtocolCheck | CsvFile | ParquetFile
    if not source.is_parquet and is_line_protocol(source):
        for name in _TABULAR_OPTIONS:
            if getattr(options, name) != getattr(ImportOptions(), name):
                raise typer.BadParameter(f"Line protocol takes no --{name.replace('_', '-')}.")
        file = LineProtocolCheck(source, options, bad_rows, destination)
        checked = file.check(table, scratch)
    elif table:
        existing = destination.find(table)
        file = ParquetFile(source.path) if source.is_parquet else CsvFile(source, options, existing)
        checked = TabularCheck(file, options, bad_rows, scratch).check(destination, table, existing)
        checked.summary.notes += file.notes
    else:
        raise typer.BadParameter("Name the table that the file goes into.", param_hint="--table")
    summary = checked.summary
    summary.notes += source.notes
    if bad_rows.causes:
        messages = [message for _, message in bad_rows.causes]
        if not summary.rows:
            raise kalends.DataError(f"Every row is bad. The first: {messages[0]}")
        with _open_for_bad_rows(path, options.bad_rows, file.suffix) as copy:
            file.copy_bad_rows(bad_rows, copy)
        summary.add_bad_rows(len(bad_rows.lines), messages, copy.name)
    return checked


def _open_for_bad_rows(imported: Path, chosen: Path | None, suffix: str) -> BinaryIO:
    """Opens the file that `--bad-rows` chose, or else a new one in the working directory."""
    if chosen:
        if chosen.exists() and imported.exists() and chosen.samefile(imported):
            raise typer.BadParameter("That is the file being imported.", param_hint="--bad-rows")
        return open(chosen, "wb", opener=_owner_only)
    stem = "stdin" if str(imported) == "-" else Path(imported.name.removesuffix(".gz")).stem
    name, number = f"{stem}.bad{suffix}", 1
    while os.path.lexists(name):
        number += 1
        name = f"{stem}.bad-{number}{suffix}"
    return open(name, "xb", opener=_owner_only)


def _owner_only(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)

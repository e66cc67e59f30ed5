"""Sends checked rows to the database, in the order of the file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

import kalends
from kalends_cli.importing.buffers import prefetched
from kalends_cli.importing.storing.destination import Destination
from kalends_cli.importing.storing.summary import ImportSummary
from kalends_cli.terminal import display
from kalends_common.calendar import MIN_TICKS
from kalends_common.catalog.schema import TIME

_SENDING_MS = 5_000
"""A row that expires this soon might be refused on arrival, and its whole piece with it."""

_REPEAT = "Import the file again: a row with a time or tags replaces itself."
_DO_NOT_REPEAT = (
    "A table without a key would store those twice, so find which it has, and import the others "
    "with --append."
)


class TableRows(NamedTuple):
    table: str
    rows: pa.Table
    tags: Sequence[str]
    exact_names: bool = False
    retention_policy: str = ""


class CheckedFile(NamedTuple):
    pieces: Iterator[TableRows]
    summary: ImportSummary


def store(db: kalends.Connection, destination: Destination, checked: CheckedFile) -> None:
    stored, total = 0, checked.summary.stored
    with display.progress("Storing", total) as on_progress:
        for table, rows, tags, exact_names, policy in prefetched(checked.pieces):
            try:
                kept = _unexpired(rows, table, destination)
                checked.summary.expired += len(rows) - len(kept)
                stored += db.write(
                    table, kept, tags, exact_names=exact_names, retention_policy=policy, merge=True
                )
            except kalends.Error as error:
                if not stored:
                    raise
                raise type(error)(
                    f"{error.message}\nAt least {stored:,} of {total:,} rows were stored. "
                    + (_REPEAT if checked.summary.is_repeatable else _DO_NOT_REPEAT)
                ) from None
            on_progress(stored)


def _unexpired(rows: pa.Table, table: str, destination: Destination) -> pa.Table:
    """Leaves out the rows that the ttl has reached since the file was checked."""
    if TIME not in rows.column_names or (oldest := destination.oldest_kept(table)) == MIN_TICKS:
        return rows
    oldest += _SENDING_MS * destination.calendar.precision.ticks_per_ms
    return rows.filter(pc.greater_equal(rows[TIME].cast(pa.int64()), oldest))

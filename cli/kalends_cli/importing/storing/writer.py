"""Writes the rows of a checked file to the database, in the order of the file."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

import kalends
from kalends_cli.importing.buffers import prefetched
from kalends_cli.importing.storing.destination import Destination
from kalends_cli.importing.storing.summary import ImportSummary
from kalends_cli.terminal import display
from kalends_common.calendar import MIN_TICKS, Calendar
from kalends_common.catalog.schema import TIME, Column
from kalends_common.catalog.types import TIMESTAMP

_EXPIRY_MARGIN_MS = 5_000
"""A row that will expire within this time is not sent.

It might expire on its way, and the server would then refuse the whole write.
"""

_REPEAT = "Import the file again: a row with a time or tags replaces itself."
_DO_NOT_REPEAT = (
    "A table without a key would store those twice, so find which it has, and import the others "
    "with --append."
)


class PendingWrite(NamedTuple):
    """A block of checked rows, with the other arguments that `Connection.write` takes for it."""

    table: str
    rows: pa.Table
    tags: Sequence[str]
    exact_names: bool = False
    retention_policy: str = ""


class CheckedFile(NamedTuple):
    """A file that has passed its check. Its writes are read from disk as they are needed."""

    writes: Iterator[PendingWrite]
    summary: ImportSummary


def for_writing(rows: pa.Table, columns: Iterable[Column], calendar: Calendar) -> pa.Table:
    """Returns these columns of the rows, with ticks turned into timestamps for a write."""
    instants = pa.timestamp(calendar.precision.value, "UTC")
    arrays = {}
    for column in columns:
        values = rows[column.name]
        arrays[column.name] = values.cast(instants) if column.type == TIMESTAMP else values
    return pa.table(arrays)


def store(db: kalends.Connection, destination: Destination, checked: CheckedFile) -> None:
    """Makes the file's writes in turn. An error after the first says how many rows were stored."""
    stored, total = 0, checked.summary.stored
    with display.progress("Storing", total) as on_progress:
        for write in prefetched(checked.writes):
            try:
                kept = _unexpired(write.rows, write.table, destination)
                checked.summary.expired += len(write.rows) - len(kept)
                stored += db.write(
                    write.table,
                    kept,
                    write.tags,
                    exact_names=write.exact_names,
                    retention_policy=write.retention_policy,
                    merge=True,
                )
            except kalends.Error as error:
                if not stored:
                    raise
                remedy = _REPEAT if checked.summary.is_repeatable else _DO_NOT_REPEAT
                raise type(error)(
                    f"{error.message}\nAt least {stored:,} of {total:,} rows were stored. {remedy}"
                ) from None
            on_progress(stored)


def _unexpired(rows: pa.Table, table: str, destination: Destination) -> pa.Table:
    """Returns the rows but for those that have expired, or will within `_EXPIRY_MARGIN_MS`."""
    if TIME not in rows.column_names:
        return rows
    oldest = destination.oldest_kept(table)
    if oldest == MIN_TICKS:
        return rows
    oldest += _EXPIRY_MARGIN_MS * destination.calendar.precision.ticks_per_ms
    return rows.filter(pc.greater_equal(rows[TIME].cast(pa.int64()), oldest))

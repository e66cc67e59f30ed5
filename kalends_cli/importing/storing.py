"""Sends checked rows to the database, in the order of the file."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa

import kalends
from kalends_cli import terminal
from kalends_cli.importing.ahead import ahead
from kalends_cli.importing.summary import Summary


class Piece(NamedTuple):
    table: str
    rows: pa.Table
    tags: Sequence[str]
    exact_names: bool = False
    retention_policy: str = ""


class Checked(NamedTuple):
    pieces: Iterator[Piece]
    summary: Summary


def store(db: kalends.Connection, checked: Checked) -> None:
    stored, total = 0, checked.summary.stored
    with terminal.progress("Storing", total) as on_progress:
        for table, rows, tags, exact_names, policy in ahead(checked.pieces):
            try:
                stored += db.write(
                    table, rows, tags, exact_names=exact_names, retention_policy=policy
                )
            except kalends.Error as error:
                if not stored:
                    raise
                raise type(error)(
                    f"{error.message}\nAt least {stored:,} of {total:,} rows were stored. "
                    "Import the file again: a row with a time or tags replaces itself."
                ) from None
            on_progress(stored)

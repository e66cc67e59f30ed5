"""A CSV file as a sheet."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from kalends.errors import LimitError
from kalends_cli.importing.bad_rows import BadRows
from kalends_cli.importing.cells import Cells
from kalends_cli.importing.cutting import cut
from kalends_cli.importing.header import find_header
from kalends_cli.importing.own_csv import own_header
from kalends_cli.importing.source import Source
from kalends_cli.importing.wishes import Wishes
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import Type


class CsvFile:
    noun, suffix = "Line", ".csv"

    def __init__(self, source: Source, wishes: Wishes, table: Table | None) -> None:
        """`table` is the one that the rows go into, if it exists."""
        first, own = source.first_block(), None
        if wishes.header_line in (None, 1):
            lookup_columns = table.by_name if table and not table.has_time else ()
            # With its carriage returns kept, a file that ends lines with them is one long line.
            with suppress(LimitError):
                kept = next(source.blocks(keep_returns=True), first)
                own = own_header(kept, lookup_columns, is_escaped=wishes.escape_formulas)
        self._header = own or find_header(first, wishes.header_line)
        self._blocks = partial(source.blocks, keep_returns=self._header.is_own)
        self.columns: Mapping[str, Type | None] = dict.fromkeys(self._header.names)
        self.delimiter: str | None = self._header.delimiter
        self.size, self.is_own = source.size_bytes, self._header.is_own

    @property
    def notes(self) -> Iterator[str]:
        if self._header.has_titles:
            yield f"The header is line {self._header.first_line}; what is above it was left out."

    def blocks(
        self, bad_rows: BadRows, on_progress: Callable[[int], None]
    ) -> Iterator[list[Cells]]:
        return cut(self._blocks(on_progress), self._header, bad_rows)

    def copy(self, bad_rows: BadRows, file: BinaryIO) -> None:
        """With the header and in UTF-8, so that the copy can be corrected and imported."""
        first, last = self._header.first_line, self._header.last_line
        header = next(self._blocks()).text.split("\n", last)[first - 1 : last]
        file.write("\n".join([*header, ""]).encode())
        file.writelines(map(str.encode, bad_rows.text_in(self._blocks())))

"""A CSV file as a sheet."""

from collections.abc import Callable, Iterator, Mapping
from typing import BinaryIO

from common.types import Type
from kalends_cli.importing.bad_rows import BadRows
from kalends_cli.importing.cells import Cells
from kalends_cli.importing.cutting import cut
from kalends_cli.importing.header import find_header
from kalends_cli.importing.source import Source


class CsvFile:
    noun, suffix = "Line", ".csv"

    def __init__(self, source: Source, header_line: int | None) -> None:
        self._source, self._header = source, find_header(source.first_block(), header_line)
        self.columns: Mapping[str, Type | None] = dict.fromkeys(self._header.names)
        self.delimiter: str | None = self._header.delimiter
        self.size = source.size_bytes

    @property
    def notes(self) -> Iterator[str]:
        if self._header.has_titles:
            yield f"The header is line {self._header.first_line}; what is above it was left out."

    def blocks(
        self, bad_rows: BadRows, on_progress: Callable[[int], None]
    ) -> Iterator[list[Cells]]:
        return cut(self._source.blocks(on_progress), self._header, bad_rows)

    def copy(self, bad_rows: BadRows, file: BinaryIO) -> None:
        """With the header and in UTF-8, so that the copy can be corrected and imported."""
        first, last = self._header.first_line, self._header.last_line
        header = self._source.first_block().text.split("\n", last)[first - 1 : last]
        file.write("\n".join([*header, ""]).encode())
        file.writelines(map(str.encode, bad_rows.text_in(self._source.blocks())))

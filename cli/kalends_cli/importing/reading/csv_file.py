"""Reads the rows of a CSV file as columns of trimmed text.

Arrow reads a block in which every line is one well-formed row. `csv_records` reads all other
blocks.
"""

import unicodedata
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from kalends.errors import LimitError
from kalends_cli.importing.cells import ColumnCells, Lines
from kalends_cli.importing.options import ImportOptions
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.reading.csv_header import CsvHeader, find_header, kalends_header
from kalends_cli.importing.reading.csv_records import QUOTED_MARK, CsvRecord, records
from kalends_cli.importing.reading.input_file import MAX_LINE_CHARACTERS, InputFile, TextBlock
from kalends_cli.terminal.display import counted
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import Type
from kalends_common.columnar.arrays import bytes_of, null_unless
from kalends_frontend.public import formats

_SPARE_COLUMNS = 16
"""How many empty cells past the header's width a row may have, and still be read by Arrow."""
_MAX_ASCII = 127
_CODE_FENCE = "```"
"""The line that closes a table copied from a chat. The opening one is taken for a title."""
_QUOTED_CELL = r'"((?:[^"]|"")*")'
_ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())


class CsvFile:
    """A CSV file whose header has been found. It is a `TabularFile`."""

    noun, suffix = "Line", ".csv"

    def __init__(self, source: InputFile, options: ImportOptions, table: Table | None) -> None:
        """`table` is the table that the rows go into, or None if it does not exist yet."""
        first, header = source.first_block(), None
        if options.header_line in (None, 1):
            lookup_columns = table.by_name if table and not table.has_time else ()
            # With its carriage returns kept, a file that ends lines with them is one long line.
            with suppress(LimitError):
                kept = next(source.blocks(keep_returns=True), first)
                header = kalends_header(kept, lookup_columns, is_escaped=options.escape_formulas)
        self._header = header or find_header(first, options.header_line)
        self._blocks = partial(source.blocks, keep_returns=self._header.is_kalends_csv)
        self.columns: Mapping[str, Type | None] = dict.fromkeys(self._header.names)
        self.delimiter: str | None = self._header.delimiter
        self.size, self.is_kalends_csv = source.size_bytes, self._header.is_kalends_csv

    @property
    def notes(self) -> Iterator[str]:
        """What the summary says about how the file was read."""
        if self._header.has_titles:
            yield f"The header is line {self._header.first_line}; what is above it was left out."

    def blocks(
        self, bad_rows: BadRows, on_progress: Callable[[int], None]
    ) -> Iterator[list[ColumnCells]]:
        return read_blocks(self._blocks(on_progress), self._header, bad_rows)

    def copy_bad_rows(self, bad_rows: BadRows, file: BinaryIO) -> None:
        """Writes the header and the bad rows in UTF-8, to be corrected and imported again."""
        first, last = self._header.first_line, self._header.last_line
        header = next(self._blocks()).text.split("\n", last)[first - 1 : last]
        file.write("\n".join([*header, ""]).encode())
        file.writelines(map(str.encode, bad_rows.text_in(self._blocks())))


def read_blocks(
    blocks: Iterator[TextBlock], header: CsvHeader, bad_rows: BadRows
) -> Iterator[list[ColumnCells]]:
    """Yields the cells below the header, a block at a time, and leaves out empty rows."""
    block: TextBlock | None
    block = TextBlock(header.last_line + 1, next(blocks).text.split("\n", header.last_line)[-1])
    while block:
        following, rest = next(blocks, None), None
        columns = read_with_arrow(block, header)
        if columns is None:
            columns, rest = read_by_record(block, header, bad_rows, is_last=following is None)
        if len(columns[0].lines):
            yield columns
        if rest and following:
            following = TextBlock(rest.first_line, rest.text + following.text)
        block = following


def read_with_arrow(block: TextBlock, header: CsvHeader) -> list[ColumnCells] | None:
    """Reads a block quickly, or returns None if Arrow might differ from `read_by_record`."""
    delimiter, width = header.delimiter, len(header.names)
    if block.text.startswith("\ufeff"):  # Arrow would drop it.
        return None
    if header.is_kalends_csv and "\r" in block.text:  # Arrow would end a row there.
        return None
    text = block.text
    if '"' in text:
        cell = rf'(?:"(?:[^"\n]|"")*"|[^"\n{delimiter}]*)'
        if not pc.match_substring_regex(block.text, rf"^(?:{cell}[\n{delimiter}])*$").as_py():
            return None
        if header.is_kalends_csv:
            text = pc.replace_substring_regex(text, _QUOTED_CELL, f'"{QUOTED_MARK}\\1').as_py()
    data = text.encode()
    most = width + _SPARE_COLUMNS
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data),
            pyarrow.csv.ReadOptions(
                use_threads=False, block_size=len(data) + 1, autogenerate_column_names=True
            ),
            pyarrow.csv.ParseOptions(delimiter=delimiter, ignore_empty_lines=False),
            pyarrow.csv.ConvertOptions(
                check_utf8=False, column_types={f"f{n}": _ENCODED_TEXT for n in range(most)}
            ),
        )
    except pa.ArrowInvalid:
        return None
    if not width <= table.num_columns <= most:
        return None
    lines = block.first_line + np.arange(len(table))
    columns = _tidy_block([column.combine_chunks() for column in table.columns], lines, header)
    is_spare_empty = not any(_filled(cells).true_count for cells in columns[width:])
    return columns[:width] if is_spare_empty else None


def read_by_record(
    block: TextBlock, header: CsvHeader, bad_rows: BadRows, *, is_last: bool
) -> tuple[list[ColumnCells], TextBlock | None]:
    """Reads any block in plain Python, and adds its malformed rows to `bad_rows`.

    Returns the cells of each column, and the text to put before the next block, or None. That text
    is a last row with a quote still open. If `is_last`, there is no next block, and such a row is
    bad.
    """
    width, rest = len(header.names), None
    rows: list[list[str]] = []
    lines: list[int] = []
    continued: list[int] = []
    bad: list[CsvRecord] = []
    for record in records(block, header.delimiter, marks_quoted=header.is_kalends_csv):
        first_line, last_line, cells, start = record
        if start is not None and not is_last and len(block.text) - start < MAX_LINE_CHARACTERS:
            rest = TextBlock(first_line, block.text[start:])
            break
        if header.has_titles and cells == [_CODE_FENCE]:
            continue
        continued += range(first_line + 1, last_line + 1)
        if cells is None or len(cells) < width or any(map(str.strip, cells[width:])):
            bad.append(record)
        else:
            rows.append(cells[:width])
            lines.append(first_line)
    bad_rows.continued.add(np.array(continued, np.int64))
    causes = ((record.first_line, _cause(record, header)) for record in bad)
    bad_rows.add(np.array([record.first_line for record in bad], np.int64), causes)
    columns = [pa.array([row[column] for row in rows], pa.string()) for column in range(width)]
    return _tidy_block(columns, np.array(lines, np.int64), header), rest


def _cause(record: CsvRecord, header: CsvHeader) -> str:
    if record.cells is None:
        return (
            f"Line {record.first_line} has a quoted cell that does not end where it should. "
            'Close it with ", and write a quote inside it as "".'
        )
    return (
        f"Line {record.first_line} has {counted(len(record.cells), 'cell')}, but the header on "
        f"line {header.first_line} has {len(header.names)}. Give it a cell for each column, and "
        f"put any cell that holds {header.delimiter!r} in double quotes."
    )


def _tidy_block(arrays: Sequence[pa.Array], lines: Lines, header: CsvHeader) -> list[ColumnCells]:
    """Applies `_tidy_column` to each column, and drops the rows that are then all empty."""
    columns = [_tidy_column(ColumnCells.of(array, lines), header) for array in arrays]
    if not all(cells.values.null_count for cells in columns):
        return columns
    filled = np.logical_or.reduce([cells.where(_filled(cells)) for cells in columns])
    return [cells.keep(filled) for cells in columns]


def _filled(cells: ColumnCells) -> pa.BooleanArray:
    return cells.as_text().values.is_valid()


def _tidy_column(cells: ColumnCells, header: CsvHeader) -> ColumnCells:
    """Applies `_tidy_texts` to a column, and fills in `exact` if Kalends wrote the file."""
    texts, data = cells.values, bytes_of(cells.values)
    if not (header.is_kalends_csv and ((data == ord(QUOTED_MARK)) | (data == ord("'"))).any()):
        return cells._replace(values=_tidy_texts(texts))
    is_quoted = pc.starts_with(texts, QUOTED_MARK)
    texts = pc.if_else(is_quoted, pc.utf8_slice_codeunits(texts, 1), texts)
    values = _tidy_texts(texts)
    exact = pc.if_else(is_quoted, texts, values)
    if header.is_escaped:
        exact = formats.unescaped(exact)
    # A quoted number is text, such as a telephone number or a version.
    is_text = pc.and_(is_quoted, pc.match_substring_regex(texts, formats.NUMBER_LIKE))
    differs = pc.or_(pc.coalesce(pc.not_equal(exact, values), is_quoted), is_text)
    return cells._replace(
        values=values, exact=null_unless(exact, differs) if differs.true_count else None
    )


def _tidy_texts(texts: pa.StringArray) -> pa.StringArray:
    """Trims the texts, composes their accents, and turns the empty ones into NULL."""
    texts = pc.utf8_trim_whitespace(texts)
    # macOS may write an accent apart from its letter, which would make a second series.
    if bytes_of(texts).max(initial=0) > _MAX_ASCII:
        has_marks = pc.match_substring_regex(texts, r"\pM")
        composed = [unicodedata.normalize("NFC", t) for t in texts.filter(has_marks).to_pylist()]
        texts = pc.replace_with_mask(texts, has_marks, pa.array(composed, pa.string()))
    filled = pc.greater(pc.binary_length(texts), 0)
    return null_unless(texts, filled) if filled.false_count else texts

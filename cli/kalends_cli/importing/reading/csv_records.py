"""Splits CSV text into records, in plain Python. It is slower than Arrow, and reads any text."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kalends_cli.importing.reading.input_file import TextBlock

QUOTED_MARK = "\0"
"""A character put before a cell to say that it was quoted. No unquoted cell may hold it."""

_QUOTED = r'(?:[^"]++|"")*+'
_LEFT_OPEN = re.compile(rf' *"{_QUOTED}\Z')


class CsvRecord(NamedTuple):
    """One row of a CSV file, which spans several lines if a quoted cell holds line feeds."""

    first_line: int
    last_line: int
    cells: list[str] | None
    """The cells, or None if a quoted one does not end where it should.

    The record is then one line.
    """
    open_from: int | None = None
    """The record's offset in its block, if the block ends inside a quoted cell of it; else None."""


def records(block: TextBlock, delimiter: str, *, marks_quoted: bool = False) -> Iterator[CsvRecord]:
    """Yields a block's records, but for those whose cells are all blank.

    With `marks_quoted`, each cell that was quoted begins with `QUOTED_MARK`.
    """
    cell = re.compile(
        rf' *"(?P<quoted>{_QUOTED})" *[\n{delimiter}]|(?! *")(?P<bare>[^\n{delimiter}]*).',
        re.DOTALL,
    )
    text, line, start = block.text, block.first_line, 0
    while start < len(text):
        end = text.index("\n", start) + 1
        if text.find('"', start, end) < 0:
            record = CsvRecord(line, line, text[start : end - 1].split(delimiter))
        else:
            record, end = _with_quotes(text, start, line, cell, QUOTED_MARK if marks_quoted else "")
        if record.cells is None or any(map(str.strip, record.cells)):
            yield record
        line, start = record.last_line + 1, end


def _with_quotes(
    text: str, start: int, line: int, cell: re.Pattern[str], mark: str
) -> tuple[CsvRecord, int]:
    """Reads a CSV record that contains quotes, and returns it with the offset of the next record.

    The record begins at the offset `start` of `text`, on the file's line number `line`. `cell`
    matches one cell with the delimiter or line feed after it. `mark` is put before the text of each
    cell that was quoted, and is `QUOTED_MARK` or empty.
    """
    cells, end = [], start
    while found := cell.match(text, end):
        quoted = found["quoted"]
        cells.append(found["bare"] if quoted is None else mark + quoted.replace('""', '"'))
        end = found.end()
        if text[end - 1] == "\n":
            return CsvRecord(line, line + text.count("\n", start, end - 1), cells), end
    open_from = start if _LEFT_OPEN.match(text, end) else None
    return CsvRecord(line, line, None, open_from), text.index("\n", start) + 1

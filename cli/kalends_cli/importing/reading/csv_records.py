"""Cuts CSV into records, a character at a time where it must. It is the plain twin of Arrow's."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from kalends_cli.importing.reading.input_file import TextBlock

QUOTED_MARK = "\0"
"""It can stand before a cell to say that it was quoted, since no other cell may hold one."""

_QUOTED = r'(?:[^"]++|"")*+'
_LEFT_OPEN = re.compile(rf' *"{_QUOTED}\Z')


class CsvRecord(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str] | None
    """None if a quoted cell does not end where it should. The record is then that one line."""
    open_from: int | None = None
    """Where it starts in the block, if more text could still close that cell."""


def records(block: TextBlock, delimiter: str, *, marks_quoted: bool = False) -> Iterator[CsvRecord]:
    """Without those whose cells are all blank."""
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
    cells, end = [], start
    while found := cell.match(text, end):
        quoted = found["quoted"]
        cells.append(found["bare"] if quoted is None else mark + quoted.replace('""', '"'))
        end = found.end()
        if text[end - 1] == "\n":
            return CsvRecord(line, line + text.count("\n", start, end - 1), cells), end
    open_from = start if _LEFT_OPEN.match(text, end) else None
    return CsvRecord(line, line, None, open_from), text.index("\n", start) + 1

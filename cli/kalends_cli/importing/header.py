"""Finds a CSV file's delimiter, and its header among any titles and details above the rows."""

import re
import unicodedata
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa

from kalends.errors import DataError
from kalends_cli.importing.records import records
from kalends_cli.importing.source import Block
from kalends_cli.importing.survey import DATES, NUMBERS, Shape, sorted_into

_DELIMITERS = "\t;,|"
SAMPLE_ROWS = 200
_ANNOTATIONS = ("#group", "#datatype", "#default")
"""InfluxDB 2 writes rows that begin so above the header, and as wide."""
_CLOCK_NAME = re.compile(r"time|date|start|from|zeit|datum", re.IGNORECASE)


@dataclass(frozen=True)
class Header:
    delimiter: str
    names: list[str]
    first_line: int
    last_line: int
    has_titles: bool
    """Whether any text stands above it."""
    is_own: bool = False
    """Whether Kalends wrote the file, so that a quoted cell means just what it holds."""
    is_escaped: bool = False
    """Whether it then put apostrophes before formulas."""


class _Row(NamedTuple):
    first_line: int
    last_line: int
    cells: list[str]


def find_header(block: Block, line: int | None = None) -> Header:
    """`block` is the file's first, and `line` the header's if a flag gives it."""
    samples = {delimiter: _sample(block, delimiter, line or 1) for delimiter in _DELIMITERS}
    delimiter = max(samples, key=lambda delimiter: _regularity(samples[delimiter]))
    rows = samples[delimiter]
    if not rows:
        raise DataError(
            f"The file is empty{f' from line {line}' if line else ''}, or its quotes do not close. "
            "Give it a header and rows."
        )
    header = rows[0] if line else _likeliest(rows)
    width = max(number for number, name in enumerate(header.cells, 1) if name)
    names = [name or f"column_{number}" for number, name in enumerate(header.cells[:width], 1)]
    names = [unicodedata.normalize("NFC", name) for name in names]
    name, count = Counter(map(str.casefold, names)).most_common(1)[0]
    if count > 1:
        raise DataError(
            f'Line {header.first_line}, the header, has "{name}" more than once. Give each column '
            "a name of its own; if that is not the header, give its line in --header-line."
        )
    return Header(delimiter, names, header.first_line, header.last_line, header is not rows[0])


def _sample(block: Block, delimiter: str, from_line: int) -> list[_Row]:
    found = (record for record in records(block, delimiter) if record.first_line >= from_line)
    return [
        _Row(first_line, last_line, [cell.strip() for cell in cells])
        for first_line, last_line, cells, _ in islice(found, SAMPLE_ROWS)
        if cells
    ]


def _regularity(rows: list[_Row]) -> tuple[int, int]:
    """How many rows share the usual width, and that width; nothing, if no row was cut."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _likeliest(rows: list[_Row]) -> _Row:
    """Above the first row that looks as most rows do, the one that names the most columns."""
    looks = _looks(rows)
    counts = Counter(looks)
    body = looks.index(max(reversed(looks), key=lambda look: counts[look]))
    least = min(2, len(looks[body].replace(" ", "")))
    best, best_score, last_tie = rows[body], (least, 0, False), -1
    for row, look in zip(rows[:body], looks, strict=False):
        names_a_clock = any(map(_CLOCK_NAME.match, row.cells))
        score = (len(set(filter(None, row.cells))), look.count("a"), names_a_clock)
        if "d" in look or row.cells[0] in _ANNOTATIONS or score < best_score:
            continue
        # Of two such rows, a second right below the first holds units; after a gap, the names.
        if score > best_score or row.first_line > last_tie + 1:
            best, best_score = row, score
        last_tie = row.last_line
    return best


def _looks(rows: list[_Row]) -> list[str]:
    """A character for each cell: `d` for a date, `1` for a number, `a` for text, else a space."""
    texts = list({cell for row in rows for cell in row.cells if cell})
    letters = {"": " "}
    for shape, positions in sorted_into(Shape, pa.array(texts, pa.string())):
        letter = "d" if shape in DATES else "1" if shape in NUMBERS else "a"
        letters |= {texts[position]: letter for position in positions}
    return ["".join(letters[cell] for cell in row.cells).rstrip() for row in rows]

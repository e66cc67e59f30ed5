"""Finds a CSV file's delimiter, and its header among any titles and details above the rows.

It also recognises CSV that Kalends wrote, whose text is read exactly, where other files' is tidied.
"""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError
from kalends_cli.importing.literals.shapes import DATES, NUMBERS, CellShape, classify
from kalends_cli.importing.reading.csv_records import QUOTED_MARK, records
from kalends_cli.importing.reading.input_file import TextBlock
from kalends_frontend.public import formats

_DELIMITERS = "\t;,|"
_SAMPLE_ROWS = 200
_ANNOTATIONS = ("#group", "#datatype", "#default")
"""The first cells of the rows that InfluxDB 2 writes above the header.

Those rows have as many cells as the header, and must not be taken for it.
"""
_TIME_NAME = re.compile(r"time|date|start|from|zeit|datum", re.IGNORECASE)
# The letters of a row's signature.
_DATE, _NUMBER, _TEXT, _EMPTY = "d", "1", "a", " "
_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::\d\d)+)")


@dataclass(frozen=True)
class CsvHeader:
    """A CSV file's column names and the lines that they are on, and how its rows are to be read."""

    delimiter: str
    names: list[str]
    first_line: int
    last_line: int
    has_titles: bool
    """Whether any text stands above the header."""
    is_kalends_csv: bool = False
    """Whether Kalends wrote the file, so that a quoted cell means just what it holds."""
    is_escaped: bool = False
    """Whether Kalends, in writing the file, put apostrophes before formulas."""


class _Row(NamedTuple):
    """A well-formed record from the start of the file, with its cells trimmed."""

    first_line: int
    last_line: int
    cells: list[str]


class _Score(NamedTuple):
    """How much a row looks like a header. Scores compare field by field."""

    distinct_cells: int
    text_cells: int
    names_a_time: bool


def find_header(block: TextBlock, line: int | None = None) -> CsvHeader:
    """Finds the header in the file's first block. `line` is its line, if a flag gives that."""
    samples = {delimiter: _sample(block, delimiter, line or 1) for delimiter in _DELIMITERS}
    delimiter = max(samples, key=lambda delimiter: _regularity(samples[delimiter]))
    rows = samples[delimiter]
    if not rows:
        place = f" from line {line}" if line else ""
        raise DataError(
            f"The file is empty{place}, or its quotes do not close. Give it a header and rows."
        )
    header = rows[0] if line else _likeliest_header(rows)
    width = max(number for number, name in enumerate(header.cells, 1) if name)
    names = [name or f"column_{number}" for number, name in enumerate(header.cells[:width], 1)]
    names = [unicodedata.normalize("NFC", name) for name in names]
    name, count = Counter(map(str.casefold, names)).most_common(1)[0]
    if count > 1:
        raise DataError(
            f'Line {header.first_line}, the header, has "{name}" more than once. Give each column '
            "a name of its own; if that is not the header, give its line in --header-line."
        )
    has_titles = header is not rows[0]
    return CsvHeader(delimiter, names, header.first_line, header.last_line, has_titles)


def _sample(block: TextBlock, delimiter: str, from_line: int) -> list[_Row]:
    found = (record for record in records(block, delimiter) if record.first_line >= from_line)
    return [
        _Row(first_line, last_line, [cell.strip() for cell in cells])
        for first_line, last_line, cells, _ in islice(found, _SAMPLE_ROWS)
        if cells
    ]


def _regularity(rows: list[_Row]) -> tuple[int, int]:
    """Returns `(rows, cells)`: how many rows have the commonest number of cells, and that number.

    Rows of one cell do not count. The delimiter that gives the greatest result is the file's.
    """
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 0))


def _likeliest_header(rows: list[_Row]) -> _Row:
    """Returns the row above the data that has the best `_Score` as a header.

    The data begins at the first row whose cells are of the commonest kinds (see `_signatures`). If
    no row above it will do, that row is the header.
    """
    signatures = _signatures(rows)
    counts = Counter(signatures)
    body = signatures.index(max(reversed(signatures), key=lambda each: counts[each]))
    least_cells = min(2, len(signatures[body].replace(_EMPTY, "")))
    best, best_score, last_tie = rows[body], _Score(least_cells, 0, False), -1
    for row, signature in zip(rows[:body], signatures, strict=False):
        score = _Score(
            distinct_cells=len(set(filter(None, row.cells))),
            text_cells=signature.count(_TEXT),
            names_a_time=any(map(_TIME_NAME.match, row.cells)),
        )
        if _DATE in signature or row.cells[0] in _ANNOTATIONS or score < best_score:
            continue
        # Of two such rows, a second right below the first holds units; after a gap, the names.
        if score > best_score or row.first_line > last_tie + 1:
            best, best_score = row, score
        last_tie = row.last_line
    return best


def _signatures(rows: list[_Row]) -> list[str]:
    """Spells each row with a letter for each cell, so that `2024-01-31,north,1.5` is `da1`."""
    texts = list({cell for row in rows for cell in row.cells if cell})
    letters = {"": _EMPTY}
    for shape, positions in classify(CellShape, pa.array(texts, pa.string())):
        if shape in DATES:
            letter = _DATE
        elif shape in NUMBERS:
            letter = _NUMBER
        else:
            letter = _TEXT
        letters |= {texts[position]: letter for position in positions}
    return ["".join(letters[cell] for cell in row.cells).rstrip() for row in rows]


def kalends_header(
    block: TextBlock, lookup_columns: Collection[str], *, is_escaped: bool
) -> CsvHeader | None:
    """Returns the header if Kalends seems to have written the file, or else None.

    The first rows must be spelled and quoted just as Kalends would, and the first below the header
    must hold a timestamp. It need not if the header names only `lookup_columns`, the columns of a
    lookup table that the file goes into. `block` must have kept its carriage returns. `is_escaped`
    says to take off the apostrophes that precede formulas.
    """
    found = islice(records(block, ",", marks_quoted=True), _SAMPLE_ROWS)
    sample = [record for record in found if record.open_from is None]
    rows = [record.cells or [] for record in sample]
    if len(rows) < 2 or sample[0].first_line != 1 or len(set(map(len, rows))) > 1:
        return None
    cells = [cell for row in rows for cell in row if cell]
    texts = pa.array([cell.removeprefix(QUOTED_MARK) for cell in cells], pa.string())
    is_quoted = pa.array([cell[0] == QUOTED_MARK for cell in cells], pa.bool_())
    # A number is bare, and text that spells one is quoted.
    may_be_either = pc.match_substring_regex(texts, formats.NUMBER_LIKE)
    if pc.and_not(pc.xor(formats.needs_quotes(texts), is_quoted), may_be_either).true_count:
        return None
    names = [cell.removeprefix(QUOTED_MARK) for cell in rows[0]]
    if is_escaped:
        names = formats.unescaped(pa.array(names, pa.string())).to_pylist()
    if not (names and all(names)) or len(set(map(str.casefold, names))) < len(names):
        return None
    has_times = [any(map(_TIMESTAMP.fullmatch, row)) for row in rows[:2]] == [False, True]
    if not (has_times or set(names) <= set(lookup_columns)):
        return None
    return CsvHeader(
        ",",
        names,
        1,
        sample[0].last_line,
        has_titles=False,
        is_kalends_csv=True,
        is_escaped=is_escaped,
    )

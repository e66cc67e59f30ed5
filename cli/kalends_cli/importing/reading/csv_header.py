"""Finds a CSV file's delimiter, and its header among any titles and details above the rows."""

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
from kalends_cli.importing.inference.profile import DATES, NUMBERS, CellShape, classify
from kalends_cli.importing.reading.csv_records import QUOTED_MARK, records
from kalends_cli.importing.reading.input_file import TextBlock
from kalends_frontend.api.formats import csv_text

_DELIMITERS = "\t;,|"
SAMPLE_ROWS = 200
_ANNOTATIONS = ("#group", "#datatype", "#default")
"""InfluxDB 2 writes rows that begin so above the header, and as wide."""
_CLOCK_NAME = re.compile(r"time|date|start|from|zeit|datum", re.IGNORECASE)


@dataclass(frozen=True)
class CsvHeader:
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


def find_header(block: TextBlock, line: int | None = None) -> CsvHeader:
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
    return CsvHeader(delimiter, names, header.first_line, header.last_line, header is not rows[0])


def _sample(block: TextBlock, delimiter: str, from_line: int) -> list[_Row]:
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
    for shape, positions in classify(CellShape, pa.array(texts, pa.string())):
        letter = "d" if shape in DATES else "1" if shape in NUMBERS else "a"
        letters |= {texts[position]: letter for position in positions}
    return ["".join(letters[cell] for cell in row.cells).rstrip() for row in rows]


_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::\d\d)+)")


def own_header(
    block: TextBlock, lookup_columns: Collection[str], *, is_escaped: bool
) -> CsvHeader | None:
    """Returns the header, if the first rows are spelled and quoted just as Kalends would.

    `block` keeps its carriage returns. The rows of a lookup table may have no timestamp, so the
    header must then name `lookup_columns`.
    """
    found = islice(records(block, ",", marks_quoted=True), SAMPLE_ROWS)
    sample = [record for record in found if record.open_from is None]
    rows = [record.cells or [] for record in sample]
    if len(rows) < 2 or sample[0].first_line != 1 or len(set(map(len, rows))) > 1:
        return None
    cells = [cell for row in rows for cell in row if cell]
    texts = pa.array([cell.removeprefix(QUOTED_MARK) for cell in cells], pa.string())
    is_quoted = pa.array([cell[0] == QUOTED_MARK for cell in cells], pa.bool_())
    # A number is bare, and text that spells one is quoted.
    may_be_either = pc.match_substring_regex(texts, csv_text.NUMBER_LIKE)
    if pc.and_not(pc.xor(csv_text.needs_quotes(texts), is_quoted), may_be_either).true_count:
        return None
    names = [cell.removeprefix(QUOTED_MARK) for cell in rows[0]]
    if is_escaped:
        names = csv_text.unescaped(pa.array(names, pa.string())).to_pylist()
    if not (names and all(names)) or len(set(map(str.casefold, names))) < len(names):
        return None
    has_times = [any(map(_TIMESTAMP.fullmatch, row)) for row in rows[:2]] == [False, True]
    if not (has_times or set(names) <= set(lookup_columns)):
        return None
    return CsvHeader(",", names, 1, sample[0].last_line, False, is_own=True, is_escaped=is_escaped)

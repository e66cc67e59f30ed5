"""Recognises CSV that Kalends wrote. Its text is read exactly, where other files' is tidied."""

import re
from collections.abc import Collection
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from kalends_cli.importing.header import SAMPLE_ROWS, Header
from kalends_cli.importing.records import QUOTED_MARK, records
from kalends_cli.importing.source import Block
from kalends_frontend.api.formats import csv_text

_TIMESTAMP = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d(?::\d\d)+)")


def own_header(block: Block, lookup_columns: Collection[str], *, is_escaped: bool) -> Header | None:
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
    return Header(",", names, 1, sample[0].last_line, False, is_own=True, is_escaped=is_escaped)

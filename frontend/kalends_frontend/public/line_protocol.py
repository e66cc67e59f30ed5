"""Parses line protocol and checks it against tables as a frontend would, but stores nothing.

Lines are counted from 1, within the text that was parsed.
"""

import sys
from collections import Counter
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar import Calendar
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.columnar.arrays import Positions
from kalends_common.kernels.lines import QUOTED
from kalends_common.limits import Limits
from kalends_frontend.execution.clock import now_ns
from kalends_frontend.ingest.lines.binding import LineBinding, TimeContext
from kalends_frontend.ingest.lines.parsing import parse
from kalends_frontend.ingest.lines.points import Points, RefusedLines
from kalends_frontend.ingest.schema import evolution
from kalends_frontend.ingest.schema.policies import DEFAULT_POLICY, table_name

__all__ = ["DEFAULT_POLICY", "AcceptedLines", "OfflineParser", "ParsedBlock", "table_name"]

_LIMITS = Limits(max_malformed_lines=sys.maxsize)


class AcceptedLines(NamedTuple):
    """The lines of one measurement that its table would accept, as rows."""

    lines: Positions
    rows: pa.Table
    """One row for each line: its `time` in ticks, its tags and its fields."""
    table: Table
    """The table as it would be after the write."""
    added: list[Column]
    """The columns that the lines add to the table."""
    warnings: list[str]


class ParsedBlock:
    """The points in some text, by measurement, and the lines that have been found bad so far."""

    def __init__(
        self,
        text: bytes,
        points: dict[str, Points],
        refused: RefusedLines,
        calendar: Calendar,
        arrival_ns: int,
    ) -> None:
        self.text = text
        self._points, self._refused = points, refused
        self._calendar, self._arrival_ns = calendar, arrival_ns

    @property
    def measurements(self) -> list[str]:
        return list(self._points)

    @property
    def has_errors(self) -> bool:
        """Whether any line is malformed, or has been refused by `bind`."""
        return self._refused.count > 0

    @property
    def first_errors(self) -> list[tuple[int, str]]:
        """The line and the cause of each of the first few errors."""
        return self._refused.first

    @cached_property
    def point_lines(self) -> Positions:
        """The lines on which points begin, in no particular order."""
        lines = (points.lines for points in self._points.values())
        return np.concatenate([np.empty(0, np.int64), *lines])

    @cached_property
    def continuation_lines(self) -> Positions:
        """The numbers of the lines that continue a point after a line feed in a quoted string."""
        breaks: Counter[int] = Counter()
        for points in self._points.values():
            for key, cells in points.fields.items():
                if key.kind == QUOTED:
                    counts = pc.count_substring(cells.texts, "\n").to_numpy()
                    breaks.update(np.repeat(points.lines[cells.positions], counts).tolist())
        further = [line + n + 1 for line, count in breaks.items() for n in range(count)]
        return np.array(further, np.int64)

    def first_line_of(self, measurement: str) -> int:
        return int(self._points[measurement].lines[0])

    def first_time(self) -> str | None:
        """Returns the text of the first time that is found, or None if no point has a time."""
        for points in self._points.values():
            if len(points.times):
                return str(points.times.texts[0].as_py().decode(errors="replace"))
        return None

    def bind(
        self, measurement: str, table: Table, unit: str, oldest_kept: int
    ) -> AcceptedLines | None:
        """Checks a measurement's lines against its table. Returns None if all of them are bad.

        Times are counts of `unit`, such as `ms`, and one before `oldest_kept` ticks is bad. Bad
        lines are added to the block's errors.
        """
        points = self._points[measurement]
        times = TimeContext(self._calendar, FIXED_UNIT_NANOS[unit], self._arrival_ns)
        binding = LineBinding(points, table, times, _LIMITS, self._refused, oldest_kept)
        if not len(binding.good_lines):
            return None
        table = evolution.with_columns(table, binding.added)
        if binding.added:
            table.check(_LIMITS)
        warnings, rows = binding.warnings(), binding.rows()
        tags = {name: values.take(rows.series) for name, values in rows.tags.items()}
        columns = pa.table({TIME: pa.array(rows.time), **tags, **rows.fields})
        return AcceptedLines(binding.good_lines, columns, table, binding.added, warnings)


class OfflineParser:
    """Parses one file of line protocol, a block at a time, with no cluster.

    Every line without a time gets the same one: the moment at which the parser was created.
    """

    def __init__(self, calendar: Calendar) -> None:
        self._calendar, self._arrival_ns = calendar, now_ns()

    def parse(self, text: bytes) -> ParsedBlock:
        points, refused = parse(text, _LIMITS)
        return ParsedBlock(text, points, refused, self._calendar, self._arrival_ns)

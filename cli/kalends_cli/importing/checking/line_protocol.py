"""Checks a file of line protocol with the frontend's own parser, so both read it alike."""

import re
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.buffers import SpillFile
from kalends_cli.importing.cells import Lines
from kalends_cli.importing.checking import influx_export
from kalends_cli.importing.conversion.times import likely_unit
from kalends_cli.importing.options import ImportOptions
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.reading.input_file import InputFile
from kalends_cli.importing.storing.destination import Destination, OverlapCheck
from kalends_cli.importing.storing.summary import ImportSummary
from kalends_cli.importing.storing.writer import CheckedFile, TableRows
from kalends_cli.terminal import display
from kalends_common.calendar.ticks import FIXED_UNIT_NANOS
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.limits import Limits
from kalends_common.writes.rows import Rows
from kalends_frontend.execution.clock import now_ns
from kalends_frontend.ingest.lines.binding import LineBinding, TimeContext
from kalends_frontend.ingest.lines.parsing import LineParser, PointsByMeasurement
from kalends_frontend.ingest.lines.points import QUOTED, Points, RefusedLines
from kalends_frontend.ingest.schema import evolution, policies

_LIMITS = Limits(max_malformed_lines=sys.maxsize)
_MAX_CARRIED_BYTES = 2 * _LIMITS.max_string_bytes
_FIRST_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_POINT = re.compile(
    r'(?:[^ ,;"\\]|\\.)+(?:,(?:[^ =\\]|\\.)+=(?:[^ \\]|\\.)+)? +(?:[^ ,=\\]|\\.)+=\S'
)


def is_line_protocol(source: InputFile) -> bool:
    """By its name, or by its first line: a CSV header has no ` field=value`."""
    text = source.first_block().text
    if text.startswith(influx_export.FIRST_WORDS):
        return True
    first = _FIRST_LINE.search(text)
    return ".lp" in Path(source.name.lower()).suffixes or bool(first and _POINT.match(first[1]))


class LineProtocolCheck:
    suffix = ".lp"

    def __init__(self, source: InputFile, wishes: ImportOptions, bad_rows: BadRows) -> None:
        self._source, self._unit, self._bad_rows = source, wishes.precision, bad_rows
        self._append = wishes.append
        self._parser = LineParser(_LIMITS)
        self._tables: dict[str, Table] = {}
        self._summary = ImportSummary()
        self._policy = policies.DEFAULT_POLICY
        """That of the lines which are being read."""
        self._owners: dict[str, str] = {}
        """The policy of each table that has been met, as it will be once the file is stored."""

    def check(self, destination: Destination, only_table: str | None, scratch: Path) -> CheckedFile:
        """If `only_table` is given, every line must name it."""
        arrival_ns, stash = now_ns(), SpillFile(scratch)
        overlap = OverlapCheck(destination, append=self._append)
        places: list[tuple[str, list[str], str]] = []
        for first_line, body, parts, refusals in self._by_policy():
            self._unit = self._unit or self._guess_unit(parts)
            clock = TimeContext(
                destination.calendar, FIXED_UNIT_NANOS[self._unit or "ns"], arrival_ns
            )
            stored = [np.empty(0, np.int64)]
            for measurement, pieces in parts.items():
                points = Points.merged(pieces)
                if only_table and measurement != only_table:
                    raise SemanticError(
                        f"Line {first_line + points.lines[0] - 1} is for {names.quote(measurement)}"
                        ": line protocol names its own tables. Leave out --table."
                    )
                table = self._table(self._table_name(measurement, destination), destination)
                oldest_kept = destination.oldest_kept(table.name)
                binding = LineBinding(points, table, clock, _LIMITS, refusals, oldest_kept)
                stored.append(binding.good_lines)
                if len(binding.good_lines):
                    table = self._grow(table, binding.added)
                    self._summary.warnings += binding.warnings()
                    stash.add(_as_arrow(rows := binding.rows(), table, clock))
                    overlap.add(table, rows.time)
                    self._owners[table.name] = self._policy
                    tags = [column.name for column in binding.added if column.is_tag]
                    places.append((table.name, tags, self._policy))
            if refusals.count:
                self._refuse(first_line - 1, body, parts, np.concatenate(stored), refusals)
        if not (stash.rows or self._bad_rows.causes):
            raise DataError("The file is empty but for comments. Give it some points.")
        overlap.check()
        self._summary.rows = stash.rows
        self._summary.is_repeatable = all(table.is_keyed for table in self._tables.values())
        pairs = zip(places, stash, strict=True)
        return CheckedFile(
            (TableRows(name, rows, tags, True, policy) for (name, tags, policy), rows in pairs),
            self._summary,
        )

    def copy(self, bad_rows: BadRows, file: BinaryIO) -> None:
        file.writelines(map(str.encode, bad_rows.text_in(self._source.blocks(keep_returns=True))))

    def _by_policy(self) -> Iterator[tuple[int, bytes, PointsByMeasurement, RefusedLines]]:
        """As `_parsed`, cut where an export turns to another policy, which becomes `_policy`."""
        for first_line, body, parts, refusals in self._parsed():
            start, line = 0, first_line
            for heading in influx_export.headings(body):
                if heading.policy != self._policy and heading.line not in _extents(parts)[1]:
                    above = body[start : heading.offset]
                    yield line, above, *self._parser.parse(above)
                    start, line = heading.offset, first_line + heading.line - 1
                    self._policy = heading.policy
                    self._bad_rows.headings.add(np.array([line]))
            if start:
                body = body[start:]
                parts, refusals = self._parser.parse(body)
            yield line, body, parts, refusals

    def _parsed(self) -> Iterator[tuple[int, bytes, PointsByMeasurement, RefusedLines]]:
        """Each block's first line, text and points.

        A string may run past a block's end, and then looks unclosed. So from a bad line near the
        end, the text is given a second reading, at the start of the next block.
        """
        parser, carried, first_line = self._parser, b"", 1
        with display.progress("Checking", self._source.size_bytes) as on_progress:
            blocks = self._source.blocks(on_progress, keep_returns=True)
            for text in influx_export.as_line_protocol(block.text for block in blocks):
                body = carried + text.encode()
                (parts, refusals), carried = parser.parse(body), b""
                if refusals.count:
                    starts = _line_starts(body)[_unparsed(body, parts) - 1]
                    if len(near := starts[starts >= len(body) - _MAX_CARRIED_BYTES]):
                        body, carried = body[: near[0]], body[near[0] :]
                        parts, refusals = parser.parse(body)
                yield first_line, body, parts, refusals
                first_line += body.count(b"\n")
        yield first_line, carried, *parser.parse(carried)

    def _refuse(
        self,
        before: int,
        body: bytes,
        parts: PointsByMeasurement,
        stored: Lines,
        refusals: RefusedLines,
    ) -> None:
        """`before` is the number of lines ahead of `body`."""
        parsed, continued = _extents(parts)
        bad = np.union1d(_unparsed(body, parts), np.setdiff1d(parsed, stored))
        causes = ((before + n, f"Line {before + n}: {cause}") for n, cause in refusals.first)
        self._bad_rows.continued.add(before + continued)
        self._bad_rows.add(before + np.union1d(bad, [n for n, _ in refusals.first]), causes)

    def _guess_unit(self, parts: PointsByMeasurement) -> str | None:
        """The protocol's nanoseconds, unless a first time is likely in another unit."""
        texts = (text.as_py() for own in parts.values() for points in own for text in points.times)
        if (first := next(filter(None, texts), None)) is None:
            return None
        unit = likely_unit(first.decode(errors="replace")) or "ns"
        self._summary.notes.append(f"Times were read as {unit} since 1970; --precision sets that.")
        return unit

    def _table_name(self, measurement: str, destination: Destination) -> str:
        def owner_of(name: str) -> str:
            if name not in self._owners:
                self._owners[name] = destination.policy_of(name)
            return self._owners[name]

        name = policies.table_name(measurement, self._policy, owner_of)
        if name != measurement and name not in self._tables:
            self._summary.notes.append(
                f"{names.quote(measurement)} belongs to another retention policy, so the points "
                f"of {names.quote(self._policy)} went to {names.quote(name)}."
            )
        return name

    def _table(self, name: str, destination: Destination) -> Table:
        if name not in self._tables:
            table = destination.find_exactly(name)
            self._tables[name] = table or destination.draft(name, [Column(TIME, types.TIMESTAMP)])
        return self._tables[name]

    def _grow(self, table: Table, added: list[Column]) -> Table:
        for column in added:
            self._summary.add_column(table.name, column, is_new=True)
        self._tables[table.name] = grown = evolution.with_columns(table, added)
        if added:
            grown.check(_LIMITS)
        return grown


def _line_starts(body: bytes) -> Lines:
    return np.append(0, np.flatnonzero(np.frombuffer(body, np.uint8) == ord("\n")) + 1)


def _extents(parts: PointsByMeasurement) -> tuple[Lines, Lines]:
    """The lines on which points begin, and the further lines that their strings run into."""
    firsts = [np.empty(0, np.int64)]
    breaks: Counter[int] = Counter()
    for points in chain.from_iterable(parts.values()):
        firsts.append(points.lines)
        for key, cells in points.fields.items():
            if key.kind == QUOTED:
                counts = pc.count_substring(cells.texts, "\n").to_numpy()
                breaks.update(np.repeat(cells.lines, counts).tolist())
    further = [line + n + 1 for line, count in breaks.items() for n in range(count)]
    return np.concatenate(firsts), np.array(further, np.int64)


def _unparsed(body: bytes, parts: PointsByMeasurement) -> Lines:
    """The lines that are neither part of a point, nor blank, nor comments."""
    texts = body.split(b"\n")
    others = np.setdiff1d(np.arange(1, len(texts)), np.concatenate(_extents(parts))).tolist()
    return np.array([n for n in others if texts[n - 1].strip()[:1] not in (b"", b"#")], np.int64)


def _as_arrow(rows: Rows, table: Table, clock: TimeContext) -> pa.Table:
    instants = pa.timestamp(clock.calendar.precision.value, "UTC")
    tags = {name: values.take(rows.series) for name, values in rows.tags.items()}
    arrays = {TIME: pa.array(rows.time), **tags, **rows.fields}
    return pa.table(
        {
            c.name: arrays[c.name].cast(instants) if c.type == types.TIMESTAMP else arrays[c.name]
            for c in table.columns
            if c.name in arrays
        }
    )

"""Checks a file of line protocol with the frontend's own parser, so that both read it alike."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.buffers import SpillFile
from kalends_cli.importing.cells import Lines
from kalends_cli.importing.checking import influx_export
from kalends_cli.importing.literals.shapes import likely_unit
from kalends_cli.importing.options import ImportOptions
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.reading.input_file import InputFile
from kalends_cli.importing.storing.destination import Destination, OverlapCheck
from kalends_cli.importing.storing.summary import ImportSummary
from kalends_cli.importing.storing.writer import CheckedFile, PendingWrite, for_writing
from kalends_cli.terminal import display
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.limits import Limits
from kalends_frontend.public import tables
from kalends_frontend.public.line_protocol import (
    DEFAULT_POLICY,
    OfflineParser,
    ParsedBlock,
    table_name,
)

_MAX_CARRIED_BYTES = 2 * Limits().max_string_bytes
_FIRST_LINE = re.compile(r"^[ \t]*([^#\s].*)", re.MULTILINE)
_POINT = re.compile(
    r'(?:[^ ,;"\\]|\\.)+(?:,(?:[^ =\\]|\\.)+=(?:[^ \\]|\\.)+)? +(?:[^ ,=\\]|\\.)+=\S'
)


def is_line_protocol(source: InputFile) -> bool:
    """Returns whether a file is line protocol, and not CSV.

    It is if its name has the suffix `.lp`, if it is an InfluxDB export, or if its first line that
    is no comment looks like `measurement field=value`.
    """
    text = source.first_block().text
    if text.startswith(influx_export.FIRST_WORDS):
        return True
    first = _FIRST_LINE.search(text)
    return ".lp" in Path(source.name.lower()).suffixes or bool(first and _POINT.match(first[1]))


class _WriteTarget(NamedTuple):
    """Where one spilled table of rows is to be written."""

    table: str
    new_tags: list[str]
    policy: str


class LineProtocolCheck:
    """The check of one file of line protocol, which may write to any number of tables."""

    suffix = ".lp"

    def __init__(
        self, source: InputFile, options: ImportOptions, bad_rows: BadRows, destination: Destination
    ) -> None:
        self._source, self._bad_rows, self._destination = source, bad_rows, destination
        self._unit, self._append = options.precision, options.append
        self._parser = OfflineParser(destination.calendar)
        self._summary = ImportSummary()
        self._tables: dict[str, Table] = {}
        """Each table that the file has named so far, with the columns that the file adds."""
        self._policy = DEFAULT_POLICY
        """The retention policy of the lines that are being read."""
        self._policies: dict[str, str] = {}
        """The policy of each table that has been met, as it will be once the file is stored."""

    def check(self, only_table: str | None, scratch: Path) -> CheckedFile:
        """Checks the whole file. If `only_table` is given, every line must name that table."""
        destination, spilled = self._destination, SpillFile(scratch)
        overlap = OverlapCheck(destination, append=self._append)
        targets: list[_WriteTarget] = []
        for first_line, block in self._blocks_by_policy():
            self._unit = self._unit or self._guess_unit(block)
            good_lines = [np.empty(0, np.int64)]
            for measurement in block.measurements:
                if only_table and measurement != only_table:
                    line = first_line + block.first_line_of(measurement) - 1
                    raise SemanticError(
                        f"Line {line} is for {names.quote(measurement)}: line protocol names its "
                        "own tables. Leave out --table."
                    )
                name = self._table_name(measurement)
                table, oldest_kept = self._table(name), destination.oldest_kept(name)
                accepted = block.bind(measurement, table, self._unit or "ns", oldest_kept)
                if accepted is None:
                    continue
                good_lines.append(accepted.lines)
                self._tables[name], self._policies[name] = accepted.table, self._policy
                for column in accepted.added:
                    self._summary.add_column(name, column, is_new=True)
                self._summary.warnings += accepted.warnings
                columns = [
                    c for c in accepted.table.columns if c.name in accepted.rows.column_names
                ]
                spilled.add(for_writing(accepted.rows, columns, destination.calendar))
                overlap.add(accepted.table, accepted.rows[TIME].to_numpy())
                new_tags = [column.name for column in accepted.added if column.is_tag]
                targets.append(_WriteTarget(name, new_tags, self._policy))
            if block.has_errors:
                self._add_bad_lines(first_line, block, np.concatenate(good_lines))
        if not (spilled.rows or self._bad_rows.causes):
            raise DataError("The file is empty but for comments. Give it some points.")
        overlap.check()
        self._summary.rows = spilled.rows
        self._summary.is_repeatable = all(table.is_keyed for table in self._tables.values())
        writes = (
            PendingWrite(name, rows, new_tags, exact_names=True, retention_policy=policy)
            for (name, new_tags, policy), rows in zip(targets, spilled, strict=True)
        )
        return CheckedFile(writes, self._summary)

    def copy_bad_rows(self, bad_rows: BadRows, file: BinaryIO) -> None:
        """Writes the bad lines to `file` in UTF-8, below the headings that name their policies."""
        file.writelines(map(str.encode, bad_rows.text_in(self._source.blocks(keep_returns=True))))

    def _blocks_by_policy(self) -> Iterator[tuple[int, ParsedBlock]]:
        """Yields what `_blocks` does, split where an export turns to another retention policy.

        While the caller has a block, `_policy` is that block's policy.
        """
        for first_line, block in self._blocks():
            start, line = 0, first_line
            for heading in influx_export.headings(block.text):
                if heading.policy != self._policy and heading.line not in block.continuation_lines:
                    yield line, self._parser.parse(block.text[start : heading.offset])
                    start, line = heading.offset, first_line + heading.line - 1
                    self._policy = heading.policy
                    self._bad_rows.headings.add(np.array([line]))
            yield line, (self._parser.parse(block.text[start:]) if start else block)

    def _blocks(self) -> Iterator[tuple[int, ParsedBlock]]:
        """Yields `(number of the first line, parsed block)` for each block of the file.

        A string that runs past a block's end looks unclosed. So if a line near the end is
        malformed, the block is cut before it, and the rest is parsed again with the next block.
        """
        carried, first_line = b"", 1
        with display.progress("Checking", self._source.size_bytes) as on_progress:
            texts = (block.text for block in self._source.blocks(on_progress, keep_returns=True))
            for text in influx_export.as_line_protocol(texts):
                body = carried + text.encode()
                block, carried = self._parser.parse(body), b""
                if block.has_errors:
                    starts = _line_starts(body)[_malformed_lines(block) - 1]
                    near_end = starts[starts >= len(body) - _MAX_CARRIED_BYTES]
                    if len(near_end):
                        body, carried = body[: near_end[0]], body[near_end[0] :]
                        block = self._parser.parse(body)
                yield first_line, block
                first_line += body.count(b"\n")
        yield first_line, self._parser.parse(carried)

    def _add_bad_lines(self, first_line: int, block: ParsedBlock, good_lines: Lines) -> None:
        """Records the block's lines that are malformed, or that their table would refuse."""
        before = first_line - 1
        bad = np.union1d(_malformed_lines(block), np.setdiff1d(block.point_lines, good_lines))
        bad = np.union1d(bad, [line for line, _ in block.first_errors])
        causes = (
            (before + line, f"Line {before + line}: {cause}") for line, cause in block.first_errors
        )
        self._bad_rows.continued.add(before + block.continuation_lines)
        self._bad_rows.add(before + bad, causes)

    def _guess_unit(self, block: ParsedBlock) -> str | None:
        """Returns the unit that a block's first time suggests, or None if no point has a time."""
        first = block.first_time()
        if first is None:
            return None
        unit = likely_unit(first) or "ns"
        self._summary.notes.append(f"Times were read as {unit} since 1970; --precision sets that.")
        return unit

    def _table_name(self, measurement: str) -> str:
        """Returns the table that takes a measurement's points under the current policy."""

        def policy_of(name: str) -> str:
            if name not in self._policies:
                self._policies[name] = self._destination.policy_of(name)
            return self._policies[name]

        name = table_name(measurement, self._policy, policy_of)
        if name != measurement and name not in self._tables:
            self._summary.notes.append(
                f"{names.quote(measurement)} belongs to another retention policy, so the points "
                f"of {names.quote(self._policy)} went to {names.quote(name)}."
            )
        return name

    def _table(self, name: str) -> Table:
        """Returns the table as the lines so far have left it, or a draft of it if it is new."""
        if name not in self._tables:
            table = self._destination.find_exactly(name)
            if table is None:
                columns = [Column(TIME, types.TIMESTAMP)]
                table = tables.draft(name, columns, self._destination.calendar)
            self._tables[name] = table
        return self._tables[name]


def _line_starts(text: bytes) -> Lines:
    """Returns the offset at which each line begins."""
    return np.append(0, np.flatnonzero(np.frombuffer(text, np.uint8) == ord("\n")) + 1)


def _malformed_lines(block: ParsedBlock) -> Lines:
    """Returns the block's lines that are neither part of a point, nor blank, nor comments."""
    texts = block.text.split(b"\n")
    in_points = np.concatenate([block.point_lines, block.continuation_lines])
    others = np.setdiff1d(np.arange(1, len(texts)), in_points).tolist()
    return np.array([n for n in others if texts[n - 1].strip()[:1] not in (b"", b"#")], np.int64)

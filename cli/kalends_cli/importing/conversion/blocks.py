"""Turns a block of cells into rows of the table's types, without the rows that are bad."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kalends_cli.importing.cells import ColumnCells, Lines
from kalends_cli.importing.conversion.times import TimeReader
from kalends_cli.importing.conversion.values import ValueReader
from kalends_cli.importing.inference.mapping import ColumnMapping
from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import ExampleCell
from kalends_cli.importing.keys.duplicates import IN_GAP
from kalends_cli.importing.keys.grouping import LINE
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.storing.summary import ImportSummary
from kalends_common.calendar import Calendar, Ticks
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import STRING, TIMESTAMP
from kalends_common.columnar.arrays import Mask, mask_of, numbers_of
from kalends_common.writes.rows import describe_expired_row
from kalends_frontend.ingest.values.conversion import rounding_warning


@dataclass
class _Column:
    target: ColumnMapping
    reader: TimeReader | ValueReader
    rounded: int = 0
    first_skipped_line: int | None = None

    def cells_in(self, block: Mapping[str, ColumnCells]) -> ColumnCells:
        cells = reduce(ColumnCells.joined, (block[survey.name] for survey in self.target.sources))
        return cells.as_text() if self.target.column.type == STRING else cells

    def cause(self, cells: ColumnCells, row: int) -> str:
        survey, line = self.target.survey, int(cells.lines[row])
        column = self.target.column
        if not cells.values[cells.positions[row]].is_valid:
            if column.is_required:
                return (
                    f'{survey.noun} {line}, column "{survey.name}": the value is missing, and the '
                    "table's column is NOT NULL. Fill it in."
                )
            return (
                f'{survey.noun} {line}, column "{survey.name}": the time is missing. Fill it in; '
                "if the row holds units or totals, remove it."
            )
        text = cells.text(row)
        cause = f"{survey.cite(ExampleCell(line, text))} {self.reader.problem(text)}"
        if self.target.is_new and column.type == TIMESTAMP and column.name != TIME:
            cause += f" To keep the column as text, pass --types '{column.name}=STRING'."
        return cause


class _Fault(NamedTuple):
    """Some bad rows of a block, and what to say of each by its position."""

    rows: Mask
    cause: Callable[[int], str]


class BlockConverter:
    def __init__(
        self,
        table: str,
        targets: Sequence[ColumnMapping],
        notation: Notation,
        calendar: Calendar,
        unit: str | None,
        oldest_kept: int,
    ) -> None:
        self._table, self._calendar, self._oldest_kept = table, calendar, oldest_kept
        self._columns = [
            _Column(
                target,
                TimeReader(calendar, target.survey, notation, unit)
                if target.column.type == TIMESTAMP
                else ValueReader(calendar, target.survey, notation, target.column),
            )
            for target in targets
        ]

    def convert(
        self, block: Mapping[str, ColumnCells], bad_rows: BadRows
    ) -> tuple[pa.Table, dict[str, Mask]]:
        """The good rows, and for each column of times, which of them the clocks showed twice."""
        lines = next(iter(block.values())).lines
        arrays = {LINE: pa.array(lines), IN_GAP: pa.repeat(False, len(lines))}
        repeated: dict[str, Mask] = {}
        faults: list[_Fault] = []
        for column in self._columns:
            name, cells = column.target.column.name, column.cells_in(block)
            if isinstance(column.reader, TimeReader):
                values, skipped, twice = column.reader.read(cells.values)
                repeated[name], skipped = twice[cells.positions], skipped[cells.positions]
                if column.first_skipped_line is None and skipped.any():
                    column.first_skipped_line = int(lines[skipped.argmax()])
                if name == TIME:
                    arrays[IN_GAP] = pa.array(skipped)
            else:
                values, rounded = column.reader.read(cells.values)
                column.rounded += 0 if rounded is None else int(rounded[cells.positions].sum())
            arrays[name] = values.take(cells.positions)
            is_required = not column.target.column.is_nullable
            failed = mask_of(values.is_null()) & (mask_of(cells.values.is_valid()) | is_required)
            if failed.any():
                faults.append(_Fault(failed[cells.positions], partial(column.cause, cells)))
            if name == TIME:
                times = numbers_of(arrays[TIME])
                if (
                    is_expired := (times < self._oldest_kept) & mask_of(arrays[TIME].is_valid())
                ).any():
                    faults.append(_Fault(is_expired, partial(self._expiry, column, cells, times)))
        if not faults:
            return pa.table(arrays), repeated
        bad = np.logical_or.reduce([fault.rows for fault in faults])
        bad_rows.add(lines[bad], _causes(faults, bad, lines))
        return pa.table(arrays).filter(~bad), {name: mask[~bad] for name, mask in repeated.items()}

    @property
    def local_clock(self) -> ColumnMapping | None:
        """The clock, once it has had a time without an offset."""
        for column in self._columns:
            if isinstance(column.reader, TimeReader) and column.target.column.name == TIME:
                return column.target if column.reader.has_read_local else None
        return None

    def describe(self, summary: ImportSummary) -> None:
        for column in self._columns:
            target = column.target
            sources = [survey.name for survey in target.sources]
            origin = ['from "{}"'.format('" and "'.join(sources))] * (
                sources != [target.column.name]
            )
            summary.add_column(
                self._table, target.column, target.is_new, [*origin, *column.reader.remarks]
            )
            if column.rounded:
                summary.warnings.append(rounding_warning(target.column, column.rounded))
            if column.first_skipped_line:
                summary.warnings.append(
                    f"{target.survey.noun} {column.first_skipped_line} has a time that the clocks "
                    f"of {self._calendar.zone.name} skipped, and such times move later by the "
                    "length of the gap. If the file is in another zone, give that in --tz."
                )

    def _expiry(self, column: _Column, cells: ColumnCells, times: Ticks, row: int) -> str:
        cause = describe_expired_row(
            self._table, self._calendar, int(times[row]), self._oldest_kept
        )
        return f"{column.target.survey.noun} {cells.lines[row]}: the time {cause}"


def _causes(faults: Sequence[_Fault], bad: Mask, lines: Lines) -> Iterator[tuple[int, str]]:
    for row in np.flatnonzero(bad).tolist():
        yield int(lines[row]), next(fault for fault in faults if fault.rows[row]).cause(row)

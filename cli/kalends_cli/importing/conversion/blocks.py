"""Converts a block of cells to rows of the table's types, and sets the bad rows aside."""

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
from kalends_frontend.public.values import rounding_warning


@dataclass
class _ColumnState:
    """One column's reader, and what the summary must say about the blocks read so far."""

    mapping: ColumnMapping
    reader: TimeReader | ValueReader
    rounded: int = 0
    """The number of values that lost digits."""
    first_skipped_line: int | None = None
    """The first line whose local time the clocks skipped, if any."""

    def cells_in(self, block: Mapping[str, ColumnCells]) -> ColumnCells:
        cells = reduce(ColumnCells.joined, (block[source.name] for source in self.mapping.sources))
        return cells.as_text() if self.mapping.column.type == STRING else cells

    def cause(self, cells: ColumnCells, row: int) -> str:
        """Returns the message for a row whose cell is missing or could not be read."""
        profile, column, line = self.mapping.profile, self.mapping.column, int(cells.lines[row])
        if not cells.values[cells.positions[row]].is_valid:
            place = f'{profile.noun} {line}, column "{profile.name}"'
            if column.is_required:
                return (
                    f"{place}: the value is missing, and the table's column is NOT NULL. "
                    "Fill it in."
                )
            return (
                f"{place}: the time is missing. Fill it in; "
                "if the row holds units or totals, remove it."
            )
        text = cells.text(row)
        cause = f"{profile.cite(ExampleCell(line, text))} {self.reader.problem(text)}"
        if self.mapping.is_new and column.type == TIMESTAMP and column.name != TIME:
            cause += f" To keep the column as text, pass --types '{column.name}=STRING'."
        return cause


class _Fault(NamedTuple):
    """The rows of a block that are bad for one reason."""

    rows: Mask
    cause: Callable[[int], str]
    """Returns the message for one of the rows, given its position in the block."""


class BlockConverter:
    """Converts the blocks of one file in turn, and remembers what the summary should mention."""

    def __init__(
        self,
        table: str,
        mappings: Sequence[ColumnMapping],
        notation: Notation,
        calendar: Calendar,
        unit: str | None,
        oldest_kept: int,
    ) -> None:
        """`unit` is the value of `--precision`. A row earlier than `oldest_kept` ticks is bad."""
        self._table, self._calendar, self._oldest_kept = table, calendar, oldest_kept
        self._columns: list[_ColumnState] = []
        for mapping in mappings:
            reader: TimeReader | ValueReader
            if mapping.column.type == TIMESTAMP:
                reader = TimeReader(calendar, mapping.profile, notation, unit)
            else:
                reader = ValueReader(calendar, mapping.profile, notation, mapping.column)
            self._columns.append(_ColumnState(mapping, reader))

    def convert(
        self, block: Mapping[str, ColumnCells], bad_rows: BadRows
    ) -> tuple[pa.Table, dict[str, Mask]]:
        """Returns the good rows, and for each TIMESTAMP column, which times are in a repeated hour.

        The rows have the columns `LINE` and `IN_GAP` beside the table's. Times are ticks.
        """
        lines = next(iter(block.values())).lines
        arrays = {LINE: pa.array(lines), IN_GAP: pa.repeat(False, len(lines))}
        repeated: dict[str, Mask] = {}
        faults: list[_Fault] = []
        for column in self._columns:
            name, cells = column.mapping.column.name, column.cells_in(block)
            if isinstance(column.reader, TimeReader):
                converted = column.reader.read(cells.values)
                values, skipped = converted.ticks, converted.skipped[cells.positions]
                repeated[name] = converted.repeated[cells.positions]
                if column.first_skipped_line is None and skipped.any():
                    column.first_skipped_line = int(lines[skipped.argmax()])
                if name == TIME:
                    arrays[IN_GAP] = pa.array(skipped)
            else:
                values, rounded = column.reader.read(cells.values)
                if rounded is not None:
                    column.rounded += int(rounded[cells.positions].sum())
            arrays[name] = values.take(cells.positions)
            is_required = not column.mapping.column.is_nullable
            failed = mask_of(values.is_null()) & (mask_of(cells.values.is_valid()) | is_required)
            if failed.any():
                faults.append(_Fault(failed[cells.positions], partial(column.cause, cells)))
            if name == TIME:
                times = numbers_of(arrays[TIME])
                expired = (times < self._oldest_kept) & mask_of(arrays[TIME].is_valid())
                if expired.any():
                    faults.append(_Fault(expired, partial(self._why_expired, column, cells, times)))
        if not faults:
            return pa.table(arrays), repeated
        bad = np.logical_or.reduce([fault.rows for fault in faults])
        bad_rows.add(lines[bad], _causes(faults, bad, lines))
        return pa.table(arrays).filter(~bad), {name: mask[~bad] for name, mask in repeated.items()}

    @property
    def local_time_mapping(self) -> ColumnMapping | None:
        """The `ColumnMapping` of `time`, or None until it has had a time without a UTC offset."""
        for column in self._columns:
            if isinstance(column.reader, TimeReader) and column.mapping.column.name == TIME:
                return column.mapping if column.reader.has_read_local else None
        return None

    def describe(self, summary: ImportSummary) -> None:
        """Adds each column to the summary, with warnings of rounded values and skipped times."""
        for column in self._columns:
            mapping = column.mapping
            remarks = list(column.reader.remarks)
            sources = [source.name for source in mapping.sources]
            if sources != [mapping.column.name]:
                remarks.insert(0, "from " + " and ".join(f'"{name}"' for name in sources))
            summary.add_column(self._table, mapping.column, mapping.is_new, remarks)
            if column.rounded:
                summary.warnings.append(rounding_warning(mapping.column, column.rounded))
            if column.first_skipped_line:
                summary.warnings.append(
                    f"{mapping.profile.noun} {column.first_skipped_line} has a time that the "
                    f"clocks of {self._calendar.zone.name} skipped, and such times move later by "
                    "the length of the gap. If the file is in another zone, give that in --tz."
                )

    def _why_expired(self, column: _ColumnState, cells: ColumnCells, times: Ticks, row: int) -> str:
        cause = describe_expired_row(
            self._table, self._calendar, int(times[row]), self._oldest_kept
        )
        return f"{column.mapping.profile.noun} {cells.lines[row]}: the time {cause}"


def _causes(faults: Sequence[_Fault], bad: Mask, lines: Lines) -> Iterator[tuple[int, str]]:
    """Yields each bad row's line, and the message of the first fault that the row has."""
    for row in np.flatnonzero(bad).tolist():
        fault = next(fault for fault in faults if fault.rows[row])
        yield int(lines[row]), fault.cause(row)

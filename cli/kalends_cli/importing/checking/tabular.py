"""Checks a file of named columns, CSV or Parquet, and makes its rows ready to be stored."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, SemanticError
from kalends_cli.importing.buffers import SpillFile, prefetched
from kalends_cli.importing.cells import ColumnCells
from kalends_cli.importing.conversion.blocks import BlockConverter
from kalends_cli.importing.inference.mapping import ColumnMapping, map_columns
from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import ColumnProfile, LongDecimals
from kalends_cli.importing.inference.time_column import check_zone
from kalends_cli.importing.keys import grouping
from kalends_cli.importing.keys.duplicates import DuplicateFinder, KeyConflict
from kalends_cli.importing.keys.grouping import LINE
from kalends_cli.importing.keys.repeated_hour import RepeatedHourResolver
from kalends_cli.importing.options import ImportOptions
from kalends_cli.importing.reading.bad_rows import BadRows
from kalends_cli.importing.storing.destination import Destination, OverlapCheck
from kalends_cli.importing.storing.summary import ImportSummary
from kalends_cli.importing.storing.writer import CheckedFile, TableRows
from kalends_cli.terminal import display
from kalends_common.calendar import Calendar
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import Type
from kalends_common.limits import Limits
from kalends_frontend.ingest.schema import constraints, declared_keys
from kalends_frontend.ingest.values.numbers import null_unless

_EXACT = "\0exact "
"""In the stash, it begins the name of the column that holds another's `ColumnCells.exact`."""


class TabularFile(Protocol):
    noun: str
    """What a place in the file is called: `Line` or `Row`."""
    columns: Mapping[str, Type | None]
    """Their types, if the file has types."""
    delimiter: str | None
    is_own: bool
    """Whether it is CSV that Kalends wrote."""
    size: int
    """In the unit of its progress."""

    def blocks(
        self, bad_rows: BadRows, on_progress: Callable[[int], None]
    ) -> Iterator[list[ColumnCells]]: ...


class TabularCheck:
    def __init__(
        self, sheet: TabularFile, wishes: ImportOptions, bad_rows: BadRows, scratch: Path
    ) -> None:
        self._sheet, self._wishes, self._bad_rows, self._scratch = sheet, wishes, bad_rows, scratch
        self._surveys = [
            ColumnProfile(name, sheet.noun, type_, LongDecimals() if sheet.is_own else None)
            for name, type_ in sheet.columns.items()
        ]
        self._notation = Notation(self._surveys, wishes, sheet.delimiter, datetime.now(UTC).date())
        self._summary = ImportSummary()
        what = "The number of columns in the file"
        Limits().check("max_columns", len(sheet.columns), what, "Split the file")
        for name in sheet.columns:
            names.check(name, Limits())

    def check(self, destination: Destination, name: str, table: Table | None) -> CheckedFile:
        """For the table `name`, which is `table` if it exists."""
        for survey in self._surveys:
            if table and (found := names.match(survey.name, table.by_name)):
                survey.is_text = table.by_name[found].type == types.STRING
        cells = self._survey()
        if not cells.rows:
            if self._bad_rows.causes:
                return CheckedFile(iter(()), self._summary)
            raise DataError("The file has no row below its header. Give it some.")
        targets = map_columns(
            self._surveys, self._wishes, self._notation, table.by_name if table else None
        )
        tags = [target.column.name for target in targets if target.column.is_tag]
        if table:
            _check_columns(targets, table)
        self._remark_on_columns(targets, tags, table)
        calendar = destination.calendar
        conversion = BlockConverter(
            name,
            targets,
            self._notation,
            calendar,
            self._wishes.precision,
            destination.oldest_kept(name),
        )
        clock = [TIME] if table is None or table.has_time else []
        ids = [target.column.name for target in targets if target.column.is_key]
        self._summary.is_repeatable = table is None or table.is_keyed
        key = [*tags, *clock, *ids] if self._summary.is_repeatable else []
        overlap = OverlapCheck(destination, append=self._wishes.append)
        repeats = DuplicateFinder(
            self._scratch,
            key,
            cells.rows,
            last_wins=self._wishes.on_duplicate == "last",
        )
        stash = SpillFile(self._scratch)
        for rows, series in prefetched(self._converted(cells, conversion, tags, calendar)):
            stash.add(rows)
            if key:
                repeats.add(grouping.hashes(rows, key[len(tags) :], series))
            elif table and clock:
                overlap.add(table, rows[TIME].to_numpy())
        with display.waiting("Comparing keys"):
            overlap.check()
            if conflict := repeats.find(stash):
                raise self._refusal(conflict, key, calendar)
        conversion.describe(self._summary)
        self._summary.rows, self._summary.repeats = stash.rows, len(repeats.replaced)
        kept = map(repeats.without_replaced, stash)
        pieces = (TableRows(name, _as_stored(rows, targets, calendar), tags) for rows in kept)
        return CheckedFile(pieces, self._summary)

    def _survey(self) -> SpillFile:
        """The one reading of the file. Its cells are kept for when the survey is complete."""
        stash, nulls = SpillFile(self._scratch), pa.array(self._wishes.null, pa.string())
        with display.progress("Reading", self._sheet.size) as on_progress:
            for block in prefetched(self._sheet.blocks(self._bad_rows, on_progress)):
                block = [_without(nulls, cells) for cells in block]
                for survey, cells in zip(self._surveys, block, strict=True):
                    survey.add(cells)
                stash.add(_packed(dict(zip(self._sheet.columns, block, strict=True))))
        return stash

    def _converted(
        self, cells: SpillFile, conversion: BlockConverter, tags: Sequence[str], calendar: Calendar
    ) -> Iterator[tuple[pa.Table, grouping.Hashes]]:
        """Blocks of rows, and the hashes of their tags."""
        hour = RepeatedHourResolver(
            self._scratch, calendar, tags, self._wishes.ambiguous, self._sheet.noun
        )
        done = 0
        with display.progress("Checking", cells.rows) as on_progress:
            for table in cells.drain():
                block = _unpacked(table, self._sheet.columns)
                rows, repeated = conversion.convert(block, self._bad_rows)
                if not self._wishes.has_zone and (clock := conversion.local_clock):
                    check_zone(clock.sources, self._surveys, calendar.zone)
                series = grouping.hashes(rows, tags)
                held = hour.hold(rows, series, repeated)
                yield (rows.filter(~held), series[~held]) if held.any() else (rows, series)
                on_progress(done := done + len(table))
            yield from ((rows, grouping.hashes(rows, tags)) for rows in hour.release())
        for count, means in ((hour.by_order, "their order"), (hour.by_choice, "--ambiguous")):
            if count:
                self._summary.notes.append(
                    f"Times in a repeated hour placed by {means}: {count:,}."
                )

    def _refusal(self, conflict: KeyConflict, key: Sequence[str], calendar: Calendar) -> DataError:
        noun = self._sheet.noun
        both = f"{noun} {conflict.earlier_line} and {noun.lower()} {conflict.later_line}"
        if conflict.is_by_gap:
            return DataError(
                f"{both} land on one key: one has a time that the clocks of {calendar.zone.name} "
                "skipped, which moves later by the length of the gap. If the file is in another "
                "zone, or ignores daylight saving, say so with --tz, as in --tz +01:00."
            )
        return DataError(
            f"{both} have the same key ({', '.join(key)}) and different values, so one would "
            "replace the other. Name the columns that tell them apart in --tags, or keep the "
            "later row with --on-duplicate last."
        )

    def _remark_on_columns(
        self, targets: Sequence[ColumnMapping], tags: Sequence[str], table: Table | None
    ) -> None:
        used = {survey for target in targets for survey in target.sources}
        self._summary.notes += [
            f'The column "{survey.name}" is empty, and was left out.'
            for survey in self._surveys
            if survey not in used
        ]
        self._summary.warnings += [target.warning for target in targets if target.warning]
        if table is None and self._wishes.tags is None and len(tags) > 1:
            self._summary.warnings.append(
                f"The tags are {', '.join(tags)}. A correction replaces a row only if it repeats "
                "them all; to choose fewer, drop the table and import with --tags."
            )
        optional = [tag.name for tag in table.tags if not tag.has_default] if table else []
        if missing := [tag for tag in optional if tag not in tags]:
            self._summary.warnings.append(
                f"The file lacks the table's tags {', '.join(missing)}; they are NULL."
            )


def _check_columns(targets: Sequence[ColumnMapping], table: Table) -> None:
    given = {target.column.name for target in targets}
    for column in table.columns:
        if column.is_required and not column.has_default and column.name not in given:
            raise DataError(f"The file leaves out {constraints.requirement(column, table)}")
    for target in targets:
        if target.is_new and target.column.is_tag and (why := declared_keys.why_no_new_tag(table)):
            raise SemanticError(f"{names.quote(target.column.name)} {why}")


def _packed(block: Mapping[str, ColumnCells]) -> pa.Table:
    arrays = {LINE: next(iter(block.values())).lines}
    for name, cells in block.items():
        arrays[name] = cells.encoded()
        if cells.exact is not None:
            arrays[_EXACT + name] = cells._replace(values=cells.exact).encoded()
    return pa.table(arrays)


def _unpacked(table: pa.Table, columns: Iterable[str]) -> dict[str, ColumnCells]:
    lines, packed = table[LINE].to_numpy(), set(table.column_names)
    block = {name: ColumnCells.of(table[name].chunk(0), lines) for name in columns}
    for name, cells in block.items():
        if _EXACT + name in packed:
            block[name] = cells._replace(exact=table[_EXACT + name].chunk(0).dictionary)
    return block


def _without(nulls: pa.StringArray, cells: ColumnCells) -> ColumnCells:
    if not len(nulls) or cells.values.type != pa.string():
        return cells
    return cells._replace(
        values=null_unless(cells.values, pc.invert(pc.is_in(cells.values, nulls)))
    )


def _as_stored(rows: pa.Table, targets: Sequence[ColumnMapping], calendar: Calendar) -> pa.Table:
    instants = pa.timestamp(calendar.precision.value, "UTC")
    return pa.table(
        {
            column.name: rows[column.name].cast(instants)
            if column.type == types.TIMESTAMP
            else rows[column.name]
            for column in (target.column for target in targets)
        }
    )

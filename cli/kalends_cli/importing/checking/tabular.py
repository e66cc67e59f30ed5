"""Checks a file of named columns, CSV or Parquet, and makes its rows ready to be stored.

The file is read once, to profile its columns, and its cells are spilled to disk meanwhile. A second
pass, over the spilled cells, converts them and spills the rows.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Protocol

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError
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
from kalends_cli.importing.storing.writer import CheckedFile, PendingWrite, for_writing
from kalends_cli.terminal import display
from kalends_common.calendar import Calendar
from kalends_common.catalog import names, types
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import Type
from kalends_common.columnar.arrays import null_unless
from kalends_common.limits import Limits
from kalends_frontend.public import tables

_EXACT = "\0exact "
"""The name of the spilled column that holds a column's `ColumnCells.exact` begins with this."""


class TabularFile(Protocol):
    """A file of named columns that can be read as blocks of cells."""

    noun: str
    """What a message calls a place in the file: `Line` or `Row`."""
    columns: Mapping[str, Type | None]
    """Each column's type by its name, or None where the file does not say."""
    delimiter: str | None
    is_kalends_csv: bool
    """Whether the file is CSV that Kalends wrote."""
    size: int
    """The size of the file, in the unit in which `blocks` reports its progress."""

    def blocks(
        self, bad_rows: BadRows, on_progress: Callable[[int], None]
    ) -> Iterator[list[ColumnCells]]:
        """Yields the cells of each block of rows, in the order of `columns`."""


class TabularCheck:
    """The check of one CSV or Parquet file, from its header to rows that are ready to store."""

    def __init__(
        self, file: TabularFile, options: ImportOptions, bad_rows: BadRows, scratch: Path
    ) -> None:
        self._file, self._options, self._bad_rows, self._scratch = file, options, bad_rows, scratch
        self._profiles = [
            ColumnProfile(name, file.noun, type_, LongDecimals() if file.is_kalends_csv else None)
            for name, type_ in file.columns.items()
        ]
        self._notation = Notation(self._profiles, options, file.delimiter, datetime.now(UTC).date())
        self._summary = ImportSummary()
        what = "The number of columns in the file"
        Limits().check("max_columns", len(file.columns), what, "Split the file")
        for name in file.columns:
            names.check(name, Limits())

    def check(self, destination: Destination, name: str, table: Table | None) -> CheckedFile:
        """Checks the file for the table `name`. `table` is its definition, or None if it is new."""
        cells = self._profile_columns(table)
        if not cells.rows:
            if self._bad_rows.causes:
                return CheckedFile(iter(()), self._summary)
            raise DataError("The file has no row below its header. Give it some.")
        existing = table.by_name if table else None
        mappings = map_columns(self._profiles, self._options, self._notation, existing)
        columns = [mapping.column for mapping in mappings]
        tags = [column.name for column in columns if column.is_tag]
        if table:
            tables.check_file_columns(table, columns)
        self._remark_on_columns(mappings, tags, table)

        calendar, unit = destination.calendar, self._options.precision
        oldest_kept = destination.oldest_kept(name)
        converter = BlockConverter(name, mappings, self._notation, calendar, unit, oldest_kept)
        rest_of_key = [column.name for column in columns if column.is_key]
        if table is None or table.has_time:
            rest_of_key.insert(0, TIME)
        self._summary.is_repeatable = table is None or table.is_keyed
        key = [*tags, *rest_of_key] if self._summary.is_repeatable else []
        last_wins = self._options.on_duplicate == "last"
        duplicates = DuplicateFinder(self._scratch, key, cells.rows, last_wins=last_wins)
        overlap = OverlapCheck(destination, append=self._options.append)

        converted = SpillFile(self._scratch)
        for rows, series in prefetched(self._convert(cells, converter, tags, calendar)):
            converted.add(rows)
            if key:
                duplicates.add(grouping.hashes(rows, rest_of_key, series))
            elif table and table.has_time:
                overlap.add(table, rows[TIME].to_numpy())
        with display.waiting("Comparing keys"):
            overlap.check()
            if conflict := duplicates.find(converted):
                raise self._conflict_error(conflict, key, calendar)

        converter.describe(self._summary)
        self._summary.rows, self._summary.duplicates = converted.rows, len(duplicates.replaced)
        kept = map(duplicates.without_replaced, converted)
        writes = (PendingWrite(name, for_writing(rows, columns, calendar), tags) for rows in kept)
        return CheckedFile(writes, self._summary)

    def _profile_columns(self, table: Table | None) -> SpillFile:
        """Reads the whole file into the profiles, and returns its cells for the second pass."""
        for profile in self._profiles:
            if table and (found := names.match(profile.name, table.by_name)):
                profile.is_text = table.by_name[found].type == types.STRING
        spilled, nulls = SpillFile(self._scratch), pa.array(self._options.null, pa.string())
        with display.progress("Reading", self._file.size) as on_progress:
            for block in prefetched(self._file.blocks(self._bad_rows, on_progress)):
                block = [_with_nulls(cells, nulls) for cells in block]
                for profile, cells in zip(self._profiles, block, strict=True):
                    profile.add(cells)
                spilled.add(_packed(dict(zip(self._file.columns, block, strict=True))))
        return spilled

    def _convert(
        self, cells: SpillFile, converter: BlockConverter, tags: Sequence[str], calendar: Calendar
    ) -> Iterator[tuple[pa.Table, grouping.Hashes]]:
        """Yields blocks of good rows, each with a hash of every row's tags.

        The rows whose local time the clocks showed twice come after all the others.
        """
        choice = self._options.ambiguous
        resolver = RepeatedHourResolver(self._scratch, calendar, tags, choice, self._file.noun)
        done = 0
        with display.progress("Checking", cells.rows) as on_progress:
            for packed in cells.drain():
                block = _unpacked(packed, self._file.columns)
                rows, repeated = converter.convert(block, self._bad_rows)
                local_time = converter.local_time_mapping
                if local_time and not self._options.has_zone:
                    check_zone(local_time.sources, self._profiles, calendar.zone)
                series = grouping.hashes(rows, tags)
                held = resolver.hold(rows, series, repeated)
                if held.any():
                    rows, series = rows.filter(~held), series[~held]
                yield rows, series
                done += len(packed)
                on_progress(done)
            for rows in resolver.release():
                yield rows, grouping.hashes(rows, tags)
        for means, count in (
            ("their order", resolver.placed_by_order),
            ("--ambiguous", resolver.placed_by_choice),
        ):
            if count:
                self._summary.notes.append(
                    f"Times in a repeated hour placed by {means}: {count:,}."
                )

    def _conflict_error(
        self, conflict: KeyConflict, key: Sequence[str], calendar: Calendar
    ) -> DataError:
        noun = self._file.noun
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
        self, mappings: Sequence[ColumnMapping], tags: Sequence[str], table: Table | None
    ) -> None:
        """Tells the summary of columns that were left out, and of tags that may be unintended."""
        used = {profile for mapping in mappings for profile in mapping.sources}
        self._summary.notes += [
            f'The column "{profile.name}" is empty, and was left out.'
            for profile in self._profiles
            if profile not in used
        ]
        self._summary.warnings += [mapping.warning for mapping in mappings if mapping.warning]
        if table is None and self._options.tags is None and len(tags) > 1:
            self._summary.warnings.append(
                f"The tags are {', '.join(tags)}. A correction replaces a row only if it repeats "
                "them all; to choose fewer, drop the table and import with --tags."
            )
        optional = [tag.name for tag in table.tags if not tag.has_default] if table else []
        if missing := [tag for tag in optional if tag not in tags]:
            self._summary.warnings.append(
                f"The file lacks the table's tags {', '.join(missing)}; they are NULL."
            )


def _packed(block: Mapping[str, ColumnCells]) -> pa.Table:
    """Returns a block of cells as one table that can be spilled. `_unpacked` is the inverse."""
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


def _with_nulls(cells: ColumnCells, nulls: pa.StringArray) -> ColumnCells:
    """Empties the cells whose text is one of `nulls`."""
    if not len(nulls) or cells.values.type != pa.string():
        return cells
    return cells._replace(
        values=null_unless(cells.values, pc.invert(pc.is_in(cells.values, nulls)))
    )

"""Checks one table's lines against its columns, and finds the columns that they add.

The outcome is that of taking the lines one at a time: a column gets its spelling and type from the
first good line that has it, and a bad line leaves no trace. The work is done by column.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.calendar import MIN_TICKS, Calendar, Ticks
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import BIGINT, STRING, Type
from kalends_common.columnar.arrays import (
    Mask,
    Positions,
    nulls_in,
    numbers_of,
    offsets_of,
    wrapped,
)
from kalends_common.columnar.grouping import number_distinct
from kalends_common.kernels.lines import TAGGED
from kalends_common.limits import Limits
from kalends_common.writes.rows import Rows, describe_expired_row
from kalends_frontend.ingest.lines import field_types
from kalends_frontend.ingest.lines.points import (
    FIELD_TYPES,
    MAX_REPORTED_LINES,
    Points,
    RefusedLines,
    Values,
)
from kalends_frontend.ingest.schema import constraints, declared_keys
from kalends_frontend.ingest.values.conversion import (
    abbreviated,
    convert,
    misfit_message,
    refuse_rounded,
    rounding_warning,
    to_ticks,
)

_TWICE = "names a column that the line gives twice. Give it once."


@dataclass(frozen=True)
class TimeContext:
    """What is needed to read the times in one request's lines."""

    calendar: Calendar
    unit_ns: int | None
    """The nanoseconds in a unit of the lines' times, or None to guess each from its size."""
    arrival_ns: int
    """When the request arrived, which is the time of a line that gives none."""


@dataclass(eq=False)
class _ValueSource:
    """The values that lines give under one name and of one type."""

    name: str
    kind: int
    is_tag: bool
    values: pa.Array
    raw: Values
    """The values as they were parsed, for exact conversions and for error messages."""
    rounded: Mask | None = None
    has_repeats: bool = False

    @property
    def positions(self) -> Positions:
        """The series that have the tag, or the rows that have the field, in ascending order."""
        return self.raw.positions

    @property
    def type(self) -> Type:
        return FIELD_TYPES[self.kind]

    def is_whole(self, size: int) -> bool:
        """Returns whether there is exactly one value for each of `size` positions."""
        return len(self.positions) == size and not self.has_repeats


class _NextUse(NamedTuple):
    """The next good row in which one `_ValueSource` names a column that the table lacks.

    A heap of these visits such rows in order.
    """

    row: int
    source: int
    """The index of the `_ValueSource` in the list of those that name no existing column."""
    place: int
    """The index of `row` among the good rows that have a value in that `_ValueSource`."""


class LineBinding:
    """One table's lines, checked against its columns. The constructor runs all the checks.

    The table need not be created yet. Bad lines are added to `refusals`, and new columns are listed
    in `added`. A *row* here is a position in `points`.
    """

    def __init__(
        self,
        points: Points,
        table: Table,
        time_context: TimeContext,
        limits: Limits,
        refusals: RefusedLines,
        oldest_kept: int = MIN_TICKS,
    ) -> None:
        self._points, self._table, self._limits, self._refusals = points, table, limits, refusals
        self._calendar = time_context.calendar
        self._now = time_context.calendar.from_nanos(time_context.arrival_ns)
        self._good = np.ones(len(points.lines), np.bool_)
        self._sources: dict[Column, list[_ValueSource]] = defaultdict(list)
        self._taken: dict[Column, Mask] = {}
        """Which series or rows already have a value, for a column with several `_ValueSource`s.

        It catches a line that gives the column twice, as `v=1,v=2i` does.
        """
        self.added: list[Column] = []

        self._time = self._read_times(time_context)
        if oldest_kept > MIN_TICKS:
            self._refuse_expired(oldest_kept)
        if not table.id:
            self._check_new_name(table.name, lambda: np.flatnonzero(self._good))
        unknown: list[_ValueSource] = []
        for source in (*self._read_tags(), *self._read_fields()):
            self._check(source)
            if (column := table.by_name.get(source.name)) is None:
                self._check_new_name(source.name, partial(self._rows_at, source, slice(None)))
                if source.is_tag and (cause := declared_keys.why_no_new_tag(table)):
                    self._refuse_all(source, cause)
                unknown.append(source)
            else:
                self._attach(source, column)
        self._check_required()
        self._add_columns(unknown)

    @property
    def good_lines(self) -> Positions:
        """The numbers of the lines that were not refused."""
        return self._points.lines[self._good]

    def rows(self) -> Rows:
        """Returns the rows of the good lines, with defaults applied.

        Each distinct set of tag values is listed as one series, however the lines spelled it.
        """
        tags: dict[str, pa.Array] = {}
        fields: dict[str, pa.Array] = {}
        for column, sources in self._sources.items():
            arrays = tags if column.is_tag else fields
            arrays[column.name] = _spread(sources, self._size(column))
        defaults = constraints.DefaultFiller(self._table, self._now)
        for column in self._table.columns:
            if column.has_default and column.name != TIME:
                defaults.fill(tags if column.is_tag else fields, column, self._size(column))
        series = self._points.series if tags else np.zeros(len(self._good), np.int32)
        if self._may_repeat_series(tags):
            tags, series = _distinct(tags, series)
        rows = Rows(tags, series, self._time, fields, defaults.deferred)
        return rows if self._good.all() else rows.take(np.flatnonzero(self._good))

    def warnings(self) -> list[str]:
        """Returns a warning for each column in which a good line's value was rounded."""
        counts = {
            column: sum(
                int(self._good[self._rows_at(source, source.rounded)].sum())
                for source in sources
                if source.rounded is not None
            )
            for column, sources in self._sources.items()
        }
        return [rounding_warning(column, count) for column, count in counts.items() if count]

    def _may_repeat_series(self, tags: dict[str, pa.Array]) -> bool:
        """Returns whether series that the lines spell differently may have the same `tags`.

        They may if they order their tags differently, or differ only in a key column, or spell one
        number or time in two ways.
        """
        return (
            not self._points.are_alike
            or not self._points.tags.keys() <= tags.keys()
            or any(values.type != pa.string() for values in tags.values())
        )

    def _read_times(self, time_context: TimeContext) -> Ticks:
        """Returns each row's time in ticks, and refuses the lines whose time is bad."""
        raw, precision, size = self._points.times, self._calendar.precision, len(self._good)
        rows = raw.positions
        if not self._table.has_time:
            cause = f"{names.quote(self._table.name)} has no time. Leave the line's time out."
            self._refuse(rows, lambda _: cause)
            return np.zeros(size, np.int64)
        counts = field_types.read(raw, BIGINT)
        time, too_fine, too_far = to_ticks(numbers_of(counts), time_context.unit_ns, precision)
        if len(rows) < size:
            default = constraints.default_of(self._table.by_name[TIME], self._now).as_py()
            given, time = time, np.full(size, self._now if default is None else default)
            time[rows] = given

        def refuse(bad: Positions, cause: str) -> None:
            def cause_on(row: int) -> str:
                text = raw.texts[rows.searchsorted(row)].as_py()
                return f"the time {abbreviated(text)} {cause}"

            self._refuse(bad, cause_on)

        refuse(rows[nulls_in(counts)], "is not a 64-bit whole number. Count units since 1970.")
        refuse(rows[too_far], "is out of range. Check the request's precision.")
        refuse(rows[too_fine], f"is finer than the database keeps. Round it to {precision.value}.")
        return time

    def _refuse_expired(self, oldest_kept: int) -> None:
        def cause(row: int) -> str:
            time = int(self._time[row])
            reason = describe_expired_row(self._table.name, self._calendar, time, oldest_kept)
            return f"the time {reason}"

        self._refuse(np.flatnonzero(self._time < oldest_kept), cause)

    def _read_tags(self) -> Iterator[_ValueSource]:
        for name, raw in sorted(self._points.tags.items()):
            yield _ValueSource(name, TAGGED, True, raw.texts.view(pa.string()), raw)

    def _read_fields(self) -> Iterator[_ValueSource]:
        for (name, kind), raw in sorted(self._points.fields.items()):
            yield _ValueSource(name, kind, False, field_types.read(raw, FIELD_TYPES[kind]), raw)

    def _check(self, source: _ValueSource) -> None:
        """Refuses the lines whose values would be bad in any table.

        Those are values that are unreadable, too long, given twice on a line, or named `time`.
        """
        unreadable = partial(field_types.why_unreadable, kind=source.kind)
        self._refuse_values(source, nulls_in(source.values), unreadable)
        if source.name.casefold() == TIME:
            self._refuse_all(source, "has the name of the table's clock. Rename it.")
        if not source.raw.is_dense:
            repeats = (source.positions[1:] == source.positions[:-1]).nonzero()[0]
            source.has_repeats = bool(len(repeats))
            self._refuse_values(source, repeats, lambda _: _TWICE)
        if source.type == STRING and source.raw.texts.nbytes > self._limits.max_string_bytes:
            too_long = np.diff(offsets_of(source.raw.texts)) > self._limits.max_string_bytes
            cause = self._limits.refusal("max_string_bytes", "has a length that", "Shorten it")
            self._refuse_values(source, np.flatnonzero(too_long), lambda _: cause.message)

    def _check_new_name(self, name: str, rows: Callable[[], Positions]) -> None:
        """Refuses lines if `name`, of a new table or column, is past `max_name_bytes`.

        `rows` is called only then, and returns the rows that use the name.
        """
        if len(name.encode()) > self._limits.max_name_bytes:
            what = f"the length of the name {abbreviated(name)}"
            cause = self._limits.refusal("max_name_bytes", what, "Shorten it")
            self._refuse(rows(), lambda _: cause.message)

    def _attach(self, source: _ValueSource, column: Column) -> None:
        """Converts the values to the column's type, and refuses the lines whose values do
        not fit.
        """
        name = names.quote(column.name)
        if source.is_tag and column.is_key:
            source = self._by_row(source)
        if source.is_tag != column.is_tag:
            role, place = ("tag", "before") if column.is_tag else ("field", "after")
            self._refuse_all(source, f"names the {role} {name}. Give it {place} the first space.")
            return
        if source.kind == TAGGED:
            converted = convert(source.values, column.type, self._calendar)
        else:
            converted = field_types.for_column(
                source.values, source.raw, source.type, column.type, self._calendar
            )
        source.values, source.rounded = refuse_rounded(column, converted)
        self._refuse_values(
            source, nulls_in(source.values), lambda _: misfit_message(column, self._calendar)
        )
        if earlier := self._sources[column]:
            if column not in self._taken:
                self._taken[column] = np.zeros(self._size(column), np.bool_)
            self._taken[column][earlier[-1].positions] = True
            repeats = np.flatnonzero(self._taken[column][source.positions])
            self._refuse_values(source, repeats, lambda _: _TWICE)
        earlier.append(source)

    def _by_row(self, tag: _ValueSource) -> _ValueSource:
        """Returns a tag's values with one for each row, in place of one for each series.

        This is for a key column that the lines write as a tag, since it is stored row by row.
        """
        places = np.full(self._points.series_count, -1)
        places[tag.positions] = np.arange(len(tag.positions))
        places = places[self._points.series]
        rows = np.flatnonzero(places >= 0)
        values = tag.values.take(places[rows])
        raw = Values(rows, partial(values.view, pa.binary()))
        return _ValueSource(tag.name, tag.kind, False, values, raw)

    def _check_required(self) -> None:
        """Refuses the lines that leave out a column which is NOT NULL and has no default."""
        for column in self._table.columns:
            if column.is_required and not column.has_default:
                is_given = np.zeros(self._size(column), np.bool_)
                for source in self._sources.get(column, ()):
                    is_given[source.positions] = True
                if not is_given.all():
                    is_given = is_given[self._points.series] if column.is_tag else is_given
                    self._refuse_without(column, np.flatnonzero(~is_given))

    def _refuse_without(self, column: Column, rows: Positions) -> None:
        self._refuse(
            rows, lambda _: f"it leaves out {constraints.requirement(column, self._table)}"
        )

    def _add_columns(self, unknown: Sequence[_ValueSource]) -> None:
        """Appends to `added` the columns that the sources in `unknown` name and the table lacks.

        Each takes its type from the first good line that has it. A line that would take the table
        past `max_columns` is refused.
        """
        by_name: dict[str, list[_ValueSource]] = defaultdict(list)
        for source in unknown:
            by_name[source.name].append(source)
        rows = [self._rows_at(source, slice(None)) for source in unknown]
        rows = [own[self._good[own]] for own in rows]
        upcoming = [_NextUse(int(own[0]), number, 0) for number, own in enumerate(rows) if len(own)]
        heapq.heapify(upcoming)
        while upcoming and self._room() > 0:
            row, on_line = upcoming[0].row, []
            while upcoming and upcoming[0].row == row:
                _, number, index = heapq.heappop(upcoming)
                if unknown[number].name in by_name:
                    on_line.append(unknown[number])
                    if index + 1 < len(rows[number]):
                        next_row = int(rows[number][index + 1])
                        heapq.heappush(upcoming, _NextUse(next_row, number, index + 1))
            if not (self._good[row] and self._are_distinct(on_line, row)):
                continue
            if len(on_line) > self._room():
                self._refuse_as_too_wide(np.array([row]))
                continue
            for source in on_line:
                self.added.append(Column(source.name, source.type, source.is_tag))
                for alike in by_name.pop(source.name):
                    self._attach(alike, self.added[-1])
        for source, own in zip(unknown, rows, strict=True):
            if source.name in by_name:
                self._refuse_as_too_wide(own)

    def _room(self) -> int:
        """Returns how many more columns the table can take."""
        return self._limits.max_columns - len(self._table.columns) - len(self.added)

    def _refuse_as_too_wide(self, rows: Positions) -> None:
        what = f"with it, the number of columns in {abbreviated(self._table.name)}"
        cause = self._limits.refusal("max_columns", what, "Split the table")
        self._refuse(rows, lambda _: cause.message)

    def _are_distinct(self, sources: Sequence[_ValueSource], row: int) -> bool:
        counts = Counter(source.name for source in sources)
        if repeated := [name for name, count in counts.items() if count > 1]:
            self._refuse(np.array([row]), lambda _: f"{abbreviated(repeated[0])} {_TWICE}")
        return not repeated

    def _size(self, column: Column) -> int:
        """Returns how many values the column has: one for each series if it is a tag, else for each
        row.
        """
        return self._points.series_count if column.is_tag else len(self._good)

    def _rows_at(self, source: _ValueSource, which: Positions | Mask | slice) -> Positions:
        """Returns the distinct rows that have the values selected by `which`."""
        positions = source.positions[which]
        if source.is_tag:
            return np.flatnonzero(np.isin(self._points.series, positions, kind="table"))
        return positions[np.diff(positions, prepend=-1) > 0]

    def _refuse_all(self, source: _ValueSource, cause: str) -> None:
        self._refuse_values(source, np.arange(len(source.positions)), lambda _: cause)

    def _refuse_values(
        self, source: _ValueSource, which: Positions, cause: Callable[[bytes], str]
    ) -> None:
        if not len(which):
            return
        positions = source.positions[which]

        def cause_on(row: int) -> str:
            position = self._points.series[row] if source.is_tag else row
            text = source.raw.texts[which[np.searchsorted(positions, position)]].as_py()
            value = field_types.as_written(text, source.kind)
            return f"{abbreviated(source.name, quoted=False)}={value} {cause(text)}"

        self._refuse(self._rows_at(source, which), cause_on)

    def _refuse(self, rows: Positions, cause: Callable[[int], str]) -> None:
        """Marks these rows as bad, and counts those that were good in the request's refusals.

        `cause` takes a row and returns its error text. It is called only for the few that are
        reported.
        """
        if len(rows) and len(rows := rows[self._good[rows]]):
            self._good[rows] = False
            lines, first = self._points.lines, rows[:MAX_REPORTED_LINES].tolist()
            self._refusals.add(len(rows), [(int(lines[row]), cause(row)) for row in first])


def _distinct(
    tags: dict[str, pa.Array], series: NDArray[np.int32]
) -> tuple[dict[str, pa.Array], NDArray[np.int32]]:
    """Merges series that were only spelled differently, as with their tags in another order.

    `tags` has each tag's value for each series, and `series` has each row's series. Returns both as
    they are after the merge.
    """
    if not tags:
        return tags, series
    columns = list(tags.values())
    numbers, examples = number_distinct(columns, len(columns[0]))
    if len(examples) == len(numbers):
        return tags, series
    joined = {name: values.take(examples) for name, values in tags.items()}
    return joined, numbers[series]


def _spread(sources: Sequence[_ValueSource], size: int) -> pa.Array:
    """Returns one value for each of `size` positions, which is NULL where no source has one."""
    if len(sources) == 1 and sources[0].is_whole(size):
        return sources[0].values
    positions = np.concatenate([source.positions for source in sources])
    indices = np.full(size, len(positions))
    indices[positions] = np.arange(len(positions))
    values = [source.values for source in sources]
    return pa.concat_arrays([*values, pa.nulls(1, values[0].type)]).take(wrapped(indices))

# cython: initializedcheck=False
"""Cuts line protocol into columns, in one pass over its bytes.

    measurement,tag=value,tag=value field=1.5,field="text" 1700000000000000000
    └──────── series key ─────────┘ └────── fields ──────┘ └───── time ──────┘

In a name or a tag's value, a backslash escapes a following space, comma or equals sign, and is
otherwise itself. In a quoted string it escapes a quote or a backslash, and a newline is text. So a
name has only one spelling, and names and series keys are compared as they are spelled.

Each tag, field and time becomes a *cell* of a *column*. A series key is read only until a good line
has it. A bad line's cells are taken back, and the line is noted as a *fault*.

The body is read only by a checked index, or through `_address`, which checks a whole span. The
plain twin is tests/frontend/ingest/plain_lines.py.
"""

from typing import Any, NamedTuple

import cython
import numpy as np
from cython.cimports.buffers import Bytes, MutableBytes, MutableInt32s, MutableInt64s
from cython.cimports.kalends_common.kernels.series import KeyNumbering
from cython.cimports.libc.stdint import INT32_MAX, INT64_MAX, int32_t, int64_t, uint8_t, uint64_t
from cython.cimports.libc.stdlib import free, realloc
from cython.cimports.libc.string import memchr, memcmp, memcpy, memset

MAX_BODY_BYTES = INT32_MAX - 1

FLOAT, TRUTH, SIGNED, UNSIGNED, QUOTED, TAGGED, TIME = range(7)
"""The kinds of column: `1.5`, `true`, `1i`, `1u`, `"text"`, a tag, and the lines' times."""

# The same, for code that runs without the GIL.
_FLOAT = cython.declare(int32_t, FLOAT)
_TRUTH = cython.declare(int32_t, TRUTH)
_SIGNED = cython.declare(int32_t, SIGNED)
_UNSIGNED = cython.declare(int32_t, UNSIGNED)
_QUOTED = cython.declare(int32_t, QUOTED)
_TAGGED = cython.declare(int32_t, TAGGED)
_TIME = cython.declare(int32_t, TIME)

_POWERS_OF_TEN = cython.declare(cython.double[20])  # type: ignore[misc, valid-type]
_POWERS_OF_TEN = [float(10**exponent) for exponent in range(20)]


class Measurement(NamedTuple):
    """The good lines of one measurement."""

    number: int
    spelled_name: bytes
    lines: np.ndarray
    """Each line's number, from 1, as int64."""
    series: np.ndarray
    """Each line's series, as int32. A measurement's series are numbered from 0 as they come."""
    series_count: int
    column_count: int
    """How many tags and fields the lines have. A field counts once for each kind."""
    has_ordered_tags: bool
    """If this is true, no two series give two tags in opposite orders."""


class Column(NamedTuple):
    """The values of one kind that a measurement's good lines give under one name."""

    number: int
    measurement: int
    spelled_name: bytes
    kind: int
    is_dense: bool
    """Whether its cells are at the positions 0, 1, 2 and so on, with no gap and no repeat."""
    size: int
    numbers: np.ndarray | None
    """Each value's 64 bits as int64, if all are plain numbers that one operation gives exactly."""
    is_short: bool
    """If this is true and there are `numbers`, none was written in over 15 characters."""


class Fault(NamedTuple):
    """Why a line is bad."""

    line: int
    cause: str
    text: bytes
    """The part of the line that is wrong."""


# A span of the body is from `start` up to `end`, which is excluded. A cell's `position` is that of
# its series if it is a tag, and else that of its line, among those of its measurement.
_Cell: Any = cython.struct(
    number=int64_t, start=int32_t, end=int32_t, column=int32_t, position=int32_t
)
_Line: Any = cython.struct(number=int32_t, measurement=int32_t, series=int32_t)
# `position` is -1 until a good line has the series.
_Series: Any = cython.struct(measurement=int32_t, position=int32_t)
# `times` is the number of the column of times, and `first` is where its lines begin once sorted.
_Measurement: Any = cython.struct(
    start=int32_t,
    end=int32_t,
    times=int32_t,
    line_count=int32_t,
    series_count=int32_t,
    column_count=int32_t,
    first=int32_t,
    has_unordered_tags=cython.bint,
)
# The span is the name's. `next_tag` and `next_field` are the columns that came after this one the
# last time, or 0, and are tried first. Those of a column of times are the first of a line.
_Column: Any = cython.struct(
    start=int32_t,
    end=int32_t,
    measurement=int32_t,
    kind=int32_t,
    next_tag=int32_t,
    next_field=int32_t,
    size=int32_t,
    first=int32_t,
    bad_name=cython.p_const_char,
    has_unread=cython.bint,
    has_long=cython.bint,
    has_gaps=cython.bint,
)
_Fault: Any = cython.struct(line=int32_t, cause=cython.p_const_char, start=int32_t, end=int32_t)
# What `_scan_number` found. `magnitude` is its digits as a whole number, if there are at most 19.
_Number: Any = cython.struct(
    magnitude=uint64_t,
    end=int64_t,
    digits=int64_t,
    decimals=int64_t,
    has_point=cython.bint,
    is_negative=cython.bint,
)


@cython.final
@cython.cclass
class _Records:
    """An array of C structs that can grow without the GIL. Growing it moves them."""

    data: cython.p_uchar
    record_bytes: int64_t
    count: int64_t
    capacity: int64_t

    def __init__(self, record_bytes: int64_t) -> None:
        self.record_bytes = record_bytes

    def __dealloc__(self) -> None:
        free(self.data)


@cython.cfunc
@cython.nogil
@cython.inline
def _at(records: _Records, index: int64_t) -> cython.p_void:
    if cython.cast(uint64_t, index) >= cython.cast(uint64_t, records.count):
        raise IndexError("There is no such record.")
    return records.data + index * records.record_bytes


@cython.cfunc
@cython.nogil
@cython.inline
def _append(records: _Records) -> cython.p_void:
    """Adds a record, and returns it for the caller to fill."""
    if records.count == records.capacity:
        _reserve(records, 2 * records.count + 16)
    records.count += 1
    return records.data + (records.count - 1) * records.record_bytes


@cython.cfunc
@cython.nogil
def _append_zeros(records: _Records) -> cython.p_void:
    return memset(_append(records), 0, records.record_bytes)


@cython.cfunc
@cython.nogil
def _reserve(records: _Records, capacity: int64_t) -> cython.p_void:
    moved: cython.p_void = realloc(records.data, capacity * records.record_bytes)
    if not moved:
        raise MemoryError("No memory is left to parse lines.")
    records.data, records.capacity = cython.cast(cython.p_uchar, moved), capacity
    return moved


@cython.final
@cython.cclass
class CutLines:
    """A body of line protocol, cut into columns. The constructor does the work."""

    # How many measurements have a good line, and the most lines times columns that one has.
    measurement_count = cython.declare(int64_t, visibility="readonly")
    most_cells = cython.declare(int64_t, visibility="readonly")

    _body: Bytes
    _max_columns: int64_t
    _cells: _Records
    _lines: _Records
    _series: _Records
    _measurements: _Records
    _columns: _Records
    _faults: _Records
    _series_numbers: KeyNumbering
    _measurement_numbers: KeyNumbering
    _name_numbers: KeyNumbering
    _column_numbers: KeyNumbering
    # The first fault that was found in the line being read, if its `cause` is not NULL.
    _fault: _Fault
    # The lines sorted by measurement, and the cells sorted by column.
    _line_numbers: MutableInt64s
    _line_series: MutableInt32s
    _cell_numbers: MutableInt64s
    _cell_order: MutableInt32s

    def __init__(
        self,
        body: Bytes,
        *,
        max_columns: int64_t,
        max_faults: int64_t,
        max_measurements: int64_t,
        max_cells: int64_t,
    ) -> None:
        """Cuts a body that ends with a newline.

        A line with over `max_columns` tags, or as many fields, is a fault. It stops early once one
        of the other limits is passed, which the caller must check for. `max_cells` bounds each
        measurement's lines times its columns.
        """
        if not 0 < len(body) <= MAX_BODY_BYTES or body[len(body) - 1] != ord("\n"):
            raise ValueError("The body is too long, or does not end with a newline.")
        self._body, self._max_columns = body, max_columns
        self._cells = _Records(cython.sizeof(_Cell))
        self._lines = _Records(cython.sizeof(_Line))
        self._series = _Records(cython.sizeof(_Series))
        self._measurements = _Records(cython.sizeof(_Measurement))
        self._columns = _Records(cython.sizeof(_Column))
        self._faults = _Records(cython.sizeof(_Fault))
        # Growing is dear, so these start with room for a usual body of up to a few megabytes.
        _reserve(self._cells, min(len(body) // 16, 1 << 18) + 16)
        self._series_numbers = KeyNumbering(min(len(body) // 48, 12_000))
        self._measurement_numbers = KeyNumbering()
        self._name_numbers = KeyNumbering()
        self._column_numbers = KeyNumbering()
        with cython.nogil:
            # No good line has an empty measurement, so number 0 is free to stand for none.
            _measurement_named(self, 0, 0)
            _read_lines(self, max_faults, max_measurements, max_cells)
        _sort_lines(self)
        _sort_cells(self)

    @property
    def fault_count(self) -> int:
        return self._faults.count

    def faults(self, limit: int64_t) -> list[Fault]:
        """Returns the first few faults."""
        found = []
        i: int64_t
        for i in range(min(limit, self._faults.count)):
            fault = cython.cast(cython.pointer[_Fault], _at(self._faults, i))
            text = _copy(self, fault.start, fault.end)
            found.append(Fault(fault.line, fault.cause.decode("ascii"), text))
        return found

    def measurements(self) -> list[Measurement]:
        """Returns the measurements that have a good line, in no particular order."""
        lines, series = np.asarray(self._line_numbers), np.asarray(self._line_series)
        found = []
        i: int64_t
        for i in range(self._measurements.count):
            each = _measurement(self, i)
            if each.line_count:
                own = slice(each.first, each.first + each.line_count)
                found.append(
                    Measurement(
                        i,
                        _copy(self, each.start, each.end),
                        lines[own],
                        series[own],
                        each.series_count,
                        each.column_count,
                        not each.has_unordered_tags,
                    )
                )
        return found

    def columns(self) -> list[Column]:
        """Returns the columns in which a good line has a value."""
        numbers = np.asarray(self._cell_numbers)
        found = []
        i: int64_t
        for i in range(self._columns.count):
            each = _column(self, i)
            if each.size:
                found.append(
                    Column(
                        i,
                        each.measurement,
                        _copy(self, each.start, each.end),
                        each.kind,
                        not each.has_gaps,
                        each.size,
                        None if each.has_unread else numbers[each.first : each.first + each.size],
                        not each.has_long,
                    )
                )
        return found

    def positions(self, column_number: int64_t) -> np.ndarray:
        """Returns the position of each of a column's cells, in ascending order, as int64.

        That is its series if it is a tag, and else its index among its measurement's lines.
        """
        column = _column(self, column_number)
        result = np.empty(column.size, np.int64)
        positions: MutableInt64s = result
        i: int64_t
        with cython.nogil:
            for i in range(column.size):
                positions[i] = _cell(self, self._cell_order[column.first + i]).position
        return result

    def texts(self, column_number: int64_t) -> tuple[np.ndarray, np.ndarray]:
        """Returns the offsets and the data of an Arrow binary array of a column's values.

        They are without quotes, escapes, `i` or `u`.
        """
        column = _column(self, column_number)
        size: int64_t = 0
        i: int64_t
        for i in range(column.size):
            cell = _cell(self, self._cell_order[column.first + i])
            size += cell.end - cell.start
        results = np.zeros(column.size + 1, np.int32), np.empty(size, np.uint8)
        offsets: MutableInt32s = results[0]
        data: MutableBytes = results[1]
        with cython.nogil:
            size = 0
            for i in range(column.size):
                cell = _cell(self, self._cell_order[column.first + i])
                at: int64_t = _find(self, ord("\\"), cell.start, cell.end)
                if at > cell.start:  # Up to the first backslash, the text is as it was written.
                    plain: cython.p_const_uchar = _address(self, cell.start, at)
                    memcpy(cython.address(data[size]), plain, at - cell.start)
                    size += at - cell.start
                while at < cell.end:
                    if self._body[at] == ord("\\") and at + 1 < cell.end:
                        at += _is_escapable(self._body[at + 1], column.kind)
                    data[size] = self._body[at]
                    size += 1
                    at += 1
                offsets[i + 1] = size
        return results


# Reading lines. A function that takes `start` reads from there, and returns where it stopped.


@cython.cfunc
@cython.nogil
def _read_lines(
    cut: CutLines, max_faults: int64_t, max_measurements: int64_t, max_cells: int64_t
) -> int64_t:
    start: int64_t = 0
    number: int32_t = 1
    while (
        start < len(cut._body)
        and cut._faults.count <= max_faults
        and cut.measurement_count <= max_measurements
        and cut.most_cells <= max_cells
    ):
        start = _skip_blanks(cut, start)
        first_end: int64_t = _find(cut, ord("\n"), start, len(cut._body))
        end: int64_t = first_end
        cut._fault.cause = cython.NULL
        if start < end and cut._body[start] != ord("#"):
            end = _read_line(cut, start, first_end, number)
            if cut._fault.cause and _has_lone_return(cut, start, end):
                cut._fault.cause = b"lone return"
        elif _has_lone_return(cut, start, end):
            _note(cut, b"lone return", start, end)
        if cut._fault.cause:
            cut._fault.line = number
            cython.cast(cython.pointer[_Fault], _append(cut._faults))[0] = cut._fault
        number += 1
        while first_end < end:  # A string has run over a newline.
            first_end = _find(cut, ord("\n"), first_end + 1, end)
            number += 1
        start = end + 1
    return start


@cython.cfunc
@cython.nogil
def _read_line(cut: CutLines, start: int64_t, first_end: int64_t, number: int32_t) -> int64_t:
    """Reads a line whose first newline is at `first_end`, and returns its last newline.

    Even a bad line is followed to its end, so that its strings are never read as lines.
    """
    key_end: int64_t = _find(cut, ord(" "), start, first_end)
    while key_end < first_end and cut._body[key_end - 1] == ord("\\"):
        key_end = _find(cut, ord(" "), key_end + 1, first_end)
    cells_before: int64_t = cut._cells.count
    series = _series_named(cut, start, key_end)
    if series.position < 0:
        series.measurement = _read_series_key(cut, start, key_end)
    end: int64_t = _read_fields_and_time(cut, key_end, first_end, series.measurement)
    if cut._fault.cause:
        _take_back_cells(cut, cells_before)
    else:
        _keep_line(cut, number, series)
    return end


@cython.cfunc
@cython.nogil
def _take_back_cells(cut: CutLines, kept: int64_t) -> cython.bint:
    """Removes all but the first `kept` cells, and undoes what `_add_cell` counted for them."""
    while cut._cells.count > kept:
        column = _column(cut, _cell(cut, cut._cells.count - 1).column)
        column.size -= 1
        if not column.size and column.kind != _TIME:
            _measurement(cut, column.measurement).column_count -= 1
        cut._cells.count -= 1
    return True


@cython.cfunc
@cython.nogil
@cython.inline
def _keep_line(cut: CutLines, number: int32_t, series: cython.pointer[_Series]) -> cython.bint:
    """Counts a good line, and its series if that is new."""
    measurement = _measurement(cut, series.measurement)
    if series.position < 0:
        series.position = measurement.series_count
        measurement.series_count += 1
    if not measurement.line_count:
        cut.measurement_count += 1
    measurement.line_count += 1
    cells: int64_t = measurement.line_count * cython.cast(int64_t, 1 + measurement.column_count)
    cut.most_cells = max(cut.most_cells, cells)
    line = cython.cast(cython.pointer[_Line], _append(cut._lines))
    line.number, line.measurement, line.series = number, series.measurement, series.position
    return True


@cython.cfunc
@cython.nogil
def _read_series_key(cut: CutLines, start: int64_t, end: int64_t) -> int32_t:
    """Makes cells of a series key's tags, and returns the number of its measurement."""
    if end - start > cut._max_columns and _count_commas(cut, start, end) > cut._max_columns:
        _note(cut, b"too many tags", start, end)
        return 0
    if not _is_utf8(cut, start, end):
        _note(cut, b"not UTF-8", start, end)
        return 0
    if cut._body[start] == ord(","):
        _note(cut, b"no measurement", start, end)
        return 0
    name_end: int64_t = _word_end(cut, start + 1)
    while cut._body[name_end] == ord("="):
        name_end = _word_end(cut, name_end + 1)
    number: int32_t = _measurement_named(cut, start, name_end)
    has_nul: cython.bint = _find(cut, 0, start, name_end) < name_end
    previous: int32_t = _measurement(cut, number).times
    at: int64_t = name_end
    while at < end:
        column: int32_t = _column(cut, previous).next_tag
        equals: int64_t = _known_name_end(cut, at + 1, column)
        if not equals:
            equals, column = _word_end(cut, at + 1), 0
        value_end: int64_t = 0
        if equals > at + 1 and cut._body[equals] == ord("="):
            value_end = _word_end(cut, equals + 1)
        if value_end <= equals + 1:
            _note(cut, b"bad tag", at + 1, end)
            return 0
        if cut._body[value_end] == ord("="):
            while cut._body[value_end - 1] != ord(","):
                value_end -= 1
            _note(cut, b"bad tag", value_end, end)
            return 0
        if not column:
            column = _column_named(cut, number, at + 1, equals, _TAGGED)
            _column(cut, previous).next_tag = column
        if _column(cut, column).bad_name:
            has_nul = True
        if column <= previous:
            _measurement(cut, number).has_unordered_tags = True
        _add_cell(cut, column, _measurement(cut, number).series_count, equals + 1, value_end)
        previous, at = column, value_end
    if has_nul:
        _note(cut, b"NUL in series key", start, end)
    return number


@cython.cfunc
@cython.nogil
def _read_fields_and_time(
    cut: CutLines, start: int64_t, end: int64_t, measurement: int32_t
) -> int64_t:
    """Makes cells of all that follows a series key. `end` is the next newline."""
    times: int32_t = _measurement(cut, measurement).times
    row: int32_t = _measurement(cut, measurement).line_count
    is_key_bad: cython.bint = cut._fault.cause != cython.NULL
    previous: int32_t = times
    count: int64_t = 0
    at: int64_t = _skip_spaces(cut, start)
    while True:
        field_start: int64_t = at
        field_end: int64_t = _read_field(cut, at, measurement, row, cython.address(previous))
        if not field_end:
            break
        count += 1
        if count > cut._max_columns:
            _overrule(cut, b"too many fields", at, field_end)
        at = field_end
        if cut._body[at] != ord(","):
            break
        at += 1
    if at > end:
        end = _find(cut, ord("\n"), at, len(cut._body))
    time_end: int64_t = _trimmed(cut, at, end)
    # A fault of the line's shape says more than any that was noted in one of its parts.
    if count > cut._max_columns:
        return end
    if not field_end or (at < time_end and cut._body[at] != ord(" ")):
        _overrule(cut, b"bad field", field_start, end)
    elif at < time_end and not is_key_bad:
        _read_time(cut, _skip_spaces(cut, at), time_end, times, row)
    return end


@cython.cfunc
@cython.nogil
@cython.inline
def _read_field(
    cut: CutLines,
    start: int64_t,
    measurement: int32_t,
    row: int32_t,
    previous: cython.pointer[int32_t],
) -> int64_t:
    """Makes a cell of `name=value`, or returns 0 if that is not what comes next.

    `previous` holds the number of the line's last column, and is given this one's.
    """
    number: int32_t = _column(cut, previous[0]).next_field
    equals: int64_t = _known_name_end(cut, start, number)
    if not equals:
        equals, number = _word_end(cut, start), 0
        if cut._body[equals] != ord("="):
            return 0
    value_start: int64_t = equals + 1
    kind: int32_t = _QUOTED
    digits: _Number = _Number(0, 0, 0, 0, False, False)
    _scan_number(cut, value_start, cython.address(digits))
    if cut._body[value_start] == ord('"'):
        value_start += 1
        value_end: int64_t = _string_end(cut, value_start)
        if not value_end:
            return 0
        end: int64_t = value_end + 1
    else:
        value_end = end = _word_end(cut, digits.end)
        if cut._body[end] != ord(",") and cut._body[_skip_blanks(cut, end)] == ord("\n"):
            value_end = _trimmed(cut, value_start, end)
        kind = _kind_ending_in(cut._body[value_end - 1])
    if cut._fault.cause:
        return end
    if not number or _column(cut, number).kind != kind:
        number = _column_named(cut, measurement, start, equals, kind)
        _column(cut, previous[0]).next_field = number
    previous[0] = number
    column = _column(cut, number)
    if column.bad_name:
        _note(cut, column.bad_name, start, equals)
    if value_start == value_end and kind != _QUOTED:
        _note(cut, b"no value", start, equals)
    if kind in (_SIGNED, _UNSIGNED):
        value_end -= 1
    _set_number(_add_cell(cut, number, row, value_start, value_end), column, digits)
    return end


@cython.cfunc
@cython.nogil
@cython.inline
def _read_time(
    cut: CutLines, start: int64_t, end: int64_t, column: int32_t, row: int32_t
) -> int64_t:
    digits: _Number = _Number(0, 0, 0, 0, False, False)
    _scan_number(cut, start, cython.address(digits))
    if digits.end < end and _find(cut, ord(" "), start, end) < end:
        _overrule(cut, b"bad time", start, end)
    _set_number(_add_cell(cut, column, row, start, end), _column(cut, column), digits)
    return end


@cython.cfunc
@cython.nogil
@cython.inline
def _add_cell(
    cut: CutLines, column_number: int32_t, position: int32_t, start: int64_t, end: int64_t
) -> cython.pointer[_Cell]:
    cell = cython.cast(cython.pointer[_Cell], _append(cut._cells))
    cell.number, cell.start, cell.end = 0, start, end
    cell.column, cell.position = column_number, position
    column = _column(cut, column_number)
    if not column.size and column.kind != _TIME:
        _measurement(cut, column.measurement).column_count += 1
    column.size += 1
    return cell


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _note(cut: CutLines, cause: cython.p_const_char, start: int64_t, end: int64_t) -> cython.void:
    """Makes this the line's fault, unless it already has one."""
    if not cut._fault.cause:
        _overrule(cut, cause, start, end)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _overrule(
    cut: CutLines, cause: cython.p_const_char, start: int64_t, end: int64_t
) -> cython.void:
    """Makes this the line's fault, in place of any other."""
    cut._fault.cause, cut._fault.start, cut._fault.end = cause, start, end


# Finding the record of what a span names, or adding one.


@cython.cfunc
@cython.nogil
def _series_named(cut: CutLines, start: int64_t, end: int64_t) -> cython.pointer[_Series]:
    number: int64_t = cut._series_numbers.number_one(_address(cut, start, end), end - start)
    if number == cut._series.count:
        cython.cast(cython.pointer[_Series], _append(cut._series)).position = -1
    return cython.cast(cython.pointer[_Series], _at(cut._series, number))


@cython.cfunc
@cython.nogil
def _measurement_named(cut: CutLines, start: int64_t, end: int64_t) -> int32_t:
    name: cython.p_const_uchar = _address(cut, start, end)
    number: int32_t = cut._measurement_numbers.number_one(name, end - start)
    if number == cut._measurements.count:
        added = cython.cast(cython.pointer[_Measurement], _append_zeros(cut._measurements))
        added.start, added.end = start, end
        added.times = _column_named(cut, number, 0, 0, _TIME)
    return number


@cython.cfunc
@cython.nogil
def _column_named(
    cut: CutLines, measurement: int32_t, start: int64_t, end: int64_t, kind: int32_t
) -> int32_t:
    key = cython.declare(int32_t[3])  # type: ignore[misc, valid-type]
    key[0], key[1] = measurement, kind
    key[2] = cut._name_numbers.number_one(_address(cut, start, end), end - start)
    number: int32_t = cut._column_numbers.number_one(
        cython.cast(cython.p_const_uchar, key), cython.sizeof(key)
    )
    if number == cut._columns.count:
        added = cython.cast(cython.pointer[_Column], _append_zeros(cut._columns))
        added.start, added.end, added.measurement, added.kind = start, end, measurement, kind
        added.has_unread = kind == _TAGGED
        if start == end or _find(cut, 0, start, end) < end:
            added.bad_name = b"bad field name"
        elif not _is_utf8(cut, start, end):
            added.bad_name = b"not UTF-8"
    return number


@cython.cfunc
@cython.nogil
@cython.inline
def _measurement(cut: CutLines, number: int64_t) -> cython.pointer[_Measurement]:
    return cython.cast(cython.pointer[_Measurement], _at(cut._measurements, number))


@cython.cfunc
@cython.nogil
@cython.inline
def _column(cut: CutLines, number: int64_t) -> cython.pointer[_Column]:
    return cython.cast(cython.pointer[_Column], _at(cut._columns, number))


@cython.cfunc
@cython.nogil
@cython.inline
def _cell(cut: CutLines, number: int64_t) -> cython.pointer[_Cell]:
    return cython.cast(cython.pointer[_Cell], _at(cut._cells, number))


# Scanning bytes. The body's last newline stops every scan but that of a string.


@cython.cfunc
@cython.nogil
@cython.inline
def _known_name_end(cut: CutLines, start: int64_t, column_number: int32_t) -> int64_t:
    """Returns where the equals sign is, if a column's name and that come next, or else 0."""
    column = _column(cut, column_number)
    size: int64_t = column.end - column.start + 1
    if not column_number or start + size > len(cut._body):
        return 0
    known: cython.p_const_uchar = _address(cut, column.start, column.end + 1)
    return 0 if memcmp(_address(cut, start, start + size), known, size) else start + size - 1


@cython.cfunc
@cython.nogil
@cython.inline
def _word_end(cut: CutLines, start: int64_t) -> int64_t:
    """Finds the next newline, or space, comma or equals sign without a backslash before it."""
    at: int64_t = start
    while True:
        byte: uint8_t = cut._body[at]
        if byte == ord("\n") or (_is_delimiter(byte) and cut._body[at - 1] != ord("\\")):
            return at
        at += 1


@cython.cfunc
@cython.nogil
def _string_end(cut: CutLines, start: int64_t) -> int64_t:
    """Finds a string's closing quote. Returns 0 if there is none, or the field goes on."""
    at: int64_t = start
    while at < len(cut._body) and cut._body[at] != ord('"'):
        at += 2 if cut._body[at] == ord("\\") else 1
    if at >= len(cut._body):
        return 0
    if cut._body[at + 1] == ord(",") or cut._body[at + 1] == ord(" "):
        return at
    return at if cut._body[_skip_blanks(cut, at + 1)] == ord("\n") else 0


@cython.cfunc
@cython.nogil
@cython.inline
def _scan_number(cut: CutLines, start: int64_t, found: cython.pointer[_Number]) -> int64_t:
    """Reads as much as looks like `-12.5`, which may be nothing."""
    found.is_negative = cut._body[start] == ord("-")
    at: int64_t = start + found.is_negative
    point: int64_t = 0
    magnitude: uint64_t = 0
    while True:
        digit: uint8_t = cut._body[at] - ord("0")
        if digit < 10:
            magnitude = magnitude * 10 + digit
        elif cut._body[at] == ord(".") and not point:
            point = at
        else:
            break
        at += 1
    found.magnitude, found.end, found.has_point = magnitude, at, point > 0
    found.digits = at - start - found.is_negative - found.has_point
    found.decimals = at - point - 1 if point else 0
    return at


@cython.cfunc
@cython.nogil
@cython.inline
def _skip_spaces(cut: CutLines, start: int64_t) -> int64_t:
    while cut._body[start] == ord(" "):
        start += 1
    return start


@cython.cfunc
@cython.nogil
@cython.inline
def _skip_blanks(cut: CutLines, start: int64_t) -> int64_t:
    while _is_blank(cut._body[start]):
        start += 1
    return start


@cython.cfunc
@cython.nogil
@cython.inline
def _trimmed(cut: CutLines, start: int64_t, end: int64_t) -> int64_t:
    """Returns where a span ends without its trailing blanks."""
    while end > start and _is_blank(cut._body[end - 1]):
        end -= 1
    return end


@cython.cfunc
@cython.nogil
def _has_lone_return(cut: CutLines, start: int64_t, end: int64_t) -> cython.bint:
    at: int64_t
    for at in range(start + 1, end):
        byte: uint8_t = cut._body[at]
        if cut._body[at - 1] == ord("\r") and not _is_blank(byte) and byte != ord("\n"):
            return True
    return False


@cython.cfunc
@cython.nogil
def _count_commas(cut: CutLines, start: int64_t, end: int64_t) -> int64_t:
    """Counts the commas of a span that are not escaped."""
    count: int64_t = cut._body[start] == ord(",")
    at: int64_t
    for at in range(start + 1, end):
        count += cut._body[at] == ord(",") and cut._body[at - 1] != ord("\\")
    return count


@cython.cfunc
@cython.nogil
def _is_utf8(cut: CutLines, start: int64_t, end: int64_t) -> cython.bint:
    at: int64_t = start
    while at < end:
        if at + 8 <= end:
            word: uint64_t = 0
            memcpy(cython.address(word), _address(cut, at, at + 8), 8)
            if not word & cython.cast(uint64_t, 0x8080808080808080):
                at += 8
                continue
        lead: uint8_t = cut._body[at]
        at += 1
        if lead < 0x80:
            continue
        following: int64_t = 1 + (lead >= 0xE0) + (lead >= 0xF0)
        if not 0xC2 <= lead <= 0xF4 or at + following > end:
            return False
        # These bounds rule out needless lengths, surrogates, and whatever is past U+10FFFF.
        least: uint8_t = 0xA0 if lead == 0xE0 else 0x90 if lead == 0xF0 else 0x80
        most: uint8_t = 0x9F if lead == 0xED else 0x8F if lead == 0xF4 else 0xBF
        while following:
            if not least <= cut._body[at] <= most:
                return False
            least, most = 0x80, 0xBF
            following -= 1
            at += 1
    return True


@cython.cfunc
@cython.nogil
@cython.inline
def _find(cut: CutLines, byte: uint8_t, start: int64_t, end: int64_t) -> int64_t:
    """Returns where a byte first is in a span, or else the span's end."""
    first: cython.p_const_uchar = _address(cut, start, end)
    found = cython.cast(cython.p_const_uchar, memchr(first, byte, end - start))
    return start + (found - first) if found else end


@cython.cfunc
@cython.nogil
@cython.inline
def _address(cut: CutLines, start: int64_t, end: int64_t) -> cython.p_const_uchar:
    """Returns the address of a span, having checked that all of it is within the body."""
    if not start <= end <= len(cut._body):
        raise IndexError("A span lies outside the body.")
    return cython.address(cut._body[start])


@cython.cfunc
def _copy(cut: CutLines, start: int64_t, end: int64_t) -> bytes:
    text: bytes = _address(cut, start, end)[: end - start]
    return text


# Sorting, by counting. Each group's size is counted again as the group fills.


@cython.cfunc
def _sort_lines(cut: CutLines) -> cython.void:
    cut._line_numbers = np.empty(cut._lines.count, np.int64)
    cut._line_series = np.empty(cut._lines.count, np.int32)
    total: int32_t = 0
    i: int64_t
    with cython.nogil:
        for i in range(cut._measurements.count):
            measurement = _measurement(cut, i)
            measurement.first = total
            total += measurement.line_count
            measurement.line_count = 0
        for i in range(cut._lines.count):
            line = cython.cast(cython.pointer[_Line], _at(cut._lines, i))
            measurement = _measurement(cut, line.measurement)
            place: int32_t = measurement.first + measurement.line_count
            cut._line_numbers[place], cut._line_series[place] = line.number, line.series
            measurement.line_count += 1


@cython.cfunc
def _sort_cells(cut: CutLines) -> cython.void:
    cut._cell_numbers = np.empty(cut._cells.count, np.int64)
    cut._cell_order = np.empty(cut._cells.count, np.int32)
    total: int32_t = 0
    i: int64_t
    with cython.nogil:
        for i in range(cut._columns.count):
            column = _column(cut, i)
            column.first = total
            total += column.size
            column.size = 0
        for i in range(cut._cells.count):
            cell = _cell(cut, i)
            column = _column(cut, cell.column)
            if cell.position != column.size:
                column.has_gaps = True
            place: int32_t = column.first + column.size
            cut._cell_numbers[place], cut._cell_order[place] = cell.number, i
            column.size += 1


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _set_number(
    cell: cython.pointer[_Cell], column: cython.pointer[_Column], found: _Number
) -> cython.void:
    """Gives a cell the number that was found at its start, or else marks its column as unread."""
    if cell.end - cell.start > 15:
        column.has_long = True
    is_plain: cython.bint = found.end == cell.end and 0 < found.digits < 20
    if not is_plain:
        column.has_unread = True
    elif column.kind == _FLOAT:
        # Both operands are exact as doubles, so the quotient is the double nearest to the text.
        if found.magnitude > cython.cast(uint64_t, 1) << 53:
            column.has_unread = True
        value: cython.double = found.magnitude / _POWERS_OF_TEN[found.decimals]
        if found.is_negative:
            value = -value
        memcpy(cython.address(cell.number), cython.address(value), 8)
    elif (
        found.has_point
        or found.magnitude > INT64_MAX
        or (found.is_negative and column.kind == _UNSIGNED)
    ):
        column.has_unread = True
    else:
        cell.number = -found.magnitude if found.is_negative else found.magnitude


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _kind_ending_in(last: uint8_t) -> int32_t:
    """Returns the kind of an unquoted value, by its last byte."""
    if last == ord("i"):
        return _SIGNED
    if last == ord("u"):
        return _UNSIGNED
    return _TRUTH if last in b"tTfFeE" else _FLOAT


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _is_escapable(byte: uint8_t, kind: int32_t) -> cython.bint:
    """Tells whether a backslash before this byte is an escape, in a value of this kind."""
    if kind == _QUOTED:
        return byte in b'"\\'
    return kind == _TAGGED and _is_delimiter(byte)


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _is_delimiter(byte: uint8_t) -> cython.bint:
    return byte in b" ,="


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _is_blank(byte: uint8_t) -> cython.bint:
    return byte in b" \t\r"

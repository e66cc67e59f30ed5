# cython: boundscheck=False, initializedcheck=False
"""Writes columns as rows: the text of JSON and CSV, and PostgreSQL's DataRow messages.

A `Column` holds one column's buffers, and writes a row's value in one spelling. `join_rows`,
`data_rows` and `cells` then fill a single buffer, in one pass over the rows:

    join_rows([Integers(np.array([1, 2]))], [b"[", b"],"], b"null")  # [1],[2],

A column checks the sizes of its buffers when it is made, so reading a row needs no check. The
output is allocated from each column's `max_bytes`, which its `write`s together never exceed.
"""

import cython
import numpy as np
from cython.cimports.buffers import (
    Bytes,
    Doubles,
    Int32s,
    Int64s,
    MutableBytes,
    MutableInt32s,
    MutableUInt64s,
    UInt64s,
)
from cython.cimports.libc.stdint import int64_t, uint8_t, uint32_t, uint64_t
from cython.cimports.libc.string import memchr, memcpy, memset
from numpy.typing import NDArray

Output = NDArray[np.uint8]

# For fewer cells than this, handing the GIL to another thread costs more than writing them.
_FEW_CELLS = cython.declare(cython.Py_ssize_t, 4_096)
_MAX_INT32 = 2**31 - 1
_MAX_SCALE = 38


@cython.cclass
class Column:
    """A column's values, and one way to write them. A plain `Column` has only NULLs.

    Only one thread may use a column at a time.
    """

    rows = cython.declare(cython.Py_ssize_t, visibility="readonly")
    max_bytes = cython.declare(cython.Py_ssize_t, visibility="readonly")
    """All the values together take no more than this."""
    _has_nulls: cython.bint
    _validity: Bytes
    _first_bit: cython.Py_ssize_t

    def __init__(self, rows: cython.Py_ssize_t) -> None:
        self.rows = rows
        self.set_validity(bytes(rows // 8 + 1), 0)

    def set_validity(self, bitmap: Bytes, first_bit: cython.Py_ssize_t) -> None:
        """Makes NULL each row whose bit is 0 in an Arrow bitmap, counting from `first_bit`."""
        _require_bits(bitmap, first_bit, self.rows)
        self._has_nulls, self._validity, self._first_bit = True, bitmap, first_bit

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def is_null(self, row: cython.Py_ssize_t) -> cython.bint:
        if not self._has_nulls:
            return False
        bit: cython.Py_ssize_t = self._first_bit + row
        return not (self._validity[bit >> 3] >> (bit & 7)) & 1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        """Writes the value of a row that is not NULL, and returns where it ends."""
        return out


@cython.cclass
class Booleans(Column):
    """Writes the bits of an Arrow bitmap, from `first_bit` on, as one of two words."""

    _bits: Bytes
    _first: cython.Py_ssize_t
    _false: Bytes
    _true: Bytes

    def __init__(
        self,
        bits: Bytes,
        first_bit: cython.Py_ssize_t,
        rows: cython.Py_ssize_t,
        false: bytes,
        true: bytes,
    ) -> None:
        _require_bits(bits, first_bit, rows)
        self.rows, self.max_bytes = rows, rows * max(len(false), len(true))
        self._bits, self._first, self._false, self._true = bits, first_bit, false, true

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        bit: cython.Py_ssize_t = self._first + row
        if (self._bits[bit >> 3] >> (bit & 7)) & 1:
            return _copy(out, cython.address(self._true[0]), len(self._true))
        return _copy(out, cython.address(self._false[0]), len(self._false))


@cython.cclass
class Integers(Column):
    """Writes signed integers in decimal digits."""

    _values: Int64s

    def __init__(self, values: Int64s) -> None:
        self.rows, self.max_bytes = len(values), len(values) * len("-9223372036854775808")
        self._values = values

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        value: int64_t = self._values[row]
        if value < 0:
            return _digits(_byte(out, ord("-")), 0 - cython.cast(uint64_t, value), 1)
        return _digits(out, value, 1)


@cython.cclass
class BigEndian(Column):
    """Writes the eight bytes of each value, the most significant first."""

    _values: UInt64s

    def __init__(self, values: UInt64s) -> None:
        self.rows, self.max_bytes, self._values = len(values), 8 * len(values), values

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        value: uint64_t = self._values[row]
        return _int32(_int32(out, value >> 32), value)


@cython.cclass
class Decimals(Column):
    """Writes decimals with all `scale` digits after the point, and never with an exponent.

    `words` has the low and then the high half of each 128-bit value, as Arrow stores it.
    """

    _words: UInt64s
    _scale: cython.int
    _is_quoted: cython.bint

    def __init__(self, words: UInt64s, scale: cython.int, is_quoted: cython.bint = False) -> None:
        if not 0 <= scale <= _MAX_SCALE:
            raise ValueError(f"A decimal's scale must be from 0 to {_MAX_SCALE}, not {scale}.")
        self.rows = len(words) // 2
        self.max_bytes = self.rows * len(f'"-{2**127}."')
        self._words, self._scale, self._is_quoted = words, scale, is_quoted

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        low: uint64_t = self._words[2 * row]
        high: uint64_t = self._words[2 * row + 1]
        out = _quote(out, self._is_quoted)
        if high >> 63:
            out = _byte(out, ord("-"))
        out = _magnitude(out, low, high, self._scale + 1)
        if self._scale:
            # The digits of the fraction move up by one, to make room for the point.
            back: cython.int
            for back in range(self._scale):
                (out - back)[0] = (out - back - 1)[0]
            (out - self._scale)[0] = ord(".")
            out += 1
        return _quote(out, self._is_quoted)


@cython.cclass
class Numerics(Decimals):
    """Writes decimals in the binary form of PostgreSQL's `numeric`.

    That is a count of groups, the weight of the first, a sign and a scale, and then the groups.
    A group is four digits, counted from the point. Groups of zeros at either end are left out.
    """

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        high: uint64_t = self._words[2 * row + 1]
        padding: cython.int = (4 - self._scale % 4) % 4
        # Three zeros on each side of the digits fill the first group and the last.
        text = cython.declare(cython.uchar[48])  # type: ignore[misc, valid-type]
        memset(text, ord("0"), cython.sizeof(text))
        start: cython.p_uchar = cython.address(text[3])
        end: cython.p_uchar = _magnitude(start, self._words[2 * row], high, 1) + padding
        start -= (4 - (end - start) % 4) % 4
        weight: int64_t = (end - start - self._scale - padding) // 4 - 1
        while end > start and not _group(end - 4):
            end -= 4
        if end == start:
            weight = 0
        out = _int16(_int16(out, (end - start) // 4), weight)
        out = _int16(_int16(out, 0x4000 if high >> 63 else 0), self._scale)
        while start < end:
            out = _int16(out, _group(start))
            start += 4
        return out


@cython.cclass
class Texts(Column):
    """Writes the values of an Arrow string array as they are."""

    _offsets: Int32s
    _data: Bytes

    def __init__(self, offsets: Int32s, data: Bytes) -> None:
        self.rows, self._offsets, self._data = len(offsets) - 1, offsets, data
        is_sound: cython.bint = self.rows >= 0 and 0 <= offsets[0] <= offsets[self.rows] <= len(
            data
        )
        row: cython.Py_ssize_t
        for row in range(self.rows):
            is_sound &= offsets[row] <= offsets[row + 1]
        if not is_sound:
            raise ValueError("The offsets of a column of strings do not fit its bytes.")
        self.max_bytes = offsets[self.rows] - offsets[0]

    def are_words(self) -> bool:
        """Tells whether every value is a word such as `host_1` or `4711`, which CSV leaves alone.

        A word is printable ASCII with no quote, comma or semicolon, and no space at its end. It
        starts with a letter, an underscore, or a digit if it has no `.`, `e` or `E`.
        """
        row: cython.Py_ssize_t
        for row in range(self.rows):
            if not self.is_null(row) and not _is_word(self.start(row), self.size(row)):
                return False
        return True

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def start(self, row: cython.Py_ssize_t) -> cython.p_const_uchar:
        return cython.address(self._data[self._offsets[row]])

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def size(self, row: cython.Py_ssize_t) -> cython.Py_ssize_t:
        return cython.cast(cython.Py_ssize_t, self._offsets[row + 1] - self._offsets[row])

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        size: cython.Py_ssize_t = self.size(row)
        return _copy(out, self.start(row), size)


@cython.cclass
class JsonStrings(Texts):
    """Writes strings in quotes, and escapes only what JSON requires."""

    def __init__(self, offsets: Int32s, data: Bytes) -> None:
        Texts.__init__(self, offsets, data)
        self.max_bytes = self.max_bytes * len(r"\u0000") + 2 * self.rows

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        size: cython.Py_ssize_t = self.size(row)
        text: cython.p_const_uchar = self.start(row)
        out = _byte(out, ord('"'))
        at: cython.Py_ssize_t
        for at in range(size):
            byte: uint8_t = text[at]
            if byte < ord(" ") or byte == ord('"') or byte == ord("\\"):
                out = _json_escape(out, byte)
            else:
                out = _byte(out, byte)
        return _byte(out, ord('"'))


@cython.cclass
class Floats(Column):
    """Writes doubles, whose shortest digits are given as a JSON list such as `[0.1,null,2.0]`.

    Those that are not finite are `NaN`, `Infinity` and `-Infinity`, in quotes if `is_quoted`.
    """

    _values: Doubles
    _listed: Bytes
    _marks: Int32s
    """These are the positions of the list's brackets and commas."""
    _is_quoted: cython.bint

    def __init__(self, values: Doubles, listed: Bytes, is_quoted: cython.bint = False) -> None:
        if not len("[]") <= len(listed) <= _MAX_INT32:
            raise ValueError(f"A list of digits cannot be {len(listed)} bytes long.")
        self.rows, self.max_bytes = len(values), len(listed) + len(values) * len('"-Infinity"')
        marks: MutableInt32s = np.zeros(self.rows + 1, np.int32)
        text: cython.p_const_uchar = cython.address(listed[0])
        row: cython.Py_ssize_t
        for row in range(1, self.rows):
            after: cython.Py_ssize_t = marks[row - 1] + 1
            comma = cython.cast(
                cython.p_const_uchar, memchr(text + after, ord(","), len(listed) - 1 - after)
            )
            if comma == cython.NULL:
                raise ValueError("A list of digits is shorter than its column of doubles.")
            marks[row] = comma - text
        marks[self.rows] = len(listed) - 1
        self._values, self._listed, self._marks, self._is_quoted = values, listed, marks, is_quoted

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        value: cython.double = self._values[row]
        if value - value == 0:  # This holds for every finite value, and for no other.
            start: cython.Py_ssize_t = self._marks[row] + 1
            return _copy(out, cython.address(self._listed[start]), self._marks[row + 1] - start)
        out = _quote(out, self._is_quoted)
        if value > 0:
            out = _copy(out, b"Infinity", 8)
        elif value < 0:
            out = _copy(out, b"-Infinity", 9)
        else:
            out = _copy(out, b"NaN", 3)
        return _quote(out, self._is_quoted)


@cython.cclass
class Timestamps(Column):
    """Writes instants as RFC 3339, as in `2024-01-31T23:30:00.5+01:00`.

    An instant counts ticks since 1970, of which a second has `10 ** digits`. `offsets` has the
    seconds by which each is ahead of UTC, or nothing for UTC itself, which is written as `Z`.
    A year outside 0 to 9999 takes a sign.
    """

    _ticks: Int64s
    _digits: cython.int
    _per_second: int64_t
    _offsets: Int64s
    _is_quoted: cython.bint
    # Rows often share an instant or a day with the row before, so the last of each is kept.
    _last_row: cython.Py_ssize_t
    _last_text = cython.declare(cython.uchar[64])  # type: ignore[misc, valid-type]
    _last_size: cython.Py_ssize_t
    _last_day: int64_t
    _last_date: int64_t

    def __init__(
        self, ticks: Int64s, digits: cython.int, offsets: Int64s, is_quoted: cython.bint = False
    ) -> None:
        if not 3 <= digits <= 9:
            raise ValueError(f"A timestamp must have 3 to 9 digits of fraction, not {digits}.")
        if len(offsets) not in (0, len(ticks)):
            raise ValueError(f"There are {len(offsets)} offsets for {len(ticks)} timestamps.")
        self.rows = len(ticks)
        self.max_bytes = self.rows * len('"-292277026596-12-31T23:59:59.123456789+23:59:59 BC"')
        self._ticks, self._offsets, self._is_quoted = ticks, offsets, is_quoted
        self._digits, self._per_second = digits, int("1" + "0" * digits)
        self._last_size, self._last_day, self._last_date = 0, 0, _date(0)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        text: cython.p_uchar = self._last_text
        if not self._last_size or self._ticks[row] != self._ticks[self._last_row]:
            self._last_row, self._last_size = row, self.spell(row, text) - text
        return _copy(out, text, self._last_size)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def spell(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        offset: int64_t = self.offset(row)
        local: int64_t = _floor_divide(self._ticks[row], self._per_second) + offset
        date: int64_t = self.date(_floor_divide(local, 86_400))
        year: int64_t = _floor_divide(date, 10_000)
        out = _quote(out, self._is_quoted)
        if not 0 <= year <= 9_999:
            out = _byte(out, ord("-") if year < 0 else ord("+"))
        out = _month_and_day(_digits(out, -year if year < 0 else year, 4), date)
        out = _clock(_byte(out, ord("T")), _modulo(local, 86_400))
        out = _fraction(out, _modulo(self._ticks[row], self._per_second), self._digits)
        out = _offset(out, offset, True) if len(self._offsets) else _byte(out, ord("Z"))
        return _quote(out, self._is_quoted)

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def offset(self, row: cython.Py_ssize_t) -> int64_t:
        # No zone is a day from UTC, and the remainder keeps a wrong one within `max_bytes`.
        return self._offsets[row] % 86_400 if len(self._offsets) else 0

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def date(self, day: int64_t) -> int64_t:
        if day != self._last_day:
            self._last_day, self._last_date = day, _date(day)
        return self._last_date


@cython.cclass
class PostgresTimestamps(Timestamps):
    """Writes instants as PostgreSQL does, as in `2024-01-31 23:30:00.5+01`.

    A fraction is cut to microseconds. There is no year 0, and the years before 1 end in `BC`.
    """

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def spell(self, row: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        offset: int64_t = self.offset(row)
        local: int64_t = _floor_divide(self._ticks[row], self._per_second) + offset
        date: int64_t = self.date(_floor_divide(local, 86_400))
        year: int64_t = _floor_divide(date, 10_000)
        out = _month_and_day(_digits(out, year if year > 0 else 1 - year, 4), date)
        out = _clock(_byte(out, ord(" ")), _modulo(local, 86_400))
        fraction: int64_t = _modulo(self._ticks[row], self._per_second)
        out = _fraction(out, fraction * 1_000_000 // self._per_second, 6)
        out = _offset(out, offset, False)
        return out if year > 0 else _copy(out, b" BC", 3)


def join_rows(columns: list[Column], separators: list[bytes], null: bytes) -> Output:
    """Returns the rows end to end, with `null` for each NULL.

    There is a separator before each column and one after the last, such as `[`, `,` and `],`.
    """
    return _DelimitedRows(columns, separators, null).written()


def data_rows(columns: list[Column], rows: int) -> Output:
    """Returns a DataRow message of PostgreSQL's protocol for each row."""
    return _DataRows(columns, rows).written()


def cells(column: Column) -> tuple[NDArray[np.int32], Output]:
    """Returns the offsets and the bytes of an Arrow string array of the values.

    A NULL is an empty string.
    """
    writer = _Cells(column)
    text = writer.written()
    if len(text) > _MAX_INT32:
        raise OverflowError("A column's text is over 2 GiB. Write it in smaller batches.")
    return np.asarray(writer.offsets), text


@cython.cclass
class _Rows:
    """Writes the rows of some columns. A subclass says what goes around and between the values."""

    _columns: tuple[Column, ...]
    _addresses: MutableUInt64s
    """These point to the columns, since a tuple cannot be read without the GIL."""
    _rows: cython.Py_ssize_t
    _max_bytes: cython.Py_ssize_t

    def __init__(self, columns: list[Column], rows: int, framing_bytes: int) -> None:
        """`framing_bytes` is the most that one row takes besides its values."""
        self._columns, self._rows, self._max_bytes = tuple(columns), rows, rows * framing_bytes
        self._addresses = np.empty(len(columns), np.uint64)
        place: cython.Py_ssize_t
        column: Column
        for place, column in enumerate(self._columns):
            if column is None or column.rows != self._rows:
                raise ValueError(f"Column {place} should have {rows} rows.")
            self._addresses[place] = cython.cast(cython.size_t, cython.cast(cython.p_void, column))
            self._max_bytes += column.max_bytes

    def written(self) -> Output:
        output = np.empty(self._max_bytes + 1, np.uint8)
        room: MutableBytes = output
        start: cython.p_uchar = cython.address(room[0])
        end: cython.p_uchar
        if self._rows * len(self._addresses) < _FEW_CELLS:
            end = self.write_all(start)
        else:
            with cython.nogil:
                end = self.write_all(start)
        return output[: end - start].copy()

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_all(self, out: cython.p_uchar) -> cython.p_uchar:
        """Writes every row, and returns where the last ends."""
        return out

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def address(self, place: cython.Py_ssize_t) -> cython.p_void:
        return cython.cast(cython.p_void, cython.cast(cython.size_t, self._addresses[place]))


@cython.cclass
class _DelimitedRows(_Rows):
    _texts: Bytes
    """These are the separators and then the text for NULL, end to end."""
    _edges: Int32s

    def __init__(self, columns: list[Column], separators: list[bytes], null: bytes) -> None:
        if not columns or len(separators) != len(columns) + 1:
            raise ValueError("There must be some columns, and one more separator than columns.")
        place: cython.Py_ssize_t
        edges: MutableInt32s = np.zeros(len(separators) + 2, np.int32)
        for place, text in enumerate([*separators, null]):
            edges[place + 1] = edges[place] + len(text)
        self._texts, self._edges = b"".join([*separators, null]), edges
        _Rows.__init__(self, columns, columns[0].rows, len(self._texts) + len(null) * len(columns))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_all(self, out: cython.p_uchar) -> cython.p_uchar:
        count: cython.Py_ssize_t = len(self._addresses)
        row: cython.Py_ssize_t
        place: cython.Py_ssize_t
        for row in range(self._rows):
            for place in range(count):
                out = self.write_text(place, out)
                if cython.cast(Column, self.address(place)).is_null(row):
                    out = self.write_text(count + 1, out)
                else:
                    out = cython.cast(Column, self.address(place)).write(row, out)
            out = self.write_text(count, out)
        return out

    @cython.cfunc
    @cython.final
    @cython.inline
    @cython.nogil
    @cython.exceptval(check=False)
    def write_text(self, place: cython.Py_ssize_t, out: cython.p_uchar) -> cython.p_uchar:
        start: cython.Py_ssize_t = self._edges[place]
        size: cython.Py_ssize_t = self._edges[place + 1] - start
        if size == 1:
            return _byte(out, self._texts[start])
        return _copy(out, cython.address(self._texts[start]), size)


@cython.cclass
class _DataRows(_Rows):
    """A message is `D`, its length, a count of columns, and each value after its own length."""

    def __init__(self, columns: list[Column], rows: int) -> None:
        _Rows.__init__(self, columns, rows, 1 + 4 + 2 + 4 * len(columns))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_all(self, out: cython.p_uchar) -> cython.p_uchar:
        row: cython.Py_ssize_t
        place: cython.Py_ssize_t
        for row in range(self._rows):
            message: cython.p_uchar = _byte(out, ord("D"))
            out = _int16(message + 4, len(self._addresses))
            for place in range(len(self._addresses)):
                if cython.cast(Column, self.address(place)).is_null(row):
                    out = _int32(out, -1)
                else:
                    cell: cython.p_uchar = out
                    out = cython.cast(Column, self.address(place)).write(row, cell + 4)
                    _int32(cell, out - cell - 4)
            _int32(message, out - message)
        return out


@cython.cclass
class _Cells(_Rows):
    offsets = cython.declare(MutableInt32s, visibility="readonly")

    def __init__(self, column: Column) -> None:
        _Rows.__init__(self, [column], column.rows, 0)
        self.offsets = np.zeros(column.rows + 1, np.int32)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def write_all(self, out: cython.p_uchar) -> cython.p_uchar:
        start: cython.p_uchar = out
        row: cython.Py_ssize_t
        for row in range(self._rows):
            if not cython.cast(Column, self.address(0)).is_null(row):
                out = cython.cast(Column, self.address(0)).write(row, out)
            self.offsets[row + 1] = out - start
        return out


def _require_bits(bitmap: Bytes, first_bit: cython.Py_ssize_t, rows: cython.Py_ssize_t) -> None:
    if first_bit < 0 or rows < 0 or first_bit + rows > 8 * len(bitmap):
        raise ValueError(f"A bitmap is too short for {rows} rows from its bit {first_bit}.")


# Each function below that takes `out` writes there, and returns where its bytes end.


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _byte(out: cython.p_uchar, byte: uint8_t) -> cython.p_uchar:
    out[0] = byte
    return out + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _quote(out: cython.p_uchar, is_quoted: cython.bint) -> cython.p_uchar:
    return _byte(out, ord('"')) if is_quoted else out


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _copy(
    out: cython.p_uchar, text: cython.p_const_uchar, size: cython.Py_ssize_t
) -> cython.p_uchar:
    memcpy(out, text, size)
    return out + size


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _int16(out: cython.p_uchar, value: int64_t) -> cython.p_uchar:
    return _byte(_byte(out, (value >> 8) & 0xFF), value & 0xFF)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _int32(out: cython.p_uchar, value: int64_t) -> cython.p_uchar:
    return _int16(_int16(out, value >> 16), value)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _two_digits(out: cython.p_uchar, value: uint32_t) -> cython.p_uchar:
    return _byte(_byte(out, ord("0") + value // 10), ord("0") + value % 10)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _digits(out: cython.p_uchar, value: uint64_t, width: cython.int) -> cython.p_uchar:
    """Writes a number, after as many zeros as bring it to `width` digits."""
    if value < 100 and width <= 1:
        # Whether there are one or two digits is hard to predict, so no branch asks.
        out[0] = ord("0") + value // 10
        return _byte(out + (value >= 10), ord("0") + value % 10)
    count: cython.int = 1
    rest: uint64_t = value
    while rest >= 10:
        rest //= 10
        count += 1
    count = max(count, width)
    end: cython.p_uchar = out + count
    while count >= 2:
        count -= 2
        _two_digits(out + count, value % 100)
        value //= 100
    if count:
        out[0] = ord("0") + value
    return end


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _magnitude(
    out: cython.p_uchar, low: uint64_t, high: uint64_t, width: cython.int
) -> cython.p_uchar:
    """Writes a signed 128-bit integer without its sign, in at least `width` digits."""
    if high >> 63:
        low, high = ~low + 1, ~high + (low == 0)
    return _wide_digits(out, low, high, width) if high else _digits(out, low, width)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _wide_digits(
    out: cython.p_uchar, low: uint64_t, high: uint64_t, width: cython.int
) -> cython.p_uchar:
    """Does `_digits` for 128 bits. Long division, 32 bits a step, takes off the last nine."""
    if not high:
        return _digits(out, low, width)
    billion: uint64_t = 1_000_000_000
    middle: uint64_t = (high % billion) << 32 | low >> 32
    last: uint64_t = (middle % billion) << 32 | cython.cast(uint32_t, low)
    out = _wide_digits(out, (middle // billion) << 32 | last // billion, high // billion, width - 9)
    return _digits(out, last % billion, 9)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _group(digits: cython.p_uchar) -> int64_t:
    """Returns the number that four digits spell."""
    number: int64_t = 0
    at: cython.int
    for at in range(4):
        number = 10 * number + digits[at] - ord("0")
    return number


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _json_escape(out: cython.p_uchar, byte: uint8_t) -> cython.p_uchar:
    escaped: cython.p_const_uchar = b'"\\\b\f\n\r\t'
    letters: cython.p_const_uchar = b'"\\bfnrt'
    hexadecimal: cython.p_const_uchar = b"0123456789abcdef"
    out = _byte(out, ord("\\"))
    at: cython.int
    for at in range(7):
        if byte == escaped[at]:
            return _byte(out, letters[at])
    return _byte(_byte(_copy(out, b"u00", 3), hexadecimal[byte >> 4]), hexadecimal[byte & 15])


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _is_word(text: cython.p_const_uchar, size: cython.Py_ssize_t) -> cython.bint:
    if size == 0 or text[size - 1] == ord(" "):
        return False
    first: uint8_t = text[0]
    is_digit: cython.bint = ord("0") <= first <= ord("9")
    is_letter: cython.bint = ord("a") <= first <= ord("z") or ord("A") <= first <= ord("Z")
    if not (is_digit or is_letter or first == ord("_")):
        return False
    at: cython.Py_ssize_t
    for at in range(size):
        byte: uint8_t = text[at]
        if not ord(" ") <= byte <= ord("~") or byte in b'",;' or (is_digit and byte in b".eE"):
            return False
    return True


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _floor_divide(number: int64_t, divisor: int64_t) -> int64_t:
    """Divides by a positive number as Python does, where C would round towards zero."""
    return number // divisor - (number % divisor < 0)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _modulo(number: int64_t, divisor: int64_t) -> int64_t:
    remainder: int64_t = number % divisor
    return remainder + divisor if remainder < 0 else remainder


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _date(day: int64_t) -> int64_t:
    """Returns a day since 1970 as `year * 10_000 + month * 100 + day`, such as 20240131.

    Years are counted from March here. A leap day is then the last of its year, of its four years
    and of its 400, and the lengths of the months repeat every five, or every 153 days.
    """
    day += 719_468  # These are the days from 0000-03-01 to 1970-01-01.
    cycle: int64_t = _floor_divide(day, 146_097)
    rest: uint32_t = day - cycle * 146_097
    centuries: uint32_t = min(rest // 36_524, 3)
    rest -= centuries * 36_524
    years: uint32_t = (4 * rest + 3) // 1_461
    rest -= years * 1_461 // 4
    months: uint32_t = (5 * rest + 2) // 153
    rest -= (153 * months + 2) // 5
    year: int64_t = 400 * cycle + 100 * centuries + years + (months >= 10)
    return year * 10_000 + ((months + 2) % 12 + 1) * 100 + rest + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _month_and_day(out: cython.p_uchar, date: int64_t) -> cython.p_uchar:
    within: uint32_t = _modulo(date, 10_000)
    out = _two_digits(_byte(out, ord("-")), within // 100)
    return _two_digits(_byte(out, ord("-")), within % 100)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _clock(out: cython.p_uchar, seconds: uint32_t) -> cython.p_uchar:
    out = _byte(_two_digits(out, seconds // 3_600), ord(":"))
    out = _byte(_two_digits(out, seconds // 60 % 60), ord(":"))
    return _two_digits(out, seconds % 60)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _fraction(out: cython.p_uchar, ticks: int64_t, digits: cython.int) -> cython.p_uchar:
    """Writes the point and a fraction without its last zeros, or nothing if it is zero."""
    if not ticks:
        return out
    while ticks % 10 == 0:
        ticks //= 10
        digits -= 1
    return _digits(_byte(out, ord(".")), ticks, digits)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _offset(out: cython.p_uchar, offset: int64_t, needs_minutes: cython.bint) -> cython.p_uchar:
    """Writes an offset from UTC as `+HH:MM:SS`, without the parts at its end that are zero."""
    seconds: uint32_t = -offset if offset < 0 else offset
    out = _two_digits(_byte(out, ord("-") if offset < 0 else ord("+")), seconds // 3_600)
    if needs_minutes or seconds % 3_600:
        out = _two_digits(_byte(out, ord(":")), seconds // 60 % 60)
    if seconds % 60:
        out = _two_digits(_byte(out, ord(":")), seconds % 60)
    return out

# cython: initializedcheck=False
# distutils: extra_compile_args = -O3
"""Decodes Parquet's data pages of integers, which are most of what a scan reads.

They are pages of a nullable column that is encoded as `DELTA_BINARY_PACKED`, in either version of
the data page. Arrow reads them too, but at several times the cost.

Every read is checked against the end of its page. A page that is malformed raises `ValueError`.
"""

from collections.abc import Callable, Sequence

import cython
import numpy as np
from cython.cimports.buffers import Bytes, Int64s, MutableBytes, MutableInt64s
from cython.cimports.libc.stdint import int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t
from cython.cimports.libc.string import memcpy, memset
from numpy.typing import NDArray

# The types of Thrift's compact protocol that a page's header has.
_TRUE = cython.declare(cython.int, 1)
_FALSE = cython.declare(cython.int, 2)
_I32 = cython.declare(cython.int, 5)
_I64 = cython.declare(cython.int, 6)
_BINARY = cython.declare(cython.int, 8)
_STRUCT = cython.declare(cython.int, 12)
_MAX_DEPTH = cython.declare(cython.int, 4)

# These are from parquet.thrift: a page's types and its encoding, and then the ids of fields.
_DATA_PAGE, _DATA_PAGE_V2, _DELTA_BINARY_PACKED = 0, 3, 5
_TYPE, _EXPANDED_BYTES, _COMPRESSED_BYTES, _DETAILS, _DETAILS_V2 = 1, 2, 3, 5, 8
_ROWS, _ENCODING, _ENCODING_V2, _LEVEL_BYTES_V2, _IS_COMPRESSED_V2 = 1, 2, 4, 5, 7

_MAX_PAGE_BYTES = 1 << 26
_MAX_BLOCK_VALUES = cython.declare(uint64_t, 1 << 20)


@cython.final
@cython.cclass
class _Reader:
    """A place in some bytes. A read past `size` gives zeros, and sets `has_failed`."""

    data: Bytes
    size: cython.Py_ssize_t
    at: cython.Py_ssize_t
    has_failed: cython.bint

    def __init__(self, data: Bytes) -> None:
        self.data, self.size = data, len(data)

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def skip(self, count: uint64_t) -> cython.bint:
        """Passes over some bytes, and says whether there were that many."""
        if count > cython.cast(uint64_t, self.size - self.at):
            self.has_failed = True
            return False
        self.at += count
        return True

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def byte(self) -> uint8_t:
        return self.data[self.at - 1] if self.skip(1) else 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def varint(self) -> uint64_t:
        number: uint64_t = 0
        shift: cython.int
        for shift in range(0, 64, 7):
            byte: uint64_t = self.byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        self.has_failed = True
        return 0

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def zigzag(self) -> uint64_t:
        """Reads a signed number, and returns its two's complement."""
        number: uint64_t = self.varint()
        return ~(number >> 1) if number & 1 else number >> 1


def decode_integers(
    chunks: Sequence[tuple[memoryview, int]],
    expand: Callable[[memoryview, int], bytes],
    scratch: MutableInt64s,
    is_valid: MutableBytes,
    is_int32: cython.bint,
    width: cython.int,
) -> tuple[NDArray[np.signedinteger], int]:
    """Returns the values of some column chunks and their number of NULLs, and fills in `is_valid`.

    Each chunk comes with its number of rows, and `scratch` has room for the longest. `expand`
    decompresses bytes to a given size. The values take the narrowest type that holds them all and
    has at least `width` bytes. The value of a NULL is 0.
    """
    found = [each for chunk, rows in chunks for each in _pages(chunk, rows, expand)]
    lengths = [rows for rows, _, _ in found]
    if sum(lengths) != len(is_valid) or max(lengths, default=0) > len(scratch):
        raise ValueError("the pages have the wrong number of rows")
    numbers = np.empty(len(is_valid), f"i{width}")
    out: MutableBytes = numbers.view(np.uint8)
    # With all the pages in one buffer, the GIL is released once and for long.
    data = b"".join([part for _, levels, deltas in found for part in (levels, deltas)])
    sizes: Int64s = np.array([(rows, len(a), len(b)) for rows, a, b in found], np.int64).ravel()
    level_reader, delta_reader = _Reader(data), _Reader(data)
    delta_reader.size = 0
    done: cython.Py_ssize_t = 0
    nulls: cython.Py_ssize_t = 0
    page: cython.Py_ssize_t
    with cython.nogil:
        for page in range(len(sizes) // 3):
            length: cython.Py_ssize_t = sizes[3 * page]
            level_reader.at = delta_reader.size
            delta_reader.at = level_reader.size = level_reader.at + sizes[3 * page + 1]
            delta_reader.size = delta_reader.at + sizes[3 * page + 2]
            count: cython.Py_ssize_t = _read_levels(level_reader, is_valid[done : done + length])
            if count:
                _read_deltas(delta_reader, scratch, count)
            if level_reader.has_failed or delta_reader.has_failed:
                break
            if is_int32 or count < length:
                _spread(scratch[:length], is_valid[done:], count, is_int32)
            values: cython.pointer[int64_t] = cython.address(scratch[0])
            needed: cython.int = _width_of(values, length) if width < 8 else 8
            if needed > width:
                with cython.gil:
                    width, narrower = needed, numbers[:done]
                    numbers = np.empty(len(is_valid), f"i{width}")
                    numbers[:done] = narrower
                    out = numbers.view(np.uint8)
            _store(values, length, cython.address(out[done * width]), width)
            done += length
            nulls += length - count
    if done != len(is_valid):
        raise ValueError("a page of integers is malformed")
    return numbers, nulls


def _pages(
    chunk: memoryview, rows: int, expand: Callable[[memoryview, int], bytes]
) -> list[tuple[int, memoryview, memoryview]]:
    """Returns what `_page` does for each page of a column chunk that has so many rows."""
    found = []
    reader = _Reader(chunk)
    while reader.at < reader.size:
        header = _struct(reader, 0)
        start = reader.at
        if not reader.skip(_size(header, _COMPRESSED_BYTES)):
            raise ValueError("a page is cut short")
        length, levels, deltas = _page(header, chunk[start : reader.at], expand)
        if not 0 < length <= rows:
            raise ValueError("a page has the wrong number of rows")
        found.append((length, levels, deltas))
        rows -= length
    if rows:
        raise ValueError("a page is missing")
    return found


def _page(
    header: dict[int, object], body: memoryview, expand: Callable[[memoryview, int], bytes]
) -> tuple[int, memoryview, memoryview]:
    """Returns a page's number of rows, the bytes that say which are NULL, and its values' bytes."""
    kind, expanded_bytes = header.get(_TYPE), _size(header, _EXPANDED_BYTES)
    details = header.get(_DETAILS if kind == _DATA_PAGE else _DETAILS_V2)
    if kind not in (_DATA_PAGE, _DATA_PAGE_V2) or not isinstance(details, dict):
        raise ValueError("a page is not a data page")
    if details.get(_ENCODING if kind == _DATA_PAGE else _ENCODING_V2) != _DELTA_BINARY_PACKED:
        raise ValueError("a page of integers has an unknown encoding")
    if kind == _DATA_PAGE:
        body = memoryview(expand(body, expanded_bytes))
        stop = 4 + int.from_bytes(body[:4], "little")
        return _size(details, _ROWS), body[4:stop], body[stop:]
    stop = _size(details, _LEVEL_BYTES_V2)
    deltas = body[stop:]
    if details.get(_IS_COMPRESSED_V2, True):
        deltas = memoryview(expand(deltas, max(expanded_bytes - stop, 0)))
    return _size(details, _ROWS), body[:stop], deltas


def _size(struct: dict[int, object], field_id: int) -> int:
    size = struct.get(field_id)
    if not (isinstance(size, int) and 0 <= size <= _MAX_PAGE_BYTES):
        raise ValueError("a page's header has a wrong size")
    return size


@cython.cfunc
def _struct(reader: _Reader, depth: cython.int) -> dict[int, object]:
    """Reads a Thrift struct, and returns those of its fields that are not strings."""
    fields: dict[int, object] = {}
    field_id: int64_t = 0
    head: cython.int = reader.byte()
    while head and not reader.has_failed:
        kind: cython.int = head & 15
        field_id = field_id + (head >> 4) if head >> 4 else cython.cast(int64_t, reader.zigzag())
        if kind in (_I32, _I64):
            fields[field_id] = cython.cast(int64_t, reader.zigzag())
        elif kind == _STRUCT and depth < _MAX_DEPTH:
            fields[field_id] = _struct(reader, depth + 1)
        elif kind == _BINARY:
            reader.skip(reader.varint())
        elif kind in (_TRUE, _FALSE):
            fields[field_id] = kind == _TRUE
        else:
            reader.has_failed = True
        head = reader.byte()
    if reader.has_failed:
        raise ValueError("a page's header is malformed")
    return fields


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_levels(reader: _Reader, is_valid: MutableBytes) -> cython.Py_ssize_t:
    """Reads the runs of bits that say which rows have a value, and counts those rows."""
    shift: cython.int
    rows: cython.Py_ssize_t = len(is_valid)
    row: cython.Py_ssize_t = 0
    count: cython.Py_ssize_t = 0
    while row < rows and not reader.has_failed:
        head: uint64_t = reader.varint()
        length: cython.Py_ssize_t = min(head >> 1, cython.cast(uint64_t, rows - row))
        byte: uint8_t
        if head & 1:  # The run is `length` bytes, each with the bits of eight rows.
            _: cython.Py_ssize_t
            for _ in range(length):
                byte = reader.byte()
                for shift in range(min(8, rows - row)):
                    is_valid[row] = (byte >> shift) & 1
                    count += is_valid[row]
                    row += 1
        else:  # The run is `length` rows that are alike.
            byte = reader.byte() & 1
            memset(cython.address(is_valid[row]), byte, length)
            count += byte * length
            row += length
    return count


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _read_deltas(reader: _Reader, values: MutableInt64s, count: cython.Py_ssize_t) -> cython.void:
    """Reads the first `count` of `values`, which is at least one. Arithmetic wraps."""
    block_values: uint64_t = reader.varint()
    miniblocks: uint64_t = reader.varint()
    is_whole: cython.bint = reader.varint() == cython.cast(uint64_t, count)
    if not (is_whole and 0 < miniblocks <= block_values <= _MAX_BLOCK_VALUES):
        reader.has_failed = True
        return
    miniblock_values: cython.Py_ssize_t = block_values // miniblocks
    values[0] = reader.zigzag()
    data: cython.p_const_uchar = cython.address(reader.data[0])
    done: cython.Py_ssize_t = 1
    while done < count:
        least: uint64_t = reader.zigzag()
        widths_at: cython.Py_ssize_t = reader.at
        if not reader.skip(miniblocks):
            return
        miniblock: uint64_t
        for miniblock in range(miniblocks):
            length: cython.Py_ssize_t = min(miniblock_values, count - done)
            if not length:
                break
            width: cython.int = reader.data[widths_at + miniblock]
            start: cython.Py_ssize_t = reader.at
            if width > 64 or not reader.skip((length * width + 7) // 8):
                reader.has_failed = True
                return
            deltas: cython.p_const_uchar = data + start
            out: cython.pointer[int64_t] = cython.address(values[done])
            _unpack(deltas, len(reader.data) - start, width, least, out, length)
            done += length


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _unpack(
    deltas: cython.p_const_uchar,
    size: cython.Py_ssize_t,
    width: cython.int,
    least: uint64_t,
    out: cython.pointer[int64_t],
    length: cython.Py_ssize_t,
) -> cython.void:
    """Writes the `length` values that follow `out[-1]`, from deltas of `width` bits above `least`.

    The caller has checked that the deltas lie within `size` bytes, and that the values have room.
    """
    value: uint64_t = (out - 1)[0]
    mask: uint64_t = ~cython.cast(uint64_t, 0) >> (64 - width) if width else 0
    word: uint64_t = 0
    bit: cython.size_t = 0
    row: cython.Py_ssize_t
    _: cython.Py_ssize_t
    may_read_words: cython.bint = length * width // 8 + 8 <= size
    if not width:
        for row in range(length):
            value += least
            out[row] = value
    elif may_read_words and width <= 14 and length % 4 == 0:  # One word holds four deltas.
        for _ in range(length // 4):
            memcpy(cython.address(word), deltas + (bit >> 3), 8)
            word >>= bit & 7
            out[0] = value = value + (least + (word & mask))
            word >>= width
            out[1] = value = value + (least + (word & mask))
            word >>= width
            out[2] = value = value + (least + (word & mask))
            word >>= width
            out[3] = value = value + (least + (word & mask))
            out += 4
            bit += 4 * width
    elif may_read_words and width <= 56:
        for row in range(length):
            memcpy(cython.address(word), deltas + (bit >> 3), 8)
            value += least + ((word >> (bit & 7)) & mask)
            out[row] = value
            bit += width
    else:  # Eight bytes may not hold a delta, or may reach past the end.
        for row in range(length):
            word = deltas[bit >> 3] >> (bit & 7)
            taken: cython.int = 8 - (bit & 7)
            while taken < width:
                word |= cython.cast(uint64_t, deltas[(bit + taken) >> 3]) << taken
                taken += 8
            value += least + (word & mask)
            out[row] = value
            bit += width


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _spread(
    values: MutableInt64s, is_valid: MutableBytes, count: cython.Py_ssize_t, is_int32: cython.bint
) -> cython.void:
    """Moves the first `count` values to the valid rows, and wraps any that are of 32 bits."""
    row: cython.Py_ssize_t
    for row in range(values.shape[0] - 1, -1, -1):
        if is_valid[row]:
            count -= 1
            values[row] = cython.cast(int32_t, values[count]) if is_int32 else values[count]
        else:
            values[row] = 0


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _width_of(values: cython.pointer[int64_t], count: cython.Py_ssize_t) -> cython.int:
    """Returns the bytes of the narrowest signed type that holds all of some values."""
    changes: uint64_t = 0  # Above its highest 1, each bit of every value equals the bit below.
    row: cython.Py_ssize_t
    for row in range(count):
        value: uint64_t = values[row]
        changes |= value ^ (value << 1)
    if changes >> 16:
        return 8 if changes >> 32 else 4
    return 2 if changes >> 8 else 1


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _store(
    values: cython.pointer[int64_t], count: cython.Py_ssize_t, out: cython.p_void, width: cython.int
) -> cython.void:
    """Writes some values in `width` bytes each, for which the caller has checked the room."""
    row: cython.Py_ssize_t
    if width == 1:
        for row in range(count):
            cython.cast(cython.pointer[int8_t], out)[row] = values[row]
    elif width == 2:
        for row in range(count):
            cython.cast(cython.pointer[int16_t], out)[row] = values[row]
    elif width == 4:
        for row in range(count):
            cython.cast(cython.pointer[int32_t], out)[row] = values[row]
    else:
        memcpy(out, values, 8 * count)

# cython: boundscheck=False, initializedcheck=False
# distutils: extra_compile_args = -O3
"""Cuts, gathers and sums the rows of sorted runs, for a datanode's scans.

Rows come in groups: group `i` is the rows from `bounds[i]` up to `bounds[i + 1]`. None of the
buffers is from outside, so each function checks their sizes once, and then no single index.

Time is cut into *slices*, which a `Slicer` finds.
"""

import cython
import numpy as np
from cython.cimports.buffers import Bytes, Int32s, Int64s, MutableBytes, MutableInt64s
from cython.cimports.libc.stdint import (
    INT64_MAX,
    INT64_MIN,
    int8_t,
    int16_t,
    int32_t,
    int64_t,
    uint64_t,
)
from cython.cimports.libc.string import memcpy
from numpy.typing import NDArray

Numbers = NDArray[np.int64]

# A sum has too many digits once it reaches 10**38, of which these are the two halves.
_LIMIT_HIGH = cython.declare(uint64_t, 0x4B3B4CA85A86C47A)
_LIMIT_LOW = cython.declare(uint64_t, 0x098A224000000000)


@cython.final
@cython.cclass
class Slicer:
    """Finds the slice that holds a time. It remembers the last, so only one thread may use it."""

    _origin: int64_t
    _width: int64_t
    _starts: Int64s
    _place: cython.Py_ssize_t
    first: int64_t
    last: int64_t
    is_too_early = cython.declare(cython.bint, visibility="readonly")
    """Whether some slice would have started before the least int64."""

    def __init__(self, origin: int64_t, width: int64_t, starts: Int64s) -> None:
        """Slices have a `width`, and one starts at `origin`. With a width of 0, they have `starts`.

        The first of those then reaches back without end, and the last forward.
        """
        if width < 0 or not (width or len(starts)):
            raise ValueError("Slices need a width or a start.")
        self._origin = _floor_mod(origin, width) if width else 0
        self._width, self._starts = width, starts
        self.first, self.last = 0, -1

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def seek(self, time: int64_t) -> cython.void:
        """Sets `first` and `last` to the ends of the slice that holds a time."""
        if self.first <= time <= self.last:
            return
        if not self._width:
            self._seek_listed(time)
            return
        # Rows mostly go on into the next slice, which takes no division to find.
        behind: uint64_t = _distance(self.last, time) - 1
        if not (self.first <= self.last < time and behind < cython.cast(uint64_t, self._width)):
            behind = _floor_mod(_floor_mod(time, self._width) - self._origin, self._width)
        ahead: uint64_t = self._width - 1 - behind
        if behind > _distance(INT64_MIN, time):
            self.is_too_early, behind = True, _distance(INT64_MIN, time)
        self.first = time - behind
        self.last = time + min(ahead, _distance(time, INT64_MAX))

    @cython.cfunc
    @cython.nogil
    @cython.exceptval(check=False)
    def _seek_listed(self, time: int64_t) -> cython.void:
        count: cython.Py_ssize_t = self._starts.shape[0]
        place: cython.Py_ssize_t = self._place + 1
        if not (place + 1 < count and self._starts[place] <= time < self._starts[place + 1]):
            place = _first_after(self._starts, 1, count, time) - 1
        self._place, self.first = place, self._starts[place]
        self.last = self._starts[place + 1] - 1 if place + 1 < count else INT64_MAX


def cut(time: Int64s, bounds: Int64s, slicer: Slicer) -> tuple[Numbers, Numbers, Numbers]:
    """Cuts groups of rows, in each of which time ascends, into parts that each lie in one slice.

    It returns the parts' bounds, each part's group, and the start of each part's slice.
    """
    _check_bounds(bounds, len(time))
    parts = _Parts(2 * len(bounds) + 62)
    group: cython.Py_ssize_t
    with cython.nogil:
        for group in range(bounds.shape[0] - 1):
            row: cython.Py_ssize_t = bounds[group]
            stop: cython.Py_ssize_t = bounds[group + 1]
            while row < stop:
                slicer.seek(time[row])
                parts.add(row, group, slicer.first)
                # A slice may have one row or a million, so the search widens from here.
                reach: cython.Py_ssize_t = 1
                while row + reach < stop and time[row + reach] <= slicer.last:
                    row += reach
                    reach *= 2
                row = _first_after(time, row + 1, min(row + reach, stop), slicer.last)
    return parts.finish(bounds[len(bounds) - 1])


def cut_evenly(
    series: Int32s,
    bounds: Int64s,
    first: Int64s,
    last: Int64s,
    kept: Int64s,
    stripe_rows: int64_t,
    wanted: tuple[int, int],
    slicer: Slicer,
) -> tuple[tuple[Numbers, Numbers, Numbers], Numbers, Numbers]:
    """Finds the wanted rows of evenly spaced segments, and cuts them at the edges of slices.

    Each segment has a `series`, `bounds`, and a `first` and a `last` time. Those at the positions
    `kept` are read, and must be evenly spaced. `wanted` is a range of time.

    It returns what `cut` would for the wanted rows laid end to end, with each part's segment for
    its group. A part goes on through the segments of its series. Then come the starts and the stops
    of the ranges of wanted rows, which go on through segments too, but not past a multiple of
    `stripe_rows`.
    """
    _check_bounds(kept, min(len(series), len(first), len(last), len(bounds) - 1) - 1)
    if stripe_rows <= 0:
        raise ValueError("A stripe needs a row.")
    earliest: int64_t = wanted[0]
    latest: int64_t = wanted[1]
    parts, ranges = _Parts(2 * len(kept) + 62), _Ranges(len(kept))
    rows: int64_t = 0
    part_series: int32_t = -1
    part_start: int64_t = 0
    place: cython.Py_ssize_t
    with cython.nogil:
        for place in range(kept.shape[0]):
            segment: cython.Py_ssize_t = kept[place]
            origin: int64_t = first[segment]
            length: int64_t = bounds[segment + 1] - bounds[segment]
            step: int64_t = max((last[segment] - origin) // max(length - 1, 1), 1)
            row: int64_t = 0
            if origin < earliest:
                row = _rows_through(origin, step, length, earliest - 1)
            stop: int64_t = _rows_through(origin, step, length, latest)
            if row >= stop:
                continue
            start: int64_t = bounds[segment] + row
            ranges.add(start, bounds[segment] + stop, start % stripe_rows != 0)
            while row < stop:
                slicer.seek(origin + row * step)
                if series[segment] != part_series or slicer.first != part_start:
                    part_series, part_start = series[segment], slicer.first
                    parts.add(rows, segment, part_start)
                reached: int64_t = _rows_through(origin, step, stop, slicer.last)
                rows += reached - row
                row = reached
    starts, stops = ranges.finish()
    return parts.finish(rows), starts, stops


def slice_starts(first: Int64s, last: Int64s, slicer: Slicer) -> tuple[Numbers, NDArray[np.bool_]]:
    """Returns the start of the slice of each `first` time, and whether its `last` is there too."""
    count: cython.Py_ssize_t = min(len(first), len(last))
    found, mask = np.empty(count, np.int64), np.empty(count, np.uint8)
    starts: MutableInt64s = found
    is_inside: MutableBytes = mask
    place: cython.Py_ssize_t
    with cython.nogil:
        for place in range(count):
            slicer.seek(first[place])
            starts[place], is_inside[place] = slicer.first, last[place] <= slicer.last
    return found, mask.view(np.bool_)


def are_evenly_spaced(time: Int64s, bounds: Int64s) -> NDArray[np.bool_]:
    """Says for each group whether every row is later than the one before by the same step.

    A group that spans more time than an int64 holds does not count.
    """
    _check_bounds(bounds, len(time))
    found = np.ones(len(bounds) - 1, np.uint8)
    is_even: MutableBytes = found
    group: cython.Py_ssize_t
    row: cython.Py_ssize_t
    with cython.nogil:
        for group in range(len(is_even)):
            start: cython.Py_ssize_t = bounds[group]
            stop: cython.Py_ssize_t = bounds[group + 1]
            if stop - start > 1:
                step: uint64_t = _distance(time[start], time[start + 1])
                differences: uint64_t = _distance(time[start], time[stop - 1]) >> 63
                for row in range(start + 2, stop):
                    differences |= _distance(time[row - 1], time[row]) ^ step
                is_even[group] = step > 0 and not differences
    return found.view(np.bool_)


def rows_within(
    series: Int32s, bounds: Int64s, kept: Int64s, time: Int64s, firsts: Int64s, lasts: Int64s
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Finds the rows of some segments whose times lie in some ranges, which ascend.

    Each segment has a `series` and `bounds`, and those at the positions `kept` are searched. Rows
    are counted from the first of those, where `time` starts too.

    It returns the starts and the stops of the ranges of rows that it found. Then, for those rows
    laid end to end, come the bounds of each series, and a segment of each.
    """
    _check_bounds(kept, min(len(series), len(bounds) - 1) - 1)
    base: int64_t = bounds[kept[0]]
    if bounds[kept[len(kept) - 1] + 1] - base > len(time) or len(firsts) != len(lasts):
        raise IndexError("A segment lies outside its times.")
    ranges, chunks = _Ranges(len(kept)), _Parts(len(kept) + 2)
    last_series: int32_t = -1
    rows: int64_t = 0
    place: cython.Py_ssize_t
    with cython.nogil:
        for place in range(len(kept)):
            segment: cython.Py_ssize_t = kept[place]
            row: cython.Py_ssize_t = bounds[segment] - base
            end: cython.Py_ssize_t = bounds[segment + 1] - base
            at: cython.Py_ssize_t = 0
            while row < end:
                at = _first_from(lasts, at, len(lasts), time[row])
                if at == len(lasts):
                    break
                start: cython.Py_ssize_t = _first_from(time, row, end, firsts[at])
                row = _first_after(time, start, end, lasts[at])
                if start < row:
                    if series[segment] != last_series:
                        last_series = series[segment]
                        chunks.add(rows, segment, 0)
                    ranges.add(start, row, True)
                    rows += row - start
    starts, stops = ranges.finish()
    chunk_bounds, segments, _ = chunks.finish(rows)
    return starts, stops, chunk_bounds, segments


def rows_where(
    mask: Bytes, starts: Int64s, stops: Int64s, bounds: Int64s
) -> tuple[Numbers, Numbers, Numbers, Numbers]:
    """Narrows some ranges of rows to the rows whose byte in a mask is not 0.

    The `mask` and the groups' `bounds` are of the ranges' rows laid end to end. It returns the
    starts and the stops of the ranges that are left. Then, for their rows laid end to end, come the
    bounds of the groups that still have any, and the position of each among the old groups.
    """
    _check_bounds(bounds, len(mask))
    if _count_rows(starts, stops, INT64_MAX) != len(mask) or bounds[len(bounds) - 1] != len(mask):
        raise IndexError("A mask does not fit its rows.")
    ranges, groups = _Ranges(len(starts) + len(mask) // 2), _Parts(len(bounds) + 1)
    group: cython.Py_ssize_t = -1
    group_end: cython.Py_ssize_t = 0
    at: cython.Py_ssize_t = 0
    rows: int64_t = 0
    place: cython.Py_ssize_t
    with cython.nogil:
        for place in range(len(starts)):
            shift: int64_t = starts[place] - at
            end: cython.Py_ssize_t = stops[place] - shift
            while at < end:
                if not mask[at]:
                    at += 1
                    continue
                if at >= group_end:
                    group = _first_after(bounds, group + 2, len(bounds), at) - 1
                    group_end = bounds[group + 1]
                    groups.add(rows, group, 0)
                first: cython.Py_ssize_t = at
                limit: cython.Py_ssize_t = min(end, group_end)
                while at < limit and mask[at]:
                    at += 1
                ranges.add(first + shift, at + shift, True)
                rows += at - first
    kept_starts, kept_stops = ranges.finish()
    kept_bounds, kept_groups, _ = groups.finish(rows)
    return kept_starts, kept_stops, kept_bounds, kept_groups


def mark_used(
    series: Int32s,
    bounds: Int64s,
    kept: Int64s,
    used_segments: MutableBytes,
    used_series: MutableBytes,
    first_series: int32_t,
) -> tuple[int, int, int]:
    """Marks the segments at the positions `kept`, and their series, with a 1.

    Each segment has a `series` and `bounds`, and `used_series` starts at `first_series`. It returns
    how many series, segments and rows were not marked before.
    """
    _check_bounds(kept, min(len(series), len(used_segments), len(bounds) - 1) - 1)
    new_series: int64_t = 0
    new_segments: int64_t = 0
    new_rows: int64_t = 0
    place: cython.Py_ssize_t
    for place in range(len(kept)):
        segment: cython.Py_ssize_t = kept[place]
        owner: cython.Py_ssize_t = cython.cast(int64_t, series[segment]) - first_series
        if not 0 <= owner < len(used_series):
            raise IndexError("A segment's series lies outside its range.")
        if not used_segments[segment]:
            new_series += not used_series[owner]
            new_segments += 1
            new_rows += bounds[segment + 1] - bounds[segment]
            used_segments[segment] = used_series[owner] = 1
    return new_series, new_segments, new_rows


def gather(
    values: Bytes, width: cython.Py_ssize_t, starts: Int64s, stops: Int64s
) -> NDArray[np.uint8]:
    """Returns some ranges of values that are `width` bytes each, end to end."""
    if width <= 0:
        raise ValueError("A value needs a byte.")
    size: cython.Py_ssize_t = width * _count_rows(starts, stops, len(values) // width)
    place: cython.Py_ssize_t
    found = np.empty(size, np.uint8)
    target: MutableBytes = found
    at: cython.Py_ssize_t = 0
    with cython.nogil:
        for place in range(starts.shape[0]):
            size = (stops[place] - starts[place]) * width
            memcpy(cython.address(target[at]), cython.address(values[starts[place] * width]), size)
            at += size
    return found


def exact_sums(
    values: Bytes, width: cython.int, is_signed: cython.bint, bounds: Int64s
) -> Numbers | None:
    """Sums each group of integers that are 1, 2, 4, 8 or 16 bytes wide. Only 8 may be unsigned.

    It returns the low and then the high 64 bits of each sum, or None if any has over 38 digits.
    """
    if width not in (1, 2, 4, 8, 16) or not (is_signed or width == 8):
        raise ValueError("Integers of this width are not summed.")
    _check_bounds(bounds, len(values) // width)
    found = np.empty(2 * (len(bounds) - 1), np.int64)
    words: MutableInt64s = found
    all_fit: cython.bint = True
    group: cython.Py_ssize_t
    with cython.nogil:
        for group in range(bounds.shape[0] - 1):
            start: cython.Py_ssize_t = bounds[group]
            stop: cython.Py_ssize_t = bounds[group + 1]
            if width < 8:
                total: int64_t = _narrow_sum(values, width, start, stop)
                words[2 * group], words[2 * group + 1] = total, total >> 63
            else:
                all_fit &= _wide_sum(values, width, is_signed, start, stop, words, 2 * group)
    return found if all_fit else None


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _narrow_sum(
    values: Bytes, width: cython.int, start: cython.Py_ssize_t, stop: cython.Py_ssize_t
) -> int64_t:
    total: int64_t = 0
    two: int16_t = 0
    four: int32_t = 0
    row: cython.Py_ssize_t
    while width < 4 and start < stop:
        # A sum of this many fits in 32 bits, of which the processor adds more at once.
        end: cython.Py_ssize_t = min(stop, start + 65_536)
        part: int32_t = 0
        if width == 1:
            for row in range(start, end):
                part += cython.cast(int8_t, values[row])
        else:
            for row in range(start, end):
                memcpy(cython.address(two), cython.address(values[2 * row]), 2)
                part += two
        total, start = total + part, end
    for row in range(start, stop):
        memcpy(cython.address(four), cython.address(values[4 * row]), 4)
        total += four
    return total


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _wide_sum(
    values: Bytes,
    width: cython.int,
    is_signed: cython.bint,
    start: cython.Py_ssize_t,
    stop: cython.Py_ssize_t,
    words: MutableInt64s,
    at: cython.Py_ssize_t,
) -> cython.bint:
    """Writes a sum as two `words`, and says whether it has at most 38 digits.

    It adds in three words, so that a sum may be too large on the way.
    """
    low: uint64_t = 0
    high: uint64_t = 0
    top: int64_t = 0
    own_low: uint64_t = 0
    own_high: uint64_t = 0
    row: cython.Py_ssize_t
    for row in range(start, stop):
        memcpy(cython.address(own_low), cython.address(values[width * row]), 8)
        if width == 16:
            memcpy(cython.address(own_high), cython.address(values[16 * row + 8]), 8)
        elif is_signed:
            own_high = cython.cast(int64_t, own_low) >> 63
        low += own_low
        carry: uint64_t = low < own_low
        high += carry
        top += high < carry
        high += own_high
        top += (high < own_high) + (cython.cast(int64_t, own_high) >> 63)
    words[at], words[at + 1] = low, high
    if top == -1:
        if not (high or low):
            return False
        top, high, low = 0, ~high + (low == 0), ~low + 1
    return top == 0 and (high < _LIMIT_HIGH or (high == _LIMIT_HIGH and low < _LIMIT_LOW))


@cython.final
@cython.cclass
class _Parts:
    """A growing list of parts, each with its first row, its group and the start of its slice."""

    _columns: tuple[Numbers, Numbers, Numbers]
    _rows: MutableInt64s
    _groups: MutableInt64s
    _starts: MutableInt64s
    _count: cython.Py_ssize_t

    def __init__(self, capacity: int) -> None:
        self._columns = np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, np.int64)
        self._grow(capacity)

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def add(self, row: int64_t, group: int64_t, start: int64_t) -> cython.int:
        if self._count + 1 == self._rows.shape[0]:  # The last place is kept for `finish`.
            with cython.gil:
                self._grow(4 * self._count)
        self._rows[self._count], self._groups[self._count] = row, group
        self._starts[self._count] = start
        self._count += 1
        return 0

    def finish(self, stop: int) -> tuple[Numbers, Numbers, Numbers]:
        self._rows[self._count] = stop
        rows, groups, starts = self._columns
        return rows[: self._count + 1], groups[: self._count], starts[: self._count].copy()

    def _grow(self, capacity: int) -> None:
        grown = np.empty((3, capacity), np.int64)
        if self._count:
            for new, old in zip(grown, self._columns, strict=True):
                new[: self._count] = old[: self._count]
        self._columns = grown[0], grown[1], grown[2]
        self._rows, self._groups, self._starts = self._columns


@cython.final
@cython.cclass
class _Ranges:
    """A growing list of ranges of rows."""

    _columns: Numbers
    _starts: MutableInt64s
    _stops: MutableInt64s
    _count: cython.Py_ssize_t

    def __init__(self, capacity: int) -> None:
        self._columns = np.empty((2, capacity + 1), np.int64)
        self._starts, self._stops = self._columns

    @cython.cfunc
    @cython.inline
    @cython.nogil
    @cython.exceptval(-1)
    def add(self, start: int64_t, stop: int64_t, may_join: cython.bint) -> cython.int:
        """Adds a range, or with `may_join` extends the last one if that stops at its start."""
        if not (may_join and self._count and self._stops[self._count - 1] == start):
            if self._count == len(self._starts):
                with cython.gil:
                    self._columns = np.tile(self._columns, 4)
                    self._starts, self._stops = self._columns
            self._starts[self._count] = start
            self._count += 1
        self._stops[self._count - 1] = stop
        return 0

    def finish(self) -> tuple[Numbers, Numbers]:
        return self._columns[0, : self._count], self._columns[1, : self._count]


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _rows_through(origin: int64_t, step: int64_t, length: int64_t, time: int64_t) -> int64_t:
    """Counts those of `length` rows, `step` apart from `origin`, that are no later than a time."""
    if time < origin:
        return 0
    if origin + (length - 1) * step <= time:
        return length
    return (time - origin) // step + 1


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _first_after(
    times: Int64s, low: cython.Py_ssize_t, high: cython.Py_ssize_t, time: int64_t
) -> cython.Py_ssize_t:
    """Returns the first place from `low` at which ascending times are later than one, or `high`."""
    if low == high or times[low] > time:
        return low
    if times[high - 1] <= time:
        return high
    while low < high:
        middle: cython.Py_ssize_t = (low + high) // 2
        if times[middle] <= time:
            low = middle + 1
        else:
            high = middle
    return low


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _first_from(
    times: Int64s, low: cython.Py_ssize_t, high: cython.Py_ssize_t, time: int64_t
) -> cython.Py_ssize_t:
    """Returns the first place from `low` at which ascending times have reached one, or `high`."""
    return low if time == INT64_MIN else _first_after(times, low, high, time - 1)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _distance(earlier: int64_t, later: int64_t) -> uint64_t:
    return cython.cast(uint64_t, later) - cython.cast(uint64_t, earlier)


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _floor_mod(number: int64_t, divisor: int64_t) -> int64_t:
    remainder: int64_t = number % divisor
    return remainder + divisor if remainder < 0 else remainder


@cython.cfunc
def _count_rows(starts: Int64s, stops: Int64s, rows: int64_t) -> int64_t:
    """Counts the rows in some ranges, and raises unless each lies within the first `rows`."""
    if len(starts) != len(stops):
        raise ValueError("Each range needs a start and a stop.")
    count: int64_t = 0
    place: cython.Py_ssize_t
    for place in range(len(starts)):
        if not 0 <= starts[place] <= stops[place] <= rows:
            raise IndexError("A range lies outside its values.")
        count += stops[place] - starts[place]
    return count


@cython.cfunc
def _check_bounds(bounds: Int64s, rows: cython.Py_ssize_t) -> cython.void:
    """Raises unless there are some numbers, which ascend from 0 or more to at most `rows`."""
    previous: int64_t = 0
    place: cython.Py_ssize_t
    for place in range(bounds.shape[0]):
        if not previous <= bounds[place] <= rows:
            raise IndexError("A group lies outside its rows.")
        previous = bounds[place]
    if not bounds.shape[0]:
        raise IndexError("Groups need at least one bound.")

# cython: boundscheck=False, initializedcheck=False
"""Orders rows by series and then time, for a datanode's flushes, merges and scans.

Rows mostly arrive in order of time, or as a few runs that are each sorted already. So they are
first grouped by a radix sort, and then only a series that is out of order has its runs merged. Both
steps are stable: of two rows with one series and time, the earlier stays first.
"""

import cython
import numpy as np
from cython.cimports.buffers import Int32s, Int64s, MutableBytes, MutableInt64s
from cython.cimports.libc.stdint import int32_t, int64_t, uint32_t
from numpy.typing import NDArray

_MIN_DIGIT_BITS, _MAX_DIGIT_BITS = 8, 17


def stable_order(numbers: Int32s) -> NDArray[np.int64]:
    """Returns the positions that sort some numbers, in time that grows only with their count."""
    count: cython.Py_ssize_t = len(numbers)
    if not count:
        return np.empty(0, np.int64)
    least: int32_t = numbers[0]
    greatest: int32_t = least
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(count):
            least, greatest = min(least, numbers[row]), max(greatest, numbers[row])
    bits = max(1, int(cython.cast(int64_t, greatest) - least).bit_length())
    digit_bits = min(bits, _MAX_DIGIT_BITS, max(_MIN_DIGIT_BITS, int(count).bit_length()))
    order = np.arange(count, dtype=np.int64)
    for shift in range(0, bits, digit_bits):
        order = _by_digit(numbers, order, least, shift, digit_bits)
    return order


def _by_digit(
    numbers: Int32s, order: Int64s, least: int32_t, shift: cython.int, bits: cython.int
) -> NDArray[np.int64]:
    """Returns `order` stably sorted by some bits of each number's distance from the least."""
    found = np.empty(len(order), np.int64)
    target: MutableInt64s = found
    places: MutableInt64s = np.zeros((1 << bits) + 1, np.int64)
    base: uint32_t = least
    mask: uint32_t = (1 << bits) - 1
    digit: uint32_t
    at: cython.Py_ssize_t
    with cython.nogil:
        for at in range(len(numbers)):
            places[(((cython.cast(uint32_t, numbers[at]) - base) >> shift) & mask) + 1] += 1
        for at in range(1, len(places)):
            places[at] += places[at - 1]
        for at in range(len(order)):
            digit = ((cython.cast(uint32_t, numbers[order[at]]) - base) >> shift) & mask
            target[places[digit]] = order[at]
            places[digit] += 1
    return found


def time_order(series: Int32s, time: Int64s) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
    """Returns the rows' stable order by series and then time, and a mask of repeats.

    The mask is in that order, and marks each row with the same series and time as the row before.
    """
    count: cython.Py_ssize_t = len(series)
    if len(time) != count:
        raise ValueError("Each row needs a series and a time.")
    found, mask = stable_order(series), np.zeros(count, np.uint8)
    order: MutableInt64s = found
    repeats: MutableBytes = mask
    spare: MutableInt64s = np.empty(count, np.int64)  # Its pages cost nothing until they are used.
    start: cython.Py_ssize_t = 0
    row: cython.Py_ssize_t
    with cython.nogil:
        while start < count:
            own: int32_t = series[order[start]]
            stop: cython.Py_ssize_t = start + 1
            is_rising: cython.bint = True
            while stop < count and series[order[stop]] == own:
                is_rising &= time[order[stop - 1]] < time[order[stop]]
                stop += 1
            if not is_rising:
                _merge_runs(time, order, start, stop, spare)
                for row in range(start + 1, stop):
                    repeats[row] = time[order[row - 1]] == time[order[row]]
            start = stop
    return found, mask.view(np.bool_)


@cython.cfunc
@cython.nogil
@cython.exceptval(check=False)
def _merge_runs(
    time: Int64s,
    order: MutableInt64s,
    start: cython.Py_ssize_t,
    stop: cython.Py_ssize_t,
    spare: MutableInt64s,
) -> cython.void:
    """Sorts part of `order` by time, merging neighbouring runs in pairs until one is left."""
    low: cython.Py_ssize_t = start
    while True:
        middle: cython.Py_ssize_t = _end_of_run(time, order, low, stop)
        high: cython.Py_ssize_t = _end_of_run(time, order, middle, stop)
        if middle < high:
            _merge(time, order, low, middle, high, spare)
        if low == start and high == stop:
            return
        low = high if high < stop else start


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _end_of_run(
    time: Int64s, order: MutableInt64s, start: cython.Py_ssize_t, stop: cython.Py_ssize_t
) -> cython.Py_ssize_t:
    end: cython.Py_ssize_t = min(start + 1, stop)
    while end < stop and time[order[end - 1]] <= time[order[end]]:
        end += 1
    return end


@cython.cfunc
@cython.inline
@cython.nogil
@cython.exceptval(check=False)
def _merge(
    time: Int64s,
    order: MutableInt64s,
    low: cython.Py_ssize_t,
    middle: cython.Py_ssize_t,
    high: cython.Py_ssize_t,
    spare: MutableInt64s,
) -> cython.void:
    """Merges two runs that meet at `middle`, from their ends. The second is mostly the shorter."""
    right: cython.Py_ssize_t
    for right in range(high - middle):
        spare[right] = order[middle + right]
    left: cython.Py_ssize_t = middle
    right = high - middle
    while right:
        high -= 1
        if left > low and time[order[left - 1]] > time[spare[right - 1]]:
            left -= 1
            order[high] = order[left]
        else:
            right -= 1
            order[high] = spare[right]

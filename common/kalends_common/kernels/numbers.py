"""Scales times, makes decimals, narrows integers and packs ids, each in one pass over a batch.

NumPy would take several calls for each, and a write makes them all for a few thousand rows.
"""

import cython
import numpy as np
from cython.cimports.buffers import (
    Doubles,
    Int32s,
    Int64s,
    MutableBytes,
    MutableInt32s,
    MutableInt64s,
)
from cython.cimports.libc.math import fabs, rint
from cython.cimports.libc.stdint import INT64_MAX, INT64_MIN, int32_t, int64_t

TOO_FINE, TOO_FAR = 1, 2
"""Why a time has no ticks: it falls between two, or it is out of range."""

_TOO_FINE = cython.declare(cython.uchar, TOO_FINE)
_TOO_FAR = cython.declare(cython.uchar, TOO_FAR)


def to_ticks(
    counts: Int64s, unit_ns: int64_t, tick_ns: int64_t, least: int64_t, most: int64_t
) -> tuple[np.ndarray, np.ndarray | None]:
    """Converts counts of a unit to ticks, which must be from `least` to `most`.

    Of the two lengths, the shorter must divide the longer. If `unit_ns` is 0, each count is of the
    coarsest of s, ms, µs and ns that puts it within about 158 years of 1970, or else of ns.

    The second result has `TOO_FINE`, `TOO_FAR` or 0 for each count, or is None if all would be 0. A
    count that has a fault gets the ticks 0.
    """
    results = np.zeros(len(counts), np.int64), np.zeros(len(counts), np.uint8)
    ticks: MutableInt64s = results[0]
    faults: MutableBytes = results[1]
    has_faults: cython.bint = False
    last_unit_ns: int64_t = 0
    factor: int64_t = 1
    divisor: int64_t = 1
    lowest: int64_t = least
    highest: int64_t = most
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(len(counts)):
            count: int64_t = counts[row]
            own_unit_ns: int64_t = unit_ns if unit_ns else _guessed_unit_ns(count)
            if own_unit_ns != last_unit_ns:  # Dividing is slow, and the unit seldom changes.
                last_unit_ns = own_unit_ns
                factor, divisor = max(own_unit_ns // tick_ns, 1), max(tick_ns // own_unit_ns, 1)
                lowest, highest = least // factor, most // factor
            whole: int64_t = count // divisor if divisor > 1 else count
            if not lowest <= whole <= highest:
                faults[row], has_faults = _TOO_FAR, True
            elif whole * divisor != count:
                faults[row], has_faults = _TOO_FINE, True
            else:
                ticks[row] = whole * factor
    return results[0], results[1] if has_faults else None


@cython.cfunc
@cython.nogil
@cython.inline
@cython.exceptval(check=False)
def _guessed_unit_ns(count: int64_t) -> int64_t:
    magnitude: cython.double = fabs(count)
    if magnitude < 5e9:
        return 1_000_000_000
    if magnitude < 5e12:
        return 1_000_000
    return 1_000 if magnitude < 5e15 else 1


def to_decimal_words(doubles: Doubles, scale: int, digits: int) -> np.ndarray | None:
    """Returns the low and high words of the decimals that convert to these very doubles.

    Returns None unless each has one with this `scale` and at most these `digits`, which must both
    be 15 or less.
    """
    result = np.empty(2 * len(doubles), np.int64)
    words: MutableInt64s = result
    per_one: cython.double = 10**scale
    bound: cython.double = 10**digits
    is_exact: cython.bint = True
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(len(doubles)):
            count: cython.double = rint(doubles[row] * per_one)
            if not (fabs(count) < bound and count / per_one == doubles[row]):
                is_exact = False
                break
            words[2 * row] = cython.cast(int64_t, count)
            words[2 * row + 1] = -1 if count < 0 else 0
    return result if is_exact else None


@cython.boundscheck(False)  # Each loop has the length of its buffers, and can then be vectorised.
def bounds(values: Int64s) -> tuple[int, int]:
    """Returns the least and the greatest of one or more integers."""
    least: int64_t = INT64_MAX
    greatest: int64_t = INT64_MIN
    row: cython.Py_ssize_t
    with cython.nogil:
        for row in range(len(values)):
            least, greatest = min(least, values[row]), max(greatest, values[row])
    return least, greatest


def id_runs(ids: Int32s) -> np.ndarray:
    """Returns the first and last of each run of consecutive ids, ascending, as int32.

    The ids may repeat and be in any order. So [9, 4, 3, 4, 5] gives [3, 5, 9, 9].
    """
    if not len(ids):
        return np.empty(0, np.int32)
    least: int32_t = ids[0]
    greatest: int32_t = least
    row: cython.Py_ssize_t
    for row in range(len(ids)):
        least, greatest = min(least, ids[row]), max(greatest, ids[row])
    span: int64_t = cython.cast(int64_t, greatest) - least + 1
    result = np.empty(2 * min(len(ids), span), np.int32)
    edges: MutableInt32s = result
    size: cython.Py_ssize_t = 0
    if span > 16 * len(ids):
        ascending: Int32s = np.sort(ids)
        with cython.nogil:
            for row in range(len(ids)):
                size = _add_to_runs(edges, size, ascending[row])
    else:
        is_among: MutableBytes = np.zeros(span, np.uint8)
        with cython.nogil:
            for row in range(len(ids)):
                is_among[ids[row] - least] = True
            for row in range(span):
                if is_among[row]:
                    size = _add_to_runs(edges, size, least + row)
    return result[:size]


@cython.cfunc
@cython.nogil
@cython.inline
def _add_to_runs(edges: MutableInt32s, size: cython.Py_ssize_t, id_: int32_t) -> cython.Py_ssize_t:
    """Adds an id that is no less than the others, and returns how many edges there now are."""
    if not size or cython.cast(int64_t, id_) - edges[size - 1] > 1:
        edges[size] = id_
        size += 2
    edges[size - 1] = id_
    return size

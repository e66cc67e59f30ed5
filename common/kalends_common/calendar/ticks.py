"""Ticks, the integer unit of time, and arithmetic on them that notices an overflow of int64."""

from enum import Enum
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from kalends.errors import OutOfRangeError

Ticks = NDArray[np.int64]
"""A column of int64. It holds instants, unless the variable's name says otherwise."""
Term = tuple[int | Ticks, int]
"""One term of a sum: a value or a column, and the factor that it is multiplied by."""

MIN_TICKS = -(2**63)
MAX_TICKS = 2**63 - 1
NANOS_PER_SECOND = 10**9

FIXED_UNIT_NANOS = {
    "w": 7 * 86_400 * NANOS_PER_SECOND,
    "d": 86_400 * NANOS_PER_SECOND,
    "h": 3_600 * NANOS_PER_SECOND,
    "m": 60 * NANOS_PER_SECOND,
    "s": NANOS_PER_SECOND,
    "ms": 1_000_000,
    "us": 1_000,
    "ns": 1,
}


class Precision(Enum):
    """The length of a database's tick, in which its timestamps count from the Unix epoch."""

    MS = "ms"
    US = "us"
    NS = "ns"

    @cached_property
    def nanos_per_tick(self) -> int:
        return FIXED_UNIT_NANOS[self.value]

    @cached_property
    def ticks_per_second(self) -> int:
        return NANOS_PER_SECOND // self.nanos_per_tick

    @cached_property
    def ticks_per_ms(self) -> int:
        return self.ticks_per_second // 1_000

    @cached_property
    def fraction_digits(self) -> int:
        return len(str(self.ticks_per_second)) - 1


def out_of_range(what: str = "The resulting time") -> OutOfRangeError:
    """Returns the error for a time that does not fit a TIMESTAMP. `what` names that time."""
    return OutOfRangeError(
        f"{what} is outside the range of a TIMESTAMP, a 64-bit count of ticks (the years 1677 to "
        "2262 at precision ns). Use a nearer time, or a database with a coarser precision."
    )


def checked(ticks: int) -> int:
    """Returns the ticks if they fit in int64, and raises `OutOfRangeError` if not."""
    if MIN_TICKS <= ticks <= MAX_TICKS:
        return ticks
    raise out_of_range()


def divide(values: Ticks, divisor: int) -> tuple[Ticks, Ticks]:
    """Returns the quotients and remainders, several times as fast as `np.divmod`.

    NumPy vectorises `//` by a constant, but not `%`.
    """
    quotients = values // divisor
    return quotients, values - quotients * divisor


def distinct(ordered: Ticks) -> Ticks:
    """Returns a sorted column without its repeats."""
    keep = np.ones(len(ordered), np.bool_)
    keep[1:] = ordered[1:] != ordered[:-1]
    return ordered[keep]


def magnitude(values: int | Ticks) -> int:
    """Returns the greatest absolute value, which is exact even for `MIN_TICKS`."""
    if isinstance(values, np.ndarray):
        return max(int(values.max(initial=0)), -int(values.min(initial=0)))
    return abs(int(values))


def wide_sum(*terms: Term) -> tuple[Ticks, NDArray[np.int8] | None]:
    """Sums the terms modulo 2**64, and says which rows overflowed.

    The second result has 1 for a true total above int64, -1 for one below, and 0 for one that fits.
    It is None when every row fits. Only the total has to: a product may overflow on the way, as it
    does for a distant multiple of a width counted from an early origin.
    """
    constant = sum(int(v) * factor for v, factor in terms if not isinstance(v, np.ndarray))
    columns = [(v, factor) for v, factor in terms if isinstance(v, np.ndarray)]
    shape = np.broadcast_shapes((1,), *(column.shape for column, _ in columns))
    columns = [(column, factor) for column, factor in columns if factor]
    total = np.full(shape, _wrapped(constant), np.int64)
    for column, factor in columns:
        total += column if factor == 1 else column * np.int64(_wrapped(factor))
    if abs(constant) + sum(magnitude(c) * abs(factor) for c, factor in columns) <= MAX_TICKS:
        return total, None
    # A wrapped row is wrong by a multiple of 2**64, which even a float's estimate cannot miss.
    error = float(constant) - total.astype(np.float64)
    for column, factor in columns:
        error += column * float(factor)
    excess = (error > 2.0**63).astype(np.int8) - (error < -(2.0**63)).astype(np.int8)
    return total, excess if excess.any() else None


def checked_sum(*terms: Term) -> Ticks:
    """Sums the terms, and raises `OutOfRangeError` if any row's total leaves int64."""
    total, excess = wide_sum(*terms)
    if excess is not None:
        raise out_of_range()
    return total


def saturated_sum(*terms: Term) -> Ticks:
    """Sums the terms, and clamps each total to int64.

    That suits a bucket's edge that is only compared, or cut back to the end of a range.
    """
    total, excess = wide_sum(*terms)
    if excess is not None:
        total[excess > 0] = MAX_TICKS
        total[excess < 0] = MIN_TICKS
    return total


def _wrapped(value: int) -> int:
    return (value - MIN_TICKS) % 2**64 + MIN_TICKS

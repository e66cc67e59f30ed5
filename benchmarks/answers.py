"""Answers in one form for every engine, and the check that no wrong one is ever reported."""

from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from benchmarks import BenchmarkError

MEAN_TOLERANCE = 1e-9


class Order(Enum):
    """An order of rows that a query asks for, with the keys that Arrow would sort them by."""

    ANY = ()
    NEWEST_FIRST = (("time", "descending"),)
    BY_TIME_AND_GROUP = (("time", "ascending"), ("group", "ascending"))


class Answer(NamedTuple):
    """The rows of one answer, as columns so that a million are quick to check."""

    times_s: NDArray[np.int64]
    groups: pa.Array
    """This is each row's value of the tag that was grouped by, or else empty strings."""
    values: NDArray[Any]
    """The values are indexed by field, then row.

    A float tells apart decimals of up to 15 digits.
    """
    tolerance: float = 0
    """When this is the right answer, another may differ from each value by this share of it."""


def from_grid(
    times_s: Sequence[int] | NDArray[np.int64],
    groups: Sequence[str],
    values: NDArray[Any],
    tolerance: float = 0,
) -> Answer:
    """Returns an answer with a row for each time and group.

    `values` is by field, time and group.
    """
    return Answer(
        np.repeat(times_s, len(groups)),
        pa.array(groups).take(np.tile(np.arange(len(groups)), len(times_s))),
        values.reshape(len(values), -1),
        tolerance,
    )


def from_rows(rows: Sequence[Sequence[Any]], is_grouped: bool) -> Answer:
    """Returns an engine's rows as an answer.

    Each row is a time in seconds or RFC 3339, the group if there is one, and numbers or their
    texts.
    """
    if not rows:
        return Answer(np.empty(0, np.int64), pa.array([], pa.string()), np.empty((0, 0)))
    times, *columns = (pa.array([row[n] for row in rows]) for n in range(len(rows[0])))
    if pa.types.is_string(times.type):
        times = times.cast(pa.timestamp("s", "UTC"))
    groups = columns.pop(0) if is_grouped else pa.repeat("", len(rows))
    values = [column.cast(pa.float64()).to_numpy(zero_copy_only=False) for column in columns]
    return Answer(times.cast(pa.int64()).to_numpy(), groups, np.array(values))


def check(found: Answer, right: Answer, what: str, order: Order = Order.ANY) -> None:
    """Raises `BenchmarkError` with the first difference, unless `found` is the right answer."""
    if difference := _difference(found, right) or _disorder(found, order):
        raise BenchmarkError(f"WRONG ANSWER from {what}: {difference}")


def _disorder(found: Answer, order: Order) -> str | None:
    if order is Order.ANY:
        return None
    keys = pa.table({"time": found.times_s, "group": found.groups})
    # The sort is stable, so it moves no row of an answer that is in order.
    places = pc.sort_indices(keys, order.value).to_numpy()
    moved = np.flatnonzero(places != np.arange(len(places)))
    if not len(moved):
        return None
    return f"{_row(found, places[moved[0]])} should be before {_row(found, moved[0])}"


def _difference(found: Answer, right: Answer) -> str | None:
    if len(found.times_s) != len(right.times_s):
        return f"{len(found.times_s):,} rows should be {len(right.times_s):,}"
    if not len(right.times_s):
        return None
    if len(found.values) != len(right.values):
        return f"{len(found.values)} values in a row should be {len(right.values)}"
    known = right.groups.unique()
    codes, right_codes = (
        pc.index_in(each.groups, known).fill_null(-1).to_numpy() for each in (found, right)
    )
    order, right_order = (
        np.lexsort((found.times_s, codes)),
        np.lexsort((right.times_s, right_codes)),
    )
    agrees = codes[order] == right_codes[right_order]
    agrees &= found.times_s[order] == right.times_s[right_order]
    for values, wanted in zip(found.values, right.values, strict=True):
        wanted = wanted[right_order].astype(np.float64)
        agrees &= np.abs(values[order] - wanted) <= right.tolerance * np.abs(wanted)
    if agrees.all():
        return None
    first = agrees.argmin()
    return f"{_row(found, order[first])} should be {_row(right, right_order[first])}"


def _row(answer: Answer, at: int) -> tuple[object, ...]:
    return int(answer.times_s[at]), answer.groups[at].as_py(), *answer.values[:, at].tolist()

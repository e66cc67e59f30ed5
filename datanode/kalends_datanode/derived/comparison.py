"""Finds how the rows that a commit brings differ from the stored rows that they replace.

NULL equals NULL, and NaN equals NaN.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import Mask
from kalends_common.columnar.grouping import number_distinct
from kalends_datanode.storage.rows.runs import (
    Positions,
    SortedRun,
    concatenate,
    concatenate_field,
    expand_ranges,
    field_types,
    validity,
)


@dataclass(frozen=True, eq=False)
class Removed:
    """Stored rows that the new rows do not have."""

    rows: SortedRun


@dataclass(frozen=True, eq=False)
class Updated:
    """Stored rows whose keys the new rows have too, with different values."""

    old: SortedRun
    positions: Positions
    """For each old row, the position among the new rows of the one that replaces it."""
    loses_a_value: bool
    """Whether a value becomes NULL.

    A plain write cannot do that, since its NULLs keep the old value.
    """


@dataclass(frozen=True, eq=False)
class Inserted:
    """New rows that the stored rows do not have, given by their positions among the new rows."""

    positions: Positions


Difference = Removed | Updated | Inserted


def differences(stored: Iterable[SortedRun], new: SortedRun, table: Table) -> Iterator[Difference]:
    """Yields the rows to remove, update and insert in order to turn `stored` into `new`.

    `new` is sorted, with one row for each key if the table has a key.
    """
    if table.is_keyed:
        return _by_key(stored, new, table)
    return _as_multisets(stored, new)


class KeyFinder:
    """Finds rows by their keys in a sorted run that has one row for each key."""

    def __init__(self, run: SortedRun, table: Table) -> None:
        self._run = run
        self._key_columns = [key.name for key in table.keys]
        self._times = np.sort(np.unique(run.time))
        self._keys = _keys(run, self._times)

    def find(self, sought: SortedRun) -> Positions:
        """Returns the position in the run of each sought row's key, or -1 if it is absent."""
        keys, sought_keys = self._keys, _keys(sought, self._times)
        positions = keys.searchsorted(sought_keys)
        is_found = positions < len(keys)
        is_found[is_found] = keys[positions[is_found]] == sought_keys[is_found]
        if self._key_columns and is_found.any():
            firsts = np.unique(positions[is_found])
            tied = expand_ranges(firsts, keys.searchsorted(keys[firsts], side="right") - firsts)
            pairs = [(pa.array(sought_keys), pa.array(keys[tied]))]
            for name in self._key_columns:
                pairs.append((sought.fields[name], self._run.fields[name].take(pa.array(tied))))
            found = _find(pairs)
            positions, is_found = tied[found], found >= 0
        return np.where(is_found, positions, -1)


def _by_key(stored: Iterable[SortedRun], new: SortedRun, table: Table) -> Iterator[Difference]:
    """Compares the rows of a table with a key, holding only one run of `stored` at a time."""
    finder = KeyFinder(new, table)
    is_stored = np.zeros(len(new), np.bool_)
    for old in filter(len, stored):
        positions = finder.find(old)
        stays = positions >= 0
        if not stays.all():
            yield Removed(old.take(np.flatnonzero(~stays)))
        old, positions = old.take(np.flatnonzero(stays)), positions[stays]
        is_stored[positions] = True
        differs, loses = _compared(old, new, positions)
        if differs.any():
            yield Updated(old.take(np.flatnonzero(differs)), positions[differs], loses)
    if not is_stored.all():
        yield Inserted(np.flatnonzero(~is_stored))


def _as_multisets(stored: Iterable[SortedRun], new: SortedRun) -> Iterator[Difference]:
    """Compares the rows of a table with no key, by counting the copies of each row.

    A row that is stored three times and is in `new` twice has one copy removed.
    """
    old = concatenate([new.slice(0, 0), *stored])
    both = [old, new]
    columns = [pa.array(np.concatenate([old.time, new.time]))]
    columns += [concatenate_field(both, *field) for field in field_types(both).items()]
    numbers, examples = number_distinct(columns, len(old) + len(new))
    before, after = numbers[: len(old)], numbers[len(old) :]
    gone = _copy_numbers(before) >= np.bincount(after, minlength=len(examples))[before]
    added = _copy_numbers(after) >= np.bincount(before, minlength=len(examples))[after]
    if gone.any():
        yield Removed(old.take(np.flatnonzero(gone)))
    if added.any():
        yield Inserted(np.flatnonzero(added))


def _keys(run: SortedRun, times: np.ndarray) -> np.ndarray:
    """Returns an int64 for each row, which compares as the row's series and time do.

    `times` has distinct times in ascending order. A row whose time is not among them gets -1.
    """
    ranks = times.searchsorted(run.time)
    known = ranks < len(times)
    known[known] = times[ranks[known]] == run.time[known]
    return np.where(known, run.row_series.astype(np.int64) * len(times) + ranks, -1)


def _find(columns: Sequence[tuple[pa.Array, pa.Array]]) -> Positions:
    """Returns the position of each sought row among the candidate rows, or -1 if it is absent.

    Each pair is one column: its values in the sought rows, and its values in the candidates.
    """
    sought, held = map(len, columns[0])
    numbers, examples = number_distinct(list(map(pa.concat_arrays, columns)), sought + held)
    places = np.full(len(examples), -1, np.intp)
    places[numbers[sought:]] = np.arange(held)
    return places[numbers[:sought]]


def _compared(old: SortedRun, new: SortedRun, positions: Positions) -> tuple[Mask, bool]:
    """Compares each row `old[i]` with `new[positions[i]]`.

    Returns a mask of the old rows that differ, and whether any value changes to NULL.
    """
    differs, loses, indices = np.zeros(len(old), np.bool_), False, pa.array(positions)
    for name, type_ in field_types([old, new]).items():
        before = concatenate_field([old], name, type_)
        after = concatenate_field([new], name, type_).take(indices)
        same = pc.equal(before, after)
        if pa.types.is_floating(type_):
            same = pc.or_(same, pc.and_(pc.is_nan(before), pc.is_nan(after)))
        had, has = validity(before), validity(after)
        differs |= (had != has) | ~same.fill_null(True).to_numpy(zero_copy_only=False)
        loses |= bool((had & ~has).any())
    return differs, loses


def _copy_numbers(numbers: np.ndarray) -> Positions:
    """Returns, for each number, how many equal ones come before it."""
    order = numbers.argsort(kind="stable")
    copies = np.empty(len(numbers), np.intp)
    copies[order] = np.arange(len(numbers)) - numbers[order].searchsorted(numbers[order])
    return copies

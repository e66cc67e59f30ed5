"""Finds the rows of one write that share a key.

Most writes have none, and one sort by series and time proves that. Only the rows that share both
have their key columns compared.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError
from kalends_common.calendar import Calendar
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME, Column, Table
from kalends_common.catalog.types import STRING, TIMESTAMP
from kalends_common.columnar.arrays import Mask, Positions, mask_of
from kalends_common.columnar.grouping import number_distinct
from kalends_common.kernels.sorting import time_order
from kalends_common.writes.rows import Rows
from kalends_frontend.ingest.values.conversion import abbreviated


class Duplicates(NamedTuple):
    """The rows of a write that have the same key as another of its rows."""

    positions: Positions
    """The rows' positions in the write, in ascending order."""
    keys: Positions
    """A number for each row in `positions`. Rows with the same key have the same number."""


class _Overwritten(NamedTuple):
    """The rows of a write whose value for `field` is replaced by a later row with the same key.

    `losers` has their positions, and `winners` that of the row whose different value each gets.
    """

    field: Column
    losers: Positions
    winners: Positions


def find(table: Table, rows: Rows) -> Duplicates | None:
    """Returns the rows that share a key, or None if none do.

    `rows` must list each set of tag values as only one series, since series are compared by number.
    """
    if not table.is_keyed or len(rows) < 2:
        return None
    order, repeats = time_order(rows.series, rows.time)
    if not repeats.any():
        return None
    suspects = np.sort(order[repeats | np.append(repeats[1:], False)])
    keys = [rows.fields[key.name].take(suspects) for key in table.keys]
    if any(len(pc.unique(values)) == len(suspects) for values in keys):
        return None  # As with usage events, which share instants and no ids.
    columns = [pa.array(rows.series[suspects]), pa.array(rows.time[suspects]), *keys]
    numbers, _ = number_distinct(columns, len(suspects))
    is_shared = np.bincount(numbers)[numbers] > 1
    if not is_shared.any():
        return None
    return Duplicates(suspects[is_shared], numbers[is_shared].astype(np.intp))


def count_overwritten(table: Table, rows: Rows) -> int:
    """Counts the rows with a field that a later row with the same key sets to another value."""
    losers = [each.losers for each in _overwritten(table, rows)]
    return len(np.unique(np.concatenate(losers))) if losers else 0


def check_agree(table: Table, rows: Rows, calendar: Calendar) -> None:
    """Raises `DataError` if two rows share a key and give a field different values.

    A NULL conflicts with nothing.
    """
    for field, losers, winners in _overwritten(table, rows):
        pair = int(losers[0]), int(winners[0])
        first, second = (_shown(field, rows.fields[field.name][row], calendar) for row in pair)
        raise DataError(
            f"Rows {pair[0] + 1} and {pair[1] + 1} have one key in {names.quote(table.name)} "
            f"({key_of(table, rows, pair[0], calendar)}), and give {names.quote(field.name)} the "
            f"values {first} and {second}, so one would be lost. To keep both, put what tells "
            "them apart in the key, as a TAG or in a PRIMARY KEY. Otherwise aggregate them, or "
            "send the correction in a later write."
        )


def key_of(table: Table, rows: Rows, row: int, calendar: Calendar) -> str:
    """Returns a row's key as an error message shows it."""
    columns = rows.take(np.array([row])).to_columns(table)
    key = sorted(table.primary_key, key=lambda column: column.name != TIME)
    return ", ".join(f"{c.name} {_shown(c, columns[c.name][0], calendar)}" for c in key)


def _overwritten(table: Table, rows: Rows) -> Iterator[_Overwritten]:
    if (found := find(table, rows)) is None:
        return
    for name, values in rows.fields.items():
        is_given = mask_of(values.take(found.positions).is_valid())
        positions, keys = found.positions[is_given], found.keys[is_given]
        lasts = np.zeros(found.keys.max() + 1, np.intp)
        np.maximum.at(lasts, keys, positions)
        winners = lasts[keys]
        differs = _differ(values.take(positions), values.take(winners))
        if differs.any():
            yield _Overwritten(table.by_name[name], positions[differs], winners[differs])


def _differ(left: pa.Array, right: pa.Array) -> Mask:
    """Returns where two arrays differ. NaN equals NaN here."""
    differs = mask_of(pc.not_equal(left, right))
    if pa.types.is_floating(left.type):
        return differs & ~mask_of(pc.and_(pc.is_nan(left), pc.is_nan(right)))
    return differs


def _shown(column: Column, value: pa.Scalar, calendar: Calendar) -> str:
    if not value.is_valid:
        return "NULL"
    if column.type == TIMESTAMP:
        return calendar.format(value.as_py())
    return abbreviated(value.cast(pa.string()).as_py(), quoted=column.type == STRING)

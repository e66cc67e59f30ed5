"""Which region holds a series. Stored data depends on this, so it may never change.

A series' shard key is its non-NULL tags among the table's `shard_key` (by default all of them),
sorted by name. Each is encoded `name NUL value NUL` in UTF-8, where a boolean is `true` or `false`,
a timestamp is its ticks and a decimal is its digits as a whole number. The hash is the 8-byte
BLAKE2b digest of that text, little-endian, and the region is the hash modulo the number of regions.
"""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.catalog.catalog import Region
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import MAX_DIGITS
from kalends_common.columnar.arrays import binary_buffers, wrapped
from kalends_common.kernels.series import blake2b_remainders, partition
from kalends_common.writes.rows import Rows

_EMPTY = pa.scalar("")
_NUL = pa.scalar("\0")


def split(table: Table, regions: Sequence[Region], rows: Rows) -> Iterator[tuple[Region, Rows]]:
    """Yields each region that gets rows, with those rows in their original order."""
    if not len(rows):
        return
    if len(regions) == 1:
        yield regions[0], rows
        return
    if not np.bincount(rows.series, minlength=rows.series_count).all():
        rows = rows.take(np.arange(len(rows)))  # Drops the series that have no row.
    homes = _homes(table, len(regions), rows.tags, rows.series_count)
    series_order, series_bounds, ranks = partition(homes, len(regions))
    used = np.flatnonzero(series_bounds[1:] > series_bounds[:-1]).tolist()
    if len(used) == 1:
        yield regions[used[0]], rows
        return
    row_order, row_bounds, _ = partition(homes.take(rows.series), len(regions))
    # A share is gathered only when it is asked for, so that the caller can let go of the last.
    for number in used:
        own_series = series_order[series_bounds[number] : series_bounds[number + 1]]
        own_rows = row_order[row_bounds[number] : row_bounds[number + 1]]
        tags, fields = _taken(rows.tags, own_series), _taken(rows.fields, own_rows)
        series = ranks.take(rows.series.take(own_rows))
        yield regions[number], Rows(tags, series, rows.time.take(own_rows), fields)
        del tags, fields


def region_ids(
    table: Table, regions: Sequence[Region], tags: Mapping[str, pa.Array]
) -> frozenset[int]:
    """Returns the ids of the regions of some series, given by the tags of their shard key."""
    homes = _homes(table, len(regions), tags, len(next(iter(tags.values()))))
    return frozenset(regions[number].id for number in homes.tolist())


def _taken(columns: Mapping[str, pa.Array], positions: NDArray[np.int64]) -> dict[str, pa.Array]:
    if not columns:
        return {}
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    return dict(zip(columns, batch.take(wrapped(positions)).columns, strict=True))


def _homes(
    table: Table, region_count: int, tags: Mapping[str, pa.Array], count: int
) -> NDArray[np.int32]:
    """Returns the number of the region of each of `count` series, from 0."""
    return blake2b_remainders(*binary_buffers(_shard_keys(table, tags, count)), region_count)


def _shard_keys(table: Table, tags: Mapping[str, pa.Array], count: int) -> pa.StringArray:
    """Returns the bytes to hash for each of `count` series.

    They are `name NUL value NUL` for each tag of the shard key that is not NULL, in the order of
    the names.
    """
    pieces = []
    for name in sorted(tags.keys() & (table.shard_key or tags.keys())):
        pair = [pa.scalar(f"{name}\0", pa.string()), _as_text(tags[name]), _NUL]
        if tags[name].null_count:
            pair = [pc.binary_join_element_wise(*pair, _EMPTY).fill_null(_EMPTY)]
        pieces += pair
    return pc.binary_join_element_wise(*pieces, _EMPTY) if pieces else pa.repeat(_EMPTY, count)


def _as_text(values: pa.Array) -> pa.StringArray:
    if pa.types.is_decimal(values.type):
        values = values.view(pa.decimal128(MAX_DIGITS, 0))
    return values if values.type == pa.string() else values.cast(pa.string())

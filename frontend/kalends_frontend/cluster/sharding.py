"""Which region holds a series. Stored data depends on this, so it may never change.

A series' shard key is its non-NULL tags among the table's `shard_key` (by default all of them),
sorted by name. Each is encoded `name NUL value NUL` in UTF-8, where a boolean is `true` or `false`,
a timestamp is its ticks and a decimal is its digits as a whole number. The hash is the 8-byte
BLAKE2b digest of that text, little-endian, and the region is the hash modulo the number of regions.
"""

from collections.abc import Iterator, Mapping, Sequence
from hashlib import blake2b
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.caches import Memo, SizedCache
from kalends_common.catalog.catalog import Region
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import MAX_DIGITS
from kalends_common.columnar.arrays import encode_columns, grouped
from kalends_common.limits import MIB
from kalends_common.writes.rows import Rows

_EMPTY = pa.scalar("")
_NUL = pa.scalar("\0")
_ARRAY_BYTES = 1_024
"""An upper bound on the memory that an Arrow array takes besides its values."""


class _Routing(NamedTuple):
    """How a set of series is spread over a table's regions, which are numbered from 0."""

    regions: NDArray[np.uint16]
    """The number of each series' region."""
    positions_in_region: NDArray[np.int32]
    """Each series' position among the series of its region."""
    tags: Mapping[int, Mapping[str, pa.Array]]
    """The tag columns of each region's series, for the regions that have any."""


class Sharding:
    """Splits a write's rows by region.

    A collector sends the same series each time, so the routing of whole sets of series is cached.
    """

    def __init__(self, cache_bytes: int = 32 * MIB) -> None:
        self._hashes = Memo(_hash, max_key_bytes=cache_bytes)
        self._routings: SizedCache[_Routing] = SizedCache(max_bytes=cache_bytes)

    def split(
        self, table: Table, regions: Sequence[Region], rows: Rows
    ) -> Iterator[tuple[Region, Rows]]:
        """Yields each region that gets rows, with those rows in their original order."""
        if not len(rows):
            return
        if len(regions) == 1:
            yield regions[0], rows
            return
        if not np.bincount(rows.series, minlength=rows.series_count).all():
            rows = rows.take(np.arange(len(rows)))  # Drops the series that have no row.
        routing = self._routing_of(table, len(regions), rows)
        if len(routing.tags) == 1:
            yield regions[routing.regions[0]], rows
            return
        for number, positions in grouped(routing.regions.take(rows.series)):
            series = routing.positions_in_region.take(rows.series.take(positions))
            indices = pa.array(positions)
            fields = {name: values.take(indices) for name, values in rows.fields.items()}
            part = Rows(routing.tags[number], series, rows.time.take(positions), fields)
            yield regions[number], part

    def region_ids(
        self, table: Table, regions: Sequence[Region], tags: Mapping[str, pa.Array]
    ) -> frozenset[int]:
        """Returns the ids of the regions of some series, given by the tags of their shard key."""
        hashes = self._hashes.each(_shard_keys(table, tags, len(next(iter(tags.values())))))
        return frozenset(regions[each % len(regions)].id for each in hashes)

    def _routing_of(self, table: Table, region_count: int, rows: Rows) -> _Routing:
        encoded = encode_columns(rows.tags)
        key = (table.shard_key, region_count, encoded)
        if known := self._routings.get(key):
            return known
        hashes = np.array(
            self._hashes.each(_shard_keys(table, rows.tags, rows.series_count)), dtype=np.uint64
        )
        regions = (hashes % np.uint64(region_count)).astype(np.uint16)
        positions_in_region, tags = np.empty(len(regions), np.int32), {}
        for number, series in grouped(regions):
            positions_in_region[series] = np.arange(len(series))
            indices = pa.array(series)
            tags[number] = {name: values.take(indices) for name, values in rows.tags.items()}
        size_bytes = 3 * len(encoded) + _ARRAY_BYTES * len(tags) * (len(rows.tags) + 1)
        return self._routings.keep(key, _Routing(regions, positions_in_region, tags), size_bytes)


def _hash(shard_key: bytes) -> int:
    return int.from_bytes(blake2b(shard_key, digest_size=8).digest(), "little")


def _shard_keys(table: Table, tags: Mapping[str, pa.Array], count: int) -> list[bytes]:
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
    if not pieces:
        return [b""] * count
    keys: list[bytes] = pc.binary_join_element_wise(*pieces, _EMPTY).view(pa.binary()).to_pylist()
    return keys


def _as_text(values: pa.Array) -> pa.StringArray:
    if pa.types.is_decimal(values.type):
        values = values.view(pa.decimal128(MAX_DIGITS, 0))
    return values if values.type == pa.string() else values.cast(pa.string())


SHARDING = Sharding()
"""The one for all a frontend's clients, so that its caches are not held several times over."""

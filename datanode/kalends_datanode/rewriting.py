"""Turns the two kinds of write whose effect depends on the stored rows into plain ones.

In storage, writing a NULL leaves the stored value as it is. But a NULL of SELECT ... INTO must
replace it. So the stored rows of those series and times are deleted, and written again without that
value, in the write's own log record.

A column's DEFAULT must not replace a stored value, so it goes only into rows whose key is new.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends.v1.datanode_pb2 import TableVersion, WriteRowsRequest
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import TimeRange, joined
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import decode_columns, mask_of
from kalends_common.columnar.grouping import number_distinct
from kalends_common.derived.journals import CountedRanges
from kalends_datanode.scan.scopes import RowScope, ScopeReader
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.runs import (
    Piece,
    SortedRun,
    WriteBatch,
    concatenate_field,
    field_types,
    to_stored,
)
from kalends_datanode.storage.writes import Rewrite, Rewriter

_MAX_DELETED_RANGES = 16_384
_MAX_SEARCHED_RANGES = 64


@dataclass(frozen=True)
class Rewriting:
    """Makes plain writes of requests that set `nulls_replace` or `defaults`.

    It reads the stored rows that have the request's series and times to do so.
    """

    reader: ScopeReader
    maintenance: Maintenance

    def of(self, request: WriteRowsRequest) -> Rewriter | None:
        """Returns `rewrite` bound to a request, or None if the request is a plain write."""
        if request.nulls_replace or request.defaults:
            return partial(self.rewrite, request)
        return None

    def rewrite(
        self, request: WriteRowsRequest, region: RegionStore, table: Table, batch: WriteBatch
    ) -> Rewrite:
        """Returns the deletions and plain rows that have the request's effect on one region.

        The caller keeps other changes away from the table until it has logged the result.
        """
        region.log.sync(region.log.offset)  # So that all that is logged is in the snapshots.
        rewrite = Rewrite((), batch)
        if request.nulls_replace:
            rewrite = self._cleared(region, table, batch) or rewrite
        if request.defaults:
            defaults = decode_columns(request.defaults)
            rewrite = rewrite._replace(batch=self._filled(region, table, rewrite.batch, defaults))
        return rewrite

    def _cleared(self, region: RegionStore, table: Table, batch: WriteBatch) -> Rewrite | None:
        """Returns a rewrite in which each NULL of `batch` erases that field's value for its key.

        The rewrite deletes the stored rows of those series and times, and writes them again along
        with `batch`. Returns None if no NULL has a value to erase.
        """
        nulls = {n: mask_of(v.is_null()) for n, v in batch.fields.items() if v.null_count}
        if not nulls:
            return None
        has_null = np.logical_or.reduce(list(nulls.values()))
        times = _ranges_over(batch.time[has_null], _MAX_DELETED_RANGES)
        scope = RowScope(times, np.unique(batch.row_series[has_null]))
        pieces = [*self._held(self._runs(region, table, scope)), batch]
        fields = {n: concatenate_field(pieces, n, kind) for n, kind in field_types(pieces).items()}
        keys, loses_a_value = _key_numbers(table, pieces), False
        for name, is_null in nulls.items():
            is_cleared = np.isin(keys, keys[-len(batch) :][is_null])
            if (is_cleared & mask_of(fields[name].is_valid())).any():
                null = pa.scalar(None, fields[name].type)
                fields[name], loses_a_value = pc.if_else(is_cleared, null, fields[name]), True
        if not loses_a_value:
            return None
        series = np.concatenate([piece.row_series for piece in pieces])
        time = np.concatenate([piece.time for piece in pieces])
        return Rewrite([Deletion(scope.times, scope.series)], WriteBatch(series, time, fields))

    def _filled(
        self, region: RegionStore, table: Table, batch: WriteBatch, defaults: Mapping[str, pa.Array]
    ) -> WriteBatch:
        """Returns the batch with defaults for the NULLs in the first row of each new key."""
        scope = RowScope(
            _ranges_over(batch.time, _MAX_SEARCHED_RANGES), np.unique(batch.row_series)
        )
        stored = self._held(
            run.take(np.flatnonzero(np.isin(run.time, batch.time)))
            for run in self._runs(region, table, scope)
        )
        keys = _key_numbers(table, [*stored, batch])
        is_first = np.zeros(len(keys), np.bool_)
        is_first[np.unique(keys, return_index=True)[1]] = True
        fields = dict(batch.fields)
        for name, one in defaults.items():
            default = to_stored(one)[0]
            values = concatenate_field([batch], name, default.type)
            fields[name] = pc.if_else(is_first[-len(batch) :], values.fill_null(default), values)
        return WriteBatch(batch.row_series, batch.time, fields)

    def _runs(self, region: RegionStore, table: Table, scope: RowScope) -> Iterator[SortedRun]:
        named = TableVersion(id=table.id, version=table.version)
        with region.snapshots([named], scope.times) as (snapshot,):
            yield from self.reader.runs(snapshot, table, scope)

    def _held(self, runs: Iterator[SortedRun]) -> list[Piece]:
        """Reads sorted runs into a list, and raises if they exceed the memory for one write."""
        held: list[Piece] = []
        size_bytes = 0
        for run in filter(len, runs):
            size_bytes += run.nbytes
            self.maintenance.check_fits(size_bytes)
            held.append(run)
        return held


def _ranges_over(times: Ticks, max_count: int) -> list[TimeRange]:
    """Returns at most `max_count` ranges that cover these times, by joining the nearest."""
    return joined(CountedRanges.of_rows(times, max_count).ranges)


def _key_numbers(table: Table, pieces: Sequence[Piece]) -> NDArray[np.int32]:
    """Returns a number for each row of the pieces, which is equal for rows with the same key."""
    series = np.concatenate([piece.row_series for piece in pieces])
    columns = [pa.array(series), pa.array(np.concatenate([piece.time for piece in pieces]))]
    columns += [pa.concat_arrays([piece.fields[c.name] for piece in pieces]) for c in table.keys]
    return number_distinct(columns, len(series))[0]

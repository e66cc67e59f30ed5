"""Lets the NULLs of a write replace stored values, as those of SELECT ... INTO do.

Storage takes a NULL to keep the value before it. So the stored rows around such a write are
deleted and written again without those values, in the write's own record.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from common.arrays import Mask, mask_of
from common.calendar import Ticks
from common.fragments import TimeRange
from common.rows import number_distinct
from common.schema import Table
from datanode.derived.scopes import Scope, ScopeReader
from datanode.storage.deletions import Deletion
from datanode.storage.region import Region
from datanode.storage.runs import Batch, Piece, concatenate_field, field_types
from datanode.storage.upkeep import Upkeep
from datanode.storage.writing import Rewrite
from kalends.v1.datanode_pb2 import TableVersion

_MAX_RANGES = 16_384
"""Of one tombstone. More instants than this are joined across their shortest gaps."""


@dataclass(frozen=True)
class Clearing:
    reader: ScopeReader
    upkeep: Upkeep

    def rewrite(self, region: Region, table: Table, batch: Batch) -> Rewrite | None:
        """What to log in place of the batch, or None if none of its NULLs meets a value.

        The caller keeps other changes away from the table until it has logged that.
        """
        nulls = [mask_of(values.is_null()) for values in batch.fields.values() if values.null_count]
        if not nulls:
            return None
        has_null = np.logical_or.reduce(nulls)
        scope = Scope(_ranges_over(batch.time[has_null]), np.unique(batch.row_series[has_null]))
        if not (stored := self._read(region, table, scope)):
            return None
        both = _joined([*stored, batch])
        count = len(both) - len(batch)
        key = [pa.array(both.row_series), pa.array(both.time)]
        key += [both.fields[column.name] for column in table.keys]
        numbers, _ = number_distinct(key, len(both))
        fields, loses_a_value = dict(both.fields), False
        for name, values in batch.fields.items():
            is_cleared: Mask = np.isin(numbers, numbers[count:][mask_of(values.is_null())])
            if (is_cleared & mask_of(fields[name].is_valid())).any():
                fields[name] = pc.if_else(is_cleared, pa.scalar(None, values.type), fields[name])
                loses_a_value = True
        if not loses_a_value:
            return None
        return Rewrite(
            Deletion(scope.times, scope.series), Batch(both.row_series, both.time, fields)
        )

    def _read(self, region: Region, table: Table, scope: Scope) -> list[Piece]:
        region.log.sync(region.log.offset)  # So that all that is logged is in the snapshot.
        runs: list[Piece] = []
        size_bytes = 0
        named = TableVersion(id=table.id, version=table.version)
        with region.snapshots([named], scope.times) as (snapshot,):
            for run in self.reader.runs(snapshot, table, scope):
                size_bytes += run.nbytes
                self.upkeep.check_fits(size_bytes)
                runs.append(run)
        return runs


def _ranges_over(times: Ticks) -> list[TimeRange]:
    instants = np.unique(times)
    gaps = np.diff(instants.view(np.uint64))
    cuts = np.sort(np.argsort(gaps, kind="stable")[-(_MAX_RANGES - 1) :])
    cuts = cuts[gaps[cuts] > 1]
    firsts, lasts = instants[np.append(0, cuts + 1)], instants[np.append(cuts, -1)]
    return list(map(TimeRange, firsts.tolist(), lasts.tolist()))


def _joined(pieces: list[Piece]) -> Batch:
    return Batch(
        np.concatenate([piece.row_series for piece in pieces]),
        np.concatenate([piece.time for piece in pieces]),
        {
            name: concatenate_field(pieces, name, type_)
            for name, type_ in field_types(pieces).items()
        },
    )

"""Reads the stored rows that a commit to a derived table, or a write, is about to replace."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from kalends_common.calendar.ranges import Ranges
from kalends_common.catalog.schema import Table
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.fragments import Fragment
from kalends_datanode.filters import FilterService
from kalends_datanode.scan.pipeline import SMALL_RUN_ROWS, RegionScan
from kalends_datanode.scan.pruning.pruner import Pruner, within
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.statistics import StatsCollector
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.table.store import TableStore


@dataclass(frozen=True, eq=False)
class RowScope:
    """A part of one table in one region: the rows of some series at some times."""

    times: Ranges
    series: SeriesIds | None
    """The series ids in ascending order, or None for every series."""


@dataclass(frozen=True)
class ScopeReader:
    """Reads whole rows for the datanode's own use, by the same path as a query's scan."""

    cache: ScanCache
    filters: FilterService

    def runs(self, snapshot: TableSnapshot, table: Table, scope: RowScope) -> Iterator[SortedRun]:
        """Yields the rows that a snapshot has within a scope, merged and with every field."""
        fragment = Fragment(tuple(scope.times), columns=tuple(table.by_name))
        pruner = Pruner(snapshot, table, fragment, self.cache)
        if scope.series is not None:
            pruner.kept_series = within(scope.series, range(snapshot.series.count))
        if pruner.sources:
            with self.filters.register("", ()) as none:
                scan = RegionScan(
                    pruner, table, fragment, none, StatsCollector(table), lambda: None
                )
                yield from scan.runs(scan.selection_groups(), SMALL_RUN_ROWS)


def series_with(table: TableStore, tags: Mapping[str, pa.Array]) -> SeriesIds:
    """Returns the ids of the series that match any row of `tags`, in ascending order.

    `tags` has columns of equal length, for some or all of the table's tags.
    """
    schema, count = table.schema, len(next(iter(tags.values())))
    if len(tags) == len(schema.tags):
        found = table.series.find(tags, count)
        return np.sort(np.unique(found[found >= 0]))
    known = table.series.current()
    both = [
        pa.concat_arrays([values, known.tag(name, schema.by_name[name].type)])
        for name, values in tags.items()
    ]
    numbers, _ = number_distinct(both, count + known.count)
    return np.flatnonzero(np.isin(numbers[count:], numbers[:count])).astype(np.int32)

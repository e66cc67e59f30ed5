"""Reads the stored rows that a commit to a derived table, or a write, is about to replace.

What that costs follows the size of the scope, and not that of the table.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pyarrow as pa

from kalends_common.calendar.ranges import Ranges, union
from kalends_common.catalog.schema import Table
from kalends_common.plan.fragments import Fragment
from kalends_datanode.filters import FilterService
from kalends_datanode.scan.pipeline import SMALL_RUN_ROWS, RegionScan
from kalends_datanode.scan.pruning.pruner import Pruner, within
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.scan.statistics import StatsCollector
from kalends_datanode.storage.index.matching import having_any
from kalends_datanode.storage.rows.deletions import Deletion, InstantDeletion
from kalends_datanode.storage.rows.instants import Instants
from kalends_datanode.storage.rows.runs import SeriesIds, SortedRun, group_bounds
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.table.store import TableStore


@dataclass(frozen=True, eq=False)
class RowScope:
    """A part of one table in one region: the rows of some series at some times."""

    times: Ranges
    series: SeriesIds | None
    """The series ids in ascending order, or None for every series."""
    instants: Instants | None = None
    """If set, only rows at these pairs of a series and a time are in scope."""

    @classmethod
    def at(cls, instants: Instants) -> Self:
        """Returns the scope of exactly these pairs."""
        return cls([instants.times] if len(instants) else [], instants.distinct_series, instants)

    @classmethod
    def around(cls, deletion: Deletion) -> Self:
        """Returns a deletion's series and times, whatever its condition on key columns."""
        instants = deletion.instants if isinstance(deletion, InstantDeletion) else None
        return cls(deletion.ranges, deletion.series, instants)

    @property
    def is_empty(self) -> bool:
        return not self.times or (self.series is not None and not len(self.series))

    def deletion(self) -> Deletion:
        """Returns the deletion of a scope that is not empty."""
        if self.instants is None:
            return Deletion(self.times, self.series)
        return InstantDeletion.of(self.instants)


@dataclass(frozen=True)
class ScopeReader:
    """Reads whole rows for the datanode's own use, by the same path as a query's scan."""

    cache: ScanCache
    filters: FilterService

    def runs(self, snapshot: TableSnapshot, table: Table, scope: RowScope) -> Iterator[SortedRun]:
        """Yields the rows that a snapshot has within a scope, merged and with every field."""
        fragment = _fragment(table, scope)
        pruner = self._pruner(snapshot, table, scope)
        if not pruner.sources:
            return
        with self.filters.register("", ()) as none:
            scan = RegionScan(pruner, table, fragment, none, StatsCollector(table), lambda: None)
            if (runs := scan.seek_runs()) is None:
                runs = scan.runs(_selection_groups(pruner, scope), SMALL_RUN_ROWS)
            for run in runs:
                if scope.instants is None:
                    yield run
                elif len(wanted := np.flatnonzero(scope.instants.holds(run))):
                    yield run.take(wanted)

    def most_rows(self, snapshot: TableSnapshot, table: Table, scope: RowScope) -> int:
        """Returns an upper bound on the number of rows in a scope, and reads none of them."""
        groups = _selection_groups(self._pruner(snapshot, table, scope), scope)
        return sum(int(each.lengths.sum()) for group in groups for each in group)

    def split(
        self, snapshot: TableSnapshot, table: Table, scope: RowScope, max_rows: int
    ) -> Iterator[RowScope]:
        """Cuts a scope into disjoint ones, which have all its stored rows and are only for reading.

        Each has about `max_rows` rows at most, unless one series has more in one range of shards.
        """
        for group in _selection_groups(self._pruner(snapshot, table, scope), scope):
            times = union(each for selection in group for each in selection.ranges)
            series = np.concatenate([selection.series for selection in group])
            lengths = np.concatenate([selection.lengths for selection in group])
            distinct, numbers = np.unique(series, return_inverse=True)
            rows_so_far = np.bincount(numbers, lengths).cumsum().astype(np.int64)
            for start, stop in pairwise(group_bounds(rows_so_far // max_rows).tolist()):
                yield replace(scope, times=times, series=distinct[start:stop])

    def _pruner(self, snapshot: TableSnapshot, table: Table, scope: RowScope) -> Pruner:
        pruner = Pruner(snapshot, table, _fragment(table, scope), self.cache)
        if scope.series is not None:
            pruner.kept_series = within(scope.series, range(snapshot.series.count))
        return pruner


def series_with(table: TableStore, tags: Mapping[str, pa.Array]) -> SeriesIds:
    """Returns the ids of the series that match any row of `tags`, in ascending order.

    `tags` has columns of equal length, for some or all of the table's tags.
    """
    if len(tags) < len(table.schema.tags):
        return having_any(table.series.current(), table.schema, tags)
    found = table.series.find(tags, len(next(iter(tags.values()))))
    return np.sort(np.unique(found[found >= 0]))


def _fragment(table: Table, scope: RowScope) -> Fragment:
    return Fragment(() if scope.is_empty else tuple(scope.times), columns=tuple(table.by_name))


def _selection_groups(pruner: Pruner, scope: RowScope) -> Iterator[Sequence[Selection]]:
    """Yields the pruner's groups, less the segments that hold none of the scope's instants."""
    instants = scope.instants
    for group in pruner.selection_groups():
        if instants is None:
            yield group
            continue
        near = (each.where(instants.touches(each.series, each.first, each.last)) for each in group)
        if selections := [each for each in near if each]:
            yield selections

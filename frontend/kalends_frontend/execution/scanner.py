"""Runs a scan as one call to each datanode, all at once. If any call fails, the scan fails.

A scan that aggregates by calendar buckets sends them as a list of slices, whose edges are instants.
If the list does not cover a datanode's rows, the datanode answers with the range that it needs, and
is asked again.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import grpc
import numpy as np
import pyarrow as pa

from kalends.errors import OutOfRangeError
from kalends.v1 import datanode_pb2
from kalends_common.calendar import MIN_TICKS, Grid
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Table
from kalends_common.plan.fragments import FixedSlices, ListedSlices
from kalends_common.plan.scans import ScanRequest, ScanResponse, ScanStats
from kalends_frontend.cluster import shares
from kalends_frontend.cluster.client import Cluster, by_datanode, table_version
from kalends_frontend.cluster.failover import calling_datanode
from kalends_frontend.execution.cancellation import Cancellation
from kalends_frontend.execution.result import QueryStats
from kalends_frontend.plan.nodes import Scan, schema_of
from kalends_frontend.planner.rules.push_aggregates import MAX_LISTED_SLICES

_MAX_GUESSED_SLICES = 2_000
"""The most slices that a scan's first call lists, for the whole range of time in its query.

If there would be more, it is cheaper to ask the datanode first which range its rows cover.
"""
_MAX_RELISTINGS = 3
_SHORT_HEAD_ROWS = 10_000
_MAX_UINT32 = 2**32 - 1

_EACH_INSTANT = FixedSlices(0, 1)
"""A slice for each instant, which the frontend then puts into buckets.

It is used if the buckets cannot be listed, or if three lists in turn have failed to cover a
datanode's rows.
"""
_NO_SLICES = ListedSlices(np.empty(0, dtype=np.int64), MIN_TICKS)
"""Slices that cover no row, so that the datanode answers with the range of its rows."""


@dataclass
class CallReport:
    """What one datanode did for one scan."""

    datanode: str
    rows: int = 0
    size_bytes: int = 0
    """The size of the batches as Arrow messages, counted only if the scan `is_analysed`."""
    stats: ScanStats | None = None
    """The datanode's statistics, or None if the query stopped reading before they came."""
    filters: Mapping[int, datanode_pb2.FilterStats] = field(default_factory=dict)
    """What each dynamic filter did, by its id. It comes with the statistics."""


@dataclass(frozen=True)
class TableSizes:
    """About how many rows and series each pinned table has, by the table's id."""

    rows: Counter[int] = field(default_factory=Counter)
    series: Counter[int] = field(default_factory=Counter)


@dataclass
class Scanner:
    """Runs the scans of one attempt at a statement, and adds up what they report."""

    cluster: Cluster
    catalog: Catalog
    query_id: str
    cancellation: Cancellation
    dynamic_filter_wait_ms: int
    stats: QueryStats
    pin_id: str = ""
    """The id of the pinned snapshots that scans read, or "" to read the latest rows."""
    pinned_ids: frozenset[int] = frozenset()
    """The ids of the tables that `pin` was given."""
    is_analysed: bool = False
    """Whether the scans are for EXPLAIN ANALYZE.

    They then also call the datanodes whose regions cannot hold a wanted row. Those read nothing,
    but their shards, files and segments count in the totals of `stats`.
    """
    reports: dict[Scan, list[CallReport]] = field(default_factory=dict)
    withheld_filters: set[int] = field(default_factory=set)
    """The ids of dynamic filters that will never be sent, so that no scan waits for them."""
    applied_filters: set[int] = field(default_factory=set)

    def pin(self, tables: Collection[Table]) -> TableSizes:
        """Pins one snapshot of each region of the tables, which every later scan reads.

        A datanode holds the snapshots while its call is open, so until `cancellation` is cancelled.
        The snapshots of a derived table and of its parts all hold the same commits.
        """
        self.pin_id, self.pinned_ids = self.query_id, frozenset(table.id for table in tables)
        requests: dict[str, datanode_pb2.PinRequest] = {}
        for table in tables:
            regions = self.catalog.databases[table.database].regions_of(table)
            for name, ids in by_datanode(regions).items():
                request = requests.setdefault(name, datanode_pb2.PinRequest(pin_id=self.pin_id))
                request.parts.add(table=table_version(table), region_ids=ids)
        calls: dict[str, Any] = {}
        for name, request in requests.items():
            calls[name] = self.cluster.datanode(self.catalog, name).Pin(request)
            self.cancellation.on_cancel(calls[name].cancel)
        sizes = TableSizes()
        progress: defaultdict[int, list[datanode_pb2.CommitProgress]] = defaultdict(list)
        for name, call in calls.items():
            region_ids = sorted({id_ for part in requests[name].parts for id_ in part.region_ids})
            with self.cancellation, calling_datanode(name, region_ids):
                response = next(call)
            sizes.rows.update(dict(response.rows))
            sizes.series.update(dict(response.series))
            for table_id, report in response.commits.items():
                progress[table_id].append(report)
        for table_id, reports in progress.items():
            self._check_whole(self.catalog.tables[table_id], None, reports)
        return sizes

    def datanodes(self, scan: Scan) -> dict[str, list[int]]:
        """Returns the datanodes to call for a scan, each with all its regions of the table."""
        region_ids_of = by_datanode(
            self.catalog.databases[scan.table.database].regions_of(scan.table)
        )
        if scan.region_ids is None or self.is_analysed:
            return region_ids_of
        return {
            name: ids for name, ids in region_ids_of.items() if scan.region_ids.intersection(ids)
        }

    def open(self, scan: Scan) -> Iterator[pa.RecordBatch]:
        """Starts a scan, and returns its rows.

        It waits until every datanode has begun to answer, so that a refusal precedes any row.
        """
        calls = [_ScanCall(self, scan, name, ids) for name, ids in self.datanodes(scan).items()]
        # In rounds, so that no datanode waits for its slices until another has finished its scan.
        waiting = calls
        while waiting:
            waiting = [call for call in waiting if not call.negotiate()]
        self.reports[scan], commits = [], []
        for call in calls:
            self.reports[scan].append(call.report)
            if call.commits is not None:
                commits.append(call.commits)
        if commits:
            self._check_whole(scan.table, scan.region_ids, commits)
        batches = itertools.chain.from_iterable(map(_ScanCall.batches, calls))
        # A LIMIT would stop reading before the statistics, which come last.
        head = None if scan.fragment.aggregation else scan.fragment.head
        is_short = head is not None and head.rows <= _SHORT_HEAD_ROWS
        return iter(list(batches)) if is_short else batches

    def _check_whole(
        self,
        table: Table,
        region_ids: Collection[int] | None,
        reports: list[datanode_pb2.CommitProgress],
    ) -> None:
        """Raises if some regions of a table, or with None all, were read at different commits."""
        owner = self.catalog.tables[table.owner_id]
        if region_ids is None:
            region_ids = [region.id for region in self.catalog.databases[table.database].regions]
        shares.check_whole(self.cluster, self.catalog, owner, region_ids, reports)


class _ScanCall:
    """One scan's streaming call to one datanode. Making the object starts the call."""

    def __init__(self, scanner: Scanner, scan: Scan, datanode: str, region_ids: list[int]) -> None:
        self._scanner, self._scan = scanner, scan
        self.report = CallReport(datanode)
        self.commits: datanode_pb2.CommitProgress | None = None
        """The commits that the datanode's snapshots hold, if its first answer lists them."""
        self._region_ids, self._skipped_ids = region_ids, []
        if (kept := scan.region_ids) is not None:
            self._region_ids = [id_ for id_ in region_ids if id_ in kept]
            self._skipped_ids = [id_ for id_ in region_ids if id_ not in kept]
        # Rows may arrive in new buckets between two tries, but cannot outrun the last resort.
        self._listings = itertools.repeat(MAX_LISTED_SLICES, _MAX_RELISTINGS)
        self._first: ScanResponse | None = None
        guess = None
        if scan.grid and not scan.grid.width.is_fixed:
            ranges = scan.fragment.time_ranges
            reach = TimeRange(ranges[0].first, ranges[-1].last) if ranges else TimeRange(0, 0)
            guess = _slices(scan.grid, reach, _MAX_GUESSED_SLICES) or _NO_SLICES
        self._send(guess)

    def negotiate(self) -> bool:
        """Waits for the datanode's first answer, and returns whether the scan is under way.

        If the answer is that the slices do not cover its rows, this calls again with slices that
        do.
        """
        response = self._first = self._receive()
        if response is None or response.uncovered is None:
            self.commits = None if response is None else response.commits
            return True
        assert self._scan.grid is not None
        slices = _slices(self._scan.grid, response.uncovered, next(self._listings, 0))
        self._send(slices or _EACH_INSTANT)
        return False

    def _send(self, slices: FixedSlices | ListedSlices | None) -> None:
        scanner, scan, fragment = self._scanner, self._scan, self._scan.fragment
        if slices is not None and fragment.aggregation is not None:
            fragment = replace(fragment, aggregation=replace(fragment.aggregation, slices=slices))
        if scanner.withheld_filters:
            filters = (f for f in fragment.dynamic_filters if f.id not in scanner.withheld_filters)
            fragment = replace(fragment, dynamic_filters=tuple(filters))
        request = ScanRequest(
            table_version(scan.table),
            self._region_ids,
            fragment,
            scanner.query_id,
            self._skipped_ids,
            scanner.pin_id,
            min(scanner.dynamic_filter_wait_ms, _MAX_UINT32),
            scan.reads_held,
            schema_of(scan.outputs),
        )
        self._unbinned = scan.grid if slices is _EACH_INSTANT else None
        self._stream, cancel = scanner.cluster.scan(scanner.catalog, self.report.datanode, request)
        scanner.cancellation.on_cancel(cancel)

    def _receive(self) -> ScanResponse | None:
        with self._scanner.cancellation:
            try:
                return next(self._stream, None)
            except grpc.RpcError:
                with calling_datanode(self.report.datanode, self._region_ids):
                    raise

    def batches(self) -> Iterator[pa.RecordBatch]:
        response, self._first = self._first, None
        scanner, report = self._scanner, self.report
        while response is not None:
            if (batch := response.batch) is not None:
                report.rows += batch.num_rows
                scanner.stats.rows_shipped += batch.num_rows
                if scanner.is_analysed:
                    report.size_bytes += pa.ipc.get_record_batch_size(batch)
                if self._unbinned is not None:
                    starts = pa.array(self._unbinned.floor(batch.column(0).to_numpy()))
                    batch = batch.set_column(0, batch.field(0), starts)
                yield batch
            if response.stats is not None:
                report.stats, report.filters = response.stats, response.filters
                scanner.stats.add(response.stats)
                for filter_id, effect in response.filters.items():
                    if effect.epochs_applied:
                        scanner.applied_filters.add(filter_id)
                scanner.stats.dynamic_filters_applied = len(scanner.applied_filters)
            response = self._receive()


def _slices(grid: Grid, reach: TimeRange, max_listed: int) -> ListedSlices | None:
    """Returns the grid's buckets over the range `reach`, as the slices of a fragment.

    The result is None if there are over `max_listed`, or if an edge is out of a timestamp's range.
    """
    try:
        if grid.count_between(*reach) > max_listed:
            return None
        end = grid.edge(grid.index_of(reach.last) + 1)
        return ListedSlices(grid.starts_between(*reach), end - 1)
    except OutOfRangeError:
        return None

"""Runs a scan as one call to each datanode, all at once. If any call fails, the scan fails.

A scan that aggregates by calendar buckets sends them as a list of slices, whose edges are instants.
If the list does not cover a datanode's rows, the datanode answers with the range that it needs, and
is asked again.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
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
from kalends_common.plan.fragments import FixedSlices, Fragment, ListedSlices
from kalends_frontend.cluster import shares
from kalends_frontend.cluster.client import Cluster, by_datanode, table_version
from kalends_frontend.cluster.failover import calling_datanode
from kalends_frontend.execution.cancellation import Cancellation
from kalends_frontend.execution.result import QueryStats
from kalends_frontend.plan.nodes import Scan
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
    last: datanode_pb2.ScanResponse = field(default_factory=datanode_pb2.ScanResponse)
    """The call's closing message, which is empty if the query stopped reading before it."""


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
    counts_everywhere: bool = False
    """Whether a scan also calls the datanodes whose regions cannot hold a wanted row.

    They read nothing, but their shards, files and segments then count in the totals of `stats`.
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
        if scan.region_ids is None or self.counts_everywhere:
            return region_ids_of
        return {
            name: ids for name, ids in region_ids_of.items() if scan.region_ids.intersection(ids)
        }

    def open(self, scan: Scan) -> Iterator[pa.RecordBatch]:
        """Starts a scan, and returns its rows.

        It waits until every datanode has begun to answer, so that a refusal precedes any row.
        """
        calls = [_ScanCall(self, scan, name, ids) for name, ids in self.datanodes(scan).items()]
        self.reports[scan] = [call.report for call in calls]
        # In rounds, so that no datanode waits for its slices until another has finished its scan.
        waiting = calls
        while waiting:
            for call in waiting:
                call.negotiate()
            waiting = [call for call in waiting if not call.is_accepted]
        if reports := [call.progress for call in calls if call.progress is not None]:
            self._check_whole(scan.table, scan.region_ids, reports)
        batches = itertools.chain.from_iterable(call.batches() for call in calls)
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
        kept = set(region_ids) if scan.region_ids is None else scan.region_ids
        self._region_ids = [id_ for id_ in region_ids if id_ in kept]
        self._skipped_ids = [id_ for id_ in region_ids if id_ not in kept]
        ranges = scan.fragment.time_ranges
        reach = TimeRange(ranges[0].first, ranges[-1].last) if ranges else TimeRange(0, 0)
        guess = None
        if scan.grid:
            guess = _slices(scan.grid, reach, _MAX_GUESSED_SLICES) or _NO_SLICES
        # Rows may arrive in new buckets between two tries, but cannot outrun the last resort.
        self._listings = itertools.repeat(MAX_LISTED_SLICES, _MAX_RELISTINGS)
        self._first: datanode_pb2.ScanResponse | None = None
        self.is_accepted = False
        self._send(guess)

    @property
    def progress(self) -> datanode_pb2.CommitProgress | None:
        """The commits that the datanode's snapshots hold, if its first answer lists them."""
        first = self._first
        return first.commits if first is not None and first.HasField("commits") else None

    def negotiate(self) -> None:
        """Waits for the datanode's first answer, and sets `is_accepted` if the scan is under way.

        If the answer is that the slices do not cover its rows, this calls again with slices that
        do.
        """
        response = self._first = self._receive()
        if response is None or not response.HasField("uncovered"):
            self.is_accepted = True
            return
        assert self._scan.grid is not None
        reach = TimeRange.from_proto(response.uncovered)
        self._send(_slices(self._scan.grid, reach, next(self._listings, 0)) or _EACH_INSTANT)

    def _send(self, slices: FixedSlices | ListedSlices | None) -> None:
        scanner, fragment = self._scanner, self._scan.fragment
        if slices is not None and fragment.aggregation is not None:
            fragment = replace(fragment, aggregation=replace(fragment.aggregation, slices=slices))
        if scanner.withheld_filters:
            filters = (f for f in fragment.dynamic_filters if f.id not in scanner.withheld_filters)
            fragment = replace(fragment, dynamic_filters=tuple(filters))
        request = datanode_pb2.ScanRequest(
            table=table_version(self._scan.table),
            region_ids=self._region_ids,
            fragment=fragment.to_proto(),
            query_id=scanner.query_id,
            skipped_region_ids=self._skipped_ids,
            pin_id=scanner.pin_id,
            reads_held=self._scan.reads_held,
            dynamic_filter_wait_ms=min(scanner.dynamic_filter_wait_ms, _MAX_UINT32),
        )
        self._fragment: Fragment = fragment
        datanode = scanner.cluster.datanode(scanner.catalog, self.report.datanode)
        self._stream: Any = datanode.Scan(request)
        scanner.cancellation.on_cancel(self._stream.cancel)

    def _receive(self) -> datanode_pb2.ScanResponse | None:
        with self._scanner.cancellation:
            try:
                return next(self._stream, None)
            except grpc.RpcError:
                with calling_datanode(self.report.datanode, self._region_ids):
                    raise

    def batches(self) -> Iterator[pa.RecordBatch]:
        response, self._first = self._first, None
        scan, report = self._scan, self.report
        schema = self._fragment.output_schema(scan.table)
        aggregation = self._fragment.aggregation
        unbinned = scan.grid if aggregation and aggregation.slices is _EACH_INSTANT else None
        while response is not None:
            if data := response.batch:
                columns = pa.ipc.read_record_batch(pa.py_buffer(data), schema).columns
                if unbinned is not None:
                    columns[0] = pa.array(unbinned.floor(columns[0].to_numpy()))
                report.rows += len(columns[0])
                report.size_bytes += len(data)
                self._scanner.stats.rows_shipped += len(columns[0])
                yield pa.record_batch(columns, names=[ref.name for ref in scan.outputs])
            if response.HasField("stats"):
                self._add_statistics(response)
            response = self._receive()

    def _add_statistics(self, last: datanode_pb2.ScanResponse) -> None:
        self.report.last, stats = last, self._scanner.stats
        for counter, count in last.stats.ListFields():
            if hasattr(stats, counter.name):
                setattr(stats, counter.name, getattr(stats, counter.name) + count)
        applied = (id_ for id_ in last.filters if last.filters[id_].epochs_applied)
        self._scanner.applied_filters.update(applied)
        stats.dynamic_filters_applied = len(self._scanner.applied_filters)


def _slices(grid: Grid, reach: TimeRange, max_listed: int) -> FixedSlices | ListedSlices | None:
    """Returns the grid's buckets over the range `reach`, as the slices of a fragment.

    Buckets of a fixed width need no list. Others are listed, and the result is None if there are
    over `max_listed`, or if an edge is out of a timestamp's range.
    """
    if grid.width.is_fixed:
        return FixedSlices(grid.origin, grid.width.ticks)
    try:
        if grid.count_between(*reach) > max_listed:
            return None
        end = grid.edge(grid.index_of(reach.last) + 1)
        return ListedSlices(grid.starts_between(*reach), end - 1)
    except OutOfRangeError:
        return None

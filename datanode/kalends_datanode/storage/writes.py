"""Checks a Write or a Delete, logs it in each region, and waits until each record is committed."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import NamedTuple, TypeAlias

from kalends.errors import Error, OutcomeUnknownError
from kalends.v1 import datanode_pb2
from kalends_common.calendar.ranges import TimeRange, joined
from kalends_common.catalog import names
from kalends_common.catalog.schema import Table
from kalends_common.limits import Limits
from kalends_common.logs import presentable
from kalends_common.plan import expressions
from kalends_common.rpc import PartlyStoredError, StaleCatalogError
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.index.series import SeriesIndex
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.region.request_ids import Request
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.rows.deletions import DeleteTarget, Deletion
from kalends_datanode.storage.rows.runs import SeriesIds, WriteBatch
from kalends_datanode.storage.store import Store


class Rewrite(NamedTuple):
    """Stored rows to delete, and the rows to write in the same log record."""

    deleted: Sequence[Deletion]
    batch: WriteBatch


Rewriter: TypeAlias = Callable[[RegionStore, Table, WriteBatch], Rewrite]
"""A function that turns a region's share of a write into a `Rewrite`, by reading stored rows."""


class RegionWriter:
    """Checks each write or delete, logs it in its regions, and waits until it is committed."""

    def __init__(self, store: Store, maintenance: Maintenance, limits: Limits) -> None:
        self._store = store
        self.maintenance = maintenance
        self._limits = limits
        self._numbering_lock = threading.Lock()

    def write(
        self, request: datanode_pb2.WriteRowsRequest, rewriter: Rewriter | None = None
    ) -> None:
        """Stores a request's rows durably.

        With a `rewriter`, each region logs the deletions and rows that it returns, in place of the
        request's.
        """
        table = admission.table_to_write(self._store.catalog, request.table)
        self.check_request_id(request, table)
        self.maintenance.wait_for_room()
        decoded = [(part, Rows.from_proto(part.rows)) for part in request.regions]
        self.maintenance.check_fits(sum(rows.nbytes for _, rows in decoded))
        decoded = [(part, rows) for part, rows in decoded if len(rows)]
        regions = [self._store.open(part.region_id).region for part, _ in decoded]
        batches = self.batches(table, regions, [rows for _, rows in decoded])
        encoded = [
            part.rows if part.rows.values_bytes else rows.to_proto(is_compressed=True)
            for part, rows in decoded
        ]
        for region, batch in zip(regions, batches, strict=True):
            region.check_unexpired(request, table, batch)
        with self._syncing_afterwards() as logged:
            for sent, region, batch in zip(encoded, regions, batches, strict=True):
                store = region.table(table)
                with store.write_lock:
                    if rewriter:
                        rewrite = rewriter(region, table, batch)
                        rows = store.rows(rewrite.batch).to_proto(is_compressed=True)
                        offset = region.write(request, rows, rewrite.batch, rewrite.deleted)
                    else:
                        offset = region.write(request, sent, batch)
                logged.append((region, offset))

    def delete(self, request: datanode_pb2.DeleteRequest) -> None:
        """Deletes rows durably, in every region that the request names."""
        table = admission.table_to_write(self._store.catalog, request.table)
        targets = delete_targets(request, table)
        self.check_request_id(request, table)
        self.maintenance.wait_for_room()
        # Even a region with no rows logs it, or a repeat would remove what was written since.
        regions = [self._store.open(region_id).region for region_id in request.region_ids]
        with self._syncing_afterwards() as logged:
            for region in regions:
                with region.table(table).write_lock:
                    logged.append((region, region.delete(request, targets)))

    def batches(
        self, table: Table, regions: Sequence[RegionStore], parts: Sequence[Rows]
    ) -> list[WriteBatch]:
        """Checks the rows `parts[i]` for each of `regions[i]`, and converts them to batches.

        New series are added only once all rows have passed.
        """
        for rows in parts:
            admission.check_rows(rows, table)
        indexes = [region.table(table).series for region in regions]
        ids = self._number(table, list(zip(indexes, parts, strict=True)))
        return list(map(WriteBatch.of, parts, ids))

    def _number(self, table: Table, parts: Sequence[tuple[SeriesIndex, Rows]]) -> list[SeriesIds]:
        with self._numbering_lock:
            count = sum(each.region.series_count(table.id) for each in self._store.regions())
            sent = sum(rows.series_count for _, rows in parts)
            new = 0
            if count + sent > self._limits.max_series:  # Only then is it worth counting exactly.
                new = sum(index.count_new(rows) for index, rows in parts)
            if new:
                what = f"The number of series in {names.quote(table.name)}"
                remedy = "Make a tag with many values a field"
                self._limits.check("max_series", count + new, what, remedy)
            return [index.number(rows) for index, rows in parts]

    def check_request_id(self, request: Request, table: Table) -> None:
        """Refuses a reused request id, asking every replica of the table's database on this node.

        All are asked because different rows under the same id may go to other regions.
        """
        database = self._store.catalog.databases.get(table.database)
        if database is None:
            return
        for placed in database.regions:
            if found := self._store.opened(placed.id):
                found.region.check_request_id(request)

    @contextmanager
    def _syncing_afterwards(self) -> Iterator[list[tuple[RegionStore, int]]]:
        """Syncs each region and offset that the block adds to the list, even if it then fails."""
        logged: list[tuple[RegionStore, int]] = []
        try:
            try:
                yield logged
            finally:
                sync_together(logged)
        except Exception as error:
            if not logged or isinstance(error, OutcomeUnknownError):
                raise
            # The frontend waits out the first kind, which a failover may cure.
            is_transient = isinstance(error, StaleCatalogError)
            kind = OutcomeUnknownError if is_transient else PartlyStoredError
            raise kind(presentable(error).message) from None


def sync_together(logged: Sequence[tuple[RegionStore, int]]) -> None:
    """Returns once each region's log is committed through the offset that is given with it.

    The disk and the followers take all the regions' records at the same time, so the first wait
    covers most of the others. If one region fails, the others are still synced here.
    """
    logs = [(region.log, offset) for region, offset in logged if offset > region.log.committed]
    if len(logs) > 1:
        for log, _ in logs:
            log.start_sync()
        for log, _ in logs:
            with suppress(Error):  # Its `sync` raises this again.
                log.settle()
    for log, offset in logs:
        log.sync(offset)


def delete_targets(request: datanode_pb2.DeleteRequest, table: Table) -> list[DeleteTarget]:
    """Decodes a request's deletions, and refuses any that does not fit the table."""
    targets: list[DeleteTarget] = []
    for each in request.deletions:
        ranges = [TimeRange.from_proto(times) for times in each.time_ranges]
        on_series = expressions.from_proto(each.series_condition)
        on_keys = expressions.from_proto(each.key_condition)
        admission.check_ranges(ranges)
        admission.check_condition(on_series, table, "tag")
        admission.check_condition(on_keys, table, "key")
        targets.append(DeleteTarget(joined(ranges), on_series, on_keys))
    return targets

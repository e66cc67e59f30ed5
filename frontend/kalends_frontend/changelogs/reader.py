"""Reads the rows of a log after a cursor, each once and in order, across failovers."""

import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import NotFoundError
from kalends_common import engine
from kalends_common.catalog import changelog, names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.changelog import COMMITTED_NS, OP, POSITION, Op
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import as_array
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import Fragment
from kalends_frontend.changelogs import merging
from kalends_frontend.changelogs.stored import LogExtent, StoredLog
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation, Scanner
from kalends_frontend.execution.result import QueryStats
from kalends_frontend.plan.changelog import (
    ChangelogCursor,
    ChangelogMode,
    ChangelogView,
    LogFilter,
    cursors_of_rows,
)
from kalends_frontend.plan.nodes import Scan

_ADDING_OPS = pa.array([Op.INSERT, Op.UPDATE_NEW])
_EVERY_ROW = LogFilter()


class ChangelogReader:
    """Reads one log forward from `since`, or from the start if that is None.

    It may leave out rows that are not `wanted`. Its scans are counted in `stats`.
    """

    def __init__(
        self,
        cluster: Cluster,
        view: ChangelogView,
        since: ChangelogCursor | None,
        cancellation: Cancellation,
        wanted: LogFilter = _EVERY_ROW,
        stats: QueryStats | None = None,
    ) -> None:
        self._cluster, self._view, self._cancellation = cluster, view, cancellation
        self._since, self._wanted, self._stats = since, wanted, stats or QueryStats()
        self._positions: list[int] = []
        """The position that has been read up to in each region. It is empty before the start."""
        self._snapshot: ChangelogCursor | None = None
        """The place in a snapshot of the table at `_positions`, until all its rows are given."""
        self._progress: int | None = None
        """What `_read_progress` gave before the reader last caught up."""

    def catch_up(self) -> Iterator[pa.RecordBatch]:
        """Yields the unread rows that are committed when iteration starts.

        It waits out a failover.
        """
        rest: Iterator[pa.RecordBatch] | None = None

        def step(catalog: Catalog) -> pa.RecordBatch | None:
            nonlocal rest
            # If this batch fails, the next attempt reads afresh from the reader's positions.
            batches = rest or self._read(catalog)
            rest = None
            batch = next(batches, None)
            rest = batches
            return batch

        while (batch := self._cluster.with_catalog(step)) is not None:
            if len(batch):
                yield batch

    def read_for_query(self, scanner: Scanner) -> Iterator[pa.RecordBatch]:
        """Yields the unread rows as of a query's snapshot, if its scanner has pinned the log.

        The query then finds a table and its logs at one commit. Otherwise this is `catch_up`.
        """
        if self._view.log.id not in scanner.pinned_ids:
            yield from self.catch_up()
            return
        pinned = self._stored(scanner.catalog, self._view.log, self._cancellation)
        pinned.scanner.pin_id = scanner.pin_id
        extents = pinned.extents()
        yield from filter(len, self._before_the_log(pinned, extents))
        yield from filter(len, self._logged(pinned, extents))

    def _read(self, catalog: Catalog) -> Iterator[pa.RecordBatch]:
        log = catalog.tables.get(self._view.log.id)
        if log is None:
            raise NotFoundError(
                f"The history of {names.quote(self._view.table.name)} has been dropped."
            )
        progress = self._read_progress(catalog, log)
        if progress == self._progress:
            return
        pinned = self._stored(catalog, log, self._cancellation.child())
        try:
            pinned.scanner.pin([log, pinned.owner])
            extents = pinned.extents()
            yield from self._before_the_log(pinned, extents)
        finally:
            pinned.scanner.cancellation.cancel()
        # These rows are read without the pin, so that a slow reader keeps no files on disk.
        yield from self._logged(self._stored(catalog, log, self._cancellation), extents)
        self._positions, self._progress = [extent.last for extent in extents], progress

    def _before_the_log(
        self, pinned: StoredLog, extents: Sequence[LogExtent]
    ) -> Iterator[pa.RecordBatch]:
        """Finds where to begin, if that is still to do, and yields what is unread of a snapshot."""
        if not self._positions:
            self._start(pinned, extents)
        if self._snapshot:
            yield from self._rest_of_snapshot(pinned, extents, self._snapshot)

    def _logged(self, stored: StoredLog, extents: Sequence[LogExtent]) -> Iterator[pa.RecordBatch]:
        """Yields the log's rows from the reader's positions to the ends of the extents."""
        for page in merging.in_commit_order(self._unread(stored, extents, self._wanted)):
            yield from self._shown(page)

    def _read_progress(self, catalog: Catalog, log: Table) -> int:
        """Returns a number that changes whenever the log grows. It asks only one region."""
        if log.home_region is not None:
            return self._cluster.read_ledger(catalog, log).position
        return self._cluster.read_ledger(catalog, catalog.owner_of(log)).committed_ns

    def _stored(self, catalog: Catalog, log: Table, cancellation: Cancellation) -> StoredLog:
        scanner = Scanner(
            self._cluster,
            catalog,
            uuid.uuid4().hex,
            cancellation,
            dynamic_filter_wait_ms=0,
            stats=self._stats,
        )
        return StoredLog(scanner, log)

    def _start(self, stored: StoredLog, extents: Sequence[LogExtent]) -> None:
        """Finds where to begin.

        Without a cursor that is the log's first row, if its rows add up to the whole table.
        Otherwise it is a snapshot of the table as it is now.
        """
        if self._since:
            self._positions = _positions_of(stored, extents, self._since)
            self._snapshot = self._since if self._since.snapshot_ns else None
        elif changelog.starts_empty(stored.log) and all(each.is_whole_after(0) for each in extents):
            self._positions = [0] * len(extents)
        else:
            ends = (
                ChangelogCursor(
                    stored.log.id, each.place, each.last, stored.committed_ns(each, each.last)
                )
                for each in extents
            )
            end = max(ends, key=lambda cursor: (cursor.committed_ns, cursor.place))
            self._positions = [extent.last for extent in extents]
            self._snapshot = replace(end, snapshot_ns=time.time_ns())

    def _unread(
        self, stored: StoredLog, extents: Sequence[LogExtent], wanted: LogFilter
    ) -> list[Iterator[pa.Table]]:
        """Returns for each region the pages of the rows that follow the reader's position."""
        columns = [name for name in (OP, *self._view.stored_names) if name in stored.log.by_name]
        rows, regions = merging.page_rows(len(extents)), []
        for extent, position in zip(extents, self._positions, strict=True):
            after = position
            if (
                wanted.committed_after_ns
                and stored.is_in_time_order
                and extent.is_whole_after(after)
            ):
                after = max(after, stored.position_at(extent, wanted.committed_after_ns))
            regions.append(stored.pages(extent, after, columns, wanted.conditions, rows))
        return regions

    def _shown(self, page: pa.Table) -> Iterator[pa.RecordBatch]:
        """Yields a merged page's rows in the reader's mode, and moves the reader past them."""
        view, refusal = self._view, None
        if view.mode is ChangelogMode.APPEND:
            others = np.flatnonzero(page[OP].to_numpy() != Op.INSERT)
            if len(others):
                page, refusal = page.slice(0, int(others[0])), view.not_appendable()
        ends = page.group_by(merging.PLACE, use_threads=False).aggregate([(POSITION, "max")])
        for end in ends.to_pylist():
            self._positions[end[merging.PLACE]] = end[f"{POSITION}_max"]
        if view.mode is ChangelogMode.UPSERT:
            page = page.filter(pc.not_equal(page[OP], Op.UPDATE_OLD))
        if len(page):
            places, positions, committed_ns = (
                as_array(page[name]) for name in (merging.PLACE, POSITION, COMMITTED_NS)
            )
            cursors = cursors_of_rows(view.log.id, places, positions, committed_ns)
            ops = as_array(page[OP]) if OP in page.column_names else None
            yield view.batch(ops, self._table_columns(page), cursors, committed_ns)
        if refusal:
            raise refusal

    def _table_columns(self, page: pa.Table) -> list[pa.Array]:
        """Returns a page's values of the table's columns. One that the log lacks is NULL."""
        return [
            as_array(page[name]) if name in page.column_names else pa.nulls(len(page), type_.arrow)
            for name, type_ in zip(self._view.stored_names, self._view.column_types, strict=True)
        ]

    def _rest_of_snapshot(
        self, stored: StoredLog, extents: Sequence[LogExtent], cursor: ChangelogCursor
    ) -> Iterator[pa.RecordBatch]:
        """Yields as inserts the unread rows of the table as it was at the reader's positions."""
        committed_ns = pa.scalar(cursor.committed_ns or stored.log.began_ns or None, pa.int64())
        for rows in self._snapshot_rows(stored, extents, cursor.snapshot_rows):
            ops, cursors = pa.array(np.full(len(rows), Op.INSERT)), cursor.in_snapshot(len(rows))
            batch = self._view.batch(ops, rows.columns, cursors, pa.repeat(committed_ns, len(rows)))
            cursor = replace(cursor, snapshot_rows=cursor.snapshot_rows + len(rows))
            self._snapshot = cursor
            yield batch
        self._snapshot = None

    def _snapshot_rows(
        self, stored: StoredLog, extents: Sequence[LogExtent], skipped: int
    ) -> Iterator[pa.RecordBatch]:
        """Returns the table as it was at the reader's positions, less its first `skipped` rows.

        The rows are the present table's with the later changes undone, sorted by all their columns.
        They are therefore the same each time, so a reader can stop partway and resume days later,
        on any frontend, though nothing was kept for it. `stored` must be pinned.
        """
        if not all(map(LogExtent.is_whole_after, extents, self._positions)):
            raise stored.too_old()
        scanner = stored.scanner
        refs = tuple(Ref(f"c{n}", type_) for n, type_ in enumerate(self._view.column_types))
        schema = pa.schema([(ref.name, ref.type.arrow) for ref in refs])

        def batches(rows: Iterable[list[pa.Array]]) -> Iterator[pa.RecordBatch]:
            for columns in rows:
                scanner.cancellation.check()
                yield pa.record_batch(columns, schema=schema)

        def changed(*, added: bool) -> Iterator[list[pa.Array]]:
            for pages in self._unread(stored, extents, _EVERY_ROW):
                for page in pages:
                    is_wanted = pc.equal(pc.is_in(page[OP], _ADDING_OPS), added)
                    yield self._table_columns(page.filter(is_wanted))

        scan = Scan(stored.owner, refs, Fragment(columns=tuple(self._view.table.visible)))
        inputs = {"present": (schema, batches(batch.columns for batch in scanner.open(scan)))}
        rows = "FROM present"
        if self._positions != [extent.last for extent in extents]:
            inputs["removed"] = (schema, batches(changed(added=False)))
            inputs["added"] = (schema, batches(changed(added=True)))
            rows = "FROM ((FROM present UNION ALL FROM removed) EXCEPT ALL FROM added)"
        cursor = engine.EngineCursor()
        scanner.cancellation.on_cancel(cursor.interrupt)
        return cursor.run(f"SELECT * {rows} ORDER BY ALL OFFSET {skipped}", inputs, schema)


def _positions_of(
    stored: StoredLog, extents: Sequence[LogExtent], since: ChangelogCursor
) -> list[int]:
    """Returns the position in each region of the last row that is not after the cursor's."""
    if not _is_of_log(stored, extents, since):
        raise NotFoundError(
            f"The history of {names.quote(stored.owner.name)} has no such cursor. It is of another "
            "table, of one that was dropped, or from after the backup that this one was restored "
            "from. A changelog and adjustments each have their own. Read again without since."
        )
    positions = []
    for extent in extents:
        if extent.place == since.place:
            positions.append(since.position)
        elif extent.place < since.place:
            positions.append(stored.position_at(extent, since.committed_ns))
        else:
            positions.append(stored.position_at(extent, since.committed_ns - 1))
    return positions


def _is_of_log(stored: StoredLog, extents: Sequence[LogExtent], since: ChangelogCursor) -> bool:
    """Returns whether the cursor names a row that this log has had, with its commit time.

    The time exposes a cursor from after the backup that the cluster was restored from.
    """
    if since.log_id != stored.log.id or since.place >= len(extents):
        return False
    extent = extents[since.place]
    if since.position > extent.last:
        return False
    if since.snapshot_ns and not since.committed_ns:
        return True
    return stored.committed_ns(extent, since.position) in (0, since.committed_ns)

"""Reads the rows of a changelog after a cursor, each once and in order, across failovers."""

import time
from collections.abc import Generator, Iterator
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyarrow as pa

from kalends.errors import NotFoundError
from kalends_common.catalog import changelog, names
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.changelog import Op
from kalends_frontend.changelogs.stored import ChangelogPage, StoredChangelog, snapshot_rows
from kalends_frontend.cluster.client import Cluster
from kalends_frontend.execution import Cancellation
from kalends_frontend.plan.changelog import (
    ChangelogCursor,
    ChangelogMode,
    ChangelogView,
    cursors_of_rows,
)


class ChangelogReader:
    """Reads one changelog forward from `since`, or from the start if that is None."""

    def __init__(
        self,
        cluster: Cluster,
        view: ChangelogView,
        since: ChangelogCursor | None,
        cancellation: Cancellation,
    ) -> None:
        self._cluster, self._view, self._cancellation = cluster, view, cancellation
        self._since = since
        self._cursor: ChangelogCursor | None = None
        """The place just after the last row given, or None until `since` has been checked."""

    def catch_up(self) -> Iterator[pa.RecordBatch]:
        """Yields the unread rows that are committed when iteration starts.

        It waits out a failover.
        """
        rest: Iterator[pa.RecordBatch] | None = None

        def step(catalog: Catalog) -> pa.RecordBatch | None:
            nonlocal rest
            # If this batch fails, the next attempt reads afresh from the cursor.
            batches = rest or self._read(catalog)
            rest = None
            batch = next(batches, None)
            rest = batches
            return batch

        while (batch := self._cluster.with_catalog(step)) is not None:
            if len(batch):
                yield batch

    def _read(self, catalog: Catalog) -> Iterator[pa.RecordBatch]:
        with closing(
            StoredChangelog(self._cluster, catalog, self._view, self._cancellation)
        ) as stored:
            if self._cursor is None or self._cursor.snapshot_ns:
                stored.pin()
            last = stored.last_position()
            if self._cursor is None:
                if self._since:
                    self._cursor = _checked_cursor(stored, self._since, last)
                else:
                    self._cursor = _first_cursor(stored, last)
            if self._cursor.snapshot_ns:
                self._cursor = yield from self._snapshot(stored, self._cursor, last)
            for page in stored.pages(self._cursor.position, last):
                yield from self._page(stored, page)

    def _snapshot(
        self, stored: StoredChangelog, cursor: ChangelogCursor, last: int
    ) -> Generator[pa.RecordBatch, None, ChangelogCursor]:
        """Yields as inserts the unread rows of the table as it was at the cursor's position.

        It returns the cursor from which the changelog itself goes on. `last` is the position of the
        changelog's newest row.
        """
        for rows in snapshot_rows(stored, cursor.position, last, cursor.snapshot_rows):
            ops = pa.array(np.full(len(rows), Op.INSERT))
            batch = self._view.batch(ops, rows.columns, cursor.in_snapshot(len(rows)))
            self._cursor = cursor = replace(cursor, snapshot_rows=cursor.snapshot_rows + len(rows))
            yield batch
        return ChangelogCursor(cursor.log_id, cursor.position, cursor.committed_ns)

    def _page(self, stored: StoredChangelog, page: ChangelogPage) -> Iterator[pa.RecordBatch]:
        """Yields a page's rows in the reader's mode, and moves the cursor past them."""
        cursors = cursors_of_rows(stored.log.id, page.positions, page.committed_ns)
        batch, ops = self._view.batch(page.ops, page.columns, cursors), page.ops.to_numpy()
        if self._view.mode is ChangelogMode.UPSERT:
            batch = batch.filter(ops != Op.UPDATE_OLD)
        elif self._view.mode is ChangelogMode.APPEND and (ops != Op.INSERT).any():
            leading_inserts = int(np.argmax(ops != Op.INSERT))
            if leading_inserts:
                self._cursor = ChangelogCursor.parse(cursors[leading_inserts - 1].as_py())
                yield batch.slice(0, leading_inserts)
            raise self._view.not_appendable()
        self._cursor = ChangelogCursor.parse(cursors[-1].as_py())
        yield batch


def _first_cursor(stored: StoredChangelog, last: int) -> ChangelogCursor:
    """Returns where a reader without a cursor starts.

    That is the changelog's first row, if the changelog began on an empty table and none of it has
    expired. Otherwise it is a snapshot of the whole table at `last`, the changelog's newest
    position.
    """
    now_ns, log_id = time.time_ns(), stored.log.id
    is_untrimmed = not last or _committed_ns(stored, 1) > now_ns - stored.retention_ns
    if is_untrimmed and changelog.starts_empty(stored.log):
        return ChangelogCursor(log_id, 0, 0)
    return ChangelogCursor(log_id, last, _committed_ns(stored, last), snapshot_ns=now_ns)


def _checked_cursor(stored: StoredChangelog, since: ChangelogCursor, last: int) -> ChangelogCursor:
    """Returns `since`, or raises `NotFoundError` if it has expired or is not of this changelog.

    It must name this changelog, a position up to `last`, and the time at which that row was
    committed. The time exposes a cursor from after the backup that the cluster was restored from.
    """
    is_in_this_log = since.log_id == stored.log.id and since.position <= last
    if is_in_this_log:
        if since.age_from_ns <= time.time_ns() - stored.retention_ns:
            raise stored.too_old()
        committed_ns = _committed_ns(stored, since.position)
        if committed_ns == since.committed_ns or (since.snapshot_ns and not committed_ns):
            return since
    raise NotFoundError(
        f"The changelog of {names.quote(stored.table.name)} has no such cursor. It is of another "
        "table, of one that was dropped, or from after the backup that this one was restored "
        "from. Read again without since."
    )


def _committed_ns(stored: StoredChangelog, position: int) -> int:
    """Returns when the row at a position was committed, or 0 if there is no such row any more."""
    page = stored.page(position, position)
    return int(page.committed_ns[0].as_py()) if page else 0

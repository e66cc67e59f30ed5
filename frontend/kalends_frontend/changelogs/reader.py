"""The rows of a changelog after a cursor, each once and in order, whatever fails meanwhile."""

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
    def __init__(
        self,
        cluster: Cluster,
        view: ChangelogView,
        since: ChangelogCursor | None,
        until: Cancellation,
    ) -> None:
        self._cluster, self._view, self._until = cluster, view, until
        self._since = since
        self._at: ChangelogCursor | None = None
        """Just after the last row given; None until the start has been checked."""

    def catch_up(self) -> Iterator[pa.RecordBatch]:
        """All that is committed when this is first read. It waits out a failover."""
        rest: Iterator[pa.RecordBatch] | None = None

        def step(catalog: Catalog) -> pa.RecordBatch | None:
            nonlocal rest
            batches, rest = rest or self._read(catalog), None
            batch = next(batches, None)
            rest = batches
            return batch

        while (batch := self._cluster.with_catalog(step)) is not None:
            if len(batch):
                yield batch

    def _read(self, catalog: Catalog) -> Iterator[pa.RecordBatch]:
        with closing(StoredChangelog(self._cluster, catalog, self._view, self._until)) as stored:
            if self._at is None or self._at.snapshot_ns:
                stored.pin()
            last = stored.last_position()
            if self._at is None:
                since = self._since
                self._at = _checked(stored, since, last) if since else _start(stored, last)
            if self._at.snapshot_ns:
                self._at = yield from self._snapshot(stored, self._at, last)
            for page in stored.pages(self._at.position, last):
                yield from self._page(stored, page)

    def _snapshot(
        self, stored: StoredChangelog, at: ChangelogCursor, last: int
    ) -> Generator[pa.RecordBatch, None, ChangelogCursor]:
        for rows in snapshot_rows(stored, at.position, last, at.snapshot_rows):
            ops = pa.array(np.full(len(rows), Op.INSERT))
            batch = self._view.batch(ops, rows.columns, at.in_snapshot(len(rows)))
            self._at = at = replace(at, snapshot_rows=at.snapshot_rows + len(rows))
            yield batch
        return ChangelogCursor(at.log_id, at.position, at.committed_ns)

    def _page(self, stored: StoredChangelog, page: ChangelogPage) -> Iterator[pa.RecordBatch]:
        spelled = cursors_of_rows(stored.log.id, page.positions, page.committed_ns)
        batch, ops = self._view.batch(page.ops, page.columns, spelled), page.ops.to_numpy()
        if self._view.mode is ChangelogMode.UPSERT:
            batch = batch.filter(ops != Op.UPDATE_OLD)
        elif self._view.mode is ChangelogMode.APPEND and len(
            others := np.flatnonzero(ops != Op.INSERT)
        ):
            if appended := int(others[0]):
                self._at = ChangelogCursor.parse(spelled[appended - 1].as_py())
                yield batch.slice(0, appended)
            raise self._view.not_appendable()
        self._at = ChangelogCursor.parse(spelled[-1].as_py())
        yield batch


def _start(stored: StoredChangelog, last: int) -> ChangelogCursor:
    now_ns, log_id = time.time_ns(), stored.log.id
    is_whole = not last or _committed_ns(stored, 1) > now_ns - stored.retention_ns
    if is_whole and changelog.starts_empty(stored.log):
        return ChangelogCursor(log_id, 0, 0)
    return ChangelogCursor(log_id, last, _committed_ns(stored, last), snapshot_ns=now_ns)


def _checked(stored: StoredChangelog, since: ChangelogCursor, last: int) -> ChangelogCursor:
    is_here = since.log_id == stored.log.id and since.position <= last
    if is_here and since.age_from_ns <= time.time_ns() - stored.retention_ns:
        raise stored.too_old()
    if is_here:
        committed_ns = _committed_ns(stored, since.position)
        if committed_ns == since.committed_ns or (since.snapshot_ns and not committed_ns):
            return since
    raise NotFoundError(
        f"The changelog of {names.quote(stored.table.name)} has no such cursor. It is of another "
        "table, of one that was dropped, or from after the backup that this one was restored "
        "from. Read again without since."
    )


def _committed_ns(stored: StoredChangelog, position: int) -> int:
    """0 if there is no such row any more."""
    page = stored.page(position, position)
    return int(page.committed_ns[0].as_py()) if page else 0

"""Works out a commit's *share* in one region: what it changes in a derived table and its parts.

A commit is some *scopes*. Each names series and times of one table, and comes with the rows that
are to replace the stored ones there. The caller holds the table's `write_lock` for as long as the
share lives, so the stored rows do not change under it.
"""

import time
from collections.abc import Iterable
from contextlib import ExitStack

import numpy as np

from kalends.errors import SemanticError
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2 import CommitRequest
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar.ranges import ALL_TIME, TimeRange, joined
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.columnar.arrays import decode_columns
from kalends_common.writes.rows import Rows
from kalends_datanode.derived import comparison
from kalends_datanode.derived.changelog_writer import ChangelogWriter
from kalends_datanode.derived.log_writer import LogWriter
from kalends_datanode.derived.staging import StagedChanges, StagingArea
from kalends_datanode.scan.scopes import RowScope, ScopeReader, series_with
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.runs import SortedRun, WriteBatch, empty_run, is_among
from kalends_datanode.storage.table import journal
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.writes import RegionWriter


class Share:
    """The staged changes of one commit to a derived table and its hidden parts in one region."""

    def __init__(
        self,
        region: RegionStore,
        owner: Table,
        area: StagingArea,
        writer: RegionWriter,
        reader: ScopeReader,
    ) -> None:
        self.region, self.owner = region, owner
        self.catalog = region.catalog
        self._area, self._writer, self._reader = area, writer, reader
        self._tables = {owner.id: owner} | {part.id: part for part in self.catalog.parts_of(owner)}
        self._pins = ExitStack()
        self._snapshots: dict[int, TableSnapshot] = {}
        self._stagings: dict[int, StagedChanges] = {}
        self._logs: dict[int, LogWriter] = {}
        has_late_stamps = self.catalog.has_reached(ClusterVersion.DECLARED_KEYS)
        self._began_ns = None if has_late_stamps else time.time_ns()

    @property
    def is_empty(self) -> bool:
        """Whether the commit changes no row in this region."""
        return all(staging.is_empty for staging in self._stagings.values())

    def take(self, message: CommitRequest.Scope, parts: Iterable[Rows]) -> None:
        """Stages what one scope of the commit changes, given the rows that came with it."""
        table = self._tables.get(message.table.id)
        if table is None or table.id == self.owner.changelog_id:
            raise SemanticError("A commit may change only its own table and its operator state.")
        scope, new = self._received(message, table, parts)
        self.replace(table, scope, new)

    def replace(self, table: Table, scope: RowScope, new: SortedRun) -> None:
        """Stages the changes that leave exactly the rows `new` in a scope of a table."""
        staging, snapshot = self.staging(table), self.snapshot(table)
        oldest_kept = min(snapshot.expired_before, snapshot.writable_from)
        new = new.take(np.flatnonzero(new.time >= oldest_kept))
        changelog = None
        if table.changelog_id in self._tables:
            changelog = ChangelogWriter(staging.table, self.log(self._tables[table.changelog_id]))
        is_changed = np.zeros(len(new), np.bool_)
        only_inserts = can_patch = True
        stored = self._reader.runs(snapshot, table, scope)
        for difference in comparison.differences(stored, new, table):
            match difference:
                case comparison.Removed(old):
                    only_inserts = can_patch = False
                    staging.note(journal.JournalEntry.of_rows(old.row_series, old.time))
                case comparison.Updated(_, positions, loses_a_value):
                    only_inserts, can_patch = False, can_patch and not loses_a_value
                    is_changed[positions] = True
                case comparison.Inserted(positions):
                    is_changed[positions] = True
            if changelog:
                changelog.write(difference, new)
        if len(changed := new.take(np.flatnonzero(is_changed))):
            staging.note(journal.JournalEntry.of_rows(changed.row_series, changed.time))
        if only_inserts:
            added = changed
        elif can_patch and staging.patch(staging.table.rows(changed)):
            return
        else:
            staging.delete(Deletion(scope.times, scope.series))
            added = new
        if len(added):
            staging.add(staging.table.rows(added))

    def snapshot(self, table: Table) -> TableSnapshot:
        """Returns the table or a part of it as it was before the commit."""
        if table.id not in self._snapshots:
            named = TableVersion(id=table.id, version=table.version)
            (snapshot,) = self._pins.enter_context(self.region.snapshots([named], ALL_TIME))
            self._snapshots[table.id] = snapshot.with_rows_in_doubt()
        return self._snapshots[table.id]

    def staging(self, table: Table) -> StagedChanges:
        """Returns what the commit has staged for the table or a part of it."""
        if table.id not in self._stagings:
            self._stagings[table.id] = StagedChanges(self.region.table(table), self._area)
        return self._stagings[table.id]

    def log(self, part: Table) -> LogWriter:
        """Returns the writer of the commit's rows to a part that is a log."""
        if part.id not in self._logs:
            self._logs[part.id] = LogWriter(self.staging(part), self._began_ns)
        return self._logs[part.id]

    def records(self) -> list[LogRecord]:
        """Returns the log record's part for the derived table, and then for each changed part."""
        own = self.staging(self.owner)
        parts = (each for each in self._stagings.values() if each is not own and not each.is_empty)
        return [own.record(), *(staging.record() for staging in parts)]

    def discard(self) -> None:
        """Removes the staged files of a share that will not be logged."""
        for staging in self._stagings.values():
            staging.discard()

    def close(self) -> None:
        """Releases the snapshots that the share has read."""
        self._pins.close()

    def _received(
        self, message: CommitRequest.Scope, table: Table, parts: Iterable[Rows]
    ) -> tuple[RowScope, SortedRun]:
        times = [TimeRange.from_proto(each) for each in message.times]
        admission.check_ranges(times)
        batches: list[WriteBatch] = []
        for rows in filter(len, parts):
            admission.check_inside(rows, times, table)
            batches += self._writer.batches(table, [self.region], [rows])
        new = sorting.merge(batches, table) if batches else empty_run()
        series = None
        if message.HasField("series"):
            tags = decode_columns(message.series)
            admission.check_tags(tags, table)
            series = series_with(self.region.table(table), tags)
            if not is_among(new.series, series).all():
                raise SemanticError("A commit has a row outside the series that it replaces.")
        return RowScope(joined(times), series), new

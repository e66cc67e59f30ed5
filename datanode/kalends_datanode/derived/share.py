"""Works out a commit's *share* in one region: what it changes in a derived table and its parts.

A commit is some *scopes*. Each names series and times of one table, and comes with the rows that
are to replace the stored ones there. The caller holds the table's `write_lock` for as long as the
share lives, so the stored rows do not change under it.
"""

import time
from collections.abc import Iterable, Sequence
from contextlib import ExitStack

from kalends.errors import SemanticError
from kalends.v1.datanode_pb2 import DeleteRequest, TableVersion, WriteRowsRequest
from kalends.v1.derived_pb2 import CommitRequest
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog import names
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import Table
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.writes.rows import Rows
from kalends_datanode.derived import client_changes
from kalends_datanode.derived.adjusting import Adjuster
from kalends_datanode.derived.changelog_writer import ChangelogWriter
from kalends_datanode.derived.editing import TableEditor
from kalends_datanode.derived.log_writer import LogWriter
from kalends_datanode.derived.named_scopes import NamedScope
from kalends_datanode.derived.staging import StagedChanges, StagingArea
from kalends_datanode.rewriting import Rewriting
from kalends_datanode.scan.scopes import RowScope, ScopeReader
from kalends_datanode.storage.region import admission, request_ids
from kalends_datanode.storage.region.request_ids import Request
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.runs import (
    SortedRun,
    WriteBatch,
    empty_run,
    is_among,
    joined_batches,
)
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.writes import RegionWriter, Rewrite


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
        self._adjustments = self.catalog.part(owner, PartRole.ADJUSTMENTS)
        self._request: Request | None = None
        self._pins = ExitStack()
        self._snapshots: dict[int, TableSnapshot] = {}
        self._stagings: dict[int, StagedChanges] = {}
        self._logs: dict[int, LogWriter] = {}
        has_late_stamps = self.catalog.has_reached(ClusterVersion.DECLARED_KEYS)
        self._began_ns = None if has_late_stamps else time.time_ns()

    @property
    def is_empty(self) -> bool:
        """Whether the region has nothing to log: no row changes, and no request to remember."""
        return self._request is None and all(
            staging.is_empty for staging in self._stagings.values()
        )

    def take(self, message: CommitRequest.Scope, parts: Iterable[Rows]) -> None:
        """Stages what one scope of the commit changes, given the rows that came with it."""
        table = self._tables.get(message.table.id)
        if table is None or table is self._adjustments or table.id == self.owner.changelog_id:
            raise SemanticError("A commit may change only its own table and its operator state.")
        batches: list[WriteBatch] = []
        for rows in filter(len, parts):
            batches += self._writer.batches(table, [self.region], [rows])
        if message.HasField("client_request"):
            request = message.write if message.HasField("write") else message.delete
            self._take_request(request, batches)
            return
        named = NamedScope.from_proto(message, table)
        if named.instants is not None:
            self.catalog.require(ClusterVersion.DECLARED_KEYS, "A scope of instants")
        new = sorting.merge(batches, table) if batches else empty_run()
        scope = named.in_table(self.region.table(table))
        _check_inside(new, named, scope, table)
        match message.effect:
            case CommitRequest.Scope.REPLACE:
                self._editor(table).replace(scope, new)
            case CommitRequest.Scope.ADJUST:
                self._adjuster(table).adjust(named, new)
            case CommitRequest.Scope.REOPEN if not batches:
                self._adjuster(table).reopen(named)
            case _:
                raise SemanticError("A scope must replace, adjust, or reopen without new rows.")

    def snapshot(self, table: Table) -> TableSnapshot:
        """Returns the table or a part of it as it was before the commit."""
        if table.id not in self._snapshots:
            named = TableVersion(id=table.id, version=table.version)
            # If the query has been dropped meanwhile, that is the error to give.
            admission.table_to_replace(self.region.catalog, named, self.owner.writer_token)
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
        records = [own.record(), *(staging.record() for staging in parts)]
        if self._request is not None:
            request_ids.identify(records[0], self._request)
        return records

    def discard(self) -> None:
        """Removes the staged files of a share that will not be logged."""
        for staging in self._stagings.values():
            staging.discard()

    def close(self) -> None:
        """Releases the snapshots that the share has read."""
        self._pins.close()

    def _take_request(self, request: Request, batches: Sequence[WriteBatch]) -> None:
        """Stages a client's write of `batches`, or its delete, unless the region has it already."""
        owner = self.owner
        if owner.writer or request.table.id != owner.id or self._request is not None:
            raise SemanticError("A commit may carry one client's request, to an ordinary table.")
        self._writer.check_request_id(request, owner)
        is_write = isinstance(request, WriteRowsRequest)
        if (is_write and not batches) or self.region.is_repeat(request):
            return
        self._request = request
        editor = self._editor(owner)
        adjuster = self._adjuster(owner) if self._adjustments and owner.is_keyed else None
        if isinstance(request, DeleteRequest):
            for _ in editor.delete(client_changes.deletions_of(request, editor)):
                pass
            if adjuster:
                adjuster.withdraw(client_changes.deletions_of(request, adjuster.restated))
            return
        batch = joined_batches(batches)
        self.region.check_unexpired(request, owner, batch)
        rewrite = Rewrite((), batch)
        if rewriter := Rewriting(self._reader, self._writer.maintenance).of(request):
            rewrite = rewriter(self.region, owner, batch)
        client_changes.write(editor, rewrite)
        if adjuster and adjuster.restated.snapshot.rows:
            written = NamedScope.of_rows(editor.store.rows(batch))
            adjuster.withdraw(written.deletions_in(adjuster.restated.store))

    def _editor(self, table: Table) -> TableEditor:
        changelog = None
        if log := self._tables.get(table.changelog_id):
            changelog = ChangelogWriter(self.region.table(table), self.log(log))
        return TableEditor(
            self.staging(table),
            self.snapshot(table),
            self._reader,
            self._writer.maintenance.check_fits,
            changelog,
            can_delete_instants=self.catalog.has_reached(ClusterVersion.DECLARED_KEYS),
        )

    def _adjuster(self, table: Table) -> Adjuster:
        restated, log = self.catalog.part(table, PartRole.RESTATED_ROWS), self._adjustments
        if restated is None or log is None or not table.is_keyed:
            raise SemanticError(
                f"{names.quote(table.name)} cannot have adjustments. Only the target of a "
                "continuous query can, and only if it has a key."
            )
        return Adjuster(self._editor(table), self._editor(restated), self.log(log))


def _check_inside(new: SortedRun, named: NamedScope, scope: RowScope, table: Table) -> None:
    """Refuses a scope's new rows if any of them lies outside it."""
    admission.check_inside(new.time, named.times, table)
    if scope.series is not None and not is_among(new.series, scope.series).all():
        raise SemanticError("A commit has a row outside the series that it replaces.")
    if scope.instants is not None and not scope.instants.holds(new).all():
        raise SemanticError("A commit has a row outside the instants that it replaces.")

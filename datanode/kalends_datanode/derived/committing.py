"""Turns the streamed messages of a commit to a derived table into one synced log record.

A commit is a header and some *scopes*. Each scope names series and times of one table, and is
followed by the rows that are to replace the stored ones there.

Commits to one table take turns, from the snapshot that their rows are compared with until their
record is in effect. So a changelog says exactly what happened to its table, whoever sent what.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack

import numpy as np

from kalends.errors import BusyError, OutcomeUnknownError, SemanticError, UnavailableError
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.derived_pb2 import CommitRequest
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar.ranges import ALL_TIME, TimeRange, joined
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import decode_columns
from kalends_common.derived.ledger import Ledger
from kalends_common.limits import MIB, Limits
from kalends_common.writes.rows import Rows
from kalends_datanode.derived import comparison
from kalends_datanode.derived.changelog_writer import ChangelogWriter
from kalends_datanode.derived.commit_lock import CommitLock
from kalends_datanode.derived.staging import StagedChanges
from kalends_datanode.scan.scopes import RowScope, ScopeReader, series_with
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.runs import SortedRun, WriteBatch, empty_run, is_among
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.table import journal
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.writes import RegionWriter

_LOCK_TIMEOUT_S = 60


class Committer:
    """Applies commits to the derived tables in this node's regions."""

    def __init__(
        self,
        store: Store,
        maintenance: Maintenance,
        writer: RegionWriter,
        reader: ScopeReader,
        limits: Limits,
    ) -> None:
        self.maintenance, self.writer, self.reader = maintenance, writer, reader
        self.stage_bytes = min(16 * MIB, limits.memory_bytes // 64)
        """The most bytes of new rows, for one table, that a commit puts in its log record.

        More are written to shard files, which the record names.
        """
        self._store = store
        self.commit_lock = CommitLock()

    def commit(self, header: CommitRequest.Header, rest: Iterator[CommitRequest]) -> bool:
        """Applies a commit durably, given its header and the `rest` of its messages.

        Returns True, and changes nothing, if the commit is superseded: one of its windows already
        has rows computed from later source offsets, or it brings a checkpoint and the ledger is not
        at its `expected_sequence`.
        """
        catalog = self._store.catalog
        schema = admission.table_to_replace(catalog, header.table, header.token)
        admission.check_ranges([TimeRange.from_proto(window) for window in header.windows])
        tables = {schema.id: schema} | {part.id: part for part in catalog.parts_of(schema)}
        self.maintenance.wait_for_room()
        region = self._store.open(header.region_id).region
        table = region.table(schema)
        with ExitStack() as held:
            if not table.write_lock.acquire(timeout=_LOCK_TIMEOUT_S):
                raise BusyError("A long commit to this table is under way. Try again soon.")
            held.callback(table.write_lock.release)
            # An earlier commit whose outcome was unknown must be in the snapshot, if it is logged.
            region.log.sync(region.log.offset)
            if _is_superseded(table.ledger.of_writer(header.token), header):
                return True
            named = [TableVersion(id=each.id, version=each.version) for each in tables.values()]
            snapshots = held.enter_context(region.snapshots(named, ALL_TIME))
            work = _Commit(self, region, schema, tables, dict(zip(tables, snapshots, strict=True)))
            try:
                for scope, parts in _scopes(rest):
                    work.replace(scope, parts)
                records = work.records(header, self._store.clock())
                with self.commit_lock.shared():
                    offset = region.commit(records)
            except OutcomeUnknownError:
                raise  # The log may name the files.
            except Exception:
                work.discard()
                raise
            region.log.sync(offset)
        return False


class _Commit:
    """One commit in progress, with its staged changes to a derived table and its hidden parts."""

    def __init__(
        self,
        committer: Committer,
        region: RegionStore,
        owner: Table,
        tables: Mapping[int, Table],
        snapshots: Mapping[int, TableSnapshot],
    ) -> None:
        self._committer, self._region, self._owner = committer, region, owner
        self._tables, self._snapshots = tables, snapshots
        self._stagings = {
            id_: StagedChanges(region.table(table), committer.stage_bytes)
            for id_, table in tables.items()
        }
        self._changelog = None
        if log := self._stagings.get(owner.changelog_id):
            self._changelog = ChangelogWriter(region.table(owner), log, time.time_ns())

    def replace(self, message: CommitRequest.Scope, parts: Iterator[Rows]) -> None:
        """Stages the changes that leave exactly `parts` in the series and times of `message`."""
        table = self._tables.get(message.table.id)
        if table is None or table.id == self._owner.changelog_id:
            raise SemanticError("A commit may change only its own table and its operator state.")
        staging, snapshot = self._stagings[table.id], self._snapshots[table.id].with_rows_in_doubt()
        scope, new = self._received(message, table, parts)
        oldest_kept = min(snapshot.expired_before, snapshot.writable_from)
        new = new.take(np.flatnonzero(new.time >= oldest_kept))
        stored = self._committer.reader.runs(snapshot, table, scope)
        is_changed, can_patch = np.zeros(len(new), np.bool_), True
        for difference in comparison.differences(stored, new, table):
            if isinstance(difference, comparison.Removed):
                can_patch = False
                staging.note(
                    journal.JournalEntry.of_rows(difference.rows.row_series, difference.rows.time)
                )
            else:
                is_changed[difference.positions] = True
                can_patch &= not (
                    isinstance(difference, comparison.Updated) and difference.loses_a_value
                )
            if self._changelog and table is self._owner:
                self._changelog.write(difference, new)
        if len(changed := new.take(np.flatnonzero(is_changed))):
            staging.note(journal.JournalEntry.of_rows(changed.row_series, changed.time))
        if not (can_patch and (not len(changed) or staging.patch(staging.table.rows(changed)))):
            staging.delete(Deletion(scope.times, scope.series))
            if len(new):
                staging.add(staging.table.rows(new))

    def records(
        self, header: CommitRequest.Header, now_ms: int
    ) -> list[tuple[LogRecord, Sequence[WriteBatch]]]:
        """Returns each table's part of the log record, with the rows in that part as batches."""
        records = {id_: staging.record(header.token) for id_, staging in self._stagings.items()}
        own = records[self._owner.id].replace
        own.windows.extend(header.windows)
        own.source_offsets.update(header.source_offsets)
        if header.HasField("checkpoint"):
            own.checkpoint = header.checkpoint
        if (log := self._changelog) and log.next_position > log.first_position:
            mark = records[self._owner.changelog_id].replace.mark
            mark.position, mark.logged_ms = log.next_position - 1, now_ms
        return [(record, self._stagings[id_].batches) for id_, record in records.items()]

    def discard(self) -> None:
        for staging in self._stagings.values():
            staging.discard()

    def _received(
        self, message: CommitRequest.Scope, table: Table, parts: Iterator[Rows]
    ) -> tuple[RowScope, SortedRun]:
        times = [TimeRange.from_proto(each) for each in message.times]
        admission.check_ranges(times)
        batches: list[WriteBatch] = []
        size = 0
        for rows in filter(len, parts):
            size += rows.nbytes
            self._committer.maintenance.check_fits(size)
            admission.check_inside(rows, times, table)
            batches += self._committer.writer.batches(table, [self._region], [rows])
        new = sorting.merge(batches, table) if batches else empty_run()
        series = None
        if message.HasField("series"):
            tags = decode_columns(message.series)
            admission.check_tags(tags, table)
            series = series_with(self._region.table(table), tags)
            if not is_among(new.series, series).all():
                raise SemanticError("A commit has a row outside the series that it replaces.")
        return RowScope(joined(times), series), new


def _is_superseded(ledger: Ledger, header: CommitRequest.Header) -> bool:
    if header.HasField("checkpoint") and header.expected_sequence != ledger.sequence:
        return True
    windows = [TimeRange.from_proto(window) for window in header.windows]
    return ledger.supersedes(windows, dict(header.source_offsets))


def _scopes(
    messages: Iterator[CommitRequest],
) -> Iterator[tuple[CommitRequest.Scope, Iterator[Rows]]]:
    """Yields each `Scope` message of a commit, with an iterator over the rows that follow it.

    Each iterator must be exhausted before the next pair is asked for.
    """

    def following() -> CommitRequest:
        if (found := next(messages, None)) is None:
            raise UnavailableError("A commit stopped before its end. Send it again.")
        return found

    message = following()

    def rows() -> Iterator[Rows]:
        nonlocal message
        while (message := following()).HasField("rows"):
            yield Rows.from_proto(message.rows)

    while message.HasField("scope"):
        yield message.scope, rows()
    if not message.HasField("end"):
        raise SemanticError("A commit has one header, then scopes with their rows, then its end.")

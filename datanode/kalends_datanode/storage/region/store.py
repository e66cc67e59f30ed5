"""One replica of a region: one log, and the tables that it changes.

There are two locks, taken in this order. `_append_lock` makes a check against the catalog or the
request ids atomic with the append that it allows. `_view_lock` guards what readers see, which
changes only when a record is committed, so that a reader waits for the disk only to log an expiry.
"""

import threading
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kalends.errors import Error
from kalends.v1 import datanode_pb2
from kalends.v1.datanode_pb2 import DeleteRequest, WriteRowsRequest
from kalends.v1.derived_pb2 import CommitRequest
from kalends.v1.storage_pb2 import LogRecord, PreparedShare
from kalends_common.calendar import Precision
from kalends_common.calendar.ranges import Ranges
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.schema import Retention, Table
from kalends_common.clock import Clock
from kalends_common.derived.ledger import Ledger
from kalends_common.files.disk import Disk
from kalends_common.rpc import StaleCatalogError
from kalends_common.writes.fingerprint import Fingerprint
from kalends_datanode.storage.index.matching import matching
from kalends_datanode.storage.memtable import SMALL_PART_ROWS, Memtable
from kalends_datanode.storage.region import admission, request_ids
from kalends_datanode.storage.region.clock import RegionClock
from kalends_datanode.storage.region.expiry import RegionExpiry, hides_unlogged
from kalends_datanode.storage.region.manifest import RegionCheckpoint
from kalends_datanode.storage.region.pins import FilePins
from kalends_datanode.storage.region.recovery import TableChange, changes_of, recover, staged_paths
from kalends_datanode.storage.region.request_ids import Request
from kalends_datanode.storage.rows.deletions import DeleteTarget, Deletion
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.table.contents import TableContents
from kalends_datanode.storage.table.snapshots import Pinned, TableSnapshot
from kalends_datanode.storage.table.store import TableStore
from kalends_datanode.storage.wal import log_records
from kalends_datanode.storage.wal.quorum import Quorum

MIN_CORRECTED_ROWS = 65_536
"""Corrections to a table with fewer rows in a region slow its scans too little to cause a flush."""

_NO_COMMITS = Ledger()


class ChangedTables(NamedTuple):
    """Some of a region's tables as they were after the log record at `offset`, by table id."""

    offset: int
    snapshots: dict[int, TableSnapshot]


class _VoidedFiles(NamedTuple):
    """The staged files of a share, and the offset of the record that voided it."""

    offset: int
    paths: list[Path]


class RegionStore:
    """The storage of one region on this node, which logs changes and hands out snapshots."""

    def __init__(
        self,
        disk: Disk,
        folder: Path,
        catalog: Catalog,
        precision: Precision,
        clock: Clock,
        quorum: Quorum,
        pins: FilePins | None = None,
    ) -> None:
        """Recovers the region from its folder, or creates it.

        If the folder is being reopened, `pins` are those of its last store, whose scans may still
        be under way.
        """
        remove = disk.remove if pins is None else lambda path: pins.retire([path])
        self._region_clock = RegionClock(clock)
        self._expiry = RegionExpiry(clock, self._region_clock, precision, quorum)
        recovered = recover(disk, folder, catalog, precision, quorum, self._region_clock, remove)
        self.folder = folder
        self.log = recovered.log
        self.pins = pins or FilePins()
        self.checkpoint = recovered.checkpoint
        """The checkpoint that the manifest on disk holds."""
        self.active_bytes = self.frozen_bytes = 0
        """The estimated memory of the active memtables and of the frozen ones, in turn."""
        self.unflushed_since_ms: int | None = None
        self.unflushed_deletes = 0
        self.changed_ms = clock()
        self._corrected: set[TableStore] = set()
        """The tables that have corrections in their active memtables."""
        self._disk = disk
        self._precision = precision
        self._clock = clock
        self.catalog = catalog
        self._tables = recovered.tables
        self._dropped: list[TableStore] = []
        self._requests = recovered.requests
        self._offset = self.checkpoint.offset
        self._last_offsets = dict.fromkeys(self._tables, self._offset)
        """By table id, in ascending order: a log offset after which the table has no record."""
        self._prepared = dict(self.checkpoint.prepared)
        self._voided: deque[_VoidedFiles] = deque()
        self.share_lock = threading.Lock()
        """A thread holds this from reading a prepared share until it has logged the share's end."""
        self._append_lock = threading.Lock()
        self._view_lock = threading.Lock()
        for offset, changes in recovered.unapplied:
            self.log.defer(offset, partial(self._apply, offset, changes))

    def table(self, schema: Table) -> TableStore:
        """Returns a table's store in this region, and makes an empty one on first use."""
        with self._view_lock:
            if schema.id not in self._tables:
                current = self.catalog.tables.get(schema.id)
                if current is None:
                    raise StaleCatalogError("The table has just been dropped. Try again.")
                store = TableStore(self._disk, self.folder, current, self._precision)
                self._tables[schema.id] = store
            return self._tables[schema.id]

    def series_count(self, table_id: int) -> int:
        table = self._tables.get(table_id)
        return table.series.count if table else 0

    def check_request_id(self, request: Request) -> None:
        """Raises `DataError` if this replica has logged the request's id with other rows.

        The earlier request may have been to any table. A true retry passes.
        """
        if request.request_id and request.HasField("fingerprint"):
            key = request_ids.id_digest(request)
            if first := self._requests.fingerprint(key, self._region_clock.running_ms()):
                Fingerprint.from_proto(request.fingerprint).check_repeats(first, request.request_id)

    def is_repeat(self, request: Request) -> bool:
        """Says whether this replica has logged the request already."""
        with self._append_lock:
            return self._is_repeat(request)

    def check_unexpired(self, request: WriteRowsRequest, schema: Table, batch: WriteBatch) -> None:
        """Raises if a write has a row that is too old for the table's ttl, unless it is a repeat.

        It also raises if accepting so old a row would delete expired rows that a continuous query
        still needs.
        """
        if schema.retention == Retention():
            return
        table = self.table(schema)
        with self._view_lock:
            refusal = self._expiry.refusal(table, self.catalog, batch.times.first)
        if refusal and not self.is_repeat(request):
            raise refusal

    def write(
        self,
        request: WriteRowsRequest,
        rows: datanode_pb2.Rows,
        batch: WriteBatch,
        deleted: Sequence[Deletion] = (),
    ) -> int:
        """Logs a write unless it is a repeat. Either way, returns the offset to sync through.

        `rows` and `batch` are the same rows, compressed and decoded. The same record first deletes
        `deleted`.
        """
        record = request_ids.new_record(request, self._clock())
        record.write.rows.CopyFrom(rows)
        record.write.deleted.extend(each.to_proto() for each in deleted)
        with self._append_lock:
            table = self.table(admission.table_to_write(self.catalog, request.table))
            if not self._is_repeat(request):
                self._log(record, table, [batch])
            return self.log.offset

    def commit(
        self, changes: Sequence[TableChange], header: CommitRequest.Header | None = None
    ) -> int:
        """Logs changes to a derived table and its parts as one record. Returns the offset to sync.

        With the `header` of a commit that is not yet decided, it refuses a writer that has been
        dropped, and a table that has changed.
        """
        with self._append_lock:
            if header is not None:
                admission.table_to_replace(self.catalog, header.table, header.token)
                for change in changes:
                    admission.table_to_read(self.catalog, change.part.table)
            self._append(None, [each for each in changes if each.part.table.id in self._tables])
            return self.log.offset

    def prepared_share(self, table_id: int) -> PreparedShare | None:
        """Returns the share of a commit that a derived table has prepared here, if it has one."""
        return self._prepared.get(table_id)

    def retire_voided_files(self) -> None:
        """Marks the staged files of voided shares for removal, once only flushed logs name them."""
        with self._view_lock:
            while self._voided and self._voided[0].offset <= self.checkpoint.offset:
                self.pins.retire(self._voided.popleft().paths)

    def delete(self, request: DeleteRequest, targets: Sequence[DeleteTarget]) -> int:
        """Logs a delete of the series that now meet its conditions. Returns the offset to sync."""
        record = request_ids.new_record(request, self._clock())
        with self._append_lock:
            table = self.table(admission.table_to_write(self.catalog, request.table))
            if self._is_repeat(request):
                return self.log.offset
            series = table.series.current()
            for ranges, condition, on_keys in targets:
                ids = None if condition is None else matching(series, condition)
                if ranges and (ids is None or len(ids)):
                    record.delete.rows.append(Deletion(ranges, ids, on_keys).to_proto())
            self._log(record, table, [])
            return self.log.offset

    def accept(self, record: LogRecord, payload: bytes) -> None:
        """Logs, on a follower, the primary's next record, of which `payload` is the encoding.

        This node's catalog must be at least as new as every table version that the record names.
        """

        def find(named: datanode_pb2.TableVersion) -> TableStore | None:
            schema = self.catalog.tables.get(named.id)
            return None if schema is None else self.table(schema)

        with self._append_lock:
            self.log.accept(record, payload)
            try:
                changes = changes_of(record, find, self._requests, self._region_clock)
            except Exception as error:
                self.log.abandon(error)
                raise
            self.log.defer(record.offset, partial(self._apply, record.offset, changes))

    def snapshots(
        self, tables: Sequence[datanode_pb2.TableVersion], ranges: Ranges
    ) -> Pinned[list[TableSnapshot]]:
        """Returns snapshots of tables at one log offset, whose files stay on disk until released.

        If rows within `ranges` have newly expired, that is logged first.
        """
        release, snapshots, unlogged = self.pins.pin(), [], []
        try:
            with self._view_lock:
                for named in tables:
                    schema = admission.table_to_read(self.catalog, named)
                    table = self._tables.get(schema.id)
                    if table and not table.watermarks.are_at_rest(table.schema, table.ledger):
                        self._expiry.advance(table, self.catalog)
                        if hides_unlogged(table, ranges):
                            unlogged.append(table)
                    snapshots.append(self._as_it_is(schema))
            if unlogged:
                with suppress(Error):  # A full or failed disk stops no read.
                    self.log.sync(self._log_expiry(unlogged))
        except BaseException:
            release()
            raise
        return Pinned(snapshots, release)

    def changed_since(self, offset: int) -> ChangedTables:
        """Returns the tables that may have a record after a log offset, and looks at no others.

        No file is kept on disk for the snapshots, so they are not for scanning.
        """
        snapshots: dict[int, TableSnapshot] = {}
        with self._view_lock:
            for table_id, last_offset in reversed(self._last_offsets.items()):
                if last_offset <= offset:
                    break
                if table := self._tables.get(table_id):
                    snapshots[table_id] = self._as_it_is(table.schema)
            return ChangedTables(self._offset, snapshots)

    def expire(self) -> int:
        """Brings each table's watermarks up to the clock, and logs them if rows have expired.

        Returns the offset to sync through to see them in effect, or 0 if nothing was logged.
        """
        if not self.log.quorum.is_primary:
            return 0
        with self._view_lock:
            for table in self._tables.values():
                self._expiry.advance(table, self.catalog)
            unlogged = [each for each in self._tables.values() if self._expiry.needs_record(each)]
        if offset := self._log_expiry(unlogged):
            self.log.settle()
        return offset

    def follow(self, catalog: Catalog) -> None:
        """Switches to a new catalog, after syncing every record that the old one allowed."""
        self._expire_if_changed(self.catalog, catalog)  # What the old ttl has reached stays gone.
        with self._append_lock:
            with suppress(Error):  # The writers whose records these are will be told.
                self.log.settle()
            with self._view_lock:
                for table_id in self._changed_tables(self.catalog, catalog):
                    if table_id in catalog.tables:
                        self._tables[table_id].schema = catalog.tables[table_id]
                    else:
                        self._dropped.append(self._tables.pop(table_id))
                        self._prepared.pop(table_id, None)
                        self._last_offsets.pop(table_id, None)
                before, self.catalog = self.catalog, catalog
        self._expire_if_changed(before, catalog)

    def take_dropped(self) -> list[TableStore]:
        """Returns and forgets the stores of the tables that were dropped since the last call."""
        with self._view_lock:
            dropped, self._dropped = self._dropped, []
            return dropped

    def freeze(self) -> Future[RegionCheckpoint]:
        """Begins a flush by starting a new log file.

        Once all earlier records are committed, every memtable is set aside as frozen, and the
        future gives the checkpoint for the next manifest.
        """
        frozen: Future[RegionCheckpoint] = Future()

        def effect() -> None:
            with self._view_lock:
                for table in self._tables.values():
                    parts, table.memtable = table.memtable.parts(), Memtable(self._precision)
                    table.contents = replace(
                        table.contents, frozen=parts, frozen_offset=self._offset
                    )
                self.frozen_bytes, self.active_bytes = self.active_bytes, 0
                self.unflushed_since_ms, self.unflushed_deletes = None, 0
                self._corrected.clear()
                histories = {id_: (each.journal, each.ledger) for id_, each in self._tables.items()}
                version, prepared = self.catalog.version, dict(self._prepared)
            frozen.set_result(
                RegionCheckpoint(
                    version, offset, requests, histories, counts, epoch_history, clock, prepared
                )
            )

        with self._append_lock:
            self.log.rotate()
            offset, epoch_history = self.log.offset, self.log.epoch_history
            requests = self._requests.encode(self._region_clock.running_ms(), self._clock())
            clock = self._region_clock.to_proto()
            counts = {table.schema.id: table.series.logged_count for table in self.contents()}
            self.log.defer(offset, effect)
        self.log.settle()
        return frozen

    def contents(self) -> dict[TableStore, TableContents]:
        """Returns each table's store, with its files and tombstones as they are now."""
        with self._view_lock:
            return {table: table.contents for table in self._tables.values()}

    def has_rested_corrections(self) -> bool:
        """Says whether a large table has unflushed corrections, and is now at rest."""
        if not self._corrected:
            return False
        now_ms = self._clock()
        with self._view_lock:
            rested = [each for each in self._corrected if each.corrections.is_at_rest(now_ms)]
            small = [t for t in rested if self._as_it_is(t.schema).rows < MIN_CORRECTED_ROWS]
            self._corrected.difference_update(small)
            return len(small) < len(rested)

    def sort_a_part(self) -> bool:
        """Sorts one memtable part before a scan needs it, and says whether there was one to sort.

        Parts of up to `SMALL_PART_ROWS` rows are left alone.
        """
        with self._view_lock:
            tables = self._tables.values()
            parts = [(part, table.schema) for table in tables for part in table.memtable.parts()]
        for part, schema in reversed(parts):
            if part.sorted_runs is None and part.rows > SMALL_PART_ROWS:
                part.runs(schema)
                return True
        return False

    def editing(self) -> AbstractContextManager[object]:
        """Returns the lock to hold while a flush or a merge replaces a table's `contents`."""
        return self._view_lock

    def _as_it_is(self, schema: Table) -> TableSnapshot:
        """Returns a table's snapshot, with how far the commits to it or its owner have come."""
        owner, share = self._tables.get(schema.owner_id), self._prepared.get(schema.owner_id)
        ledger, commit_id = _NO_COMMITS, 0
        if owner is not None and (share or owner.ledger.committed_ns):
            ledger, commit_id = owner.ledger, share.commit_id if share else 0
        if table := self._tables.get(schema.id):
            return table.snapshot(self._offset, ledger, commit_id)
        return TableSnapshot(self._offset, owner_ledger=ledger, prepared_commit_id=commit_id)

    def _is_repeat(self, request: Request) -> bool:
        self.check_request_id(request)
        digest = request_ids.digest(request, request.table.id)
        return self._requests.is_repeat(digest, self._region_clock.running_ms())

    def _changed_tables(self, before: Catalog, after: Catalog) -> list[int]:
        """Returns the ids of this region's tables that may differ between two catalogs."""
        return [id_ for id_ in after.table_ids_changed_since(before) if id_ in self._tables]

    def _expire_if_changed(self, before: Catalog, after: Catalog) -> None:
        changed_ids = self._changed_tables(before, after)
        pairs = ((before.tables.get(id_), after.tables.get(id_)) for id_ in changed_ids)
        has_new_ttl = any(old and new and old.retention != new.retention for old, new in pairs)
        if has_new_ttl or before.cluster_version != after.cluster_version:
            with suppress(Error):  # The check that is made each minute tries again.
                self.expire()

    def _log_expiry(self, tables: Sequence[TableStore]) -> int:
        if not tables or not self.log.quorum.is_primary:
            return 0
        with self._append_lock:
            for table in tables:
                named = datanode_pb2.TableVersion(id=table.schema.id, version=table.schema.version)
                self._log(LogRecord(table=named), table, [])
            return self.log.offset

    def _log(self, record: LogRecord, table: TableStore, batches: Sequence[WriteBatch]) -> None:
        self._append(record, [TableChange(record, table, batches)])

    def _append(self, record: LogRecord | None, changes: Sequence[TableChange]) -> None:
        """Logs a record that makes these changes.

        With no `record`, they are the parts of a commit.
        """
        counts = [self._stamp(*change) for change in changes]
        if record is None:
            record = LogRecord(commit=LogRecord.Commit(parts=[part for part, _, _ in changes]))
        record.clock.CopyFrom(self._region_clock.to_proto())
        # A reopening must be noted before another thread can put it into effect.
        reopens = any(part.HasField("reopening") for part, _, _ in changes)
        with self._view_lock if reopens else nullcontext():
            self.log.append(record, partial(self._apply, self.log.offset + 1, changes))
            for part, table, _ in changes:
                table.watermarks.note_logged(part)
        self._expiry.clock_logged_ms = running_ms = self._region_clock.running_ms()
        self._requests.learn(record, running_ms)
        for (_, table, _), count in zip(changes, counts, strict=True):
            table.series.note_logged(count)

    def _stamp(self, part: LogRecord, table: TableStore, batches: Sequence[WriteBatch]) -> int:
        """Adds a table's watermarks and new series to a record that is about to be logged.

        Returns the table's number of series, for `SeriesIndex.note_logged`.
        """
        with self._view_lock:
            self._expiry.stamp(part, table, batches, self.catalog)
        part.new_series, count = table.series.unlogged()
        return count

    def _apply(self, offset: int, changes: Sequence[TableChange]) -> None:
        with self._view_lock:
            self.changed_ms = self._clock()
            for part, table, batches in changes:
                part.offset = offset
                table.apply(part, batches)
                self._follow_share(part)
                self._last_offsets.pop(table.schema.id, None)  # So that it moves to the end.
                self._last_offsets[table.schema.id] = offset
                self.active_bytes += log_records.unflushed_bytes(part) + table.extra_bytes(batches)
                if part.HasField("delete") or part.write.deleted:
                    self.unflushed_deletes += 1
                    table.corrections.note_delete(self.changed_ms)
                    self._corrected.add(table)
                is_merged = part.HasField("write") and table.schema.is_keyed
                files = table.contents.files
                if is_merged and table.corrections.note_write(batches, files, self.changed_ms):
                    self._corrected.add(table)
            self._offset = offset
            if self.unflushed_since_ms is None:
                self.unflushed_since_ms = self.changed_ms

    def _follow_share(self, part: LogRecord) -> None:
        """Notes a record that prepares, applies or voids a table's share of a commit."""
        if part.prepared.commit_id:
            self._prepared[part.table.id] = part.prepared
            self.active_bytes += part.prepared.ByteSize()
        elif part.HasField("replace"):
            self._prepared.pop(part.table.id, None)
        elif part.HasField("prepared") and (voided := self._prepared.pop(part.table.id, None)):
            self._voided.append(_VoidedFiles(part.offset, staged_paths(voided.parts, self._tables)))

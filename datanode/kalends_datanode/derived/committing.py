"""Turns the streamed messages of a commit to a derived table into one synced log record.

A commit is a header and some *scopes*. Each scope names series and times of one table, and is
followed by the rows that are to replace the stored ones there.

Commits to one table take turns, from the snapshot that their rows are compared with until their
record is in effect. So a changelog says exactly what happened to its table, whoever sent what.
"""

import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack

from kalends.errors import BusyError, OutcomeUnknownError, SemanticError, UnavailableError
from kalends.v1.derived_pb2 import CommitRequest
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.changelog import COMMITTED_NS
from kalends_common.derived.ledger import Ledger
from kalends_common.limits import MIB, Limits
from kalends_common.writes.rows import Rows
from kalends_datanode.derived.commit_lock import CommitLock
from kalends_datanode.derived.log_writer import stamped
from kalends_datanode.derived.share import Share
from kalends_datanode.derived.staging import StagingArea
from kalends_datanode.scan.scopes import ScopeReader
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.region import admission
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.store import Store
from kalends_datanode.storage.wal import log_records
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
            share = Share(region, schema, StagingArea(self.stage_bytes), self.writer, self.reader)
            held.callback(share.close)
            try:
                for scope, parts in _scopes(rest):
                    share.take(scope, self._fitting(parts))
                records = share.records()
                with self.commit_lock.shared():
                    offset = region.commit(self._decided(region, header, records))
            except OutcomeUnknownError:
                raise  # The log may name the files.
            except Exception:
                share.discard()
                raise
            region.log.sync(offset)
        return False

    def _fitting(self, parts: Iterator[Rows]) -> Iterator[Rows]:
        size_bytes = 0
        for rows in parts:
            size_bytes += rows.nbytes
            self.maintenance.check_fits(size_bytes)
            yield rows

    def _decided(
        self, region: RegionStore, header: CommitRequest.Header, records: Sequence[LogRecord]
    ) -> list[tuple[LogRecord, Sequence[WriteBatch]]]:
        tables = [region.table(admission.table_to_read(region.catalog, r.table)) for r in records]
        own = records[0].replace
        own.token, own.is_unfinished = header.token, header.is_unfinished
        own.committed_ns = max(time.time_ns(), tables[0].ledger.committed_ns + 1)
        own.windows.extend(header.windows)
        own.source_offsets.update(header.source_offsets)
        if header.HasField("checkpoint"):
            own.checkpoint = header.checkpoint
        if header.HasField("closed"):
            own.closed.CopyFrom(header.closed)
        parts: list[tuple[LogRecord, Sequence[WriteBatch]]] = []
        for record, table in zip(records, tables, strict=True):
            record.replace.token = header.token
            rows = [log_records.unpack(each) for each in record.replace.rows]
            if record.replace.HasField("mark"):
                record.replace.mark.logged_ms = self._store.clock()
                if COMMITTED_NS not in rows[0].fields:
                    rows = [stamped(each, own.committed_ns) for each in rows]
                    for each, logged in zip(rows, record.replace.rows, strict=True):
                        log_records.pack(each.to_proto(), logged)
            parts.append((record, [table.batch(each) for each in rows]))
        return parts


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

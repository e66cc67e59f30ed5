"""Gathers what a commit does to one table, until the commit is logged.

New rows go into the log record up to a size, and beyond it into shard files that the record names.
"""

from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.shard.reader import ShardFile
from kalends_datanode.storage.table import journal
from kalends_datanode.storage.table.store import TableStore
from kalends_datanode.storage.wal import log_records

_MAX_UNMERGED_CHANGES = 64


class StagedChanges:
    """The rows and deletions that one commit has gathered for one table, before they are logged."""

    def __init__(self, table: TableStore, max_bytes: int) -> None:
        self.table = table
        self._named = TableVersion(id=table.schema.id, version=table.schema.version)
        self._max_bytes = max_bytes
        self._patches: list[tuple[Rows, WriteBatch]] = []
        self._waiting: list[tuple[Rows, WriteBatch]] = []
        self._patch_bytes = self._waiting_bytes = 0
        self._files: list[ShardFile] = []
        self._deletions: list[Deletion] = []
        self._changes: list[journal.JournalEntry] = []

    @property
    def batches(self) -> list[WriteBatch]:
        """The staged rows that are in no file, and so will be in the log record."""
        return [batch for _, batch in (*self._patches, *self._waiting)]

    def patch(self, rows: Rows) -> bool:
        """Stages rows that overwrite stored ones, or returns False if the log record has no room.

        They cannot go into a shard file, since an older row in the memtable would override them
        there.
        """
        if self._patch_bytes + rows.nbytes > self._max_bytes:
            return False
        self._patch_bytes += rows.nbytes
        self._patches.append((rows, self.table.batch(rows)))
        return True

    def add(self, rows: Rows) -> None:
        """Stages new rows. A stored row with the same key must be in a staged deletion."""
        self._waiting.append((rows, self.table.batch(rows)))
        self._waiting_bytes += rows.nbytes
        if self._waiting_bytes >= self._max_bytes:
            batches = [batch for _, batch in self._waiting]
            self._files += self.table.write_staged(batches)
            self._waiting, self._waiting_bytes = [], 0

    def delete(self, deletion: Deletion) -> None:
        self._deletions.append(deletion)

    def note(self, change: journal.JournalEntry) -> None:
        """Notes a change for the table's journal.

        Only what is noted reaches the journal, so rows that are written again unchanged make no
        work downstream.
        """
        self._changes.append(change)
        if len(self._changes) > _MAX_UNMERGED_CHANGES:
            self._changes = [self._change()]

    def record(self, token: int) -> LogRecord:
        """Returns the table's part of the commit's log record.

        `token` is the table's `writer_token`, as the query that commits knows it.
        """
        replace = LogRecord.Replace(
            token=token,
            deleted=[deletion.to_proto() for deletion in self._deletions],
            files=[file.entry for file in self._files],
            change=self._change().to_proto() if self._changes else None,
        )
        for rows, _ in (*self._patches, *self._waiting):
            log_records.pack(rows.to_proto(), replace.rows.add())
        return LogRecord(table=self._named, replace=replace)

    def discard(self) -> None:
        """Removes the staged files of a commit that will not be logged."""
        self.table.discard(self._files)

    def _change(self) -> journal.JournalEntry:
        return journal.JournalEntry.union(self._changes, journal.MAX_RANGES, journal.MAX_SERIES)

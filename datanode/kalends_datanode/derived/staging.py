"""Gathers what a commit does to each table of each region, until the commit is logged.

New rows go into log records up to a size, and beyond it into shard files that the records name.
"""

import numpy as np

from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.runs import Piece
from kalends_datanode.storage.shard.reader import ShardFile
from kalends_datanode.storage.table.boxes import cover_rows
from kalends_datanode.storage.table.journal import TableJournal
from kalends_datanode.storage.table.store import TableStore


class StagingArea:
    """The memory that one commit may fill on a datanode, over all its tables and regions.

    It holds up to `max_bytes` of new rows, and as many bytes of rows that overwrite stored ones.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self.patch_bytes = 0
        self.stagings: list[StagedChanges] = []

    def make_room(self) -> None:
        """Writes new rows to files, those of the table with most first, until the rest fit."""
        total_bytes = sum(staging.waiting_bytes for staging in self.stagings)
        if total_bytes < self.max_bytes:
            return
        for staging in sorted(self.stagings, key=lambda each: each.waiting_bytes, reverse=True):
            total_bytes -= staging.waiting_bytes
            staging.write_waiting()
            if total_bytes < self.max_bytes:
                return


class StagedChanges:
    """The rows and deletions that one commit has gathered for one table, before they are logged."""

    def __init__(self, table: TableStore, area: StagingArea) -> None:
        self.table = table
        self.waiting_bytes = 0
        """The size of the new rows that are in no file."""
        self.last_position: int | None = None
        """The position of the last row that was added, if the table is a log.

        That row goes into no file, so that it can be given the time of the commit.
        """
        self.latest_time: int | None = None
        """If the table is a log, the greatest `time` of its owner's rows among those added."""
        self._named = TableVersion(id=table.schema.id, version=table.schema.version)
        self._area = area
        self._patches: list[Rows] = []
        self._waiting: list[Rows] = []
        self._files: list[ShardFile] = []
        self._deletions: list[Deletion] = []
        self._changes = TableJournal(table.journal.precision)
        area.stagings.append(self)

    @property
    def is_empty(self) -> bool:
        return not (self._patches or self._waiting or self._files or self._deletions)

    def patch(self, rows: Rows) -> bool:
        """Stages rows that overwrite stored ones, or returns False if the log record has no room.

        They cannot go into a shard file, since an older row in the memtable would override them
        there.
        """
        if self._area.patch_bytes + _size_bytes(rows) > self._area.max_bytes:
            return False
        self._area.patch_bytes += _size_bytes(rows)
        self._patches.append(rows)
        return True

    def add(self, rows: Rows) -> None:
        """Stages new rows. A stored row with the same key must be in a staged deletion."""
        self._waiting.append(rows)
        self.waiting_bytes += _size_bytes(rows)
        self._area.make_room()

    def write_waiting(self) -> None:
        """Moves the new rows from memory to shard files, but for the last row of a log."""
        waiting, self._waiting = self._waiting, []
        if waiting and self.last_position is not None:
            latest = waiting.pop()
            waiting.append(latest.take(np.arange(len(latest) - 1)))
            self._waiting.append(latest.take(np.array([len(latest) - 1])))
        self.waiting_bytes = sum(map(_size_bytes, self._waiting))
        if batches := [self.table.batch(rows) for rows in waiting if len(rows)]:
            self._files += self.table.write_staged(batches)

    def delete(self, deletion: Deletion) -> None:
        self._deletions.append(deletion)

    def note(self, rows: Piece) -> None:
        """Notes one or more changed rows for the table's journal.

        Only what is noted reaches the journal, so rows that are written again unchanged make no
        work downstream.
        """
        boxes = cover_rows(rows.row_series, rows.time, self._changes.precision)
        self._changes = self._changes.after(boxes)

    def record(self) -> LogRecord:
        """Returns the table's part of the commit's log record, without the time of the commit."""
        replace = LogRecord.Replace(
            deleted=[deletion.to_proto() for deletion in self._deletions],
            files=[file.entry for file in self._files],
            change=self._changes.to_entry(),
        )
        if self.last_position is not None:
            replace.mark.position = self.last_position
        if self.latest_time is not None:
            replace.mark.latest_time = self.latest_time
        for rows in (*self._patches, *self._waiting):
            replace.rows.append(rows.to_proto(is_compressed=True))
        return LogRecord(table=self._named, replace=replace)

    def discard(self) -> None:
        """Removes the staged files of a commit that will not be logged."""
        files, self._files = self._files, []
        self.table.discard(files)


def _size_bytes(rows: Rows) -> int:
    return rows.nbytes + sum(int(values.nbytes) for values in rows.tags.values())

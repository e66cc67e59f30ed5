"""One table in one region: its series, its memtable and its folder of shard files."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import numpy as np

from common.calendar import MAX_TICKS, MIN_TICKS, Precision
from common.disk import Disk
from common.fragments import TimeRange
from common.ranges import Ranges, clip, joined
from common.rows import Rows
from common.schema import Table
from datanode.storage import ordering, shard_writer
from datanode.storage.contents import Contents
from datanode.storage.deletions import Deletion
from datanode.storage.memtable import Memtable
from datanode.storage.provenance import Provenance
from datanode.storage.runs import Batch, Piece, Run
from datanode.storage.series import SeriesIndex
from datanode.storage.shard_file import ShardFile
from datanode.storage.sorting import arrange
from kalends.v1.storage_pb2 import FileEntry, LogRecord


class TableStore:
    """The region's locks guard `schema`, `provenance`, `memtable`, `contents` and expiry."""

    def __init__(self, disk: Disk, region_folder: Path, schema: Table, precision: Precision):
        self.schema = schema
        self.folder = region_folder / str(schema.id)
        self.series = SeriesIndex(disk, self.folder)
        self.provenance = Provenance()
        self.memtable = Memtable(precision)
        self.contents = Contents()
        self.expired_before = self.logged_expiry = MIN_TICKS
        """Earlier rows are invisible; and what a restart would know of that. Both only rise."""
        self.file_numbers = itertools.count(1)
        self._disk = disk
        self._precision = precision

    def batch(self, rows: Rows) -> Batch:
        return Batch.of(rows, self.series.number(rows))

    def apply(self, record: LogRecord, batches: Sequence[Batch]) -> None:
        """Puts a synced record into effect. `batches` are its rows."""
        if record.HasField("expired_before"):
            self.logged_expiry = max(self.logged_expiry, record.expired_before)
            self.expired_before = max(self.expired_before, record.expired_before)
        if deletions := _deletions_of(record):
            self.memtable.delete(deletions, self.schema)
            for deletion in deletions:
                self.contents = self.contents.after(deletion)
        staged = [self.file(entry, record.offset) for entry in record.replace.files]
        self.contents = self.contents.with_files(staged)
        for batch in batches:
            if self.logged_expiry > MIN_TICKS and batch.times.first < self.logged_expiry:
                self.memtable.append(batch.take(np.flatnonzero(batch.time >= self.logged_expiry)))
            else:
                self.memtable.append(batch)

    def may_have_rows(self, ranges: Ranges) -> bool:
        parts = (*self.contents.frozen, *self.memtable.parts())
        return bool(self.contents.files.touching(ranges)) or any(
            clip(ranges, part.times) for part in parts
        )

    def file(self, entry: FileEntry, offset: int) -> ShardFile:
        # A copy, since a part of a message keeps the whole of it in memory.
        own = FileEntry()
        own.CopyFrom(entry)
        own.offset = offset
        return ShardFile(self.folder, own)

    def write_files(
        self, pieces: Sequence[Piece], offset: int, *, is_ordered: bool
    ) -> list[ShardFile]:
        """Durably stores the rows, and their series, in files that nothing names yet."""
        return self._write(pieces, offset, lambda run, _: [(run, is_ordered)])

    def write_flushed(self, pieces: Sequence[Piece], offset: int) -> list[ShardFile]:
        """The same, for files that will follow all the others. Late rows get their own."""

        def parts(run: Run, written: Sequence[ShardFile]) -> list[tuple[Run, bool]]:
            if not self.schema.is_keyed:
                return [(run, True)]
            earlier = [
                *self.contents.files.touching([TimeRange(run.times.first, MAX_TICKS)]),
                *written,
            ]
            fresh, late = ordering.split(run, earlier, self.schema.shard_duration)
            return [(late, False), (fresh, True)]

        return self._write(pieces, offset, parts)

    def discard(self, files: Iterable[ShardFile]) -> None:
        """Removes files that nothing has ever named."""
        for file in files:
            self._disk.remove(file.path)

    def _write(
        self,
        pieces: Sequence[Piece],
        offset: int,
        parts: Callable[[Run, Sequence[ShardFile]], list[tuple[Run, bool]]],
    ) -> list[ShardFile]:
        if not pieces:
            return []
        self.series.save()
        tags, schema = self.series.current().tags, self.schema
        files: list[ShardFile] = []
        try:
            for whole in arrange(pieces, schema):
                for run, is_ordered in parts(whole, files):
                    if not len(run):
                        continue
                    data, entry = shard_writer.encode(
                        run, tags, schema, self._precision, is_ordered=is_ordered
                    )
                    entry.number = next(self.file_numbers)
                    files.append(self.file(entry, offset))
                    with closing(self._disk.open(files[-1].path)) as file:
                        file.append(data)
                        file.sync()
            self._disk.sync_folder(self.folder)
        except Exception:
            self.discard(files)
            raise
        return files


def _deletions_of(record: LogRecord) -> list[Deletion]:
    if record.replace.windows:
        return [Deletion(windows_of(record.replace), None, record.offset)]
    return [Deletion.from_proto(each, record.offset) for each in record.delete.rows]


def windows_of(replace: LogRecord.Replace) -> Ranges:
    return joined([TimeRange.from_proto(window) for window in replace.windows])

"""One table in one region: its series, its memtable and its folder of shard files."""

import itertools
import secrets
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from kalends.v1.storage_pb2 import FileEntry, LogRecord
from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Precision
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, joined, union
from kalends_common.catalog.changelog import COMMITTED_NS
from kalends_common.catalog.schema import WRITE_ORDER, Table
from kalends_common.derived.ledger import ChangelogMark, Ledger
from kalends_common.files.disk import Disk
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.index.series import SeriesIndex
from kalends_datanode.storage.memtable import Memtable
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.rows.runs import Piece, SortedRun, WriteBatch, from_stored
from kalends_datanode.storage.rows.sorting import sort_by_shard
from kalends_datanode.storage.shard import ordering
from kalends_datanode.storage.shard.reader import ShardFile
from kalends_datanode.storage.shard.writer import encode_shard_file
from kalends_datanode.storage.table.boxes import Boxes, cover_deletion, cover_rows
from kalends_datanode.storage.table.contents import TableContents
from kalends_datanode.storage.table.corrections import Corrections
from kalends_datanode.storage.table.journal import TableJournal, boxes_of
from kalends_datanode.storage.table.snapshots import TableSnapshot
from kalends_datanode.storage.table.watermarks import Watermarks
from kalends_datanode.storage.wal import log_records

MAX_NUMBERED_ROWS = 1 << 24
"""The most rows in one write to a table that `keeps_every_row`.

A row's `WRITE_ORDER` is its log offset times this, plus its place in the write. That is stored, so
this number cannot change.
"""

FIRST_STAGED_NUMBER = 1 << 62
"""The least number of a staged file: a shard file that a commit's log record names.

Each replica numbers the files of its own flushes and merges from 1. A staged file has one number on
all replicas, so it takes a random one from here on, which cannot clash with those.
"""


_KEY_COPIES_IN_A_FLUSH = 3
_RECENT_SHARE = 8
"""The latest one part in this of the times that have not expired is far from expiry."""


class TableStore:
    """The storage of one table in one region.

    The region's locks guard its schema, journal, ledger, memtable, contents and watermarks.
    """

    def __init__(self, disk: Disk, region_folder: Path, schema: Table, precision: Precision):
        self.schema = schema
        self.folder = region_folder / str(schema.id)
        self.series = SeriesIndex(disk, self.folder)
        self.journal = TableJournal(precision)
        self.ledger = Ledger()
        self.write_lock = threading.Lock()
        """A writer holds this to log a change, and while it reads rows that the change needs."""
        self.memtable = Memtable(precision)
        self.contents = TableContents()
        self.watermarks = Watermarks()
        self.corrections = Corrections(precision)
        self.file_numbers = itertools.count(1)
        self._disk = disk
        self._precision = precision

    @property
    def droppable_before(self) -> int:
        """The time before which rows may be dropped from files."""
        return self.watermarks.droppable_before

    def batch(self, rows: Rows) -> WriteBatch:
        """Converts rows to their stored form, and gives an id to each new series."""
        return WriteBatch.of(rows, self.series.number(rows))

    def rows(self, piece: Piece) -> Rows:
        """Converts stored rows back to rows with tags, which is the inverse of `batch`."""
        ids, series = np.unique(piece.row_series, return_inverse=True)
        known, columns = self.series.current(), self.schema.by_name
        return Rows(
            {tag.name: known.tag(tag.name, tag.type, ids) for tag in self.schema.tags},
            series.astype(np.int32),
            piece.time,
            {name: from_stored(v, columns[name].type.arrow) for name, v in piece.fields.items()},
        )

    def snapshot(self, offset: int, owner_ledger: Ledger, prepared_commit_id: int) -> TableSnapshot:
        """Returns the table as it is now.

        `offset` is that of the region's last record in effect. `TableSnapshot` describes the rest.
        """
        watermarks = self.watermarks
        return TableSnapshot(
            offset,
            self.contents,
            self.memtable.parts(),
            self.series.current(),
            self.journal,
            self.ledger,
            watermarks.hidden_before,
            watermarks.expired_before,
            watermarks.purged_before,
            watermarks.writable_from,
            watermarks.lost_before,
            watermarks.reopened_offset,
            owner_ledger,
            prepared_commit_id,
        )

    def apply(self, record: LogRecord, batches: Sequence[WriteBatch]) -> None:
        """Puts a committed log record into effect. `batches` are the record's rows, decoded."""
        self.watermarks.apply(record)
        if record.HasField("reopening") and record.reopening.deleted_before > MIN_TICKS:
            # The journal is not told, since expiry is not a change.
            expired = [TimeRange(MIN_TICKS, record.reopening.deleted_before - 1)]
            self._delete([Deletion(expired, offset=record.offset)])
        deleted = log_records.deletions_of(record)
        deletions = [Deletion.from_proto(each, record.offset) for each in deleted]
        if not self.schema.is_hidden and (change := self._change(record, deletions, batches)):
            self.journal = self.journal.after(change.logged(record.offset, self._lost_before))
        if record.HasField("replace"):
            self.ledger = self._ledger_after(record.replace, batches)
        if deletions:
            self._delete(deletions)
        staged = [self.file(entry, record.offset) for entry in record.replace.files]
        self.contents = self.contents.with_files(staged)
        if self.schema.keeps_every_row and record.HasField("write"):
            batches = [_numbered(batch, record.offset) for batch in batches]
        for batch in batches:
            self.memtable.append(batch)

    def extra_bytes(self, batches: Sequence[WriteBatch]) -> int:
        """Estimates the memory that rows need until a flush, beyond their size in a log record.

        That is their `WRITE_ORDER` column, or else the copies of their key columns that a flush
        makes to join, sort and encode them. A key such as an event id is often most of its row, and
        hardly compresses.
        """
        if self.schema.keeps_every_row:
            return int(WRITE_ORDER.type.arrow.byte_width) * sum(map(len, batches))
        keys = (batch.fields[key.name] for batch in batches for key in self.schema.keys)
        return _KEY_COPIES_IN_A_FLUSH * sum(int(values.nbytes) for values in keys)

    def may_have_rows(self, ranges: Ranges) -> bool:
        """Says whether the times of any file or memtable part overlap these ranges."""
        if not ranges:
            return False
        parts = (*self.contents.frozen, *self.memtable.parts())
        return bool(self.contents.files.touching(ranges)) or any(
            clip(ranges, part.times) for part in parts
        )

    def file(self, entry: FileEntry, offset: int) -> ShardFile:
        """Returns the file that a manifest entry describes, with `offset` as its log offset.

        Only tombstones with a greater offset apply to its rows.
        """
        # A copy, since a part of a message keeps the whole of it in memory.
        own = FileEntry()
        own.CopyFrom(entry)
        own.offset = offset
        return ShardFile(self.folder, own)

    def write_merged(
        self, pieces: Sequence[Piece], offset: int, *, is_ordered: bool
    ) -> list[ShardFile]:
        """Durably stores the rows of a merge in new files, which no manifest names yet.

        Only tombstones after the log offset `offset` will apply to them.
        """
        runs = sort_by_shard(pieces, self.schema, are_narrow=True)
        return self._write(runs, offset, lambda run, _: [(run, is_ordered)], self.file_numbers)

    def write_temporary(self, run: SortedRun, offset: int) -> list[ShardFile]:
        """Stores a run as one file, whatever its shards, for a merge to read back and discard."""
        return self._write([run], offset, lambda run, _: [(run, True)], self.file_numbers)

    def write_staged(self, pieces: Sequence[Piece]) -> list[ShardFile]:
        """Durably stores rows in files that a log record is about to name."""
        self._disk.make_folder(self.folder)
        numbers = (
            FIRST_STAGED_NUMBER + secrets.randbelow(FIRST_STAGED_NUMBER) for _ in itertools.count()
        )
        runs = sort_by_shard(pieces, self.schema, are_narrow=True)
        return self._write(runs, 0, lambda run, _: [(run, False)], numbers)

    def write_flushed(self, pieces: Sequence[Piece], offset: int) -> list[ShardFile]:
        """Durably stores a memtable's rows in files that will follow all the others.

        Late rows get files of their own.
        """

        def parts(run: SortedRun, written: Sequence[ShardFile]) -> list[tuple[SortedRun, bool]]:
            if not self.schema.is_keyed:
                return [(run, True)]
            earlier = [
                *self.contents.files.touching([TimeRange(run.times.first, MAX_TICKS)]),
                *written,
            ]
            fresh, late = ordering.split(run, earlier, self.schema.shard_duration)
            return [(late, False), (fresh, True)]

        runs = sort_by_shard(pieces, self.schema, are_narrow=True)
        return self._write(runs, offset, parts, self.file_numbers)

    def discard(self, files: Iterable[ShardFile]) -> None:
        """Removes files that no manifest or log record has ever named."""
        for file in files:
            self._disk.remove(file.path)

    @property
    def _lost_before(self) -> int:
        """The time before which rows may have expired, as far as the log has said."""
        return max(self.watermarks.logged_before, self.watermarks.lost_before)

    def _delete(self, deletions: Sequence[Deletion]) -> None:
        self.memtable.delete(deletions, self.schema)
        for deletion in deletions:
            self.contents = self.contents.after(deletion)

    def _change(
        self, record: LogRecord, deletions: Sequence[Deletion], batches: Sequence[WriteBatch]
    ) -> Boxes | None:
        if record.HasField("replace"):
            has_changed = record.replace.HasField("change")
            return boxes_of(record.replace.change) if has_changed else None
        if record.HasField("write"):
            rows, exact_before = batches[0], self._near_expiry_before(record.write.logged_ms)
            return cover_rows(rows.row_series, rows.time, self._precision, exact_before)
        # A delete may name all of time, so it is narrowed to where there are rows.
        stored = [file.times for file in self.contents.files.all]
        stored += [part.times for part in (*self.contents.frozen, *self.memtable.parts())]
        return Boxes.concatenate(
            [
                cover_deletion(
                    deletion.series,
                    union(hit for each in stored for hit in clip(deletion.ranges, each)),
                )
                for deletion in deletions
            ]
        )

    def _near_expiry_before(self, logged_ms: int) -> int:
        """Returns a time before which a written row may be in a window that has lost rows."""
        watermark, now = self._lost_before, logged_ms * self._precision.ticks_per_ms
        return now - (now - watermark) // _RECENT_SHARE if watermark > MIN_TICKS else MIN_TICKS

    def _ledger_after(self, change: LogRecord.Replace, batches: Sequence[WriteBatch]) -> Ledger:
        windows = joined([TimeRange.from_proto(window) for window in change.windows])
        ledger = self.ledger.of_writer(change.token)
        ledger = ledger.with_windows(windows, dict(change.source_offsets))
        if change.HasField("checkpoint"):
            ledger = ledger.with_checkpoint(change.checkpoint)
        if change.HasField("mark"):
            mark = self._completed(ChangelogMark.from_proto(change.mark), batches)
            ledger = ledger.with_mark(mark, trimmed_before=self.watermarks.logged_before)
        if change.HasField("closed"):
            ledger = replace(ledger, closed=tuple(map(TimeRange.from_proto, change.closed.times)))
        return replace(
            ledger,
            is_unfinished=change.is_unfinished,
            committed_ns=change.committed_ns or ledger.committed_ns,
            region_commits=dict(change.region_commits),
        )

    def _completed(self, mark: ChangelogMark, batches: Sequence[WriteBatch]) -> ChangelogMark:
        """Returns a commit's mark as the ledger keeps it. `batches` are the record's log rows."""
        if batches:
            mark = mark._replace(committed_ns=batches[-1].fields[COMMITTED_NS][0].as_py())
        if self.ledger.marks:
            bounds = (each.time_bound(self._precision) for each in (self.ledger.marks[-1], mark))
            mark = mark._replace(latest_time=max(bounds))
        return mark

    def _write(
        self,
        runs: Sequence[SortedRun],
        offset: int,
        parts: Callable[[SortedRun, Sequence[ShardFile]], list[tuple[SortedRun, bool]]],
        numbers: Iterator[int],
    ) -> list[ShardFile]:
        if not runs:
            return []
        tags, schema = self.series.current().tags, self.schema
        files: list[ShardFile] = []
        try:
            for whole in runs:
                for run, is_ordered in parts(whole, files):
                    if not len(run):
                        continue
                    data, entry = encode_shard_file(
                        run, tags, schema, self._precision, is_ordered=is_ordered
                    )
                    entry.number = next(numbers)
                    files.append(self.file(entry, offset))
                    with closing(self._disk.open(files[-1].path)) as file:
                        file.append(data)
                        file.sync()
            self._disk.sync_folder(self.folder)
        except Exception:
            self.discard(files)
            raise
        return files


def _numbered(batch: WriteBatch, offset: int) -> WriteBatch:
    """Adds the `WRITE_ORDER` field.

    It follows from the log alone, so every replica has the same.
    """
    numbers = offset * MAX_NUMBERED_ROWS + np.arange(len(batch), dtype=np.int64)
    return replace(batch, fields={**batch.fields, WRITE_ORDER.name: pa.array(numbers)})

"""Flushes and merges a region's files while its reads and writes go on.

Every change has one order: new files are synced, the manifest names them, readers are shown them,
and only then is anything removed.
"""

import threading
import time
from collections.abc import Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import NamedTuple, TypeAlias
from weakref import WeakKeyDictionary, WeakSet

from prometheus_client import Counter, Histogram

from kalends.errors import CancelledError, LimitError
from kalends_common import memory
from kalends_common.calendar.ranges import meets
from kalends_common.files.disk import Disk
from kalends_common.monitoring.metrics import REGISTRY, SECONDS
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage.region import manifest
from kalends_datanode.storage.region.manifest import RegionCheckpoint
from kalends_datanode.storage.region.store import RegionStore
from kalends_datanode.storage.shard import ordering
from kalends_datanode.storage.shard.reader import ShardFile
from kalends_datanode.storage.table import compaction
from kalends_datanode.storage.table.compaction import Repair
from kalends_datanode.storage.table.contents import Replacements, TableContents
from kalends_datanode.storage.table.merging import Merge, Merger, decoded_bytes
from kalends_datanode.storage.table.store import TableStore

_NewFiles: TypeAlias = dict[TableStore, list[ShardFile]]

THIN_INTERVAL_MS = 60 * 60 * 1_000
"""While corrections to a table go on, thin ones have a file written again only this often."""

_COMMIT_TIMEOUT_S = 0.5


_DURATIONS = Histogram(
    "kalends_upkeep_duration_seconds",
    "Flushes and merges that succeeded, and how long they took.",
    ["work"],
    buckets=SECONDS,
    registry=REGISTRY,
)
_FAILURES = Counter(
    "kalends_upkeep_failures", "Flushes and merges that failed.", ["work"], registry=REGISTRY
)
_MERGED_BYTES = Counter(
    "kalends_merged_bytes", "The size of the files that merges replaced.", registry=REGISTRY
)
_BY_WORK = {work: (_DURATIONS.labels(work), _FAILURES.labels(work)) for work in ("flush", "merge")}


@contextmanager
def _counted(work: str) -> Iterator[None]:
    """Times a flush or a merge for the metrics, or counts its failure."""
    (durations, failures), started_s = _BY_WORK[work], time.perf_counter()
    try:
        yield
    except CancelledError:
        raise
    except Exception:
        failures.inc()
        raise
    durations.observe(time.perf_counter() - started_s)


class _FlushedTable(NamedTuple):
    """A table's files and tombstones as the manifest has them, and the manifest's log offset."""

    table: TableStore
    contents: TableContents
    offset: int


class Flusher:
    """Makes every change to a region's manifest and shard files: flushes, merges and removals."""

    def __init__(self, disk: Disk, region: RegionStore, on_removed: Callable[[Path], None]) -> None:
        self._disk = disk
        self._region = region
        self._on_removed = on_removed
        self._lock = threading.Lock()
        self._merge_lock = threading.Lock()
        """A lock that a merge holds throughout. `_lock` is taken inside it, never the reverse."""
        self._remove_lock = threading.Lock()
        self._closed = False
        self._frozen: Future[RegionCheckpoint] | None = None
        self._merge_candidates = self._all_files()
        """The files that may prompt a background merge, which must include one of them.

        A flush resets this to all files. A merge removes its inputs and adds none, so merging ends.
        """
        self._settled: WeakSet[ShardFile] = WeakSet()
        """The files into which late rows have been merged."""
        self._may_need_repair = set(region.contents())
        """The tables that may have thin corrections in their files. A flush resets this to all."""
        self._repaired_ms: WeakKeyDictionary[ShardFile, int] = WeakKeyDictionary()
        """When each file that came from a merge of thin corrections was written."""

    def flush(self) -> None:
        """Returns once every write that was acknowledged before the call is in shard files."""
        with self._lock:
            self._region.log.check_usable()
            unflushed_bytes = self._region.active_bytes + self._region.frozen_bytes
            if self._frozen is not None:
                self._write_frozen(self._wait_for_commit(self._frozen))
            if self._region.log.offset > self._region.checkpoint.offset:
                self._frozen = self._region.freeze()
                self._write_frozen(self._wait_for_commit(self._frozen))
        memory.return_after(unflushed_bytes)

    def merge(self, max_bytes: int, before_write: Callable[[], None]) -> bool:
        """Drops some expired files or merges one set of files, and says whether it did either.

        It does nothing if no merge is worth its cost at once, or another is under way. `Merger`
        describes the arguments.
        """
        if not (self._merge_candidates or self._has_expired_files()):
            return False
        if not self._merge_lock.acquire(blocking=False):
            return False
        try:
            candidates = self._merge_candidates
            for flushed in self._flushed_tables(self._region.contents()):
                table, contents, _ = flushed
                if expired := contents.files.before(table.droppable_before):
                    self._swap(table, dict.fromkeys(expired, ()))
                    return True
                if not candidates:
                    continue
                schema = table.schema
                if merge := compaction.choose(
                    contents, schema, candidates, self._settled, max_bytes
                ):
                    candidates.difference_update(merge.files)
                    self._rewrite(flushed, merge, max_bytes, before_write)
                    return True
            candidates.clear()
            return False
        finally:
            self._merge_lock.release()

    def merge_thin(self, now_ms: int, max_bytes: int, before_write: Callable[[], None]) -> int:
        """Merges the thin corrections that are due and gain most, and returns the decoded bytes.

        It returns 0 if none is due, or another merge is under way.
        """
        if not self._may_need_repair or not self._merge_lock.acquire(blocking=False):
            return 0
        try:
            tables, due = self._may_need_repair, []
            tables.intersection_update(self._region.contents())
            for flushed in self._flushed_tables(tables):
                table, contents, _ = flushed
                if not (repairs := compaction.thin_repairs(contents, table.schema, self._settled)):
                    tables.remove(table)
                due += [(flushed, r) for r in repairs if self._is_due(table, r.merge, now_ms)]
            if not due:
                return 0
            flushed, repair = max(due, key=lambda each: each[1].gain)
            tables.remove(flushed.table)  # If the merge fails, it waits for the next flush.
            new = self._rewrite(flushed, repair.merge, max_bytes, before_write)
            tables.add(flushed.table)
            self._repaired_ms.update(dict.fromkeys(_merged_files(repair.merge, new), now_ms))
            return decoded_bytes(repair.merge.files)
        finally:
            self._merge_lock.release()

    def compact(
        self, table_ids: Collection[int], max_bytes: int, is_wanted: Callable[[], bool]
    ) -> None:
        """Does every useful merge of these tables' flushed rows, or of all if none is named.

        `max_bytes` bounds the decoded rows that it holds at once. It raises `CancelledError`
        before it writes a file if `is_wanted` returns False.
        """

        def check_wanted() -> None:
            if not is_wanted():
                raise CancelledError("The compaction was cancelled.")

        with self._merge_lock:
            tables = {
                t for t in self._region.contents() if not table_ids or t.schema.id in table_ids
            }
            for flushed in self._flushed_tables(tables):
                table, contents, offset = flushed
                while repair := self._next_late_rows(table, contents):
                    latest = _FlushedTable(table, contents, offset)
                    contents = contents.merged(
                        self._rewrite(latest, repair.merge, max_bytes, check_wanted)
                    )
                latest = _FlushedTable(table, contents, offset)
                schema, expired_before = table.schema, table.droppable_before
                for merge in compaction.plan(contents, schema, expired_before, max_bytes):
                    self._rewrite(latest, merge, max_bytes, check_wanted)

    def retire_dropped_tables(self) -> bool:
        """Marks the folders of dropped tables for removal, and says whether there were any.

        Recovery skips such folders, so no manifest need be written.
        """
        with self._lock:
            dropped = self._region.take_dropped()
            if dropped:
                self._region.pins.retire(table.folder for table in dropped)
            return bool(dropped)

    def remove_unpinned(self) -> None:
        """Removes retired files that no scan reads, and flushed logs that no replica needs."""
        with self._remove_lock:
            if self._closed:
                return
            self._region.log.trim(self._region.checkpoint.offset)
            for path in self._region.pins.take_unpinned():
                self._on_removed(path)
                self._disk.remove(path)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Holds off flushes, and the commits of merges, during the block.

        The manifest, the `series` files and the unflushed log files then stay in place.
        """
        with self._lock:
            self._check_open()
            yield

    def close(self) -> None:
        """Closes the region's log, and lets no flush or merge commit afterwards."""
        with self._lock, self._remove_lock:
            if not self._closed:
                self._closed = True
                self._region.log.close()

    def close_and_wait(self) -> None:
        """Closes the region, and returns once no merge can touch its folder again."""
        self.close()
        with self._merge_lock:
            pass

    def _check_open(self) -> None:
        if self._closed:
            raise StaleCatalogError("The region is closed. Try again.")

    def _wait_for_commit(self, frozen: Future[RegionCheckpoint]) -> RegionCheckpoint:
        try:
            return frozen.result(_COMMIT_TIMEOUT_S)
        except TimeoutError:
            raise StaleCatalogError(
                f"The last writes to region {self._region.folder.name} have not reached all its "
                "in-sync replicas. Try again."
            ) from None

    @_counted("flush")
    def _write_frozen(self, checkpoint: RegionCheckpoint) -> None:
        written: _NewFiles = {}
        try:
            for table, contents in self._region.contents().items():
                table.series.save(checkpoint.series_counts.get(table.schema.id, 0))
                if pieces := [piece for part in contents.frozen for piece in part.live_pieces()]:
                    written[table] = table.write_flushed(pieces, checkpoint.offset)
        except Exception:
            _discard(written)
            raise
        self._commit(checkpoint, written, TableContents.flushed)
        self._frozen, self._region.frozen_bytes = None, 0
        self._region.retire_voided_files()
        self._merge_candidates = self._all_files()
        self._may_need_repair = set(self._region.contents())
        with self._remove_lock:
            self._region.log.trim(checkpoint.offset)

    def _flushed_tables(self, wanted: Collection[TableStore]) -> list[_FlushedTable]:
        """Returns these tables as the manifest has them, which is all that a merge may work on.

        Later files and tombstones come from log records. Recovery replays those, so they must not
        change.
        """
        with self._lock:
            offset = self._region.checkpoint.offset
            tables = {} if self._closed else self._region.contents()
        return [
            _FlushedTable(table, latest.through(offset), offset)
            for table, latest in tables.items()
            if table in wanted
        ]

    def _is_due(self, table: TableStore, merge: Merge, now_ms: int) -> bool:
        """Says whether a merge of thin corrections has waited long enough for more of them."""
        if table.corrections.is_at_rest(now_ms):
            return True
        times_ms = (self._repaired_ms[file] for file in merge.files if file in self._repaired_ms)
        return all(abs(now_ms - at_ms) >= THIN_INTERVAL_MS for at_ms in times_ms)

    def _next_late_rows(self, table: TableStore, contents: TableContents) -> Repair | None:
        """Returns the next merge of late rows for a COMPACT, or None if it needs no more."""
        if table not in self._region.contents():
            return None
        found = compaction.late_rows(contents.files, table.schema, self._settled, whole_shards=True)
        return next(found, None)

    @_counted("merge")
    def _rewrite(
        self, flushed: _FlushedTable, merge: Merge, max_bytes: int, before_write: Callable[[], None]
    ) -> Replacements:
        """Writes a merge's new files, swaps them in and returns them.

        Flushes go on meanwhile: they only add later files, and later tombstones.
        """

        def check_open() -> None:
            self._check_open()
            before_write()

        table, contents, offset = flushed
        # Pinned, so that dropping the table cannot remove its folder while files are going in.
        with self._region.pins.pinned():
            if table not in self._region.contents():
                return {}
            new = Merger(table, contents, offset, max_bytes, check_open).write(merge)
            self._swap(table, new)
        if merge.shards is not None:
            self._settled.update(_merged_files(merge, new))
        memory.return_after(decoded_bytes(merge.files))
        _MERGED_BYTES.inc(sum(file.entry.size_bytes for file in merge.files))
        return new

    def _swap(self, table: TableStore, replacements: Replacements) -> None:
        new = list(chain.from_iterable(replacements.values()))
        with self._lock:
            self._check_open()
            if table.schema.is_keyed:
                files = table.contents.files.replaced(replacements)
                ordering.mark(new, files.all, table.schema.shard_duration)
            checkpoint = self._region.checkpoint
            self._commit(checkpoint, {table: new}, lambda latest, _: latest.merged(replacements))
            self._region.pins.retire(file.path for file in replacements)

    def _commit(
        self,
        checkpoint: RegionCheckpoint,
        written: _NewFiles,
        edit: Callable[[TableContents, list[ShardFile]], TableContents],
    ) -> None:
        """Writes a manifest that names the `written` files, and then shows them to readers.

        `edit` takes a table's contents and its new files, and returns its new contents.
        """
        tables = {
            table: edit(contents, written[table]) if table in written else contents
            for table, contents in self._region.contents().items()
        }
        try:
            manifest.write(self._disk, self._region.folder, checkpoint, tables)
        except LimitError:
            # After any other failure the manifest may name the files, so they wait for recovery.
            _discard(written)
            raise
        self._region.checkpoint = checkpoint
        # Edited afresh, since records have taken effect in the meantime.
        with self._region.editing():
            for table, files in written.items():
                table.contents = edit(table.contents, files)

    def _has_expired_files(self) -> bool:
        tables = self._region.contents().items()
        return any(each.files.before(table.droppable_before) for table, each in tables)

    def _all_files(self) -> set[ShardFile]:
        return {file for each in self._region.contents().values() for file in each.files.all}


def _merged_files(merge: Merge, new: Replacements) -> list[ShardFile]:
    """Returns those of a merge's new files that hold merged rows, and not an input's other rows."""
    return [file for file in new.get(merge.place, ()) if meets([merge.window], file.times)]


def _discard(written: _NewFiles) -> None:
    for table, files in written.items():
        table.discard(files)

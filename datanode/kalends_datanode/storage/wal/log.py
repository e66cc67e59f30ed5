"""A region's write-ahead log: numbered records in a few files, with group commit.

A record takes effect only once it is synced here and committed, and records take effect in the
order of their offsets. After a failed sync nobody can say what the disk holds, so the log takes no
more until it is read again.
"""

import bisect
import itertools
import os
import threading
from array import array
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from pathlib import Path

from kalends.errors import LimitError, OutcomeUnknownError, UnavailableError
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.files import records
from kalends_common.files.disk import AppendFile, Disk
from kalends_common.limits import MIB
from kalends_common.logs import log
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.storage.wal.epochs import EpochHistory, LogPosition
from kalends_datanode.storage.wal.quorum import Quorum

SUFFIX = ".log"
FORMAT = records.Format(b"KALLOG\0\0", 1)

MAX_RETAINED_BYTES = 256 * MIB
"""The most flushed log that is kept for a replica that lacks it.

A replica that falls further behind is sent a whole image.
"""


@dataclass(eq=False)
class LogFile:
    """One file of a region's log, and the position of each record in it."""

    folder: Path
    start: int
    """The log offset of the file's first record, which is also the file's name."""
    bounds: "array[int]" = field(default_factory=lambda: array("Q", [records.HEADER_BYTES]))
    """The byte at which each record starts, followed by the file's size."""

    @property
    def path(self) -> Path:
        return self.folder / f"{self.start}{SUFFIX}"

    @property
    def last(self) -> int:
        """The log offset of the file's last record, or `start - 1` if the file is empty."""
        return self.start + len(self.bounds) - 2

    def note(self, payload_bytes: int) -> None:
        """Notes that a record with a payload of this size follows the others."""
        self.bounds.append(self.bounds[-1] + records.FRAME_BYTES + payload_bytes)

    def bounds_through(self, offset: int) -> Sequence[int]:
        """Returns `bounds` as they would be if the file ended with the record at `offset`."""
        return self.bounds[: offset - self.start + 2]

    def read(self, first: int, max_bytes: int) -> list[bytes]:
        """Reads about `max_bytes` of records from an offset on: at least one, if there is any."""
        low = first - self.start
        high = bisect.bisect_right(self.bounds, self.bounds[low] + max_bytes, low)
        bounds = self.bounds[low : max(high, low + 2)]
        with self.path.open("rb", buffering=0) as file:
            return [bytes(each) for each in read_payloads(self.path, file.fileno(), bounds)]


def list_log_files(folder: Path) -> list[LogFile]:
    """Returns the log files in a region's folder, oldest first, without reading them."""
    starts = sorted(int(path.stem) for path in folder.glob(f"*{SUFFIX}"))
    return [LogFile(folder, start) for start in starts]


def read_payloads(path: Path, descriptor: int, bounds: Sequence[int]) -> Iterator[memoryview]:
    """Reads and checks the records that lie between these byte positions of an open log file."""
    for start, stop in itertools.pairwise(bounds):
        yield records.unframe(path, memoryview(os.pread(descriptor, stop - start, start)))


class RegionLog:
    """The write-ahead log of one replica of a region.

    A record is appended, then synced, and then committed. At that point its *effect* is called,
    which is a function that applies it to the tables. The caller serialises `append`, `accept` and
    `rotate`. Any thread may call the rest.
    """

    def __init__(self, disk: Disk, folder: Path, quorum: Quorum) -> None:
        self.quorum = quorum
        self.offset = self.synced = self.committed = 0
        """The offsets of the last record that is appended, durable here, and in effect, in turn."""
        self.epoch_history = EpochHistory()
        self.files: tuple[LogFile, ...] = ()
        self.is_closed = False
        self._disk = disk
        self._folder = folder
        self._file: AppendFile
        self._sync_lock = threading.Lock()
        self._append_lock = threading.Lock()
        self._commit_lock = threading.Lock()
        self._effects: deque[tuple[int, Callable[[], None]]] = deque()
        self._synced_bytes = 0
        self._is_abandoned = False
        self._refusal = ""

    def is_blank(self) -> bool:
        """Says whether no record was ever logged in the region's folder."""
        found = list_log_files(self._folder)
        return all(each.start == 1 and not FORMAT.read(each.path) for each in found)

    def create(self) -> None:
        """Writes the empty first file of a new log."""
        FORMAT.write(self._disk, LogFile(self._folder, 1).path)

    def replay(self, flushed_offset: int, epoch_history: EpochHistory) -> Iterator[LogRecord]:
        """Yields the stored records after an offset. The log can be used once all are read."""
        self.offset = self.committed = flushed_offset
        self.epoch_history = epoch_history
        files = [each for each in list_log_files(self._folder) if each.start > flushed_offset]
        if not files:
            raise records.damaged(LogFile(self._folder, flushed_offset + 1).path, "it is missing")
        for each in files:
            if each.start != self.offset + 1:
                cause = f"the records from offset {self.offset + 1} should come before it"
                raise records.damaged(each.path, cause)
            contents = FORMAT.read_log(each.path, _unsynced_before)
            # A file was synced before the next began, and another replica may have the record.
            may_set_aside = each is files[-1] and self.quorum.is_last_resort
            contents.reopen(self._disk, may_set_aside=may_set_aside).close()
            self.files += (each,)
            for payload in contents.payloads:
                record = LogRecord.FromString(payload)  # type: ignore[arg-type]
                if record.offset != self.offset + 1:
                    raise records.damaged(each.path, f"it lacks offset {self.offset + 1}")
                self._note(record, len(payload))
                yield record
        self._use(files[-1])

    def append(self, record: LogRecord, effect: Callable[[], None]) -> None:
        """Appends a primary's new record, with the next offset.

        `effect` is called once it is committed.
        """
        with self._append_lock:
            self.check_usable()
            record.offset, record.epoch = self.offset + 1, self.quorum.epoch()
            record.unsynced_before = self.offset - self.synced
            self._write(record, record.SerializeToString())
            self._effects.append((record.offset, effect))
            self.quorum.appended(record.offset)

    def accept(self, record: LogRecord, payload: bytes) -> None:
        """Appends, on a follower, the primary's next record, of which `payload` is the encoding.

        The caller must then give `defer` the function that applies the record.
        """
        with self._append_lock:
            self.check_usable()
            if record.offset != self.offset + 1:
                raise StaleCatalogError(
                    f"The log in {self._folder} needs offset {self.offset + 1}."
                )
            self._write(record, payload)

    def defer(self, offset: int, effect: Callable[[], None]) -> None:
        """Has `effect` called, after earlier ones, once the log is committed through `offset`."""
        self._effects.append((offset, effect))

    def start_sync(self) -> None:
        """Sets the followers and the disk to work on the appended records, and waits for none."""
        self.quorum.ship()
        with self._append_lock:
            if not self._refusal:
                self._file.start_sync()

    def sync(self, offset: int) -> None:
        """Returns once the records through `offset` are committed and in effect."""
        if offset > self.committed:
            self.quorum.ship()
            self.persist(offset)
            self.commit(self.quorum.committed(self, offset))

    def settle(self) -> None:
        """Syncs the log and applies all that is committed, with no wait for other replicas."""
        if self.offset > self.synced:
            self.quorum.ship()
            self.persist(self.offset)
        self.commit(self.quorum.committed(self, 0))

    def persist(self, offset: int) -> None:
        """Returns once the records through `offset` are durable here."""
        with self._sync_lock:
            if offset <= self.synced:
                return
            with self._append_lock:
                target, size = self.offset, self._file.size
                if self._refusal:
                    raise self._unknown()
            try:
                self._file.sync()
            except Exception as error:
                with self._append_lock, suppress(OSError):
                    self._fail(error)
                    # Or a restart could read from memory what never reached the disk.
                    self._file.truncate(self._synced_bytes)
                raise self._unknown() from None
            self.synced, self._synced_bytes = target, size

    def commit(self, offset: int) -> None:
        """Puts the synced records through `offset` into effect."""
        with self._commit_lock:
            offset = max(self.committed, min(offset, self.synced))
            while self._effects and self._effects[0][0] <= offset and not self._is_abandoned:
                try:
                    self._effects[0][1]()
                    self.committed = self._effects.popleft()[0]
                except Exception as error:
                    self.abandon(error)
            if self.committed < offset and self._is_abandoned:
                raise self._unknown()

    def abandon(self, error: Exception) -> None:
        """Stops the log because a record could not be put into effect, so no later one may be."""
        self._is_abandoned = True
        self._fail(error)

    def position(self) -> LogPosition:
        with self._append_lock:
            return LogPosition(self.offset, self.committed, self.epoch_history)

    def read(self, first: int, max_bytes: int) -> tuple[int, list[bytes]]:
        """Returns an offset, and about `max_bytes` of records from that offset on.

        The offset is `first`, unless that record is trimmed. Then it is the earliest offset that
        the log still has, and no records come with it.
        """
        for each in self.files:
            if each.start <= first <= each.last:
                try:
                    return first, each.read(first, max_bytes) if max_bytes > 0 else []
                except FileNotFoundError:
                    if each in self.files and not self.is_closed:
                        raise records.damaged(each.path, "it is missing") from None
        return max(first, self.files[0].start), []

    def rotate(self) -> None:
        """Syncs the log and starts a new file, so the records so far can be trimmed together."""
        self.check_usable()
        self.persist(self.offset)
        old, new = self._file, LogFile(self._folder, self.offset + 1)
        with self._sync_lock, self._append_lock:
            if old.path == new.path:
                return
            try:
                FORMAT.write(self._disk, new.path)
                self._use(new)
            except Exception as error:
                if not new.path.exists():
                    raise
                # The new file claims the next offset, so the old one may not have it.
                self._fail(error)
                raise UnavailableError(self._refusal) from None
            self.files += (new,)
        old.close()

    def trim(self, flushed_offset: int) -> None:
        """Removes the flushed log files, except for some that another replica still needs."""
        while (oldest := self.files[0]).start <= flushed_offset:
            retained = sum(each.bounds[-1] for each in self.files if each.start <= flushed_offset)
            if oldest.last > self.quorum.min_synced and retained <= MAX_RETAINED_BYTES:
                return
            with self._append_lock:
                self.files = self.files[1:]
            self._disk.remove(oldest.path)

    def cut(self, offset: int) -> None:
        """Removes the records after `offset` from a closed log. A crash leaves a prefix."""
        assert self.is_closed
        assert offset >= self.committed
        for each in reversed(self.files):
            if each.start <= offset + 1:
                with closing(self._disk.open(each.path)) as file:
                    file.truncate(each.bounds_through(offset)[-1])
                    file.sync()
                return
            self._disk.remove(each.path)
            self._disk.sync_folder(self._folder)

    def close(self) -> None:
        with self._sync_lock, self._append_lock:
            self.is_closed, self._refusal = True, "The region is closed. Try again."
            self._file.close()

    def check_usable(self) -> None:
        """Raises if the log is closed, or takes no more records since a write or sync failed."""
        if self._refusal:
            if self.is_closed:
                raise StaleCatalogError(self._refusal)
            raise UnavailableError(self._refusal)

    def _write(self, record: LogRecord, payload: bytes) -> None:
        try:
            self._file.append(records.frame(payload))
        except LimitError as error:
            self.quorum.report(error)
            raise
        except Exception as error:
            self._fail(error)
            raise self._unknown() from None
        self._note(record, len(payload))

    def _note(self, record: LogRecord, payload_bytes: int) -> None:
        self.files[-1].note(payload_bytes)
        self.epoch_history = self.epoch_history.with_record(record.epoch, record.offset)
        self.offset = record.offset

    def _use(self, file: LogFile) -> None:
        self._file = self._disk.open(file.path)
        self.synced, self._synced_bytes = self.offset, self._file.size

    def _fail(self, error: Exception) -> None:
        log.error("a log failed", path=str(self._file.path), exc_info=error)
        self._refusal = (
            f"The log {self._file.path} takes no more writes, because one failed: {error}. "
            "Check the disk, and restart the datanode."
        )
        self.quorum.report(UnavailableError(self._refusal))

    def _unknown(self) -> OutcomeUnknownError:
        return OutcomeUnknownError(f"The write may or may not be stored. {self._refusal}")


def _unsynced_before(payload: memoryview) -> int:
    return LogRecord.FromString(bytes(payload)).unsynced_before

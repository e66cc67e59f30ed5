"""What a member must not forget: its log, its term and vote, and its latest snapshot.

Changes are durable once `sync` returns. A snapshot is durable before the entries that it stands
for are dropped, and each file is replaced whole, so a crash at any point leaves a usable pair.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from google.protobuf.message import DecodeError

from kalends.errors import BusyError, DataError, IncompatibleError
from kalends.v1 import raft_pb2 as pb
from kalends_common.files import records
from kalends_common.files.disk import Disk, room_for
from kalends_common.limits import MIB
from kalends_confignode.raft import wire
from kalends_confignode.raft.messages import EntryKind, Members, RaftEntry, RaftSnapshot

JOURNAL = records.Format(b"KALRAFTJ", 1)
SNAPSHOT = records.Format(b"KALRAFTS", 1)

_MAX_KEPT_BYTES = 16 * MIB


class RaftJournal:
    """A member's log, term, vote and snapshot, held in memory and stored in two files."""

    def __init__(self, disk: Disk, folder: Path, name: str, founders: Members) -> None:
        """Opens the journal of `name`. A new one founds a group if `name` is among `founders`."""
        self.name = name
        self.group = ""
        self.term = 0
        self.voted_for = ""
        self.snapshot: RaftSnapshot | None = None
        self.entries: list[RaftEntry] = []
        """The entries of the log, of which there is always at least one.

        The first is committed and is never sent. Its position and term are kept so that an append
        that follows it can be checked.
        """

        self._disk = disk
        self._path = folder / "journal"
        self._snapshot_path = folder / "snapshot"
        self._member_changes: list[tuple[int, Members]] = []
        self._unsynced_from: int | None = None
        self._needs_rewrite = False
        """While this is True, the file must be written whole before anything is appended to it."""

        disk.make_folder(folder)
        # The last process may have died between a rename and its sync.
        disk.sync_folder(folder)
        if not self._path.exists():
            self._create(founders)
        contents = JOURNAL.read_log(self._path)
        self._load_journal(contents.payloads)
        self._load_snapshot()
        # Other members may count on a vote or an entry that is in a tail with a hole.
        self._file = contents.reopen(disk, may_set_aside=list(self.members) == [name])
        try:
            if self.snapshot and not self.holds(self.snapshot.position, self.snapshot.term):
                # A crash came between a leader's snapshot and the journal that follows it.
                self.store(self.snapshot)
        except BaseException:
            self.close()
            raise

    @property
    def last(self) -> RaftEntry:
        return self.entries[-1]

    @property
    def members(self) -> Members:
        """The latest set of members in the log, whether or not its entry is committed."""
        if self._member_changes:
            return self._member_changes[-1][1]
        return self.snapshot.members if self.snapshot else {}

    @property
    def members_position(self) -> int:
        """The position of the latest change of members, or 0 if the snapshot covers them all."""
        return self._member_changes[-1][0] if self._member_changes else 0

    def entry(self, position: int) -> RaftEntry:
        return self.entries[self._offset(position)]

    def between(self, after: int, through: int) -> list[RaftEntry]:
        return self.entries[self._offset(after) + 1 : self._offset(through) + 1]

    def holds(self, position: int, term: int) -> bool:
        """Returns whether the log has an entry of that term at that position.

        A position that was trimmed counts as held, since it was committed and so matches any
        leader's.
        """
        offset = self._offset(position)
        return offset < 0 or (offset < len(self.entries) and self.entries[offset].term == term)

    def add(self, entry: RaftEntry) -> None:
        self.entries.append(entry)
        if entry.kind is EntryKind.MEMBERS:
            self._member_changes.append((entry.position, wire.decode_members(entry)))
        self._mark_unsynced(entry.position)

    def cut(self, position: int) -> None:
        """Drops the entries from `position` on."""
        del self.entries[self._offset(position) :]
        self._member_changes = [change for change in self._member_changes if change[0] < position]
        self._mark_unsynced(position)

    def vote(self, term: int, voted_for: str) -> None:
        self.term, self.voted_for = term, voted_for
        self._mark_unsynced(self.last.position + 1)

    def join(self, group: str) -> None:
        self.group = group
        self._mark_unsynced(self.last.position + 1)

    def sync(self) -> None:
        """Makes every change durable.

        A full disk raises `BusyError`, and a later call tries again.
        """
        if self._needs_rewrite:
            self._rewrite()
        if self._unsynced_from is not None:
            self._file.append(records.frame(self._record(self._unsynced_from)))
            self._needs_rewrite = True  # After a failed sync, nobody can say what the file holds.
            with room_for(self._path):
                self._file.sync()
            self._needs_rewrite, self._unsynced_from = False, None

    def store(self, snapshot: RaftSnapshot, keep: int = 0) -> None:
        """Trims the log to `snapshot`, but for `keep` entries that a slow follower may yet need.

        If a full disk raises `BusyError`, nothing has changed.
        """
        self.sync()
        message = wire.encode_snapshot(snapshot)
        SNAPSHOT.write(self._disk, self._snapshot_path, message.SerializeToString())
        self._needs_rewrite = not self.holds(snapshot.position, snapshot.term)
        self._trim(snapshot, keep)
        with suppress(BusyError):  # The old file still serves, or else `sync` tries again.
            self._rewrite()

    def close(self) -> None:
        self._file.close()

    def _offset(self, position: int) -> int:
        return position - self.entries[0].position

    def _mark_unsynced(self, position: int) -> None:
        self._unsynced_from = min(position, self._unsynced_from or position)

    def _trim(self, snapshot: RaftSnapshot, keep: int) -> None:
        self.snapshot = snapshot
        if not self.holds(snapshot.position, snapshot.term):
            self.entries = [RaftEntry(EntryKind.NOOP.value, snapshot.position, snapshot.term)]
        first = self._offset(snapshot.position)
        room_bytes = _MAX_KEPT_BYTES
        for _ in range(min(keep, first)):
            room_bytes -= len(self.entries[first].data)
            if room_bytes < 0:
                break
            first -= 1
        self.entries[: first + 1] = [self.entries[first]._replace(data=EntryKind.NOOP.value)]
        self._member_changes = [
            change
            for change in self._member_changes
            if snapshot.position < change[0] <= self.last.position
        ]

    def _record(self, first_position: int) -> bytes:
        return pb.RaftJournalRecord(
            name=self.name,
            group=self.group,
            term=self.term,
            voted_for=self.voted_for,
            first_position=first_position,
            entries=wire.encode_entries(self.entries[self._offset(first_position) :]),
        ).SerializeToString()

    def _rewrite(self) -> None:
        self._write_whole()
        self._needs_rewrite = True  # The open file has just lost its name.
        replaced, self._file = self._file, self._disk.open(self._path)
        self._needs_rewrite, self._unsynced_from = False, None
        replaced.close()

    def _write_whole(self) -> None:
        JOURNAL.write(self._disk, self._path, self._record(self.entries[0].position))

    def _create(self, founders: Members) -> None:
        if self._snapshot_path.exists():
            raise records.damaged(self._path, "it is missing, though there is a snapshot")
        self.entries = [RaftEntry(EntryKind.NOOP.value, 1, 0)]
        if self.name in founders:
            self.group = hashlib.sha256("\0".join(sorted(founders)).encode()).hexdigest()[:16]
            self.entries.append(RaftEntry(wire.encode_members(founders), 2, 0))
        self._write_whole()
        self.entries = []

    def _load_journal(self, payloads: list[memoryview]) -> None:
        with _reading(self._path):
            for payload in payloads:
                self._replay(pb.RaftJournalRecord.FromString(bytes(payload)))
        if not self.entries:
            raise records.damaged(self._path, "it holds no entries")
        self._unsynced_from = None

    def _replay(self, record: pb.RaftJournalRecord) -> None:
        if record.name != self.name:
            raise IncompatibleError(
                f"{self._path} belongs to the config node {record.name!r}, not {self.name!r}. "
                "Start this node under that name, or give it a directory of its own."
            )
        self.group, self.term, self.voted_for = record.group, record.term, record.voted_for
        if self.entries:
            if not 0 < self._offset(record.first_position) <= len(self.entries):
                raise records.damaged(self._path, f"it skips to position {record.first_position}")
            self.cut(record.first_position)
        for entry in wire.decode_entries(record.entries, record.first_position):
            self.add(entry)

    def _load_snapshot(self) -> None:
        path, snapshot = self._snapshot_path, None
        if path.exists():
            with _reading(path):
                (payload,) = SNAPSHOT.read(path)
                snapshot = wire.decode_snapshot(pb.RaftSnapshot.FromString(bytes(payload)))
        if (snapshot.position if snapshot else 1) < self.entries[0].position:
            raise records.damaged(path, "it is missing, or older than the journal's first entry")
        self.snapshot = snapshot


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (DecodeError, DataError, ValueError):
        raise records.damaged(path, "it does not hold what its header says") from None

"""Runs the state machine, in log order, on a thread of its own.

So a slow command or a large Raft snapshot delays no heartbeat, which could cause an election.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Protocol

from kalends_common.limits import MIB
from kalends_confignode.raft import wire
from kalends_confignode.raft.messages import EntryKind, Members, RaftEntry, RaftSnapshot

# Large commands bring a snapshot forward, since the log is held in memory.
_SNAPSHOT_EVERY_BYTES = 64 * MIB


class StateMachine(Protocol):
    """The state that a Raft group replicates.

    Its methods are called from one thread at a time. If one raises, the node stops.
    """

    def apply(self, command: bytes, members: frozenset[str]) -> bytes:
        """Applies a committed command, and returns the answer for its proposer.

        It must be deterministic, and must return a refusal as an answer, not raise it. `members`
        names the group's members at this point of the log.
        """

    def snapshot(self) -> bytes:
        """Returns the whole state as bytes."""

    def restore(self, snapshot: bytes) -> None:
        """Replaces the whole state with one that `snapshot` returned."""


class ApplyListener(Protocol):
    """What the applier reports to. Its methods are called on the applier's thread."""

    def term_opened(self, term: int) -> None:
        """Reports that a term's first entry is applied, and so is every earlier entry."""

    def snapshot_taken(self, snapshot: RaftSnapshot) -> None: ...

    def snapshot_restored(self) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Applier:
    """A queue of committed entries and snapshots, and the thread that applies them in order."""

    def __init__(self, machine: StateMachine, snapshot_every: int, listener: ApplyListener) -> None:
        self._machine = machine
        self._snapshot_every = snapshot_every
        self._listener = listener
        self._members: Members = {}
        self._entries_since = self._bytes_since = 0
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="raft-apply", daemon=True)

    def start(self, snapshot: RaftSnapshot | None) -> None:
        if snapshot is not None:
            self._restore(snapshot)
        self._thread.start()

    def stop(self) -> None:
        """Ends the thread, and drops the queued entries, which the journal still holds."""
        self._stopping = True
        self._queue.put(lambda: None)
        self._thread.join()

    def apply(self, entry: RaftEntry, result: Future[bytes] | None) -> None:
        """Queues an entry. `result`, if there is one, gets the state machine's answer."""
        self._queue.put(lambda: self._apply(entry, result))

    def restore(self, snapshot: RaftSnapshot) -> None:
        self._queue.put(lambda: self._restore(snapshot))
        self._queue.put(self._listener.snapshot_restored)

    def _run(self) -> None:
        try:
            while not self._stopping:
                self._queue.get()()
        except Exception as error:
            self._listener.fail(error)

    def _apply(self, entry: RaftEntry, result: Future[bytes] | None) -> None:
        answer = b""
        match entry.kind:
            case EntryKind.COMMAND:
                answer = self._machine.apply(entry.payload, frozenset(self._members))
            case EntryKind.MEMBERS:
                self._members = wire.decode_members(entry)
            case EntryKind.NOOP:
                self._listener.term_opened(entry.term)
        if result is not None:
            result.set_result(answer)
        self._entries_since += 1
        self._bytes_since += len(entry.data)
        if self._entries_since >= self._snapshot_every or self._bytes_since > _SNAPSHOT_EVERY_BYTES:
            state = self._machine.snapshot()
            self._listener.snapshot_taken(
                RaftSnapshot(entry.position, entry.term, self._members, state)
            )
            self._entries_since = self._bytes_since = 0

    def _restore(self, snapshot: RaftSnapshot) -> None:
        self._machine.restore(snapshot.state)
        self._members = snapshot.members
        self._entries_since = self._bytes_since = 0

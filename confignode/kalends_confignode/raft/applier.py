"""Runs the state machine, in log order, on a thread of its own.

A slow command or a large snapshot then delays no heartbeat, and costs no election.
"""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Protocol

from kalends_common.limits import MIB
from kalends_confignode.raft import wire
from kalends_confignode.raft.messages import Entry, Kind, Members, Snapshot

# Large commands bring a snapshot forward, since the log is held in memory.
_SNAPSHOT_EVERY_BYTES = 64 * MIB


class StateMachine(Protocol):
    """Its methods are called from one thread at a time. If one raises, the node stops."""

    def apply(self, command: bytes, members: frozenset[str]) -> bytes:
        """Deterministic, and returns its refusals. `members` are those at this point of the log."""

    def snapshot(self) -> bytes: ...

    def restore(self, snapshot: bytes) -> None: ...


class Listener(Protocol):
    """Called on the applier's thread."""

    def term_opened(self, term: int) -> None:
        """Everything from earlier terms has been applied."""

    def snapshot_taken(self, snapshot: Snapshot) -> None: ...

    def snapshot_restored(self) -> None: ...

    def fail(self, error: Exception) -> None: ...


class Applier:
    def __init__(self, machine: StateMachine, snapshot_every: int, listener: Listener) -> None:
        self._machine = machine
        self._snapshot_every = snapshot_every
        self._listener = listener
        self._members: Members = {}
        self._entries_since = self._bytes_since = 0
        self._queue: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._stopping = False
        self._thread = threading.Thread(target=self._run, name="raft-apply", daemon=True)

    def start(self, snapshot: Snapshot | None) -> None:
        if snapshot is not None:
            self._restore(snapshot)
        self._thread.start()

    def stop(self) -> None:
        """Drops what is queued, which the journal still holds."""
        self._stopping = True
        self._queue.put(lambda: None)
        self._thread.join()

    def apply(self, entry: Entry, result: Future[bytes] | None) -> None:
        self._queue.put(lambda: self._apply(entry, result))

    def restore(self, snapshot: Snapshot) -> None:
        self._queue.put(lambda: self._restore(snapshot))
        self._queue.put(self._listener.snapshot_restored)

    def _run(self) -> None:
        try:
            while not self._stopping:
                self._queue.get()()
        except Exception as error:
            self._listener.fail(error)

    def _apply(self, entry: Entry, result: Future[bytes] | None) -> None:
        answer = b""
        match entry.kind:
            case Kind.COMMAND:
                answer = self._machine.apply(entry.payload, frozenset(self._members))
            case Kind.MEMBERS:
                self._members = wire.decode_members(entry)
            case Kind.NOTHING:
                self._listener.term_opened(entry.term)
        if result is not None:
            result.set_result(answer)
        self._entries_since += 1
        self._bytes_since += len(entry.data)
        if self._entries_since >= self._snapshot_every or self._bytes_since > _SNAPSHOT_EVERY_BYTES:
            state = self._machine.snapshot()
            self._listener.snapshot_taken(
                Snapshot(entry.position, entry.term, self._members, state)
            )
            self._entries_since = self._bytes_since = 0

    def _restore(self, snapshot: Snapshot) -> None:
        self._machine.restore(snapshot.state)
        self._members = snapshot.members
        self._entries_since = self._bytes_since = 0

"""This node's copy of the state: Raft's one thread changes it, and any thread may read it."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kalends.v1.config_state_pb2 import ConfigAnswer
from kalends_confignode.state.machine import Machine
from kalends_confignode.state.model import State


class Replica:
    def __init__(self) -> None:
        self._machine = Machine()
        self._lock = threading.Lock()

    def apply(self, command: bytes, members: frozenset[str]) -> bytes:
        with self._lock:
            return self._machine.apply(command, members)

    def snapshot(self) -> bytes:
        # Only the calling thread changes the state, so readers need not wait for this.
        return self._machine.snapshot()

    def restore(self, snapshot: bytes) -> None:
        with self._lock:
            self._machine.restore(snapshot)

    @contextmanager
    def reading(self) -> Iterator[State]:
        """No command is applied meanwhile, so never wait for Raft inside it."""
        with self._lock:
            yield self._machine.state

    def answer_to(self, request_id: str) -> ConfigAnswer | None:
        with self._lock:
            return self._machine.answers.get(request_id)

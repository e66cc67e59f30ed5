"""Reads and changes the replicated state, so that no read is stale and a change is made once."""

import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kalends.errors import BY_CODE, Error
from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigCommand
from kalends_common import rpc
from kalends_confignode.raft import Raft
from kalends_confignode.state import machine
from kalends_confignode.state.machine import ConfigMachine
from kalends_confignode.state.model import ConfigState


class ReplicatedState:
    """This node's copy of the state. Raft's one thread changes it, and any thread may read it."""

    def __init__(self) -> None:
        self._machine = ConfigMachine()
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
    def reading(self) -> Iterator[ConfigState]:
        """Yields the state under its lock.

        No command is applied meanwhile, so never wait for Raft inside the block.
        """
        with self._lock:
            yield self._machine.state

    def answer_to(self, request_id: str) -> ConfigAnswer | None:
        """Returns the stored answer to a request that was applied lately, or None."""
        with self._lock:
            return self._machine.answers.get(request_id)


class Leader:
    """The operations that only the Raft leader may do.

    On a node that does not lead, every method raises `NotLeaderError`.
    """

    def __init__(self, raft: Raft, replicated: ReplicatedState, founding_version: int) -> None:
        self._raft, self._replicated, self._founding_version = raft, replicated, founding_version

    def propose(self, command: ConfigCommand) -> ConfigAnswer:
        """Replicates a command, and returns the state machine's answer once it is applied."""
        return ConfigAnswer.FromString(self._raft.propose(machine.encode(command)))

    @contextmanager
    def reading_locally(self) -> Iterator[ConfigState]:
        """Yields the state without asking the other members whether this node still leads.

        The state is stale only on a node that has yet to learn that it was deposed.
        """
        self._require_leadership()
        with self._replicated.reading() as state:
            yield state

    @contextmanager
    def reading(self) -> Iterator[ConfigState]:
        """Yields a state that holds every change acknowledged before the call."""
        self._require_leadership()
        self._raft.confirm_leadership()
        with self._replicated.reading() as state:
            yield state

    def change(self, request_id: str, prepare: Callable[[], ConfigCommand]) -> int:
        """Replicates the command that `prepare` checks and makes, and returns the catalog's
        version.

        A request id that was answered before gets the same answer, and changes nothing.
        """
        self._require_leadership()
        answer = self._replicated.answer_to(request_id) or self._attempt(request_id, prepare)
        if answer.error_code:
            raise BY_CODE[answer.error_code](answer.error_message)
        return answer.catalog_version

    def _attempt(self, request_id: str, prepare: Callable[[], ConfigCommand]) -> ConfigAnswer:
        try:
            command = prepare()
        except rpc.NotLeaderError:
            raise
        except Error:
            # The refusal may rest on stale state, or on an earlier try that has just committed.
            self._raft.confirm_leadership()
            if (answer := self._replicated.answer_to(request_id)) is None:
                raise
            return answer
        command.request_id = request_id
        return self.propose(command)

    def _require_leadership(self) -> None:
        """Raises `NotLeaderError` unless this node leads.

        If the cluster has no id yet, this also replicates the command that founds it.
        """
        if self._raft.leader_term is None:
            raise rpc.NotLeaderError(
                "This config node does not lead. Ask the one that does.", self._raft.leader_address
            )
        with self._replicated.reading() as state:
            is_founded = bool(state.cluster_id)
        if not is_founded:
            founding = ConfigCommand.FoundCluster(cluster_id=uuid.uuid4().hex)
            self.propose(ConfigCommand(format=self._founding_version, found_cluster=founding))

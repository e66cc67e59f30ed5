"""Reading and changing the state as its leader: no read is stale, and a change is made once."""

import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kalends.errors import BY_CODE, Error
from kalends.v1.config_state_pb2 import ConfigAnswer, ConfigCommand
from kalends_common import rpc
from kalends_confignode.raft import Raft
from kalends_confignode.replica import Replica
from kalends_confignode.state import machine
from kalends_confignode.state.model import State


class Leader:
    """On a node that does not lead, every method raises `NotLeaderError`."""

    def __init__(self, raft: Raft, replica: Replica, founding_version: int) -> None:
        self._raft, self._replica, self._founding_version = raft, replica, founding_version

    def propose(self, command: ConfigCommand) -> ConfigAnswer:
        return ConfigAnswer.FromString(self._raft.propose(machine.encode(command)))

    @contextmanager
    def glancing(self) -> Iterator[State]:
        """Costs no message, and is stale only on a node that has yet to learn it was deposed."""
        self._take_office()
        with self._replica.reading() as state:
            yield state

    @contextmanager
    def reading(self) -> Iterator[State]:
        """Holds every change acknowledged before the call."""
        self._take_office()
        self._raft.confirm_leadership()
        with self._replica.reading() as state:
            yield state

    def change(self, request_id: str, prepare: Callable[[], ConfigCommand]) -> int:
        """Replicates the command that `prepare` checks and makes. Returns the catalog version."""
        self._take_office()
        answer = self._replica.answer_to(request_id) or self._attempt(request_id, prepare)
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
            if (answer := self._replica.answer_to(request_id)) is None:
                raise
            return answer
        command.request_id = request_id
        return self.propose(command)

    def _take_office(self) -> None:
        if self._raft.leader_term is None:
            raise rpc.NotLeaderError(
                "This config node does not lead. Ask the one that does.", self._raft.leader_address
            )
        with self._replica.reading() as state:
            is_founded = bool(state.cluster_id)
        if not is_founded:
            founding = ConfigCommand.FoundCluster(cluster_id=uuid.uuid4().hex)
            self.propose(ConfigCommand(format=self._founding_version, found_cluster=founding))

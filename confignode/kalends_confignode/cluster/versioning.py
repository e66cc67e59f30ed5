"""Raises the cluster version once every node that is registered, or in Raft, allows it.

What a node allows comes with its heartbeats, and only the leader keeps it. It cannot be replicated
until the version has risen, since a config node of an earlier release would not store it.
"""

import threading
from collections.abc import Iterable
from contextlib import suppress

from kalends.errors import Error
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends_common.catalog.versions import LATEST
from kalends_common.logs import log
from kalends_confignode.cluster.leader import Leader
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.raft import Raft


class VersionNegotiator:
    """Collects the cluster version that each node allows, and proposes the next when all do."""

    def __init__(self, raft: Raft, leader: Leader, liveness: Liveness) -> None:
        self._raft, self._leader, self._liveness = raft, leader, liveness
        self._allowed: dict[tuple[int | None, str], int] = {}
        """The highest cluster version that each node allows, by Raft term and node name.

        What was heard in an earlier term does not count, since the node may have been restarted
        under an older release while another config node led.
        """
        self._deciding = threading.Lock()

    def hear(self, name: str, max_cluster_version: int) -> None:
        """Records what a serving node allows, and raises the cluster version if all allow it."""
        self._allowed[self._raft.leader_term, name] = max_cluster_version
        if self._deciding.acquire(blocking=False):
            try:
                with suppress(Error):  # The next heartbeat tries again.
                    self._raise_if_allowed()
            finally:
                self._deciding.release()

    def forget(self, name: str) -> None:
        """Forgets the version that a node allowed, because it is registering again.

        It may have been restarted under an older release.
        """
        with self._deciding:
            self._allowed.pop((self._raft.leader_term, name), None)

    def allowed_by(self, name: str) -> int | None:
        """Returns the highest version that a node allows, or None unless it is serving."""
        is_up = self._liveness.up([name])
        return self._allowed.get((self._raft.leader_term, name)) if is_up else None

    def _raise_if_allowed(self) -> None:
        with self._leader.reading_locally() as state:
            current, catalog_version = state.cluster_version, state.version
            if current == LATEST or state.restoring:
                return
            everyone = {*state.nodes, *self._raft.members}
        if self._all_allow(everyone, current + 1):
            rise = ConfigCommand.RaiseClusterVersion(catalog_version=catalog_version)
            self._leader.propose(ConfigCommand(format=current + 1, raise_cluster_version=rise))
            log.info("every node allows the next cluster version", cluster_version=current + 1)

    def _all_allow(self, names: Iterable[str], version: int) -> bool:
        return all((self.allowed_by(name) or 0) >= version for name in names)

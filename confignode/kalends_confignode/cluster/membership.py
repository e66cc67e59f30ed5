"""Adds a config node to the Raft group when it registers, and takes it out when it is removed.

A node is registered in the catalog before it is added to Raft. Registration refuses a release that
cannot read the cluster version, so such a node is never sent the Raft log.

A node is taken out of Raft before it is unregistered. In both directions, a failure between the two
steps leaves the node in the catalog alone, and never in Raft with its release unknown.
"""

from collections.abc import Collection

from kalends.errors import SemanticError
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends_common.catalog.catalog import Node, Role
from kalends_confignode.cluster.leader import Leader
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.raft import Raft
from kalends_confignode.state import nodes


class Membership:
    """Adds config nodes to the Raft group as they register, and takes out those that leave."""

    def __init__(
        self, raft: Raft, founders: Collection[str], leader: Leader, liveness: Liveness
    ) -> None:
        self._raft, self._founders, self._leader, self._liveness = raft, founders, leader, liveness

    @property
    def members(self) -> Collection[str]:
        """The names of the config nodes that are in the Raft group."""
        return self._raft.members

    def add(self, node: Node) -> None:
        """Records a newly registered node as up, and adds it to Raft if it is a config node."""
        self._liveness.hear(node.name)
        if node.role is not Role.CONFIGNODE:
            return
        address = self._raft.members.get(node.name)
        # A founder is reached where the operator said, which may not be where it listens.
        if address is None or (address != node.address and node.name not in self._founders):
            self._raft.add_member(node.name, node.address)

    def remove(self, name: str) -> ConfigCommand.RemoveNode:
        """Takes the node out of Raft, if it is in, and returns the command that unregisters it."""
        is_member = name in self._raft.members
        with self._leader.reading() as state:
            nodes.check_removal(state, name, is_member=is_member)
            node = state.nodes.get(name)
        if node and node.role is not Role.CONFIGNODE and self._liveness.up([name]):
            raise SemanticError(
                f"The node {name} is up. Stop it, and wait until system.nodes shows it as down."
            )
        if is_member:
            self._raft.remove_member(name)
        return ConfigCommand.RemoveNode(name=name, was_member=is_member)

"""Keeps Raft's members in step with the config nodes that register and are removed.

A node registers before it joins Raft and leaves Raft before it is unregistered. So one that is too
old never gets the log, and a step that fails leaves no member whose version is unknown.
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
        """Counts a node that has just registered as up, and adds a config node to Raft."""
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

"""The rules for nodes that join and leave.

A node cannot register if its release could not read what is stored. A datanode cannot be removed
while it alone holds a region's rows.
"""

from dataclasses import replace

from kalends.errors import AlreadyExistsError, IncompatibleError, NotFoundError, SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Node, Role
from kalends_common.catalog.continuous import reads_schedules
from kalends_confignode.state import regions
from kalends_confignode.state.model import ConfigState
from kalends_confignode.state.placement import lasting_datanodes


def register(state: ConfigState, node: Node, cluster_id: str, members: frozenset[str]) -> None:
    """Records a node that has started, or refuses one that does not fit the cluster.

    `cluster_id` is the id in the node's data directory, or "" if that is new. `members` names
    Raft's members. A datanode that comes back with another data directory has lost its rows, and
    leaves every in-sync set.
    """
    if cluster_id not in ("", state.cluster_id):
        raise IncompatibleError(
            f"The data directory of {node.name} belongs to the cluster {cluster_id}, and these "
            f"config nodes serve {state.cluster_id}. Point it at its own cluster's config nodes, "
            "or give it an empty directory."
        )
    _check_name(state, node, members)
    _check_encoding(state, node)
    holder = state.nodes.get(node.name)
    _put(state, replace(node, is_draining=False, is_retiring=bool(holder and holder.is_retiring)))
    if holder and holder.store_id != node.store_id:
        regions.lose_copies(state, node.name, stays=True)
    regions.restart(state, node.name)


def check_reads_the_cluster(state: ConfigState, node: Node, readable_version: int) -> None:
    """Refuses a node whose highest `readable_version` is below the cluster version."""
    if readable_version < state.cluster_version:
        raise IncompatibleError(
            f"The node {node.name} reads cluster version {readable_version}, and the cluster has "
            f"risen to {state.cluster_version}, which cannot be undone. Run the newer release."
        )


def raise_cluster_version(state: ConfigState, cluster_version: int, catalog_version: int) -> None:
    """Raises the cluster version, unless the catalog is no longer at `catalog_version`.

    That is the version at which the leader saw every node allow the rise. A node that does not
    allow it may have registered since.
    """
    if catalog_version == state.version and cluster_version > state.cluster_version:
        state.cluster_version = cluster_version
        state.version += 1


def drain(state: ConfigState, name: str) -> None:
    """Marks a datanode as about to stop, so that its regions get other primaries."""
    _put(state, replace(_datanode(state, name), is_draining=True))


def retire(state: ConfigState, name: str) -> None:
    """Marks a datanode as leaving for good, unless too few would be left to hold the replicas."""
    node = _datanode(state, name)
    others = len(lasting_datanodes(state) - {name})
    for database in state.databases.values():
        if database.regions and database.replicas > others:
            raise SemanticError(
                f"{names.quote(database.name)} keeps each row on {database.replicas} of the "
                f"datanodes, and without {name} there would be {others}. Add a datanode first."
            )
    _put(state, replace(node, is_retiring=True))


def check_removal(state: ConfigState, name: str, *, is_member: bool) -> None:
    """Refuses to remove a node that is unknown, or that holds the only copy of a region.

    `is_member` says that the node is in Raft, and so is known even if it never registered.
    """
    if name not in state.nodes and not is_member:
        raise _not_found(state, name)
    if only_copies := regions.held_only_by(state, name):
        raise SemanticError(
            f"The datanode {name} alone holds {len(only_copies)} regions, whose rows would be "
            f"lost. Start it and run RETIRE NODE {name}, or drop their databases; system.regions "
            "lists them."
        )


def remove(state: ConfigState, name: str, *, was_member: bool) -> None:
    """Forgets a node and its replicas.

    `was_member` says that it has just been taken out of Raft.
    """
    check_removal(state, name, is_member=was_member)
    regions.lose_copies(state, name, stays=False)
    if name in state.nodes:
        state.nodes = {other: node for other, node in state.nodes.items() if other != name}
        state.version += 1


def _put(state: ConfigState, node: Node) -> None:
    if state.nodes.get(node.name) != node:
        state.nodes = {**state.nodes, node.name: node}
        state.version += 1


def _datanode(state: ConfigState, name: str) -> Node:
    node = state.nodes.get(name)
    if node is None:
        raise _not_found(state, name)
    if not node.role.plays(Role.DATANODE):
        raise SemanticError(
            f"The node {name} is a {node.role.value}, and holds no regions. "
            f"Stop it, and run REMOVE NODE {name}."
        )
    return node


def _not_found(state: ConfigState, name: str) -> NotFoundError:
    remedy = names.suggest(name, state.nodes, "system.nodes lists them.")
    return NotFoundError(f"There is no node {names.quote(name)}. {remedy}")


def _check_name(state: ConfigState, node: Node, members: frozenset[str]) -> None:
    """Refuses a node whose name belongs to a node of another role.

    It also refuses a datanode that comes back with another data directory, if the old directory
    holds the only copy of a region.
    """
    holder = state.nodes.get(node.name)
    if holder is None:
        if node.name in members and not node.role.plays(Role.CONFIGNODE):
            raise _name_taken(node, Role.CONFIGNODE)
    elif holder.role is not node.role:
        raise _name_taken(node, holder.role)
    elif holder.store_id != node.store_id and (only := regions.held_only_by(state, node.name)):
        raise AlreadyExistsError(
            f"The datanode {node.name} alone holds {len(only)} regions, in another data directory. "
            "Start it on that directory, or give this node another name."
        )


def _name_taken(node: Node, holder: Role) -> AlreadyExistsError:
    return AlreadyExistsError(
        f"The name {node.name} belongs to a {holder.value} node. Give this {node.role.value} "
        f"another, or run REMOVE NODE {node.name} if that one is gone for good."
    )


def _check_encoding(state: ConfigState, node: Node) -> None:
    """Refuses a node that could not read the durations of a stored continuous query."""
    if not reads_schedules(node):
        return
    for query in state.queries.values():
        needed = query.definition.encoding_version
        if needed > node.max_duration_encoding:
            raise IncompatibleError(
                f"The node {node.name} reads duration encoding {node.max_duration_encoding}, and "
                f"the continuous query {names.quote(query.definition.id)} is stored in encoding "
                f"{needed}. Upgrade the node, or raise its --max-duration-encoding."
            )

"""Raft, nodes and regions, read when a config node is scraped."""

from collections.abc import Iterator

from prometheus_client import Metric

from kalends_common.monitoring.metrics import Labelled, gauge, gauges
from kalends_confignode.liveness import Liveness
from kalends_confignode.raft import Raft
from kalends_confignode.replica import Replica


def raft_state(raft: Raft) -> Iterator[Metric]:
    term, committed = raft.position
    leads, has_leader = raft.leader_term is not None, bool(raft.leader_address)
    yield gauge("kalends_raft_is_leader", "1 while this node leads.", leads)
    yield gauge("kalends_raft_has_leader", "1 while it knows of a leader.", leads or has_leader)
    yield gauge("kalends_raft_term", "It rises with each election.", term)
    yield gauge("kalends_raft_committed", "The last log position known to be committed.", committed)
    yield gauge("kalends_raft_members", "Config nodes in the group.", len(raft.members))


def cluster_state(name: str, replica: Replica, liveness: Liveness) -> Iterator[Metric]:
    """Leader only, since no other hears heartbeats."""
    with replica.reading() as state:
        nodes, databases = list(state.nodes.values()), list(state.databases.values())
    up = {name, *liveness.up(node.name for node in nodes)}
    are_up: Labelled = {(node.name, node.role.value): node.name in up for node in nodes}
    yield gauges("kalends_node_up", "1 while its heartbeats arrive.", ["name", "role"], are_up)
    counts: dict[tuple[str, ...], int] = {}
    for database in databases:
        copies = [len(region.in_sync & up) for region in database.regions]
        lost = sum(count < database.majority for count in copies)
        whole = sum(count >= max(database.replicas, database.majority) for count in copies)
        counts[database.name, "whole"] = whole
        counts[database.name, "degraded"] = len(copies) - whole - lost
        counts[database.name, "unwritable"] = lost
    meaning = "Regions with all, a majority, or fewer of their replicas up and in sync."
    yield gauges("kalends_regions", meaning, ["database", "state"], counts)

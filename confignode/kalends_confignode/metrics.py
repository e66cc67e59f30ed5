"""The metrics of a config node, which are read from its state each time that it is scraped."""

import time
from collections.abc import Iterator

from prometheus_client import Metric

from kalends_common.monitoring.metrics import Labelled, counters, gauge, gauges
from kalends_confignode.cluster.leader import ReplicatedState
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.raft import Raft
from kalends_confignode.scheduler.clock import SECOND_NS
from kalends_confignode.scheduler.driver import SchedulerDriver

_QUERY = ("database", "query")
_TABLE = ("database", "table")


def raft_state(raft: Raft) -> Iterator[Metric]:
    """Yields this node's part in Raft: its role, its term and how much is committed."""
    term, committed = raft.position
    leads, has_leader = raft.leader_term is not None, bool(raft.leader_address)
    yield gauge("kalends_raft_is_leader", "1 while this node leads.", leads)
    yield gauge("kalends_raft_has_leader", "1 while it knows of a leader.", leads or has_leader)
    yield gauge("kalends_raft_term", "It rises with each election.", term)
    yield gauge("kalends_raft_committed", "The last log position known to be committed.", committed)
    yield gauge("kalends_raft_members", "Config nodes in the group.", len(raft.members))


def cluster_state(name: str, replicated: ReplicatedState, liveness: Liveness) -> Iterator[Metric]:
    """Yields which nodes are up, and how many regions have all their replicas.

    Only the leader may call this, since no other member hears heartbeats.
    """
    with replicated.reading() as state:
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


def rollups(scheduler: SchedulerDriver) -> Iterator[Metric]:
    """Yields how far each continuous query and dynamic table lags, and whether it is failing."""
    now_ns = time.time_ns()
    queries = {
        (status.query.definition.database, status.query.definition.name): status
        for status in scheduler.query_statuses()
    }
    lags: Labelled = {
        key: max(0, now_ns - (status.due_ns or now_ns)) / SECOND_NS
        for key, status in queries.items()
    }
    yield gauges("kalends_cq_lag_seconds", "How long its next run has been due.", _QUERY, lags)
    failures: Labelled = {key: status.failures for key, status in queries.items()}
    yield counters("kalends_cq_failures", "Failed runs under this leader.", _QUERY, failures)
    dirty: Labelled = {key: status.standing.dirty_windows for key, status in queries.items()}
    yield gauges("kalends_cq_dirty_windows", "Windows that await repair.", _QUERY, dirty)
    unapplied: Labelled = {key: status.unapplied_late_rows for key, status in queries.items()}
    meaning = "Late rows that no repair could apply."
    yield gauges("kalends_cq_unapplied_late_rows", meaning, _QUERY, unapplied)

    tables = {(each.table.database, each.table.name): each for each in scheduler.table_statuses()}
    failing: Labelled = {key: bool(status.last_error) for key, status in tables.items()}
    meaning = "1 if its last repair or refresh failed."
    yield gauges("kalends_derived_table_failing", meaning, _TABLE, failing)
    lags = {key: each.lag_ns / SECOND_NS for key, each in tables.items() if each.table.dynamic}
    meaning = "How long a change to its sources has waited to show in it."
    yield gauges("kalends_dynamic_table_lag_seconds", meaning, _TABLE, lags)
    allowed: Labelled = {
        key: status.table.dynamic.freshness_ms / 1_000
        for key, status in tables.items()
        if status.table.dynamic
    }
    yield gauges("kalends_dynamic_table_freshness_seconds", "The lag it may have.", _TABLE, allowed)

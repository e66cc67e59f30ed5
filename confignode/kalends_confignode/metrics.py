"""The metrics of a config node, which are read from its state each time that it is scraped."""

import time
from collections.abc import Iterator

from prometheus_client import Metric

from kalends_common.monitoring.metrics import Labelled, counters, gauge, gauges
from kalends_confignode.cluster.leader import ReplicatedState
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.raft import Raft
from kalends_confignode.scheduler.driver import SchedulerDriver
from kalends_confignode.scheduler.task import SECOND_NS
from kalends_confignode.upkeep.driver import Upkeep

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


def rollups(
    replicated: ReplicatedState, scheduler: SchedulerDriver, upkeep: Upkeep
) -> Iterator[Metric]:
    """Yields how far each continuous query and dynamic table lags, and whether it is failing."""
    now_ns, dirty_by_target = time.time_ns(), upkeep.dirty_windows()
    lags: dict[tuple[str, ...], float] = {}
    failures: dict[tuple[str, ...], float] = {}
    dirty: dict[tuple[str, ...], float] = {}
    for each in scheduler.statuses():
        key = each.query.definition.database, each.query.definition.name
        lags[key] = max(0, now_ns - (each.due_ns or now_ns)) / SECOND_NS
        failures[key] = each.failures
        dirty[key] = dirty_by_target.get(each.query.target_id, 0)
    yield gauges("kalends_cq_lag_seconds", "How long its next run has been due.", _QUERY, lags)
    yield counters("kalends_cq_failures", "Failed runs under this leader.", _QUERY, failures)
    yield gauges("kalends_cq_dirty_windows", "Windows that await repair.", _QUERY, dirty)

    errors = upkeep.last_errors()
    with replicated.reading() as state:
        derived = [table for table in state.tables.derived() if table.source_ids]
    failing: Labelled = {(table.database, table.name): table.id in errors for table in derived}
    meaning = "1 if its last repair or refresh failed."
    yield gauges("kalends_derived_table_failing", meaning, _TABLE, failing)

    lags_ns = upkeep.lags_ns()
    dynamic = {(table.database, table.name): table for table in derived if table.id in lags_ns}
    lags = {key: lags_ns[table.id] / SECOND_NS for key, table in dynamic.items()}
    meaning = "How long a change to its sources has waited to show in it."
    yield gauges("kalends_dynamic_table_lag_seconds", meaning, _TABLE, lags)
    allowed: Labelled = {
        key: table.dynamic.freshness_ms / 1_000 for key, table in dynamic.items() if table.dynamic
    }
    yield gauges("kalends_dynamic_table_freshness_seconds", "The lag it may have.", _TABLE, allowed)

"""Continuous queries and dynamic tables, as the leader's scheduler and upkeep know them."""

import time
from collections.abc import Iterator

from prometheus_client import Metric

from kalends_common.monitoring.metrics import Labelled, counters, gauges
from kalends_confignode.replica import Replica
from kalends_confignode.scheduler.driver import Driver
from kalends_confignode.scheduler.task import SECOND_NS
from kalends_confignode.upkeep.driver import Upkeep

_QUERY = ("database", "query")
_TABLE = ("database", "table")


def rollups(replica: Replica, scheduler: Driver, upkeep: Upkeep) -> Iterator[Metric]:
    now_ns, dirty_by_target = time.time_ns(), upkeep.dirty_windows()
    lags: dict[tuple[str, ...], float] = {}
    failures, dirty = lags.copy(), lags.copy()
    for each in scheduler.standings():
        key = each.query.definition.database, each.query.definition.name
        lags[key] = max(0, now_ns - (each.due_ns or now_ns)) / SECOND_NS
        failures[key] = each.failures
        dirty[key] = dirty_by_target.get(each.query.target_id, 0)
    yield gauges("kalends_cq_lag_seconds", "How long its next run has been due.", _QUERY, lags)
    yield counters("kalends_cq_failures", "Failed runs under this leader.", _QUERY, failures)
    yield gauges("kalends_cq_dirty_windows", "Windows that await repair.", _QUERY, dirty)

    errors = upkeep.last_errors()
    with replica.reading() as state:
        derived = [table for table in state.tables.values() if table.source_ids]
    failing: Labelled = {(table.database, table.name): table.id in errors for table in derived}
    meaning = "1 if its last repair or refresh failed."
    yield gauges("kalends_derived_table_failing", meaning, _TABLE, failing)

    lags_ns = upkeep.lags_ns()
    dynamic = {(table.database, table.name): table for table in derived if table.id in lags_ns}
    lags = {key: lags_ns[table.id] / SECOND_NS for key, table in dynamic.items()}
    meaning = "How long a change to its sources has waited to show in it."
    yield gauges("kalends_dynamic_table_lag_seconds", meaning, _TABLE, lags)
    allowed: Labelled = {key: table.freshness_ms / 1_000 for key, table in dynamic.items()}
    yield gauges("kalends_dynamic_table_freshness_seconds", "The lag it may have.", _TABLE, allowed)

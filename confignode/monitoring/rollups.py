"""Continuous queries and dynamic tables, as the leader's scheduler and upkeep know them."""

import time
from collections.abc import Iterator

from prometheus_client import Metric

from common.monitoring.metrics import Labelled, counters, gauges
from confignode.replica import Replica
from confignode.scheduler.driver import Driver
from confignode.scheduler.task import SECOND_NS
from confignode.upkeep.driver import Upkeep

_QUERY = ("database", "query")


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
    yield gauges("kalends_derived_table_failing", meaning, ("database", "table"), failing)

"""How far the backups of this node's regions are behind it."""

from collections.abc import Iterable

from prometheus_client import Metric

from kalends_common.monitoring.metrics import Labelled, gauges
from kalends_datanode.replication.driver import Lag


def backup_lags(lags: Iterable[Lag]) -> Metric:
    records: Labelled = {(str(lag.region_id), lag.backup): lag.records for lag in lags}
    meaning = "Log records that a backup has yet to acknowledge."
    return gauges("kalends_replication_lag_records", meaning, ("region", "backup"), records)

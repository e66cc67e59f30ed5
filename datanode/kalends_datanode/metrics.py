"""What a datanode reports of its scans, its followers, and what it holds in memory and on disk.

A scan is counted, logged and traced from the statistics that it sends its frontend anyway. Flushes,
merges and filter updates are counted where they happen.
"""

import shutil
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path

from prometheus_client import Histogram, Metric

from kalends_common.limits import Limits
from kalends_common.monitoring import metrics
from kalends_common.monitoring.metrics import Labelled, gauge, gauges
from kalends_common.monitoring.timing import StepTimer
from kalends_common.plan.scans import ScanRequest, ScanResponse, ScanStats
from kalends_datanode.replication.driver import FollowerLag
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.storage.store import Store

_LEVELS = ("shards", "series", "files", "chunks", "segments", "rows")

_DURATIONS = Histogram(
    "kalends_scan_duration_seconds",
    "From a scan's arrival until its last batch was taken.",
    buckets=metrics.SECONDS,
    registry=metrics.REGISTRY,
)
_lock = threading.Lock()
_totals = dict.fromkeys([*vars(ScanStats()), "rows_saved"], 0)
"""The sum of each field of `ScanStats` over all scans so far.

They share `_lock`, which costs a scan less than updating a Prometheus counter for each would.
"""


def note_scan(
    step: StepTimer, request: ScanRequest, last: ScanResponse | None, error: BaseException | None
) -> None:
    """Counts, logs and traces a scan, which has ended with the message `last` or with `error`."""
    _DURATIONS.observe(step.elapsed_s)
    counts: dict[str, int] = {}
    if last is not None:
        counts.update(vars(last.stats))
        if last.filters:
            counts["rows_saved"] = sum(each.rows_saved for each in last.filters.values())
    with _lock:
        for name, count in counts.items():
            _totals[name] += count
    if step.is_reported(error):
        details: dict[str, str | int]
        details = {"table_id": request.table.id, "regions": ",".join(map(str, request.region_ids))}
        step.report("scan", details | {name: n for name, n in counts.items() if n}, error)


def scan_totals() -> Iterator[Metric]:
    """Yields the counters of what all scans so far have considered and read."""
    with _lock:
        counts = _totals.copy()
    for name, field, meaning in (
        ("considered", "total", "What the scanned tables held, at each level of pruning."),
        ("read", "read", "What pruning left for scans to read, at each level."),
    ):
        values: metrics.Labelled = {(level,): counts[f"{level}_{field}"] for level in _LEVELS}
        yield metrics.counters(f"kalends_scan_{name}", meaning, ["level"], values)
    for name, field, meaning in (
        ("scan_decoded_bytes", "bytes_decoded", "Bytes that scans decoded."),
        ("scan_summarised_segments", "segments_summarised", "Answered from pre-aggregates."),
        ("filter_saved_rows", "rows_saved", "Rows that dynamic filters ruled out."),
    ):
        yield metrics.counters(f"kalends_{name}", meaning, [], {(): counts[field]})


def follower_lags(lags: Iterable[FollowerLag]) -> Metric:
    """Returns the gauge of how far each follower is behind this node's log."""
    records: Labelled = {(str(lag.region_id), lag.follower): lag.records for lag in lags}
    meaning = "Log records that a follower has yet to acknowledge."
    return gauges("kalends_replication_lag_records", meaning, ("region", "backup"), records)


def storage_gauges(
    store: Store, cache: ScanCache, data_dir: Path, limits: Limits
) -> Iterator[Metric]:
    """Yields gauges of the node's files, unflushed rows, cache and disk, as they are now."""
    regions = [each.region for each in store.regions()]
    tables = [contents for region in regions for contents in region.contents().values()]
    sizes = [file.entry.size_bytes for contents in tables for file in contents.files.all]
    unflushed = sum(region.active_bytes + region.frozen_bytes for region in regions)
    yield gauge("kalends_files", "Shard files.", len(sizes))
    yield gauge("kalends_file_bytes", "The size of all shard files.", sum(sizes))
    yield gauge("kalends_unflushed_bytes", "Memory held by rows not yet in files.", unflushed)
    meaning = "Past this, writers are slowed and then refused."
    yield gauge("kalends_unflushed_limit_bytes", meaning, limits.memory_bytes // 4)
    yield gauge("kalends_cache_bytes", "Memory held by decoded columns.", cache.used_bytes)
    disk = shutil.disk_usage(data_dir)
    yield gauge("kalends_disk_free_bytes", "Room on the data directory's disk.", disk.free)
    yield gauge("kalends_disk_size_bytes", "The size of that disk.", disk.total)

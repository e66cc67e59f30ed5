"""What a datanode reports of its scans, its followers, and what it holds in memory and on disk.

A scan is counted, logged and traced from the statistics that it sends its frontend anyway. Flushes,
merges and filter updates are counted where they happen.
"""

import functools
import shutil
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeAlias, TypeVar

import grpc
from prometheus_client import Histogram, Metric

from kalends.v1.datanode_pb2 import ScanRequest, ScanResponse
from kalends_common.limits import Limits
from kalends_common.monitoring import metrics, traces
from kalends_common.monitoring.metrics import Labelled, gauge, gauges
from kalends_common.monitoring.timing import StepTimer
from kalends_datanode.replication.driver import FollowerLag
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.storage.store import Store

_Service = TypeVar("_Service")
_Scan: TypeAlias = Callable[[_Service, ScanRequest, grpc.ServicerContext], Iterator[ScanResponse]]

_LEVELS = ("shards", "series", "files", "chunks", "segments", "rows")

_DURATIONS = Histogram(
    "kalends_scan_duration_seconds",
    "From a scan's arrival until its last batch was taken.",
    buckets=metrics.SECONDS,
    registry=metrics.REGISTRY,
)
_lock = threading.Lock()
_totals: Counter[str] = Counter()
"""The sum of each field of `ScanStats` over all scans so far.

They share `_lock`, which costs a scan less than updating a Prometheus counter for each would.
"""


def observed_scan(scan: _Scan[_Service]) -> _Scan[_Service]:
    """Wraps the `Scan` method so that each call is timed, counted, logged and traced."""

    @functools.wraps(scan)
    def watching(
        service: _Service, request: ScanRequest, context: grpc.ServicerContext
    ) -> Iterator[ScanResponse]:
        step, has_ended = StepTimer(traces.query_id_of(request.query_id)), False
        try:
            for response in scan(service, request, context):
                # Before it is sent, so that whoever has the answer finds the scan counted.
                if has_ended := response.HasField("stats"):
                    _end(step, request, _counts(response), None)
                yield response
        except BaseException as error:
            if not has_ended:
                _end(step, request, {}, error if context.is_active() else GeneratorExit())
            raise

    return watching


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


def _counts(last: ScanResponse) -> dict[str, int]:
    counts = {field.name: count for field, count in last.stats.ListFields()}
    if last.filters:
        counts["rows_saved"] = sum(each.rows_saved for each in last.filters.values())
    return counts


def _end(
    step: StepTimer, request: ScanRequest, counts: dict[str, int], error: BaseException | None
) -> None:
    _DURATIONS.observe(step.elapsed_s)
    with _lock:
        _totals.update(counts)
    if step.is_reported(error):
        regions = ",".join(map(str, request.region_ids))
        step.report("scan", {"table_id": request.table.id, "regions": regions, **counts}, error)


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

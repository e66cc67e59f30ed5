"""Counts flushes and merges."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Histogram

from kalends_common.monitoring.metrics import REGISTRY, SECONDS

_DURATIONS = Histogram(
    "kalends_upkeep_duration_seconds",
    "Flushes and merges that succeeded, and how long they took.",
    ["work"],
    buckets=SECONDS,
    registry=REGISTRY,
)
_FAILURES = Counter(
    "kalends_upkeep_failures", "Flushes and merges that failed.", ["work"], registry=REGISTRY
)
MERGED_BYTES = Counter(
    "kalends_merged_bytes", "The size of the files that merges replaced.", registry=REGISTRY
)
_BY_WORK = {work: (_DURATIONS.labels(work), _FAILURES.labels(work)) for work in ("flush", "merge")}


@contextmanager
def counted(work: str) -> Iterator[None]:
    (durations, failures), started_s = _BY_WORK[work], time.perf_counter()
    with failures.count_exceptions():
        yield
    durations.observe(time.perf_counter() - started_s)

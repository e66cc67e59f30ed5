"""How busy a frontend is."""

from collections.abc import Iterator

from prometheus_client import Counter, Metric

from kalends_common.monitoring.metrics import REGISTRY, gauge
from kalends_frontend.execution.running import Running

BUSY_REFUSALS = Counter(
    "kalends_busy_refusals", "Requests refused for want of room.", registry=REGISTRY
)
CUT_OFFS = Counter(
    "kalends_cut_off_clients", "Requests ended because their client stalled.", registry=REGISTRY
)


def load(running: Running) -> Iterator[Metric]:
    yield gauge("kalends_running_queries", "Statements under way.", len(running.list().queries))

"""The process's metrics. An event is counted as it happens; a state is read only when scraped."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeAlias

from prometheus_client import (
    CollectorRegistry,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from kalends_common.catalog.catalog import Node
from kalends_common.logs import log

MEDIA_TYPE = "text/plain; version=0.0.4; charset=utf-8"
SECONDS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 30, 120, 300)
"""The bounds of the buckets of every histogram of durations."""

MetricSource: TypeAlias = Callable[[], Iterable[Metric]]
Labelled: TypeAlias = Mapping[tuple[str, ...], float]
"""A metric's value for each combination of its labels' values."""

REGISTRY = CollectorRegistry()
ProcessCollector(registry=REGISTRY)
disable_created_metrics()  # type: ignore[no-untyped-call]


def watch(source: MetricSource) -> None:
    """Has `source` called for its metrics at each scrape. It must wait for no other node."""
    REGISTRY.register(_SourceCollector(source))


def exposition() -> bytes:
    """Returns all the process's metrics, in Prometheus's text format."""
    return generate_latest(REGISTRY)


def gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(name, meaning, value)


def gauges(name: str, meaning: str, labels: Sequence[str], values: Labelled) -> Metric:
    return _filled(GaugeMetricFamily(name, meaning, labels=labels), values)


def counters(name: str, meaning: str, labels: Sequence[str], values: Labelled) -> Metric:
    return _filled(CounterMetricFamily(name, meaning, labels=labels), values)


def identity(node: Node) -> list[Metric]:
    """Returns the metric whose labels give this node's name, role and versions."""
    labels = ["name", "role", "version", "tzdata_version"]
    values = (node.name, node.role.value, node.version, node.tzdata_version)
    return [gauges("kalends_node_info", "Which node this is.", labels, {values: 1})]


def _filled(family: GaugeMetricFamily | CounterMetricFamily, values: Labelled) -> Metric:
    for labels, value in values.items():
        family.add_metric(labels, value)
    return family


class _SourceCollector(Collector):
    def __init__(self, source: MetricSource) -> None:
        self._source = source

    def collect(self) -> Iterable[Metric]:
        try:
            yield from self._source()
        except Exception:  # A sick node is when the other metrics are wanted most.
            log.exception("some metrics could not be read")

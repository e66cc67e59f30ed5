"""What the project promises of `kalends serve` beside its peers.

A target limits a ratio that is taken within one run. The median of five runs' ratios decides it.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.figures import Comparison, Figures, Repeats, beside
from benchmarks.workloads.cpu import CLIENTS, CROWD_QUERY, LARGE_SCAN, SMALL_QUERY

REPEATS = 5
"""A verdict needs this many runs."""

Cost = Callable[[Figures], float | None]
"""A cost reads one figure of an engine, such as a time or a size, of which less is better."""


class PeerTarget(NamedTuple):
    """A limit on the ratio between one of Kalends' figures and a peer's."""

    what: str
    peers: Sequence[str]
    """Kalends is compared with the best of these engines."""
    cost: Cost
    limit: float
    is_ceiling: bool = False
    """If True, Kalends' cost over the peer's must be at most the limit, not its gain at least."""
    peers_cost: Cost | None = None
    workloads: Sequence[str] = ()
    """The target holds for these workloads or, if there are none, for any that has the figure."""
    engine: str = "Kalends"
    """This is the engine that stands for Kalends."""

    @property
    def text(self) -> str:
        return f"{self.what}: at {'most' if self.is_ceiling else 'least'} {self.limit:g}"

    def ratios(self, repeats: Repeats) -> list[float]:
        """Returns the ratio of each run in which Kalends and all the peers have the figure."""
        return [ratio for ratio in map(self._ratio, repeats) if ratio is not None]

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.limit if self.is_ceiling else ratio >= self.limit

    def _ratio(self, comparison: Comparison) -> float | None:
        if not {self.engine, *self.peers} <= comparison.keys():
            return None
        if self.workloads and comparison[self.engine].workload not in self.workloads:
            return None
        ours = self.cost(comparison[self.engine])
        theirs = [(self.peers_cost or self.cost)(comparison[peer]) for peer in self.peers]
        if ours is None or None in theirs:
            return None
        best = min(filter(None, theirs))
        return ours / best if self.is_ceiling else best / ours


def time_of(query: str) -> Cost:
    """Returns the cost that is a query's warm time."""
    return lambda figures: figures.median_s(query)


def first_time_of(query: str) -> Cost:
    """Returns the cost that is a query's time when each asking of it is new."""
    return lambda figures: timing.first_s if (timing := figures.timings.get(query)) else None


def cold_time_of(query: str) -> Cost:
    """Returns the cost that is a query's time after a restart."""
    return lambda figures: timing.cold_s if (timing := figures.timings.get(query)) else None


def crowd_time(figures: Figures) -> float | None:
    """Returns the time from one answer to the next, while several clients ask at once."""
    timing = figures.timings.get(CROWD_QUERY)
    return 1 / timing.runs_per_s if timing and timing.runs_per_s else None


def ingest_time(figures: Figures) -> float:
    return 1 / figures.load.rows_per_s


def loading_memory(figures: Figures) -> float | None:
    return figures.load.peak_memory_bytes


def size(figures: Figures) -> float:
    return figures.load.bytes_per_value


def _faster(what: str, cost: Cost, limit: float, *peers: str) -> PeerTarget:
    rival = peers[0] if len(peers) == 1 else f"the faster of {' and '.join(peers)}"
    return PeerTarget(f"{what}, speed over {rival}", peers, cost, limit)


def _ingest(what: str, limit: float, *workloads: str) -> PeerTarget:
    return _faster(what, ingest_time, limit, "VictoriaMetrics")._replace(workloads=workloads)


def _warm(query: str, limit: float, *peers: str) -> PeerTarget:
    return _faster(query, time_of(query), limit, *peers)


def _cold(query: str, limit: float, *peers: str) -> PeerTarget:
    return _faster(f"{query} after a restart", cold_time_of(query), limit, *peers)


def _at_most(what: str, cost: Cost, limit: float, peer: str) -> PeerTarget:
    return PeerTarget(what, [peer], cost, limit, is_ceiling=True)


PEER_TARGETS = (
    _faster("ingest", ingest_time, 4, "InfluxDB"),
    _ingest("ingest of TSBS lines", 5, "cpu-only", "cpu-large"),
    _ingest("ingest of short lines", 2, "metering"),
    _ingest("ingest of changing meters", 1.5, "head-end"),
    _faster("Arrow ingest", ingest_time, 0.5, "ClickHouse")._replace(engine="Arrow"),
    _faster(f"{SMALL_QUERY} first asked", first_time_of(SMALL_QUERY), 0.33, "VictoriaMetrics"),
    _faster(f"the same from {CLIENTS} clients", crowd_time, 0.2, "VictoriaMetrics"),
    _at_most(f"{SMALL_QUERY}, time over InfluxDB", time_of(SMALL_QUERY), 3, "InfluxDB"),
    _at_most(
        "the same during a scan, time over idle InfluxDB",
        time_of(beside(SMALL_QUERY, LARGE_SCAN)),
        6,
        "InfluxDB",
    )._replace(peers_cost=time_of(SMALL_QUERY)),
    _warm("double-groupby-1", 10, "InfluxDB"),
    _warm("double-groupby-all", 10, "InfluxDB"),
    _warm("double-groupby-1", 4, "VictoriaMetrics"),
    _cold("double-groupby-1", 1.5, "VictoriaMetrics"),
    _warm("double-groupby-all", 1.2, "VictoriaMetrics"),
    _warm("high-cpu-all", 1, "ClickHouse", "DuckDB"),
    _warm("lastpoint", 5, "InfluxDB"),
    _warm("monthly-sums", 2, "ClickHouse", "DuckDB"),
    _warm("local-day-sums", 2, "ClickHouse", "DuckDB"),
    _cold("local-day-sums", 1, "ClickHouse", "DuckDB"),
    _at_most("peak memory of loading, over VictoriaMetrics", loading_memory, 2, "VictoriaMetrics"),
    _at_most("bytes a value, over VictoriaMetrics", size, 1, "VictoriaMetrics"),
)

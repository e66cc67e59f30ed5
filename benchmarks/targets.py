"""What the project promises of `kalends serve` beside its peers. Each is a ratio within one run."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from benchmarks.figures import Comparison, Figures, beside
from benchmarks.workloads.cpu import LARGE_SCAN, SMALL_QUERY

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

    @property
    def text(self) -> str:
        return f"{self.what}: at {'most' if self.is_ceiling else 'least'} {self.limit:g}"

    def ratio(self, comparison: Comparison) -> float | None:
        """Returns the measured ratio, or None unless Kalends and all the peers have the figure."""
        if not {"Kalends", *self.peers} <= comparison.keys():
            return None
        ours = self.cost(comparison["Kalends"])
        theirs = [(self.peers_cost or self.cost)(comparison[peer]) for peer in self.peers]
        if ours is None or None in theirs:
            return None
        best = min(filter(None, theirs))
        return ours / best if self.is_ceiling else best / ours

    def is_met(self, ratio: float) -> bool:
        return ratio <= self.limit if self.is_ceiling else ratio >= self.limit


def time_of(query: str) -> Cost:
    return lambda figures: figures.median_s(query)


def ingest_time(figures: Figures) -> float:
    return 1 / figures.load.rows_per_s


def size(figures: Figures) -> float:
    return figures.load.bytes_per_value


def _faster(query: str, limit: float, *peers: str) -> PeerTarget:
    rival = peers[0] if len(peers) == 1 else f"the faster of {' and '.join(peers)}"
    return PeerTarget(f"{query}, speed over {rival}", peers, time_of(query), limit)


PEER_TARGETS = (
    PeerTarget("ingest, speed over InfluxDB", ["InfluxDB"], ingest_time, 4),
    PeerTarget("ingest, speed over VictoriaMetrics", ["VictoriaMetrics"], ingest_time, 2),
    _faster("double-groupby-1", 10, "InfluxDB"),
    _faster("double-groupby-all", 10, "InfluxDB"),
    _faster("double-groupby-1", 1.2, "VictoriaMetrics"),
    _faster("double-groupby-all", 1.2, "VictoriaMetrics"),
    _faster("lastpoint", 5, "InfluxDB"),
    PeerTarget(
        f"{SMALL_QUERY}, time over InfluxDB",
        ["InfluxDB"],
        time_of(SMALL_QUERY),
        3,
        is_ceiling=True,
    ),
    PeerTarget(
        "the same during a scan, time over idle InfluxDB",
        ["InfluxDB"],
        time_of(beside(SMALL_QUERY, LARGE_SCAN)),
        6,
        is_ceiling=True,
        peers_cost=time_of(SMALL_QUERY),
    ),
    _faster("monthly-sums", 2, "ClickHouse", "DuckDB"),
    _faster("local-day-sums", 2, "ClickHouse", "DuckDB"),
    PeerTarget(
        "bytes a value, over VictoriaMetrics", ["VictoriaMetrics"], size, 1, is_ceiling=True
    ),
)

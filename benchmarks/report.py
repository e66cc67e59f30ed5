"""Figures as Markdown tables that also read well in a terminal."""

import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from benchmarks import targets
from benchmarks.figures import (
    ARROW_PEERS,
    LINE_PEERS,
    PEERS,
    Comparison,
    Figures,
    Repeats,
    Timing,
    beside,
    paused,
    pooled,
)
from benchmarks.targets import PeerTarget
from benchmarks.trials import Findings
from benchmarks.workloads.cpu import CLIENTS, CROWD_QUERY, LARGE_SCAN, SMALL_QUERY
from kalends_common.limits import MIB

_SMALL_BESIDE, _SCAN_BESIDE = beside(SMALL_QUERY, LARGE_SCAN), beside(LARGE_SCAN, SMALL_QUERY)
_PAUSED = paused(_SMALL_BESIDE)
_CANNOT = "\N{EM DASH}"
_NEAREST = " \N{DAGGER}"
_TIMES = "\N{MULTIPLICATION SIGN}"
_INGEST, _ARROW_INGEST, _SIZE = "ingest", "Arrow ingest", "bytes on disk"
_FIRST_ASKED = "small query, first asked"


class _Measure(NamedTuple):
    """A figure in which an engine that stands for Kalends is set beside some peers."""

    cost: targets.Cost
    peers: Sequence[str] = PEERS
    engine: str = "Kalends"


def _as_speed(row_s: float) -> str:
    return f"{round(1 / row_s, -3):,.0f} rows/s"


def _as_time(seconds: float) -> str:
    return f"{ms(seconds)} ms"


# Each has its words, its workload, its measure, and how Kalends' own cost is spelled.
_HEADLINES: Sequence[tuple[str, str, str, Callable[[float], str]]] = (
    ("Line protocol, TSBS `cpu-only`", "cpu-only", _INGEST, _as_speed),
    ("Line protocol, one reading to a line", "metering", _INGEST, _as_speed),
    ("Line protocol, other meters in each request", "head-end", _INGEST, _as_speed),
    ("Arrow ingest of meter readings", "metering", _ARROW_INGEST, _as_speed),
    ("One host's hour, each query new", "cpu-only", _FIRST_ASKED, _as_time),
    ("TSBS `double-groupby-1`", "cpu-only", "double-groupby-1", _as_time),
    ("TSBS `double-groupby-all`", "cpu-only", "double-groupby-all", _as_time),
    ("A year of meters, summed by local month", "metering", "monthly-sums", _as_time),
    ("A year of meters, summed by local day", "metering", "local-day-sums", _as_time),
    ("Size on disk, TSBS `cpu-only`", "cpu-only", _SIZE, "{:.2f} bytes a value".format),
)


def verdicts(workloads: Mapping[str, Repeats]) -> str:
    """Returns a table of each target's median ratio, with its range and its verdict."""
    rows = [["Target", *workloads]]
    for target in targets.PEER_TARGETS:
        cells = [_judged(target, target.ratios(repeats)) for repeats in workloads.values()]
        if any(cells):
            rows.append([target.text, *cells])
    return _table(rows) if rows[1:] else "No target has figures from both Kalends and its peer."


def setting(workloads: Mapping[str, Repeats]) -> str:
    every = [f for repeats in workloads.values() for run in repeats for f in run.values()]
    machines = dict.fromkeys(figures.machine for figures in every)
    engines = dict.fromkeys(
        f"{f.engine} {f.version}" for f in every if f.engine in ("Kalends", *PEERS)
    )
    return f"{'; '.join(machines)}.\n{', '.join(engines)}."


def matrices(repeats: Repeats) -> str:
    comparison = pooled(repeats)
    first = next(iter(comparison.values()))
    parts = [f"### {first.workload}", f"{first.description}; {_count_of_runs(len(repeats))}."]
    queried = {name: each for name, each in comparison.items() if each.timings or each.faults}
    for heading, engines, rows in (
        ("Loading", comparison, _loading(comparison)),
        ("Warm, ms", queried, _by_query(queried, _warm)),
        ("First asked, ms", queried, _by_query(queried, _untouched)),
        (f"From {CLIENTS} clients", queried, _crowd(queried)),
        ("Cold, ms / peak MiB", queried, _by_query(queried, _cold)),
        (f"During {LARGE_SCAN}", queried, _contention(queried)),
    ):
        if filled := [row for row in rows if set(row[1:]) - {"", _CANNOT}]:
            parts.append(_table([[heading, *engines], *filled]))
    return "\n\n".join(parts)


def peers_wins(workloads: Mapping[str, Repeats]) -> str:
    """Returns a table of each measure in which a peer beats `kalends serve`, and by how much."""
    cells: dict[str, list[str]] = {}
    for column, repeats in enumerate(workloads.values()):
        for measure, ratios in advantages(repeats).items():
            ahead = sorted((ratio, peer) for peer, ratio in ratios.items() if ratio < 1)
            text = ", ".join(f"{peer} {_digits(1 / ratio)}" for ratio, peer in ahead)
            cells.setdefault(measure, [""] * len(workloads))[column] = text
    rows = [[measure, *texts] for measure, texts in cells.items() if any(texts)]
    if not rows:
        return "No peer that was measured wins."
    return _table([["Times better than Kalends", *workloads], *rows])


def headlines(workloads: Mapping[str, Repeats]) -> str:
    """Returns the README's table: a few of Kalends' figures, and its advantage over each peer."""
    rows, counts = [["Work", "Kalends", *PEERS]], set()
    for work, workload, name, spell in _HEADLINES:
        repeats = workloads.get(workload, ())
        if ratios := advantages(repeats).get(name):
            measure = _measures(repeats)[name]
            costs = (measure.cost(run[measure.engine]) for run in repeats if measure.engine in run)
            cells = (f"{_digits(ratios[peer])}{_TIMES}" if peer in ratios else "" for peer in PEERS)
            rows.append([work, spell(statistics.median(filter(None, costs))), *cells])
            counts.add(len(repeats))
    if not counts:
        return "No headline has figures from both Kalends and a peer."
    return (
        f"{_table(rows)}\n\nUnder each peer is how many times better Kalends is: below 1, the peer "
        f"wins. Each figure is the median of {_count_of_runs(*sorted(counts))}."
    )


def advantages(repeats: Repeats) -> dict[str, dict[str, float]]:
    """Returns how many times better `kalends serve` is, by measure and then by peer.

    Each is the median of the runs' own ratios, as a target's is.
    """
    found: dict[str, dict[str, float]] = {}
    for name, (cost, peers, engine) in _measures(repeats).items():
        for peer in peers:
            if ratios := PeerTarget(name, [peer], cost, 1, engine=engine).ratios(repeats):
                found.setdefault(name, {})[peer] = statistics.median(ratios)
    return found


def findings(name: str, found: Findings) -> str:
    judged = [[each.promise, each.measured, _verdict(each.is_met)] for each in found.targets]
    tables = (found.figures, [[f"Target on {name}", "Measured", "Verdict"], *judged])
    return "\n\n".join([f"{name}: {found.description}.", *(_table(t) for t in tables if t[1:])])


def spread(times_s: Sequence[float]) -> str:
    return f"{ms(statistics.median(times_s))} ({ms(min(times_s))} to {ms(max(times_s))})"


def ms(seconds: float) -> str:
    return f"{seconds * 1_000:,.{2 if seconds < 0.001 else 1 if seconds < 0.1 else 0}f}"


def mib(size_bytes: float | None) -> str:
    return "" if size_bytes is None else f"{size_bytes / MIB:,.0f}"


def _measures(repeats: Repeats) -> dict[str, _Measure]:
    queries = [query for comparison in repeats for query in _queries(comparison)]
    return {
        _INGEST: _Measure(targets.ingest_time, LINE_PEERS),
        _ARROW_INGEST: _Measure(targets.ingest_time, ARROW_PEERS, "Arrow"),
        _SIZE: _Measure(targets.size),
        **{query: _Measure(targets.time_of(query)) for query in queries},
        _FIRST_ASKED: _Measure(targets.first_time_of(SMALL_QUERY)),
        f"small query, {CLIENTS} clients": _Measure(targets.crowd_time),
        "small query during a scan": _Measure(targets.time_of(_SMALL_BESIDE)),
    }


def _judged(target: PeerTarget, ratios: Sequence[float]) -> str:
    if not ratios:
        return ""
    median = statistics.median(ratios)
    extremes = f" ({min(ratios):.2f}\N{EN DASH}{max(ratios):.2f})" if len(ratios) > 1 else ""
    proviso = f" in {_count_of_runs(len(ratios))}" if len(ratios) < targets.REPEATS else ""
    return f"{median:.2f}{extremes} {_verdict(target.is_met(median))}{proviso}"


def _count_of_runs(*counts: int) -> str:
    return "1 run" if counts == (1,) else f"{' or '.join(map(str, counts))} runs"


def _loading(comparison: Comparison) -> list[list[str]]:
    loads = [figures.load for figures in comparison.values()]
    return [
        ["rows/s", *(f"{load.rows_per_s:,.0f}" for load in loads)],
        ["  slowest and fastest tenth", *(_thousands(load.part_rows_per_s) for load in loads)],
        ["server CPU, s", *(f"{load.cpu_s:,.1f}" for load in loads)],
        ["peak memory, MiB", *(mib(load.peak_memory_bytes) for load in loads)],
        ["on disk, MiB", *(f"{load.stored_bytes / MIB:,.1f}" for load in loads)],
        ["bytes a value", *(f"{load.bytes_per_value:.3f}" for load in loads)],
    ]


def _thousands(speeds: Sequence[float]) -> str:
    return f"{min(speeds) / 1e3:,.0f}k\N{EN DASH}{max(speeds) / 1e3:,.0f}k" if speeds else ""


def _queries(comparison: Comparison) -> list[str]:
    names = (name for each in comparison.values() for name in (*each.timings, *each.faults))
    together = (CROWD_QUERY, _SMALL_BESIDE, _PAUSED, _SCAN_BESIDE)
    return [name for name in dict.fromkeys(names) if name not in together]


def _by_query(comparison: Comparison, spell: Callable[[Timing], str]) -> Iterator[list[str]]:
    def cell(figures: Figures, query: str) -> str:
        if query not in figures.timings:
            return "failed" if query in figures.faults else ""
        timing = figures.timings[query]
        return spell(timing) if timing else _CANNOT

    for query in _queries(comparison):
        yield [query, *(cell(figures, query) for figures in comparison.values())]


def _warm(timing: Timing) -> str:
    return spread(timing.warm_s).replace(" to ", "\N{EN DASH}") + _NEAREST * timing.is_nearest


def _untouched(timing: Timing) -> str:
    return ms(timing.first_s) if timing.first_s else ""


def _cold(timing: Timing) -> str:
    return f"{ms(timing.cold_s)} / {mib(timing.peak_memory_bytes)}" if timing.cold_s else ""


def _crowd(comparison: Comparison) -> Iterator[Sequence[str]]:
    def column(figures: Figures) -> list[str]:
        timing = figures.timings.get(CROWD_QUERY)
        if timing is None:
            return ["failed" if CROWD_QUERY in figures.faults else "", ""]
        percentiles = np.percentile(timing.warm_s, [50, 99])
        return [f"{timing.runs_per_s:,.0f}", " / ".join(map(ms, percentiles))]

    labels = [f"{SMALL_QUERY}, a second", "  median / p99, ms"]
    return zip(labels, *map(column, comparison.values()), strict=True)


def _contention(comparison: Comparison) -> Iterator[Sequence[str]]:
    def column(figures: Figures) -> list[str]:
        names = (SMALL_QUERY, _SMALL_BESIDE, _PAUSED, LARGE_SCAN, _SCAN_BESIDE)
        timings = [timing for name in names if (timing := figures.timings.get(name))]
        if len(timings) < len(names):
            return [""] * len(labels)
        idle, small, after_pauses, alone, scan = timings
        return [
            ms(small.median_s),
            " / ".join(map(ms, np.percentile(small.warm_s, [95, 99]))),
            _digits(small.median_s / idle.median_s),
            ms(after_pauses.median_s),
            _digits(scan.median_s / alone.median_s),
        ]

    labels = [
        f"{SMALL_QUERY}, ms",
        "  p95 / p99",
        "  times its idle time",
        "  after pauses, ms",
        "the scan, times its own",
    ]
    return zip(labels, *map(column, comparison.values()), strict=True)


def _digits(ratio: float) -> str:
    return f"{ratio:,.{2 if ratio < 2 else 1 if ratio < 10 else 0}f}"


def _verdict(is_met: bool) -> str:
    return "met" if is_met else "MISSED"


def _table(rows: Sequence[Sequence[str]]) -> str:
    first, *widths = (max(2, *map(len, column)) for column in zip(*rows, strict=True))
    lines = [[label.ljust(first), *map(str.rjust, cells, widths)] for label, *cells in rows]
    lines.insert(1, ["-" * first, *(":".rjust(width, "-") for width in widths)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)

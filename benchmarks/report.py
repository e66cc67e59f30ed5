"""Figures as Markdown tables that also read well in a terminal."""

import statistics
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from benchmarks import targets
from benchmarks.figures import PEERS, Comparison, Figures, Timing, beside, paused
from benchmarks.trials import Findings
from benchmarks.workloads.cpu import LARGE_SCAN, SMALL_QUERY
from kalends_common.limits import MIB

_SMALL_BESIDE, _SCAN_BESIDE = beside(SMALL_QUERY, LARGE_SCAN), beside(LARGE_SCAN, SMALL_QUERY)
_PAUSED = paused(_SMALL_BESIDE)
_CANNOT = "\N{EM DASH}"
_NEAREST = " \N{DAGGER}"


def verdicts(comparisons: Sequence[Comparison]) -> str:
    rows = [["Target", *(any_of(each).workload for each in comparisons)]]
    for promise in targets.PEER_TARGETS:
        ratios = list(map(promise.ratio, comparisons))
        if any(ratios):
            cells = (f"{r:.2f} {_verdict(promise.is_met(r))}" if r else "" for r in ratios)
            rows.append([promise.text, *cells])
    return _table(rows) if rows[1:] else "No target has figures from both Kalends and its peer."


def setting(comparisons: Sequence[Comparison]) -> str:
    every = [figures for each in comparisons for figures in each.values()]
    machines = dict.fromkeys(figures.machine for figures in every)
    engines = dict.fromkeys(f"{f.engine} {f.version}" for f in every if f.engine != "Cluster")
    return f"{'; '.join(machines)}.\n{', '.join(engines)}."


def matrices(comparison: Comparison) -> str:
    first = any_of(comparison)
    parts = [f"### {first.workload}", f"{first.description}."]
    for heading, rows in (
        ("Loading", _loading(comparison)),
        ("Warm, ms", _by_query(comparison, _warm)),
        ("First asked, ms", _by_query(comparison, _untouched)),
        ("Cold, ms / peak MiB", _by_query(comparison, _cold)),
        (f"During {LARGE_SCAN}", _contention(comparison)),
    ):
        if filled := [row for row in rows if set(row[1:]) - {"", _CANNOT}]:
            parts.append(_table([[heading, *comparison], *filled]))
    return "\n\n".join(parts)


def peers_wins(comparisons: Sequence[Comparison]) -> str:
    """Returns a table of each measure in which a peer beats `kalends serve`, and by how much."""
    compared = [each for each in comparisons if "Kalends" in each]
    cells: dict[str, list[str]] = {}
    for column, comparison in enumerate(compared):
        for measure, ratios in advantages(comparison).items():
            ahead = sorted((ratio, peer) for peer, ratio in ratios.items() if ratio < 1)
            text = ", ".join(f"{peer} {_digits(1 / ratio)}" for ratio, peer in ahead)
            cells.setdefault(measure, [""] * len(compared))[column] = text
    rows = [[measure, *texts] for measure, texts in cells.items() if any(texts)]
    if not rows:
        return "No peer that was measured wins."
    return _table([["Times better than Kalends", *(any_of(c).workload for c in compared)], *rows])


def advantages(comparison: Comparison) -> dict[str, dict[str, float]]:
    """Returns how many times better `kalends serve` is, by measure and then by peer."""
    costs: dict[str, targets.Cost] = {"ingest": targets.ingest_time, "bytes on disk": targets.size}
    costs |= {query: targets.time_of(query) for query in _queries(comparison)}
    costs["small query during a scan"] = targets.time_of(_SMALL_BESIDE)
    peers = [comparison[name] for name in PEERS if name in comparison]
    return {
        measure: {peer.engine: theirs / ours for peer in peers if (theirs := cost(peer))}
        for measure, cost in costs.items()
        if (ours := cost(comparison["Kalends"]))
    }


def findings(name: str, found: Findings) -> str:
    judged = [[each.promise, each.measured, _verdict(each.is_met)] for each in found.targets]
    tables = (found.figures, [[f"Target on {name}", "Measured", "Verdict"], *judged])
    return "\n\n".join([f"{name}: {found.description}.", *(_table(t) for t in tables if t[1:])])


def any_of(comparison: Comparison) -> Figures:
    return next(iter(comparison.values()))


def spread(times_s: Sequence[float]) -> str:
    return f"{ms(statistics.median(times_s))} ({ms(min(times_s))} to {ms(max(times_s))})"


def ms(seconds: float) -> str:
    return f"{seconds * 1_000:,.{2 if seconds < 0.001 else 1 if seconds < 0.1 else 0}f}"


def mib(size_bytes: float | None) -> str:
    return "" if size_bytes is None else f"{size_bytes / MIB:,.0f}"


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
    together = (_SMALL_BESIDE, _PAUSED, _SCAN_BESIDE)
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
    return ms(statistics.median(timing.untouched_s)) if timing.untouched_s else ""


def _cold(timing: Timing) -> str:
    return f"{ms(timing.cold_s)} / {mib(timing.peak_memory_bytes)}" if timing.cold_s else ""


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

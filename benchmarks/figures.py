"""What was measured, raw, and its files: one for each workload, and one for each trial."""

import json
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.trials import Findings, Target

LINE_PEERS = ("InfluxDB", "VictoriaMetrics")
ARROW_PEERS = ("ClickHouse", "DuckDB")
PEERS = (*LINE_PEERS, *ARROW_PEERS)


@dataclass(frozen=True)
class Load:
    """What it cost one engine to take in a whole workload."""

    rows_per_s: float
    cpu_s: float
    """CPU time counts until the server has flushed and is idle, so it includes work put off."""
    peak_memory_bytes: int | None
    stored_bytes: int
    bytes_per_value: float
    part_rows_per_s: Sequence[float] = field(default_factory=list)
    """These are the rows a second in each tenth of the load."""


@dataclass(frozen=True)
class Timing:
    """The times that one engine took for one query."""

    warm_s: Sequence[float]
    cold_s: float | None = None
    peak_memory_bytes: int | None = None
    is_nearest: bool = False
    """This is True if the engine could only be asked its nearest equivalent of the query."""
    untouched_s: Sequence[float] = field(default_factory=list)
    """These are the times of the prewarming runs, each perhaps the first to read its rows."""
    runs_per_s: float | None = None
    """If several clients asked at once, this is how many answers they got in a second."""

    @property
    def median_s(self) -> float:
        return statistics.median(self.warm_s)

    @property
    def first_s(self) -> float | None:
        """The median time of a question that was never asked before."""
        return _median(self.untouched_s)


@dataclass(frozen=True)
class Figures:
    """Everything that was measured of one engine on one workload."""

    workload: str
    description: str
    engine: str
    version: str
    machine: str
    load: Load
    timings: Mapping[str, Timing | None]
    """Each query's name maps to its timing, or to None if the engine cannot express it."""
    faults: Mapping[str, str]
    """Each query that has no timing maps to the reason: a refusal, or a wrong answer."""

    def median_s(self, query: str) -> float | None:
        timing = self.timings.get(query)
        return timing.median_s if timing else None


Comparison = Mapping[str, Figures]
"""A comparison maps each engine's name to its figures, all on the same data, in one run."""

Repeats = Sequence[Comparison]
"""Repeats are the runs of one workload. There is at least one, and their engines may differ."""


def beside(query: str, other: str) -> str:
    """Returns the name under which a query's timing is kept while another query runs."""
    return f"{query} beside {other}"


def paused(query: str) -> str:
    return f"{query}, after pauses"


def pooled(repeats: Repeats) -> Comparison:
    """Returns several runs as one, for tables of figures. No ratio is taken from it.

    Lists of times are joined, and any other figure is its median. A query that failed in one run
    has no timing.
    """
    engines = dict.fromkeys(name for comparison in repeats for name in comparison)
    return {name: _pooled_figures([c[name] for c in repeats if name in c]) for name in engines}


def save(folder: Path, workload: str, repeats: Repeats) -> None:
    """Saves a workload's runs in place of earlier ones."""
    raw = [{name: asdict(each) for name, each in comparison.items()} for comparison in repeats]
    _write(folder / f"{workload}.json", raw)


def save_findings(folder: Path, trial: str, found: Findings) -> None:
    _write(folder / "trials" / f"{trial}.json", asdict(found))


def workloads(folder: Path) -> dict[str, Repeats]:
    """Returns the runs that are saved in a folder, by workload."""
    # By family, and the plain name before its variants.
    paths = sorted(folder.glob("*.json"), key=lambda p: (p.stem.partition("-")[0], len(p.stem)))
    saved = {path.stem: json.loads(path.read_text()) for path in paths}
    return {
        workload: [{name: _figures(raw) for name, raw in each.items()} for each in runs]
        for workload, runs in saved.items()
    }


def findings(folder: Path) -> dict[str, Findings]:
    saved = {path.stem: json.loads(path.read_text()) for path in folder.glob("trials/*.json")}
    return {
        trial: Findings(**{**raw, "targets": [Target(*each) for each in raw["targets"]]})
        for trial, raw in saved.items()
    }


def _median(figures: Iterable[float | None]) -> float | None:
    known = [figure for figure in figures if figure is not None]
    return statistics.median(known) if known else None


def _median_bytes(sizes: Iterable[int | None]) -> int | None:
    median = _median(sizes)
    return None if median is None else round(median)


def _pooled_figures(every: Sequence[Figures]) -> Figures:
    loads = [figures.load for figures in every]
    load = Load(
        statistics.median(each.rows_per_s for each in loads),
        statistics.median(each.cpu_s for each in loads),
        _median_bytes(each.peak_memory_bytes for each in loads),
        round(statistics.median(each.stored_bytes for each in loads)),
        statistics.median(each.bytes_per_value for each in loads),
        [speed for each in loads for speed in each.part_rows_per_s],
    )
    faults = {query: fault for figures in every for query, fault in figures.faults.items()}
    timings = {
        query: _pooled_timing([timing for each in every if (timing := each.timings.get(query))])
        for query in dict.fromkeys(query for figures in every for query in figures.timings)
        if query not in faults
    }
    return replace(every[0], load=load, timings=timings, faults=faults)


def _pooled_timing(timings: Sequence[Timing]) -> Timing | None:
    if not timings:
        return None
    return Timing(
        [time_s for each in timings for time_s in each.warm_s],
        _median(each.cold_s for each in timings),
        _median_bytes(each.peak_memory_bytes for each in timings),
        any(each.is_nearest for each in timings),
        [time_s for each in timings for time_s in each.untouched_s],
        _median(each.runs_per_s for each in timings),
    )


def _write(path: Path, raw: object) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(raw) + "\n")


def _figures(raw: dict[str, Any]) -> Figures:
    timings = {name: each and Timing(**each) for name, each in raw["timings"].items()}
    return Figures(**{**raw, "load": Load(**raw["load"]), "timings": timings})

"""What was measured, raw, and its files: one for each workload, and one for each trial."""

import json
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from benchmarks.trials import Findings, Target

PEERS = ("InfluxDB", "VictoriaMetrics", "ClickHouse", "DuckDB")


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

    @property
    def median_s(self) -> float:
        return statistics.median(self.warm_s)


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
"""A comparison maps each engine's name to its figures, all on the same data."""


def beside(query: str, other: str) -> str:
    """Returns the name under which a query's timing is kept while another query runs."""
    return f"{query} beside {other}"


def paused(query: str) -> str:
    return f"{query}, after pauses"


def save(folder: Path, workload: str, comparison: Comparison) -> None:
    """Saves a workload's figures in place of earlier ones, so no ratio spans two runs."""
    _write(folder / f"{workload}.json", {name: asdict(each) for name, each in comparison.items()})


def save_findings(folder: Path, trial: str, found: Findings) -> None:
    _write(folder / "trials" / f"{trial}.json", asdict(found))


def comparisons(folder: Path) -> list[Comparison]:
    # By family, and the plain name before its variants.
    paths = sorted(folder.glob("*.json"), key=lambda p: (p.stem.partition("-")[0], len(p.stem)))
    saved = (json.loads(path.read_text()) for path in paths)
    return [{name: _figures(raw) for name, raw in each.items()} for each in saved]


def findings(folder: Path) -> dict[str, Findings]:
    saved = {path.stem: json.loads(path.read_text()) for path in folder.glob("trials/*.json")}
    return {
        trial: Findings(**{**raw, "targets": [Target(*each) for each in raw["targets"]]})
        for trial, raw in saved.items()
    }


def _write(path: Path, raw: dict[str, Any]) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(raw) + "\n")


def _figures(raw: dict[str, Any]) -> Figures:
    timings = {name: each and Timing(**each) for name, each in raw["timings"].items()}
    return Figures(**{**raw, "load": Load(**raw["load"]), "timings": timings})

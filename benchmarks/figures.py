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
    rows_per_s: float
    cpu_s: float
    """Until the server had flushed and fallen idle, so work that it put off is counted."""
    peak_memory_bytes: int | None
    stored_bytes: int
    bytes_per_value: float
    part_rows_per_s: Sequence[float] = field(default_factory=list)
    """In each tenth of the load."""


@dataclass(frozen=True)
class Timing:
    warm_s: Sequence[float]
    cold_s: float | None = None
    peak_memory_bytes: int | None = None
    is_nearest: bool = False
    """Whether the engine was asked its nearest equivalent of the query."""
    untouched_s: Sequence[float] = field(default_factory=list)
    """Of the runs that prewarmed it, each of which may have been the first to read its rows."""

    @property
    def median_s(self) -> float:
        return statistics.median(self.warm_s)


@dataclass(frozen=True)
class Figures:
    """Of one engine on one workload."""

    workload: str
    description: str
    engine: str
    version: str
    machine: str
    load: Load
    timings: Mapping[str, Timing | None]
    """None for a query that the engine cannot express."""
    faults: Mapping[str, str]
    """Why a query has no timing: a refusal, or a wrong answer."""

    def median_s(self, query: str) -> float | None:
        timing = self.timings.get(query)
        return timing.median_s if timing else None


Comparison = Mapping[str, Figures]
"""By engine, all on the same data."""


def beside(query: str, other: str) -> str:
    """The name under which a query's timing is kept while another runs."""
    return f"{query} beside {other}"


def paused(query: str) -> str:
    return f"{query}, after pauses"


def save(folder: Path, workload: str, comparison: Comparison) -> None:
    """In place of any earlier one, so that no ratio is ever taken across runs."""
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

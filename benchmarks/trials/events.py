"""Usage events, each with an id of its own, loaded beside as many plain readings."""

import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median_low
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from benchmarks import BenchmarkError
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.trials import Findings, Say, at_least, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, checked
from benchmarks.trials.loading import write_all
from benchmarks.workloads.cpu import START_S
from kalends_common.limits import MIB

_ROUNDS = 3
_ROWS_IN_A_WRITE = 100_000
_STEP_MS = 60_000
_TIED_SHARE = 0.1
_MAX_UNITS = 10_000
_ID_DIGITS = 32
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)

_READINGS = create_table("usage", ["customer"], {"units": "BIGINT"})
_EVENTS = (
    "CREATE TABLE usage (time TIMESTAMP, customer STRING TAG, units BIGINT, id STRING, "
    "PRIMARY KEY (customer, time, id))"
)

_Matrix = NDArray[np.int64]


class _Load(NamedTuple):
    elapsed_s: float
    server_cpu_s: float
    peak_bytes: int
    resting_bytes: int


class _Usage:
    """The rows of either side of the trial, made beforehand so that making them is not timed."""

    def __init__(self, rows: int, customers: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._customers = pa.array([f"customer_{n:05}" for n in range(customers)])
        self._units = self._random.integers(_MAX_UNITS, size=(max(1, rows // customers), customers))
        self.rows = self._units.size
        self.totals = Row(0, "", (self.rows, int(self._units.sum())))

    def regular_readings(self) -> Iterator[pa.Table]:
        """Yields a reading for each customer at the start of every step, the cheapest to store."""
        return (self._part(units, ms - ms % _STEP_MS) for units, ms in self._writes())

    def irregular_readings(self) -> Iterator[pa.Table]:
        """Yields a reading for each customer in every step, at any millisecond of it."""
        return (self._part(units, times_ms) for units, times_ms in self._writes())

    def events(self) -> Iterator[pa.Table]:
        """Yields the irregular readings with random ids, some at the instant of the one before."""
        for units, times_ms in self._writes():
            is_tied = self._random.random(times_ms[1:].shape) < _TIED_SHARE
            times_ms[1:][is_tied] = times_ms[:-1][is_tied]
            digits = self._random.integers(16, size=(units.size, _ID_DIGITS), dtype=np.uint8)
            ids = pa.array(_HEX_DIGITS[digits].view(f"S{_ID_DIGITS}").ravel()).cast(pa.string())
            yield self._part(units, times_ms).append_column("id", ids)

    def _writes(self) -> Iterator[tuple[_Matrix, _Matrix]]:
        """Yields the units and the times of each write, indexed by step and then customer."""
        steps = max(1, _ROWS_IN_A_WRITE // len(self._customers))
        for first in range(0, len(self._units), steps):
            units = self._units[first : first + steps]
            starts_ms = START_S * 1_000 + _STEP_MS * np.arange(first, first + len(units))
            yield units, starts_ms[:, None] + self._random.integers(_STEP_MS, size=units.shape)

    def _part(self, units: _Matrix, times_ms: _Matrix) -> pa.Table:
        """Returns one write's rows in order of time, as they would arrive."""
        customers = self._customers.take(np.tile(np.arange(len(self._customers)), len(units)))
        time = pa.array(times_ms.ravel() * 10**6, pa.timestamp("ns", "UTC"))
        return pa.table({"time": time, "customer": customers, "units": units.ravel()}).sort_by(
            "time"
        )


def run(rows: int, customers: int, seed: int, folder: Path, say: Say) -> Findings:
    usage = _Usage(rows, customers, seed)
    kinds = {
        "regular readings": (_READINGS, list(usage.regular_readings())),
        "irregular readings": (_READINGS, list(usage.irregular_readings())),
        "events": (_EVENTS, list(usage.events())),
    }
    rounds: dict[str, list[_Load]] = {name: [] for name in kinds}
    for number in range(_ROUNDS):
        for name, (definition, parts) in kinds.items():
            say(f"loading {usage.rows:,} {name}")
            rounds[name].append(_load(folder / f"{name} {number}", definition, parts, usage.totals))
    loads = {name: _median(each) for name, each in rounds.items()}
    sides = loads.values()
    figures = [
        ["", *loads],
        ["rows/s", *(f"{usage.rows / side.elapsed_s:,.0f}" for side in sides)],
        ["server CPU, s", *(f"{side.server_cpu_s:.1f}" for side in sides)],
        ["peak memory, MiB", *(f"{side.peak_bytes / MIB:,.0f}" for side in sides)],
        ["memory at rest, MiB", *(f"{side.resting_bytes / MIB:,.0f}" for side in sides)],
    ]
    events, targets = loads.pop("events"), []
    for name, plain in loads.items():
        targets += [
            at_most(f"peak memory, of {name}'", events.peak_bytes / plain.peak_bytes, 1.2, ".2f"),
            at_most(f"at rest, of {name}'", events.resting_bytes / plain.resting_bytes, 1.2, ".2f"),
            at_least(f"speed, of {name}'", plain.elapsed_s / events.elapsed_s, 0.5, ".2f"),
        ]
    description = f"{usage.rows:,} rows of {customers:,} customers on each side"
    return Findings(description, figures, targets)


def _median(loads: list[_Load]) -> _Load:
    return _Load(*(median_low(figures) for figures in zip(*loads, strict=True)))


def _load(home: Path, definition: str, parts: list[pa.Table], totals: Row) -> _Load:
    home.mkdir()
    with Kalends().serve(home) as server, Kalends().connect(home) as db:
        db.query(definition)
        server.wait_until_idle()
        cpu_before_s, started_s = server.cpu_s(), time.perf_counter()
        write_all(db, "usage", parts)
        db.query("FLUSH usage")
        elapsed_s, cpu_s = time.perf_counter() - started_s, server.cpu_s() - cpu_before_s
        server.wait_until_idle()
        peak_bytes, resting_bytes = server.peak_memory_bytes(), server.memory_bytes()
        if peak_bytes is None:
            raise BenchmarkError("Only Linux records a process's peak memory. Run the trial there.")
        # Sent again, with a new request id, rows that have a key must add nothing.
        db.write("usage", parts[0])
        checked(Ask(server.address, "SELECT count(*), sum(units) FROM usage", [totals]))
        return _Load(elapsed_s, cpu_s, peak_bytes, resting_bytes)

"""Usage events, each with an id of its own, loaded beside as many plain readings."""

import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from benchmarks import BenchmarkError
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.trials import Findings, Say, at_least, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, checked
from benchmarks.trials.loading import load, readings
from benchmarks.workloads.cpu import START_S
from common.limits import MIB

_ROWS_IN_A_WRITE = 100_000
_STEP_S = 60
_MAX_UNITS = 10_000
_ID_DIGITS = 32
_HEX_DIGITS = np.frombuffer(b"0123456789abcdef", np.uint8)

_READINGS = create_table("usage", ["customer"], {"units": "BIGINT"})
_EVENTS = (
    "CREATE TABLE usage (time TIMESTAMP, customer STRING TAG, units BIGINT, id STRING, "
    "PRIMARY KEY (customer, time, id))"
)


class _Load(NamedTuple):
    elapsed_s: float
    server_cpu_s: float
    peak_bytes: int
    resting_bytes: int


class _Usage:
    """The rows of either side. They are made beforehand, so that making them is not timed."""

    def __init__(self, rows: int, customers: int, seed: int) -> None:
        self._random = np.random.default_rng(seed)
        self._customers = pa.table({"customer": [f"customer_{n:05}" for n in range(customers)]})
        self._units = self._random.integers(_MAX_UNITS, size=(max(1, rows // customers), customers))
        self.rows = self._units.size
        self.totals = Row(0, "", (self.rows, int(self._units.sum())))

    def readings(self) -> Iterator[pa.Table]:
        """Each customer has one at every step."""
        steps = max(1, _ROWS_IN_A_WRITE // len(self._customers))
        for first in range(0, len(self._units), steps):
            units = self._units[first : first + steps]
            times_s = START_S + _STEP_S * np.arange(first, first + len(units), dtype=np.int64)
            yield readings(self._customers, times_s, {"units": units.ravel()})

    def events(self) -> Iterator[pa.Table]:
        """The same rows, each at any second of its write's steps, so that some share an instant."""
        for part in self.readings():
            count, times = len(part), part["time"].to_numpy()
            span_s = count // len(self._customers) * _STEP_S
            seconds = self._random.integers(span_s, size=count).astype("timedelta64[s]")
            shuffled = part.set_column(0, "time", pa.array(times[0] + seconds, part["time"].type))
            digits = _HEX_DIGITS[
                self._random.integers(16, size=(count, _ID_DIGITS), dtype=np.uint8)
            ]
            ids = pa.array(digits.view(f"S{_ID_DIGITS}").ravel()).cast(pa.string())
            yield shuffled.append_column("id", ids).sort_by("time")


def run(rows: int, customers: int, seed: int, folder: Path, say: Say) -> Findings:
    usage = _Usage(rows, customers, seed)
    say(f"loading {usage.rows:,} readings")
    plain = _load(folder / "readings", _READINGS, list(usage.readings()), usage.totals)
    say(f"loading {usage.rows:,} events")
    keyed = _load(folder / "events", _EVENTS, list(usage.events()), usage.totals)
    sides = plain, keyed
    figures = [
        ["", "readings", "events"],
        ["rows/s", *(f"{usage.rows / side.elapsed_s:,.0f}" for side in sides)],
        ["server CPU, s", *(f"{side.server_cpu_s:.1f}" for side in sides)],
        ["peak memory, MiB", *(f"{side.peak_bytes / MIB:,.0f}" for side in sides)],
        ["memory at rest, MiB", *(f"{side.resting_bytes / MIB:,.0f}" for side in sides)],
    ]
    targets = [
        at_most("peak memory, of the readings'", keyed.peak_bytes / plain.peak_bytes, 1.2, ".2f"),
        at_most("at rest, of the readings'", keyed.resting_bytes / plain.resting_bytes, 1.2, ".2f"),
        at_least("speed, of the readings'", plain.elapsed_s / keyed.elapsed_s, 0.5, ".2f"),
    ]
    description = f"{usage.rows:,} rows of {customers:,} customers on each side"
    return Findings(description, figures, targets)


def _load(home: Path, definition: str, parts: list[pa.Table], totals: Row) -> _Load:
    home.mkdir()
    with Kalends().serve(home) as server, Kalends().connect(home) as db:
        db.query(definition)
        server.wait_until_idle()
        cpu_before_s, started_s = server.cpu_s(), time.perf_counter()
        load(db, "usage", parts)
        elapsed_s, cpu_s = time.perf_counter() - started_s, server.cpu_s() - cpu_before_s
        server.wait_until_idle()
        peak_bytes, resting_bytes = server.peak_memory_bytes(), server.memory_bytes()
        if peak_bytes is None:
            raise BenchmarkError("Only Linux records a process's peak memory. Run the trial there.")
        # Sent again, with a new request id, rows that have a key must add nothing.
        db.write("usage", parts[0])
        checked(Ask(server.address, "SELECT count(*), sum(units) FROM usage", [totals]))
        return _Load(elapsed_s, cpu_s, peak_bytes, resting_bytes)

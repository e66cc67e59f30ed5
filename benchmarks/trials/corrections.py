"""Correcting one meter under each kind of derived table, among few meters and among many."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple
from warnings import catch_warnings

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.engines.kalends import Kalends, create_table, instant
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.asking import in_turns
from benchmarks.trials.loading import load, readings
from benchmarks.workloads.cpu import HOUR_S, START_S

_GROWTH = 10
_RUNS_FACTOR = 3
_DAYS, _DAY_S = 12, 24 * HOUR_S
_READINGS_A_DAY = 2
_METERS_A_CUSTOMER = 4
_TARIFFS = 7

_Grid = NDArray[np.int64]
"""Values by time and then by meter, or by group."""


class _Case(NamedTuple):
    """A derived table named `bills`, and the correction that is timed under it."""

    name: str
    create: str
    refresh: str
    group: str
    corrected_readings: int
    expected: Callable[[_Grid], _Grid]
    """Gives the table's `total` for each day and group, from the readings."""
    has_target: bool = True
    """False if a group has a share of all the meters, so that computing it must cost more."""


def _daily(values: _Grid) -> _Grid:
    sums: _Grid = values.reshape(_DAYS, _READINGS_A_DAY, -1).sum(axis=1)
    return sums


def _daily_steps(values: _Grid) -> _Grid:
    return _daily(np.diff(values, axis=0, prepend=values[:1]))


def _by_customer(values: _Grid) -> _Grid:
    costs = _daily(values) * _prices(values.shape[1])
    return np.add.reduceat(costs, np.arange(0, costs.shape[1], _METERS_A_CUSTOMER), axis=1)


def _by_tariff(values: _Grid) -> _Grid:
    costs = _daily(values) * _prices(values.shape[1])
    tariffs = range(min(_TARIFFS, costs.shape[1]))
    return np.stack([costs[:, tariff::_TARIFFS].sum(axis=1) for tariff in tariffs], axis=1)


def _prices(meters: int) -> _Grid:
    return 1 + np.arange(meters) % _TARIFFS


_CASES = (
    _Case(
        "ten days under a daily sum",
        """CREATE CQ bills BEGIN
            SELECT sum(wh) AS total INTO bills FROM readings GROUP BY(1d), meter
        END""",
        "REFRESH CQ bills",
        "meter",
        10 * _READINGS_A_DAY,
        _daily,
    ),
    _Case(
        "one reading under a join, by customer",
        """CREATE DYNAMIC TABLE bills FRESHNESS 1h AS
            SELECT time, customer, sum(wh * price) AS total
            FROM readings JOIN contracts USING (meter) GROUP BY(1d), customer""",
        "REFRESH DYNAMIC TABLE bills",
        "customer",
        1,
        _by_customer,
    ),
    _Case(
        "one reading under a join, by tariff",
        """CREATE DYNAMIC TABLE bills FRESHNESS 1h AS
            SELECT time, tariff, sum(wh * price) AS total
            FROM readings JOIN contracts USING (meter) GROUP BY(1d), tariff""",
        "REFRESH DYNAMIC TABLE bills",
        "tariff",
        1,
        _by_tariff,
        has_target=False,
    ),
    _Case(
        "one reading under a rollup by lag",
        """CREATE CQ bills BEGIN
            SELECT sum(step) AS total INTO bills FROM (
                SELECT time, meter,
                    wh - lag(wh, 1, wh) OVER (PARTITION BY meter ORDER BY time) AS step
                FROM readings
            ) GROUP BY(1d), meter
        END""",
        "REFRESH CQ bills",
        "meter",
        1,
        _daily_steps,
    ),
)


class _Meters:
    """The readings and contracts in one server, under the derived table of one case."""

    def __init__(self, db: kalends.Connection, case: _Case, count: int, seed: int) -> None:
        self._db, self._case, self._random = db, case, np.random.default_rng(seed)
        self._series = pa.table({"meter": [f"meter_{n:07}" for n in range(count)]})
        self._times_s = START_S + np.arange(0, _DAYS * _DAY_S, _DAY_S // _READINGS_A_DAY)
        self._values = self._random.integers(1_000, size=(len(self._times_s), count))

    def load(self) -> None:
        def parts() -> Iterator[pa.Table]:
            for step, values in enumerate(self._values):
                yield readings(self._series, self._times_s[step : step + 1], {"wh": values})

        count = len(self._series)
        contracts = {
            "meter": self._series["meter"],
            "customer": [f"customer_{n // _METERS_A_CUSTOMER:07}" for n in range(count)],
            "tariff": [f"tariff_{n % _TARIFFS}" for n in range(count)],
            "price": _prices(count),
        }
        columns = "meter STRING TAG, customer STRING, tariff STRING, price BIGINT"
        self._db.query(f"CREATE TABLE contracts ({columns})")
        load(self._db, "contracts", [pa.table(contracts)])
        self._db.query(create_table("readings", ["meter"], {"wh": "BIGINT"}))
        load(self._db, "readings", parts())

    def fill(self) -> float:
        """Creates the derived table, and returns how long it took to compute it all."""
        started_s = time.perf_counter()
        with catch_warnings(action="ignore", category=kalends.KalendsWarning):
            self._db.query(self._case.create)
        if self._case.create.startswith("CREATE CQ"):
            start, end = instant(START_S), instant(START_S + _DAYS * _DAY_S)
            self._db.query(f"{self._case.refresh} FROM '{start}' TO '{end}'")
        return time.perf_counter() - started_s

    def correct(self) -> float:
        """Times a correction, from before its readings are sent until REFRESH has returned."""
        count, meter = self._case.corrected_readings, int(self._random.integers(len(self._series)))
        first = int(self._random.integers(len(self._times_s) - count + 1))
        steps = slice(first, first + count)
        self._values[steps, meter] += self._random.integers(1, 100, size=count)
        values = {"wh": self._values[steps, meter]}
        rows = readings(self._series.slice(meter, 1), self._times_s[steps], values)
        started_s = time.perf_counter()
        self._db.write("readings", rows)
        self._db.query(self._case.refresh)
        return time.perf_counter() - started_s

    def check(self) -> None:
        """Raises unless every row of the derived table is right."""
        found = self._db.query(f"SELECT total FROM bills ORDER BY time, {self._case.group}")
        if not np.array_equal(found["total"], self._case.expected(self._values).ravel()):
            raise BenchmarkError(f"WRONG ANSWER from Kalends: {self._case.name}")


def run(meters: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    counts = (max(1, meters // _GROWTH), meters)
    figures, targets = [["", *(f"{count:,} meters" for count in counts)]], []
    for number, case in enumerate(_CASES):
        with ExitStack() as servers:
            sides, fills_s = [], []
            for count in counts:
                say(f"{case.name}: loading {count:,} meters")
                home = folder / f"{number}-{count}"
                home.mkdir()
                server = servers.enter_context(Kalends().serve(home))
                side = _Meters(servers.enter_context(Kalends().connect(home)), case, count, seed)
                side.load()
                fills_s.append(side.fill())
                server.wait_until_idle()
                sides.append(side)
            say("timing and checking")
            small, large = in_turns(runs * _RUNS_FACTOR, *(side.correct for side in sides))
            for side in sides:
                side.check()
        figures.append([f"{case.name}, ms", *map(report.spread, (small, large))])
        figures.append(["  computing it all, ms", *map(report.ms, fills_s)])
        ratio = statistics.median(large) / statistics.median(small)
        if case.has_target:
            targets.append(at_most(f"{case.name}, times as long", ratio, 1.5, ".2f"))
    description = f"{_READINGS_A_DAY} readings a day of each meter, for {_DAYS} days"
    return Findings(description, figures, targets)

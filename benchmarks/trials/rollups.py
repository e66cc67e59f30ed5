"""Repairing one late row in a small table and in a large one, and backfilling a year."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from warnings import catch_warnings

import numpy as np
import pyarrow as pa

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.engines.kalends import Kalends, create_table, instant
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.asking import in_turns
from benchmarks.trials.loading import load, readings
from benchmarks.workloads.cpu import HOUR_S, SHORT_QUERY_RUNS_FACTOR, START_S, STEP_S

_GROWTH = 10
_DAY_S = 24 * HOUR_S
_METER_STEP_S = 15 * 60
_YEAR_DAYS = 366
_ITEMS = "time, site, count(*) AS n, sum(v) AS total"


class _Rollup:
    """A table of readings in one server, and the sums that its rollup must hold."""

    def __init__(
        self, db: kalends.Connection, sites: int, windows: int, window_s: int, seed: int
    ) -> None:
        self._db, self._window_s, self._random = db, window_s, np.random.default_rng(seed)
        self._sites = [f"site_{n:06}" for n in range(sites)]
        self._counts, self._totals = np.zeros((2, windows, sites), np.int64)
        self._rest = f"FROM readings GROUP BY({window_s}s), site"
        self._late_rows = 0

    @property
    def rows(self) -> int:
        return int(self._counts.sum()) - self._late_rows

    def load(self, step_s: int) -> None:
        def parts() -> Iterator[pa.Table]:
            offsets_s = np.arange(0, self._window_s, step_s, dtype=np.int64)
            for window in range(len(self._totals)):
                values = self._random.integers(1_000, size=(len(offsets_s), len(self._sites)))
                self._counts[window], self._totals[window] = len(offsets_s), values.sum(axis=0)
                times_s = self._start_s(window) + offsets_s
                yield readings(pa.table({"site": self._sites}), times_s, {"v": values.ravel()})

        self._db.query(create_table("readings", ["site"], {"v": "BIGINT"}))
        load(self._db, "readings", parts())

    def select(self) -> float:
        started_s = time.perf_counter()
        found = self._db.query(f"SELECT {_ITEMS} {self._rest}")
        return self._checked(time.perf_counter() - started_s, found)

    def select_into(self) -> float:
        self._db.query("DROP TABLE IF EXISTS stored")
        elapsed_s = self._timed(f"SELECT {_ITEMS} INTO stored {self._rest}")
        return self._checked(elapsed_s, self._db.query("SELECT * FROM stored"))

    def backfill(self) -> float:
        """Times a backfill into an empty target, so every row is also written to the changelog."""
        self._db.query("DROP CQ IF EXISTS rollup")
        self._db.query("DROP TABLE IF EXISTS rollup")
        with catch_warnings(action="ignore", category=kalends.KalendsWarning):
            self._db.query(f"CREATE CQ rollup BEGIN SELECT {_ITEMS} INTO rollup {self._rest} END")
        start, end = instant(START_S), instant(self._start_s(len(self._totals)))
        elapsed_s = self._timed(f"REFRESH CQ rollup FROM '{start}' TO '{end}'")
        return self._checked(elapsed_s, self._db.query("SELECT * FROM rollup"))

    def repair(self) -> float:
        """Times a repair, from before a late row is sent until REFRESH has returned."""
        window, site = (int(self._random.integers(size)) for size in self._totals.shape)
        self._late_rows += 1
        self._counts[window, site] += 1
        self._totals[window, site] += 7
        at_ns = self._start_s(window) * 10**9 + self._late_rows
        row = {"time": pa.array([at_ns], pa.timestamp("ns", "UTC")), "site": [self._sites[site]]}
        started_s = time.perf_counter()
        self._db.write("readings", pa.table({**row, "v": [7]}))
        self._db.query("REFRESH CQ rollup")
        elapsed_s = time.perf_counter() - started_s
        return self._checked(elapsed_s, self._db.query("SELECT * FROM rollup"))

    def _start_s(self, window: int) -> int:
        return START_S + window * self._window_s

    def _timed(self, statement: str) -> float:
        started_s = time.perf_counter()
        self._db.query(statement)
        return time.perf_counter() - started_s

    def _checked(self, elapsed_s: float, found: pa.Table) -> float:
        found = found.sort_by([("time", "ascending"), ("site", "ascending")])
        for name, expected in {"n": self._counts, "total": self._totals}.items():
            if not np.array_equal(found[name].to_numpy(), expected.ravel()):
                raise BenchmarkError(f"WRONG ANSWER from Kalends: {name} of {_ITEMS} {self._rest}")
        return elapsed_s


def run_repair(hosts: int, hours: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    with ExitStack() as servers:
        rollups = []
        for length in (hours, hours * _GROWTH):
            home = folder / str(length)
            home.mkdir()
            server = servers.enter_context(Kalends().serve(home))
            db = servers.enter_context(Kalends().connect(home))
            rollups.append(rollup := _Rollup(db, hosts, length, HOUR_S, seed))
            say(f"loading and backfilling {length} hours")
            rollup.load(STEP_S)
            rollup.backfill()
            server.wait_until_idle()
        say("checking and timing")
        sides = in_turns(runs * SHORT_QUERY_RUNS_FACTOR, *(each.repair for each in rollups))
    figures = [
        ["", *(f"{each.rows:,} rows" for each in rollups)],
        ["one late row and REFRESH, ms", *map(report.spread, sides)],
    ]
    small, large = map(statistics.median, sides)
    description = (
        f"{hosts:,} sites, every {STEP_S} s for {hours} h and {hours * _GROWTH} h, by hour"
    )
    return Findings(description, figures, [at_most("times as long", large / small, 1.5, ".2f")])


def run_backfill(meters: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    with Kalends().serve(folder) as server, Kalends().connect(folder) as db:
        rollup = _Rollup(db, meters, _YEAR_DAYS, _DAY_S, seed)
        say("loading")
        rollup.load(_METER_STEP_S)
        server.wait_until_idle()
        say("checking and timing")
        sides = in_turns(runs, rollup.select, rollup.select_into, rollup.backfill)
    *batches, backfill = map(statistics.median, sides)
    names = ["SELECT", "SELECT INTO"]
    targets = [
        at_most(f"times as long as {name}", backfill / batch, 2, ".2f")
        for name, batch in zip(names, batches, strict=True)
    ]
    figures = [["", *names, "REFRESH"], ["ms", *map(report.spread, sides)]]
    description = f"{meters:,} sites, every 15 min for a year, by day; {rollup.rows:,} rows"
    return Findings(description, figures, targets)

"""Rows with stray times, decades apart, under a continuous query that runs every minute."""

import statistics
import time
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from benchmarks import report
from benchmarks.client import send_all
from benchmarks.engines.kalends import Kalends, create_table, sql
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, checked, in_turns, rows_of
from benchmarks.workloads.cpu import START_S

_YEARS = 49
_MINUTE_S = 60
_MINUTES = _YEARS * 365 * 24 * 60
_CLOSE_MINUTES_PER_ROW = 16
_LONGEST_REPAIR_PAUSE_S = 1.0
"""After so long, the scheduler lets a small table be repaired again at once."""


class _Rollup:
    """A new table, and a continuous query that counts its rows by the minute."""

    def __init__(self, server: Server, name: str) -> None:
        self._address, self._name = server.address, name
        self._expected: list[Row] = []
        texts = [
            create_table(f"{name}_rows", ["site"], {"v": "BIGINT"}),
            f"CREATE CQ {name} RESAMPLE EVERY 1m BEGIN "
            f"SELECT count(*) AS n INTO {name} FROM {name}_rows GROUP BY(1m), site END",
            f"REFRESH CQ {name}",
        ]
        send_all(self._address, map(sql, texts))

    def write(self, minutes: NDArray[np.int64]) -> None:
        """Writes one row in each of some minutes, which are counted back from `START_S`."""
        times_s = (START_S - _MINUTE_S * minutes).tolist()
        self._expected += (Row(time_s, "a", (1,)) for time_s in times_s)
        lines = (f"{self._name}_rows,site=a v=1i {time_s * 10**9}" for time_s in times_s)
        send_all(self._address, [Kalends().write("\n".join(lines).encode())])

    def refresh(self) -> None:
        rows_of(self._address, f"REFRESH CQ {self._name}")

    def is_repaired(self) -> bool:
        counted = rows_of(self._address, f"SELECT count(*) FROM {self._name}")
        return counted == [[len(self._expected)]]

    def check_and_drop(self) -> None:
        checked(Ask(self._address, f"SELECT * FROM {self._name}", self._expected))
        texts = ["DROP CQ {}", "DROP TABLE {}", "DROP TABLE {}_rows"]
        send_all(self._address, (sql(text.format(self._name)) for text in texts))


def run(rows: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    random = np.random.default_rng(seed)
    layouts = {
        "in consecutive minutes": np.arange(rows),
        "scattered, close": random.choice(_CLOSE_MINUTES_PER_ROW * rows, rows, replace=False),
        f"scattered over {_YEARS} years": random.choice(_MINUTES, rows, replace=False),
    }
    with Kalends().serve(folder) as server:
        say("timing repairs")
        own = in_turns(runs, *(partial(_repair_s, server, each) for each in layouts.values()))
        say("timing another query's repairs")
        other = in_turns(
            runs, *(partial(_other_repair_s, server, each) for each in layouts.values())
        )
    figures = [
        ["", *layouts],
        ["the write and REFRESH, ms", *map(report.spread, own)],
        ["another query's late row shows after, ms", *map(report.spread, other)],
    ]
    _, close_s, stray_s = map(statistics.median, own)
    delay_s = statistics.median(other[-1]) - statistics.median(other[0])
    targets = [
        at_most("times as long as when scattered close together", stray_s / close_s, 1.5, ".2f"),
        at_most("another query's repair, seconds later", delay_s, 0.5, ".2f"),
    ]
    return Findings(f"{rows:,} late rows, each in a minute of its own", figures, targets)


def _repair_s(server: Server, minutes: NDArray[np.int64]) -> float:
    rollup = _Rollup(server, "strays")
    started_s = time.perf_counter()
    rollup.write(minutes)
    rollup.refresh()
    elapsed_s = time.perf_counter() - started_s
    rollup.check_and_drop()
    return elapsed_s


def _other_repair_s(server: Server, minutes: NDArray[np.int64]) -> float:
    """Times the scheduler's repair of one row, sent just after another query's many."""
    rollup, other = _Rollup(server, "strays"), _Rollup(server, "other")
    time.sleep(_LONGEST_REPAIR_PAUSE_S)
    rollup.write(minutes)
    started_s = time.perf_counter()
    other.write(minutes[:1])
    server.wait_for(other.is_repaired, "the other query's repair")
    elapsed_s = time.perf_counter() - started_s
    server.wait_for(rollup.is_repaired, "the repair of the stray rows")
    rollup.check_and_drop()
    other.check_and_drop()
    return elapsed_s

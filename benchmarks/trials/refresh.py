"""REFRESH of a count and a maximum for each host, after one write, at two sizes of `cpu-only`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import report
from benchmarks.answers import Row
from benchmarks.client import send_all
from benchmarks.engines.kalends import Kalends, create_table, sql
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.asking import Ask, checked
from benchmarks.trials.loading import load, readings
from benchmarks.workloads import cpu
from benchmarks.workloads.cpu import FIELDS, HOUR_S, START_S, STEP_S

_GROWTH = 10
_HOUR_STEPS = HOUR_S // STEP_S
_RUNS_FACTOR = 3

# With this FRESHNESS, the timed statement does all the work and the scheduler none.
_CREATE = """
    CREATE DYNAMIC TABLE totals FRESHNESS 1h AS
    SELECT hostname, count(*) AS n, max(usage_user) AS peak FROM cpu GROUP BY hostname
"""
_WRITES = ("a new row", "a late row", "a lower value for a maximum")


class _Fleet:
    """One server's data, and its `usage_user` by step and host."""

    def __init__(self, server: Server, hosts: int, hours: int, seed: int) -> None:
        self.server, self.rows = server, hosts * hours * _HOUR_STEPS
        self._random = np.random.default_rng(seed)
        self._tags = [cpu.draw_tags(f"host_{n}", self._random) for n in range(hosts)]
        self._user = np.empty((hours * _HOUR_STEPS, hosts), np.uint8)
        self._added: list[dict[int, int]] = [{} for _ in range(hosts)]
        """For each host, the values written between the steps or after them, by time."""

    def stream(self) -> Iterator[pa.Table]:
        series = pa.Table.from_pylist(self._tags)
        walks = cpu.walks(_HOUR_STEPS, len(series), self._random)
        for first, usage in zip(range(0, len(self._user), _HOUR_STEPS), walks, strict=False):
            self._user[first : first + _HOUR_STEPS] = usage[0]
            times_s = START_S + STEP_S * np.arange(first, first + _HOUR_STEPS, dtype=np.int64)
            fields = dict(zip(FIELDS, usage.reshape(len(FIELDS), -1), strict=True))
            yield readings(series, times_s, fields)

    def refresh_s(self, write: str) -> float:
        host, steps = int(self._random.integers(len(self._tags))), len(self._user)
        added, value = self._added[host], int(self._random.integers(200))
        if write == _WRITES[0]:
            added[time_s := START_S + STEP_S * (steps + len(added))] = value
        elif write == _WRITES[1]:
            added[time_s := START_S + STEP_S * int(self._random.integers(steps)) + 1] = value
        else:
            step = int(self._user[:, host].argmax())
            time_s, value, self._user[step, host] = START_S + STEP_S * step, 0, 0
        line = f"{cpu.line_head(self._tags[host])} usage_user={value}i {time_s * 10**9}"
        requests = [Kalends().write(line.encode()), sql("REFRESH DYNAMIC TABLE totals")]
        elapsed_s = send_all(self.server.address, requests)[1].elapsed_s
        checked(Ask(self.server.address, "SELECT * FROM totals", list(self._totals())))
        return elapsed_s

    def _totals(self) -> Iterator[Row]:
        peaks = self._user.max(axis=0).tolist()
        for tags, added, peak in zip(self._tags, self._added, peaks, strict=True):
            values = (len(self._user) + len(added), max([peak, *added.values()]))
            yield Row(0, tags["hostname"], values)


def run(hosts: int, hours: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    with ExitStack() as servers:
        fleets, fills_s = [], []
        for length in (hours, hours * _GROWTH):
            home = folder / str(length)
            home.mkdir()
            fleet = _Fleet(servers.enter_context(Kalends().serve(home)), hosts, length, seed)
            say(f"loading {fleet.rows:,} rows")
            with Kalends().connect(home) as db:
                db.query(create_table("cpu", cpu.TAGS, dict.fromkeys(FIELDS, "BIGINT")))
                load(db, "cpu", fleet.stream())
            fills_s.append(send_all(fleet.server.address, [sql(_CREATE)])[0].elapsed_s)
            fleet.server.wait_until_idle()
            fleets.append(fleet)
        say("timing")
        times_s: dict[str, tuple[list[float], list[float]]] = {each: ([], []) for each in _WRITES}
        for number in range(runs * _RUNS_FACTOR):
            for write, sides in times_s.items():
                for side in (1, 0) if number % 2 else (0, 1):
                    sides[side].append(fleets[side].refresh_s(write))

    figures = [["", *(f"{fleet.rows:,} rows" for fleet in fleets)]]
    figures.append(["CREATE, ms", *map(report.ms, fills_s)])
    targets = []
    for write, (small, large) in times_s.items():
        figures.append([f"REFRESH after {write}, ms", *map(report.spread, (small, large))])
        ratio = float(np.median(large) / np.median(small))
        targets.append(at_most(f"after {write}, times as long", ratio, 1.5, ".2f"))
    description = f"{hosts:,} hosts, every {STEP_S} s for {hours} h and for {hours * _GROWTH} h"
    return Findings(description, figures, targets)

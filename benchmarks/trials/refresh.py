"""REFRESH of a count and a maximum for each host, after one write, at two sizes of `cpu-only`."""

from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.client import send_all
from benchmarks.engines.kalends import Kalends, sql
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, checked
from benchmarks.trials.fleet import Fleet
from benchmarks.workloads import cpu
from benchmarks.workloads.cpu import START_S, STEP_S

_GROWTH = 10
_RUNS_FACTOR = 3

# With this FRESHNESS, the timed statement does all the work and the scheduler none.
_CREATE = """
    CREATE DYNAMIC TABLE totals FRESHNESS 1h AS
    SELECT hostname, count(*) AS n, max(usage_user) AS peak FROM cpu GROUP BY hostname
"""
_WRITES = ("a new row", "a late row", "a lower value for a maximum")


class _Fleet(Fleet):
    """One server's data, and the writes to it since it was loaded."""

    def __init__(self, server: Server, hosts: int, hours: int, seed: int) -> None:
        super().__init__(hosts, hours, seed)
        self.server = server
        self._added: list[dict[int, int]] = [{} for _ in range(hosts)]
        """Each host's dict maps the time of a later write to its value."""

    def refresh_s(self, write: str) -> float:
        host, steps = int(self.random.integers(len(self.tags))), len(self.user)
        added, value = self._added[host], int(self.random.integers(200))
        if write == _WRITES[0]:
            added[time_s := START_S + STEP_S * (steps + len(added))] = value
        elif write == _WRITES[1]:
            added[time_s := START_S + STEP_S * int(self.random.integers(steps)) + 1] = value
        else:
            step = int(self.user[:, host].argmax())
            time_s, value, self.user[step, host] = START_S + STEP_S * step, 0, 0
        line = f"{cpu.line_head(self.tags[host])} usage_user={value}i {time_s * 10**9}"
        requests = [Kalends().write(line.encode()), sql("REFRESH DYNAMIC TABLE totals")]
        elapsed_s = send_all(self.server.address, requests)[1].elapsed_s
        checked(Ask(self.server.address, "SELECT * FROM totals", list(self._totals())))
        return elapsed_s

    def _totals(self) -> Iterator[Row]:
        peaks = self.user.max(axis=0).tolist()
        for tags, added, peak in zip(self.tags, self._added, peaks, strict=True):
            values = (len(self.user) + len(added), max([peak, *added.values()]))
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
                fleet.load(db)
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

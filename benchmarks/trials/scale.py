"""`cpu-only` against ten times its hours, in two servers so that they share no cache."""

from contextlib import ExitStack
from pathlib import Path

import numpy as np

from benchmarks import report
from benchmarks.engines.kalends import Kalends, instant
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, Target, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, alternate
from benchmarks.trials.fleet import HOUR_STEPS, Fleet
from benchmarks.workloads.cpu import FIELDS, HOUR_S, SHORT_QUERY_RUNS_FACTOR, START_S, STEP_S
from kalends_common.limits import GIB

_GROWTH = 10
_MEMORY_BUDGET_BYTES = 2 * GIB
_MINUTE_STEPS = 60 // STEP_S


class _Fleet(Fleet):
    """One server's data, and the questions about it."""

    def __init__(self, server: Server, hosts: int, hours: int, seed: int) -> None:
        super().__init__(hosts, hours, seed)
        self.server = server

    def one_hosts_hour(self) -> Ask:
        host = self.random.integers(len(self.names))
        peaks = self.user[:, host].reshape(-1, _MINUTE_STEPS).max(axis=1).tolist()
        first = int(self.random.integers(len(peaks) - 60, endpoint=True))
        start_s = START_S + first * 60
        return Ask(
            self.server.address,
            "SELECT time, max(usage_user) FROM cpu "
            "WHERE time >= $1 AND time < $2 AND hostname = $3 GROUP BY(1m)",
            [Row(start_s + n * 60, "", (peaks[first + n],)) for n in range(60)],
            [instant(start_s), instant(start_s + HOUR_S), self.names[host]],
        )

    def totals(self) -> Ask:
        text = f"SELECT count(*), {', '.join(f'sum({name})' for name in FIELDS)} FROM cpu"
        return Ask(self.server.address, text, [Row(0, "", (self.rows, *self.sums.tolist()))])

    def hourly_mean_squares(self) -> Ask:
        """Returns a query that must decode every row, since no pre-aggregate answers it."""
        expected = [
            Row(START_S + hour * HOUR_S, name, (mean,))
            for hour, user in enumerate(self.user.reshape(-1, HOUR_STEPS, len(self.names)))
            for name, mean in zip(self.names, np.mean(user**2.0, axis=0).tolist(), strict=True)
        ]
        text = "SELECT time, hostname, avg(usage_user * usage_user) FROM cpu GROUP BY(1h), hostname"
        return Ask(self.server.address, text, expected)


def run(hosts: int, hours: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    with ExitStack() as servers:
        fleets = []
        for length in (hours, hours * _GROWTH):
            home = folder / str(length)
            home.mkdir()
            fleet = _Fleet(servers.enter_context(Kalends().serve(home)), hosts, length, seed)
            say(f"loading {fleet.rows:,} rows")
            with Kalends().connect(home) as db:
                fleet.load(db)
            fleet.server.wait_until_idle()
            fleets.append(fleet)
        say("checking and timing")
        draws = range(1 + runs * SHORT_QUERY_RUNS_FACTOR)
        timings = {
            "one host's hour": alternate(*([f.one_hosts_hour() for _ in draws] for f in fleets)),
            "totals": alternate(*([f.totals()] * (1 + runs) for f in fleets)),
            "mean squares by hour and host": alternate(
                *([f.hourly_mean_squares()] * (1 + runs) for f in fleets)
            ),
        }
        peaks_bytes = [fleet.server.peak_memory_bytes() for fleet in fleets]

    figures, targets = [["", *(f"{fleet.rows:,} rows" for fleet in fleets)]], []
    for (name, sides), limit in zip(timings.items(), (1.3, 11, 11), strict=True):
        figures += [
            [f"{name}, warm ms", *(report.spread(side.times_s) for side in sides)],
            ["  first ms", *(report.ms(side.first.elapsed_s) for side in sides)],
            ["  rows read", *(f"{side.most('rows_read'):,}" for side in sides)],
            ["  most bytes decoded", *(f"{side.most('bytes_decoded'):,}" for side in sides)],
        ]
        ratio = sides[1].median_s / sides[0].median_s
        targets.append(at_most(f"{name}, times as long", ratio, limit, ".2f"))
    share = timings["one host's hour"][1].most("rows_read") / fleets[1].rows
    targets.append(Target("one host's hour, rows read: under 0.1%", f"{share:.4%}", share < 0.001))
    if peaks := [peak for peak in peaks_bytes if peak]:
        figures.append(["peak memory, MiB", *map(report.mib, peaks)])
        used = max(peaks) / _MEMORY_BUDGET_BYTES
        targets.append(at_most("peak memory, of 2 GiB", used, 1, ".1%"))
    description = f"{hosts:,} hosts, every {STEP_S} s for {hours} h and for {hours * _GROWTH} h"
    return Findings(description, figures, targets)

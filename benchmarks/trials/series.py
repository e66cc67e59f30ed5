"""One series' query among few series and among a thousand times as many, and a restart."""

import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks import report
from benchmarks.engines.kalends import Kalends, create_table
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, Target, at_most
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, alternate, checked
from benchmarks.trials.loading import load, readings
from benchmarks.workloads.cpu import HOUR_S, SHORT_QUERY_RUNS_FACTOR, START_S

_GROWTH = 1_000
_READINGS = 4
_MAX_RESTARTS = 3
_TAGS = {"device": "by the shard key", "serial": "by another tag"}


class _Devices:
    """Series that either of two tags names. The tags sort differently, so no order serves both."""

    def __init__(self, home: Path, count: int, seed: int) -> None:
        self.home, self.count = home, count
        self._random = np.random.default_rng(seed)
        serials = self._random.permutation(count).tolist()
        self._series = pa.table(
            {"device": [f"d{n:07}" for n in range(count)], "serial": [f"s{n:07}" for n in serials]}
        )
        self._times_s = START_S + HOUR_S * np.arange(_READINGS, dtype=np.int64)
        self._wh = self._random.integers(10_000, size=(_READINGS, count))

    def load(self) -> None:
        with Kalends().connect(self.home) as db:
            table = create_table("readings", list(_TAGS), {"wh": "BIGINT"})
            db.query(f"{table} WITH (shard_key = 'device')")
            load(db, "readings", self._parts())

    def one_series(self, server: Server, tag: str) -> Ask:
        chosen = int(self._random.integers(self.count))
        pairs = zip(self._times_s.tolist(), self._wh[:, chosen].tolist(), strict=True)
        return Ask(
            server.address,
            f"SELECT time, wh FROM readings WHERE {tag} = $1",
            [Row(time_s, "", (wh,)) for time_s, wh in pairs],
            [self._series[tag][chosen].as_py()],
        )

    def totals(self, server: Server) -> Ask:
        expected = [Row(0, "", (self._wh.size, int(self._wh.sum())))]
        return Ask(server.address, "SELECT count(*), sum(wh) FROM readings", expected)

    def restart_s(self) -> float:
        started_s = time.perf_counter()
        with Kalends().serve(self.home) as server:
            checked(self.one_series(server, "serial"))
            return time.perf_counter() - started_s

    def _parts(self) -> Iterator[pa.Table]:
        for n, wh in enumerate(self._wh):
            yield readings(self._series, self._times_s[n : n + 1], {"wh": wh})


def run(count: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    both = [
        _Devices(folder / "few", max(1, count // _GROWTH), seed),
        _Devices(folder / "many", count, seed),
    ]
    with ExitStack() as stack:
        pairs = []
        for devices in both:
            say(f"loading {devices.count:,} series")
            devices.home.mkdir()
            server = stack.enter_context(Kalends().serve(devices.home))
            devices.load()
            checked(devices.totals(server))
            server.wait_until_idle()
            pairs.append((devices, server))
        say("checking and timing")
        draws = range(1 + runs * SHORT_QUERY_RUNS_FACTOR)
        timings = {
            name: alternate(*([d.one_series(server, tag) for _ in draws] for d, server in pairs))
            for tag, name in _TAGS.items()
        }
    restarts_s = [both[1].restart_s() for _ in range(min(runs, _MAX_RESTARTS))]

    figures, targets = [["", *(f"{each.count:,} series" for each in both)]], []
    for name, sides in timings.items():
        figures += [
            [f"one series {name}, warm ms", *(report.spread(side.times_s) for side in sides)],
            ["  first ms", *(report.ms(side.first.elapsed_s) for side in sides)],
            ["  rows read", *(f"{side.most('rows_read'):,}" for side in sides)],
        ]
        ratio = sides[1].median_s / sides[0].median_s
        targets.append(at_most(f"one series {name}, times as long", ratio, 2, ".2f"))
    figures.append(["from a restart to an answer, ms", "", report.spread(restarts_s)])
    restart_s = statistics.median(restarts_s)
    targets.append(Target("a restart, seconds: under 10", f"{restart_s:.1f}", restart_s < 10))
    return Findings(f"{_READINGS} hourly readings of each series", figures, targets)

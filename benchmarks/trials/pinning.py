"""A scan-bound query on two datanodes against one, each datanode pinned to a core of its own."""

import os
import shutil
from contextlib import ExitStack
from pathlib import Path

from benchmarks import BenchmarkError, report
from benchmarks.engines.cluster import Cluster
from benchmarks.trials import Findings, Say, at_least
from benchmarks.trials.answers import Row
from benchmarks.trials.asking import Ask, alternate
from benchmarks.trials.fleet import Fleet
from benchmarks.workloads.cpu import FIELDS, STEP_S

# Enough values to dwarf a query's fixed cost, and few enough for one datanode's cache: if only two
# caches could hold them, the ratio would measure memory and not cores. Many hosts hash evenly.
_GROWTH = 4
_RUNS_FACTOR = 2
_SCAN = f"SELECT count(*), {', '.join(f'sum({name} * {name})' for name in FIELDS)} FROM cpu"
_SPLIT = "SELECT sum(rows) FROM system.files GROUP BY node"


def run(hosts: int, hours: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    if shutil.which("taskset") is None or len(cores := sorted(os.sched_getaffinity(0))) < 2:
        raise BenchmarkError("pinning needs Linux, two cores, and taskset from util-linux.")
    hosts *= _GROWTH
    asks, shares = [], []
    with ExitStack() as servers:
        for count in (1, 2):
            home, fleet = folder / str(count), Fleet(hosts, hours, seed)
            cluster = Cluster(count, {f"datanode-{n + 1}": cores[n] for n in range(count)})
            server = servers.enter_context(cluster.serve(home))
            say(f"loading {fleet.rows:,} rows into {count} of them")
            with cluster.connect(home) as db:
                fleet.load(db)
                shares.append(max(db.query(_SPLIT).column(0).to_pylist()) / fleet.rows)
            server.wait_until_idle()
            totals = Row(0, "", (fleet.rows, *fleet.sums_of_squares.tolist()))
            ask = Ask(server.address, _SCAN, [totals])
            asks.append([ask] * (1 + runs * _RUNS_FACTOR))
        say("checking and timing")
        one, two = sides = alternate(*asks)
    figures = [
        ["", "one datanode", "two datanodes"],
        ["warm ms", *(report.spread(side.times_s) for side in sides)],
        ["first ms", *(report.ms(side.first.elapsed_s) for side in sides)],
        ["rows read", *(f"{side.most('rows_read'):,}" for side in sides)],
        ["of them on the fullest datanode", *(f"{share:.1%}" for share in shares)],
    ]
    target = at_least("two datanodes' speed over one's", one.median_s / two.median_s, 1.6, ".2f")
    description = f"{hosts:,} hosts, every {STEP_S} s for {hours} h; {fleet.rows:,} rows"
    return Findings(description, figures, [target])

"""A daily rollup that is larger than memory: what its backfill holds, and how it is spread."""

import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

import kalends
from benchmarks import BenchmarkError, report
from benchmarks.engines.cluster import Cluster
from benchmarks.engines.kalends import Kalends, create_table, instant
from benchmarks.server import Server
from benchmarks.trials import Findings, Say, at_most
from benchmarks.trials.loading import load, readings
from benchmarks.workloads.cpu import HOUR_S, START_S
from kalends.connection import KalendsWarning
from kalends_common.limits import MIB

_DAYS = 30
_DAY_S = 24 * HOUR_S
_BUDGET_BYTES = 512 * MIB
_ALLOWANCE_MIB = 256
_DATANODES = 4
_CLUSTER_DIVISOR = 10
"""The cluster has one meter for every so many on the single server."""


class _Backfill(NamedTuple):
    """What one backfill cost a server."""

    elapsed_s: float
    cpu_s: float
    peak_bytes: int | None


def run(meters: int, seed: int, folder: Path, say: Say) -> Findings:
    few = max(1, meters // _CLUSTER_DIVISOR)
    cost = _on_one_server(meters, seed, folder / "server", say)
    held = _on_a_cluster(few, seed, folder / "cluster", say)

    figures = [
        ["", ""],
        [f"backfill of {meters * _DAYS:,} rows, s", f"{cost.elapsed_s:,.1f}"],
        ["  server CPU, s", f"{cost.cpu_s:,.1f}"],
        ["  peak memory, MiB", report.mib(cost.peak_bytes)],
        *([f"of {few * _DAYS:,} rows, on {node}", f"{rows:,}"] for node, rows in held.items()),
    ]
    targets = []
    if cost.peak_bytes:
        over_mib = (cost.peak_bytes - _BUDGET_BYTES) / MIB
        what = f"peak memory, MiB over a budget of {report.mib(_BUDGET_BYTES)}"
        targets.append(at_most(what, over_mib, _ALLOWANCE_MIB, ",.0f"))
    share = max(held.values()) / (few * _DAYS)
    targets.append(at_most(f"the largest share of {_DATANODES} datanodes", share, 1 / 3, ".1%"))
    return Findings(f"{meters:,} meters, read daily for {_DAYS} days", figures, targets)


def _on_one_server(meters: int, seed: int, home: Path, say: Say) -> _Backfill:
    """Measures the backfill in a process that does nothing else, since a peak is never reset."""
    home.mkdir()
    say(f"loading {meters * _DAYS:,} rows")
    with Kalends().serve(home), Kalends().connect(home) as db:
        _load(db, meters, seed)
    say("backfilling")
    budgeted = Kalends(flags=["--memory-bytes", str(_BUDGET_BYTES)])
    with budgeted.serve(home) as server, budgeted.connect(home) as db:
        cost = _measured_backfill(server, db)
    say("checking")
    with Kalends().serve(home), Kalends().connect(home) as db:
        _check(db, meters)
    return cost


def _on_a_cluster(meters: int, seed: int, home: Path, say: Say) -> dict[str, int]:
    """Returns how many of the rollup's rows each datanode has in its files."""
    home.mkdir()
    say(f"loading, backfilling and checking {meters * _DAYS:,} rows on {_DATANODES} datanodes")
    cluster = Cluster(_DATANODES)
    with cluster.serve(home), cluster.connect(home, "spread") as db:
        with cluster.connect(home) as default:
            default.query("CREATE DATABASE spread WITH (replicas = 1)")
        _load(db, meters, seed)
        _backfill(db)
        _check(db, meters)
        db.query("FLUSH daily")
        # Its changelog's files have its name too, and have positions in place of times.
        held = db.query(
            "SELECT node, sum(rows) AS rows FROM system.files "
            "WHERE \"table\" = 'daily' AND first_time >= $1 GROUP BY node ORDER BY node",
            [instant(START_S)],
        )
    rows = {each["node"]: int(each["rows"]) for each in held.to_pylist()}
    if sum(rows.values()) != meters * _DAYS:
        raise BenchmarkError(f"The rollup has {meters * _DAYS:,} rows, and its files {rows}.")
    return rows


def _load(db: kalends.Connection, meters: int, seed: int) -> None:
    random = np.random.default_rng(seed)
    series = pa.table({"meter": [f"m{n:07}" for n in random.permutation(meters).tolist()]})

    def days() -> Iterator[pa.Table]:
        for day in range(_DAYS):
            noon_s = np.array([START_S + day * _DAY_S + _DAY_S // 2], np.int64)
            yield readings(series, noon_s, {"wh": random.integers(10_000, size=meters)})

    db.query(create_table("readings", ["meter"], {"wh": "BIGINT"}))
    load(db, "readings", days())


def _backfill(db: kalends.Connection) -> None:
    with warnings.catch_warnings(action="ignore", category=KalendsWarning):  # It advises REFRESH.
        db.query(
            "CREATE CQ daily BEGIN "
            "SELECT sum(wh) AS wh INTO daily FROM readings GROUP BY(1d), meter END"
        )
    db.query(f"REFRESH CQ daily FROM '{instant(START_S)}' TO '{instant(START_S + _DAYS * _DAY_S)}'")


def _measured_backfill(server: Server, db: kalends.Connection) -> _Backfill:
    started_s, cpu_before_s = time.perf_counter(), server.cpu_s()
    _backfill(db)
    elapsed_s = time.perf_counter() - started_s
    server.wait_until_idle()  # The merges that follow are part of its cost.
    return _Backfill(elapsed_s, server.cpu_s() - cpu_before_s, server.peak_memory_bytes())


def _check(db: kalends.Connection, meters: int) -> None:
    """Compares every row of the rollup with the plain query's, a day at a time."""
    during = "WHERE time >= $1 AND time < $2"
    for day in range(_DAYS):
        edges = [instant(START_S + each * _DAY_S) for each in (day, day + 1)]
        stored = db.query(f"SELECT time, meter, wh FROM daily {during}", edges)
        plain = db.query(
            f"SELECT time, meter, sum(wh) AS wh FROM readings {during} GROUP BY(1d), meter", edges
        )
        if len(stored) != meters or not stored.sort_by("meter").equals(plain.sort_by("meter")):
            raise BenchmarkError(f"The rollup differs from its query on {edges[0]}.")

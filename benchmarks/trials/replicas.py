"""Line protocol into three replicas against one, on one local cluster with three datanodes."""

import statistics
import time
from pathlib import Path

from benchmarks import BenchmarkError
from benchmarks.client import Request, send_all
from benchmarks.engines.kalends import create_table, sql
from benchmarks.trials import Findings, Say, at_least
from benchmarks.workloads import cpu
from benchmarks.workloads.feed import Feed
from kalends import connect
from kalends_cli.local.cluster import LocalCluster

_SIZES = {"confignode": 1, "datanode": 3, "frontend": 1}
_TURNS = 3


def run(hosts: int, hours: int, seed: int, folder: Path, say: Say) -> Findings:
    workload = cpu.generate("cpu-only", hosts, hours, 1, seed)
    feed = Feed(workload, folder)
    speeds: dict[int, list[float]] = {1: [], 3: []}
    with LocalCluster(folder / "data", _SIZES) as cluster:
        try:
            cluster.start(cluster.nodes)
            for _ in range(_TURNS):
                for replicas, rows_per_s in speeds.items():
                    say(f"loading {workload.rows:,} rows with replicas = {replicas}")
                    rows_per_s.append(_load(cluster, feed, replicas))
        finally:
            cluster.stop(cluster.nodes)
    one, three = map(statistics.median, speeds.values())
    figures = [["", "one replica", "three replicas"], ["rows/s", f"{one:,.0f}", f"{three:,.0f}"]]
    target = at_least("three replicas' speed, of one's", three / one, 0.4, ".0%")
    return Findings(f"{workload.description}; the median of {_TURNS} loads", figures, [target])


def _load(cluster: LocalCluster, feed: Feed, replicas: int) -> float:
    workload, writes = feed.workload, [Request("/write?db=load", lines) for lines in feed.lines]
    (frontend,) = cluster.of_role("frontend")
    table = create_table(workload.table, cpu.TAGS, workload.types)
    creation = sql(f"CREATE DATABASE load WITH (replicas = {replicas})")
    send_all(frontend.http, [creation, sql(table, db="load")])
    started_s = time.perf_counter()
    send_all(frontend.http, writes)
    elapsed_s = time.perf_counter() - started_s
    with connect(frontend.grpc, database="load") as db:
        stored = db.query(f"SELECT count(*) FROM {workload.table}").column(0)[0].as_py()
        unready = len(db.query("SELECT id FROM system.regions WHERE state <> 'ready'"))
        db.query("DROP DATABASE load")
    if stored != workload.rows or unready:
        raise BenchmarkError(
            f"Of {workload.rows:,} rows {stored:,} are stored, and {unready} regions fell behind."
        )
    return workload.rows / elapsed_s

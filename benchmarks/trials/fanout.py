"""What each further datanode costs a cluster in CPU: when idle, for a write and for a query."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path

from benchmarks import answers
from benchmarks.client import send_all
from benchmarks.engines.cluster import Cluster
from benchmarks.server import Server
from benchmarks.trials import Findings, Say
from benchmarks.workloads import cpu
from benchmarks.workloads.feed import Feed
from kalends_cli.node import cluster_file

_SMALL, _LARGE, _IMAGINED = 4, 12, 100
_IDLE_S = 10


def run(hosts: int, hours: int, runs: int, seed: int, folder: Path, say: Say) -> Findings:
    feed, costs = Feed(cpu.generate("cpu-only", hosts, hours, runs, seed), folder), []
    for count in (_SMALL, _LARGE):
        say(f"a cluster of {count} datanodes")
        costs.append(_costs_ms(count, feed, folder / str(count)))
    small, large = costs
    figures = [["CPU, ms", *(f"{n} datanodes" for n in (_SMALL, _LARGE)), f"{_IMAGINED}, by line"]]
    for label in small:
        slope = (large[label] - small[label]) / (_LARGE - _SMALL)
        imagined = large[label] + slope * (_IMAGINED - _LARGE)
        figures.append([label, f"{small[label]:.1f}", f"{large[label]:.1f}", f"{imagined:.0f}"])
    return Findings(f"{feed.workload.description}; three replicas", figures, [])


def _costs_ms(datanodes: int, feed: Feed, home: Path) -> dict[str, float]:
    engine, workload = Cluster(datanodes), feed.workload
    (questions,) = (query.questions for query in workload.queries if query.name == cpu.SMALL_QUERY)
    writes, asks = engine.writes(feed), [ask for each in questions for ask in engine.ask(each)]
    with engine.serve(home) as server:
        nodes = cluster_file.read(home / "data")
        roles = {
            role: Server([node.pid for node in nodes if node.pid and node.role == role], Path())
            for role in ("confignode", "datanode", "frontend")
        }
        engine.create(server, workload)
        send_all(server.address, writes[:1])
        idle = _spent_ms(roles, lambda: time.sleep(_IDLE_S), _IDLE_S)
        write = _spent_ms(roles, lambda: send_all(server.address, writes), len(writes), idle)
        engine.flush(server, home, workload.table)
        for question, exchange in zip(questions, send_all(server.address, asks), strict=True):
            found = engine.read(question, [exchange.body])
            answers.check(found, workload.answer(question), f"the cluster to {question}")
        query = _spent_ms(roles, lambda: send_all(server.address, asks), len(asks), idle)
    return {
        "an idle second, config node": idle["confignode"],
        "an idle second, each datanode": idle["datanode"] / datanodes,
        "a write, frontend": write["frontend"],
        "a write, all datanodes": write["datanode"],
        "one host's hour, frontend": query["frontend"],
        "one host's hour, all datanodes": query["datanode"],
    }


def _spent_ms(
    roles: Mapping[str, Server],
    work: Callable[[], object],
    count: int,
    idle_ms_per_s: Mapping[str, float] | None = None,
) -> dict[str, float]:
    """Returns each role's CPU time for one of `count` parts of the work, less its idle cost."""
    before_s, started_s = {role: each.cpu_s() for role, each in roles.items()}, time.monotonic()
    work()
    elapsed_s, idle = time.monotonic() - started_s, idle_ms_per_s or dict.fromkeys(roles, 0.0)
    return {
        role: ((each.cpu_s() - before_s[role]) * 1_000 - idle[role] * elapsed_s) / count
        for role, each in roles.items()
    }

"""Kalends as `kalends cluster up` runs it: a process for each node, all on this machine."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.engines.kalends import COMMAND, FLAGS, Kalends
from benchmarks.server import Server
from kalends_cli.local import layout
from kalends_cli.local.cluster import LocalCluster
from kalends_cli.local.layout import LocalNode


class Cluster(Kalends):
    """A local cluster of one config node, one frontend and some datanodes.

    With three datanodes, each holds a replica of every row.
    """

    name = "Cluster"
    scratch = ("*.log",)
    is_busy_when_idle = True

    def __init__(self, datanodes: int = 3, cores: Mapping[str, int] | None = None) -> None:
        """`cores` maps a node's name to the core that it is pinned to from its start."""
        self._sizes = {"confignode": 1, "datanode": datanodes, "frontend": 1}
        self._cores = cores or {}

    @contextmanager
    def serve(self, folder: Path) -> Iterator[Server]:
        data = folder / "data"
        if not layout.read(data):
            with LocalCluster(data, self._sizes) as planned:
                layout.write(data, list(map(self._adjusted, planned.nodes)))
        with LocalCluster(data) as cluster:
            try:
                cluster.start(cluster.nodes)
                (frontend,) = cluster.of_role("frontend")
                pids = list(filter(None, map(cluster.pid, cluster.nodes)))
                yield Server(pids, data / f"{frontend.name}.log", frontend.http)
            finally:
                cluster.stop(cluster.nodes)

    def _adjusted(self, node: LocalNode) -> LocalNode:
        if node.name in self._cores:
            node = replace(node, program=["taskset", "-c", str(self._cores[node.name]), *COMMAND])
        return replace(node, flags=[*node.flags, *FLAGS]) if node.role == "frontend" else node

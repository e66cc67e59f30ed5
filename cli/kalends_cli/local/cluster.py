"""Starts and stops the nodes of a local cluster.

A start that fails stops the processes that it started, and no others.
"""

import itertools
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

from kalends.errors import NotFoundError, UnavailableError
from kalends_cli.local import layout, ports
from kalends_cli.local.layout import LocalNode
from kalends_cli.local.processes import NodeProcess, Popen, ProcessState
from kalends_cli.node import cluster_file
from kalends_cli.terminal import interruption
from kalends_common.files.disk import Disk, lock_folder

_START_TIMEOUT_S = 150
_STOP_TIMEOUT_S = 40
_POLL_S = 0.05


class LocalCluster:
    """The nodes of the cluster in one directory, and their processes.

    Enter it as a context manager to start or stop nodes. That locks the directory, so that no other
    command does so meanwhile.
    """

    def __init__(
        self,
        folder: Path,
        sizes_if_new: Mapping[str, int] | None = None,
        popen: Popen = subprocess.Popen,
    ) -> None:
        """Reads which nodes the cluster in `folder` has, and starts none of them.

        `sizes_if_new` is the number of nodes of each role, as in `{"datanode": 3, ...}`. If the
        folder has no cluster, the `with` block begins by writing a `layout.json` of that size.
        Without `sizes_if_new`, such a folder raises `NotFoundError` here. `popen` starts each
        node's process.
        """
        self.folder = folder.resolve()
        self._sizes_if_new = sizes_if_new
        self._popen = popen
        self._held = ExitStack()
        self._load()
        if not (self.nodes or sizes_if_new):
            raise NotFoundError(
                f"There is no cluster in {folder}. Start one with kalends cluster up."
            )

    def __enter__(self) -> Self:
        with ExitStack() as held:
            Disk().make_folder(self.folder)
            held.enter_context(lock_folder(self.folder))
            if self._sizes_if_new and not layout.read(self.folder):
                nodes = layout.plan(self._sizes_if_new, lambda: ports.claim(held))
                layout.write(self.folder, nodes)
            self._load()
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def node(self, name: str) -> LocalNode:
        if name not in self._processes:
            names = ", ".join(self._processes)
            raise NotFoundError(f"The cluster has no node {name!r}. Use one of {names}.")
        return self._processes[name].node

    def of_role(self, role: str) -> list[LocalNode]:
        return [node for node in self.nodes if node.role == role]

    def pid(self, node: LocalNode) -> int | None:
        return self._processes[node.name].pid

    def exit_status(self, node: LocalNode) -> int | None:
        return self._processes[node.name].exit_status

    def state(self, node: LocalNode) -> ProcessState:
        return self._processes[node.name].state()

    def send(self, node: LocalNode, number: signal.Signals) -> None:
        self._processes[node.name].send(number)

    def add(self, role: str) -> LocalNode:
        """Adds a datanode or frontend to the layout, unstarted, under a name never used before."""
        names = (f"{role}-{number}" for number in itertools.count(1))
        taken = {path.stem for path in self.folder.iterdir()} | self._processes.keys()
        name = next(name for name in names if name not in taken)
        node = layout.sibling(self.of_role(role)[-1], name, lambda: ports.claim(self._held))
        self._processes[name] = NodeProcess(self.folder, node, self._popen)
        self._save_layout(
            sorted([*self.nodes, node], key=lambda each: layout.ROLES.index(each.role))
        )
        return node

    def forget(self, node: LocalNode) -> None:
        """Takes a stopped node out of the layout. Its directory and its log stay."""
        del self._processes[node.name]
        self._save_layout([each for each in self.nodes if each != node])
        self._write_cluster_file()

    def start(self, nodes: Sequence[LocalNode]) -> bool:
        """Starts those of `nodes` that are not running, and waits until all of them serve.

        Returns False if they cannot serve, for want of a majority of config nodes. They then keep
        running, and wait to join.
        """
        group = self.of_role("confignode")
        will_run = [node for node in group if node in nodes or self.pid(node)]
        can_serve = 2 * len(will_run) > len(group)
        ready_states = (
            {ProcessState.SERVING} if can_serve else {ProcessState.SERVING, ProcessState.JOINING}
        )
        if not any(map(self.pid, self.nodes)):
            cluster_file.remove(self.folder)
        started: list[LocalNode] = []
        try:
            self._start_until(nodes, ready_states, started)
        except BaseException:
            self.stop(started)
            raise
        if can_serve:
            self._write_cluster_file()
        return can_serve

    @interruption.postponed()
    def stop(self, nodes: Sequence[LocalNode]) -> None:
        """Stops nodes, and kills any that take too long.

        Frontends go first and config nodes last, so that each can finish what it has begun.
        """
        for role in reversed(layout.ROLES):
            processes = [self._processes[node.name] for node in nodes if node.role == role]
            for process in processes:
                process.send(signal.SIGTERM)
                process.send(signal.SIGCONT)
            deadline = time.monotonic() + _STOP_TIMEOUT_S
            for process in processes:
                while process.pid:
                    if time.monotonic() > deadline:
                        process.send(signal.SIGKILL)
                    time.sleep(_POLL_S)
        if not any(map(self.pid, self.nodes)):
            cluster_file.remove(self.folder)
        elif cluster_file.read(self.folder):
            self._write_cluster_file()

    def _start_until(
        self, nodes: Sequence[LocalNode], ready_states: set[ProcessState], started: list[LocalNode]
    ) -> None:
        """Starts the nodes that are not running, and waits until each is in one of `ready_states`.

        The nodes that it starts are appended to `started`, for the caller to stop after an error.
        """
        deadline = time.monotonic() + _START_TIMEOUT_S
        waiting = list(nodes)
        while waiting:
            # Each time round, since a node that was just killed may look alive at first.
            for node in nodes:
                if not self.pid(node):
                    if node in started:
                        raise self._failure(node, "stopped as it was starting")
                    started.append(node)
                    self._processes[node.name].spawn()
            if self.state(waiting[0]) in ready_states:
                del waiting[0]
            elif time.monotonic() > deadline:
                raise self._failure(waiting[0], f"was not ready after {_START_TIMEOUT_S} s")
            else:
                time.sleep(_POLL_S)

    def _failure(self, node: LocalNode, what: str) -> UnavailableError:
        process = self._processes[node.name]
        return UnavailableError(
            f"{node.name} {what}. Its log, {process.log}, ends:\n{process.log_tail()}"
        )

    def _save_layout(self, nodes: list[LocalNode]) -> None:
        layout.write(self.folder, nodes)
        self.nodes = nodes

    def _load(self) -> None:
        self.nodes = layout.read(self.folder)
        self._processes = {
            node.name: NodeProcess(self.folder, node, self._popen) for node in self.nodes
        }

    def _write_cluster_file(self) -> None:
        cluster_file.write(self.folder, [process.entry() for process in self._processes.values()])

"""Starts, finds and signals the process of one node of a local cluster.

A stored pid is believed only while its process's command line names the node's directory.
"""

import enum
import os
import signal
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

import psutil

from kalends_cli.client import health
from kalends_cli.local.layout import LocalNode
from kalends_cli.node import cluster_file, security
from kalends_cli.terminal import interruption
from kalends_common.limits import KIB

Popen: TypeAlias = Callable[..., subprocess.Popen[bytes]]
"""Starts a process as `subprocess.Popen` does. Tests put a quicker way in its place."""

_TAIL_BYTES = 8 * KIB
_TAIL_LINES = 15


class ProcessState(enum.Enum):
    """How far a node has come, as `kalends cluster status` shows it."""

    STOPPED = "stopped"
    NOT_ANSWERING = "not answering"
    JOINING = "joining"
    SERVING = "serving"


class NodeProcess:
    """The process of one node, whether this command or an earlier one started it."""

    def __init__(self, cluster_folder: Path, node: LocalNode, popen: Popen) -> None:
        self.node = node
        self._popen = popen
        self.folder = cluster_folder / node.name
        self.log = cluster_folder / f"{node.name}.log"
        self._pid_file = cluster_folder / f"{node.name}.pid"
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0
        self._process = self._adopt()

    @property
    def argv(self) -> list[str]:
        node = self.node
        # -P keeps the working directory, whose modules could shadow ours, off the import path.
        program = node.program or [sys.executable, "-P", "-m", "kalends_cli"]
        own = ["--name", node.name, "--data-dir", str(self.folder), "--grpc", node.grpc]
        own += ["--cluster-secret-file", str(self.folder.parent / security.SECRET_FILE)]
        own += ["--http", node.http]
        if node.pg:
            own += ["--pg", node.pg]
        return [*program, node.role, *own, *node.flags]

    @property
    def pid(self) -> int | None:
        """The process's id, or None once it is gone.

        A zombie counts as gone when its last thread has ended, and so let go of the node's files.
        """
        if self._child:
            return self._child.pid if self._child.poll() is None else None
        with suppress(psutil.Error):
            process = self._process
            if process and process.is_running():
                gone = process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
                return None if gone else process.pid
        return None

    @property
    def exit_status(self) -> int | None:
        """The process's exit status; None while it runs, or if another command started it."""
        return self._child.poll() if self._child else None

    @interruption.postponed()
    def spawn(self) -> None:
        """Starts the node detached from the terminal, with its output appended to its log."""
        # One address cannot be right for every node. Other KALENDS_ variables, such as limits, can.
        environment = {k: v for k, v in os.environ.items() if k != "KALENDS_ADVERTISE"}
        security.own_secret(self.folder.parent)
        self.log.touch(0o600)  # Errors quote values and name users.
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = self._popen(
                self.argv,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=environment,
                start_new_session=True,
            )
        self._pid_file.write_text(f"{self._child.pid}\n")

    def send(self, number: signal.Signals) -> None:
        """Sends a signal, but never to another process that has since been given the pid."""
        if process := self._child or self._process:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def state(self) -> ProcessState:
        pid = self.pid
        if pid is None:
            return ProcessState.STOPPED
        serving = health.is_serving(self.node.grpc)
        if serving is None:
            return ProcessState.NOT_ANSWERING
        # The node's own file shows that the answer was not from a stranger who holds its port.
        ready = any(entry.pid == pid for entry in cluster_file.read(self.folder))
        return ProcessState.SERVING if ready and serving else ProcessState.JOINING

    def log_tail(self) -> str:
        """Returns the last lines that the node has logged since it was spawned."""
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])

    def entry(self) -> cluster_file.NodeEntry:
        node = self.node
        return cluster_file.NodeEntry(
            node.name, node.role, node.grpc, self.argv, self.pid, node.http, str(self.log), node.pg
        )

    def _adopt(self) -> psutil.Process | None:
        """Finds the process that an earlier command started, or that someone ran by its `argv`."""
        pids = [entry.pid for entry in cluster_file.read(self.folder)]
        with suppress(FileNotFoundError, ValueError):
            pids.append(int(self._pid_file.read_text()))
        for pid in filter(None, pids):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if {"kalends_cli", str(self.folder)} <= set(process.cmdline()):
                    return process
        return None

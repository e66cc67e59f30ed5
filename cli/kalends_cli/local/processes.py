"""One node's process. A pid is believed only while its command line names the node's directory."""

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
    STOPPED = "stopped"
    SILENT = "not answering"
    JOINING = "joining"
    SERVING = "serving"


class NodeProcess:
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
        # -P, because `common` and `frontend` are everyday names for a folder to be standing in.
        command = [*(node.program or [sys.executable, "-P", "-m", "kalends_cli"]), node.role]
        own = ["--name", node.name, "--data-dir", str(self.folder), "--grpc", node.grpc]
        own += ["--cluster-secret-file", str(self.folder.parent / security.SECRET_FILE)]
        own += ["--http", node.http, *(["--pg", node.pg] if node.pg else [])]
        return [*command, *own, *node.flags]

    @property
    def pid(self) -> int | None:
        """None once it is gone, which a zombie is when its last thread has let go of its files."""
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
        """Known only to the command that started it."""
        return self._child.poll() if self._child else None

    @interruption.postponed()
    def spawn(self) -> None:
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
        """Both kinds of handle refuse to signal a pid that has passed to another process."""
        if process := self._child or self._process:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(number)

    def state(self) -> ProcessState:
        if (pid := self.pid) is None:
            return ProcessState.STOPPED
        if (serving := health.is_serving(self.node.grpc)) is None:
            return ProcessState.SILENT
        # The node's own file shows that the answer was not from a stranger who holds its port.
        ready = any(entry.pid == pid for entry in cluster_file.read(self.folder))
        return ProcessState.SERVING if ready and serving else ProcessState.JOINING

    def log_tail(self) -> str:
        with self.log.open("rb") as log:
            log.seek(max(self._log_start, log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return "\n".join(log.read().decode(errors="replace").splitlines()[-_TAIL_LINES:])

    def entry(self) -> cluster_file.NodeEntry:
        node = self.node
        return cluster_file.NodeEntry(
            node.name, node.role, node.grpc, self.argv, self.pid, node.http, str(self.log), node.pg
        )

    def _adopt(self) -> psutil.Process | None:
        """The process that an earlier command started, or that someone started by its `argv`."""
        pids = [entry.pid for entry in cluster_file.read(self.folder)]
        with suppress(FileNotFoundError, ValueError):
            pids.append(int(self._pid_file.read_text()))
        for pid in filter(None, pids):
            with suppress(psutil.Error):
                process = psutil.Process(pid)
                if {"kalends_cli", str(self.folder)} <= set(process.cmdline()):
                    return process
        return None

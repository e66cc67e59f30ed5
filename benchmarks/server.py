"""Starts a server's processes, measures them, and stops them whatever happens."""

import os
import re
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

import psutil

from benchmarks import ROOT, BenchmarkError

T = TypeVar("T")

_TIMEOUT_S = 600
_STOP_TIMEOUT_S = 30
_POLL_S = 0.05
_IDLE_WINDOW_S = 0.25
_IDLE_SHARE_OF_A_CORE = 0.1
_HEARTBEATS_SHARE = 0.04


class Server:
    """The running processes of one engine, with their CPU time, memory and log."""

    def __init__(self, pids: Sequence[int], log: Path, address: str = "") -> None:
        self._processes = [psutil.Process(pid) for pid in pids]
        self._log = log
        self.address = address
        """This is the address of the server's HTTP listener, once it serves."""

    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def wait_for(self, condition: Callable[[], T | None], what: str) -> T:
        """Polls `condition`, and returns its first true value."""
        deadline_s = time.monotonic() + _TIMEOUT_S
        while self._is_running() and time.monotonic() < deadline_s:
            if value := condition():
                return value
            time.sleep(_POLL_S)
        raise BenchmarkError(f"Gave up waiting for {what}. The log ends:\n{self.log()[-2_000:]}")

    def wait_until_idle(self) -> None:
        def is_idle() -> bool:
            before_s = self.cpu_s()
            time.sleep(_IDLE_WINDOW_S)
            share = (self.cpu_s() - before_s) / _IDLE_WINDOW_S
            return share < _IDLE_SHARE_OF_A_CORE + _HEARTBEATS_SHARE * (len(self._processes) - 1)

        self.wait_for(is_idle, "the server to fall idle")

    def cpu_s(self) -> float:
        return sum(sum(process.cpu_times()[:2]) for process in self._processes)

    def memory_bytes(self) -> int:
        """Returns the sum of what each process has resident."""
        return sum(int(process.memory_info().rss) for process in self._processes)

    def peak_memory_bytes(self) -> int | None:
        """Returns the sum of the most that each process ever had resident, which Linux records."""
        statuses = (Path(f"/proc/{process.pid}/status") for process in self._processes)
        texts = "".join(status.read_text() for status in statuses if status.exists())
        return sum(map(int, re.findall(r"VmHWM:\s+(\d+) kB", texts))) * 1_024 or None

    def listener(self) -> str | None:
        """Returns the address of a program that listens on one port and does not say which."""
        sockets = (each for process in self._processes for each in process.net_connections())
        listening = (each.laddr for each in sockets if each.status == psutil.CONN_LISTEN)
        return next((":".join(map(str, address)) for address in listening), None)

    def _is_running(self) -> bool:
        return all(p.is_running() and p.status() != psutil.STATUS_ZOMBIE for p in self._processes)


@contextmanager
def serving(
    command: Sequence[str | Path], log: Path, find_address: Callable[[Server], str | None]
) -> Iterator[Server]:
    # Servers take settings from the environment, and those could name someone's real data.
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("INFLUX", "KALENDS"))}
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            env=environment,
            cwd=ROOT,
        )
    try:
        server = Server([process.pid], log)
        server.address = server.wait_for(lambda: find_address(server), "the server to start")
        yield server
    finally:
        try:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(_STOP_TIMEOUT_S)
        finally:
            process.kill()
            process.wait()

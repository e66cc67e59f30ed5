"""Runs clients that ask at the same time. Each has its own process, so that they share no GIL."""

import pickle
import select
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from itertools import cycle
from typing import IO, Any, NamedTuple

from benchmarks import ROOT, BenchmarkError, runs
from benchmarks.client import Request, connected
from benchmarks.runs import Run


class Task(NamedTuple):
    """What one client asks, in order, until it has asked it all or its budget is spent."""

    address: str
    asks: Sequence[Sequence[Request]]
    budget_s: float
    is_repeated: bool = False
    """If True, the client starts again after its last question."""


class Outcome(NamedTuple):
    """One client's runs, and when they began and ended by the machine's monotonic clock."""

    runs: list[Run]
    start_s: float
    end_s: float


class Client:
    """A client's process, which is connected and asks nothing until it is started."""

    def __init__(self, task: Task, orders: IO[bytes], replies: IO[bytes]) -> None:
        self._orders, self._replies = orders, replies
        self._send(task)
        self._receive()

    def start(self) -> None:
        self._send("start")

    def is_done(self) -> bool:
        return bool(select.select([self._replies], [], [], 0)[0])

    def outcome(self) -> Outcome:
        """Waits for the client to finish, and returns what it found."""
        return Outcome(*self._receive())

    def _send(self, order: object) -> None:
        pickle.dump(order, self._orders)
        self._orders.flush()

    def _receive(self) -> Any:
        try:
            return pickle.load(self._replies)
        except EOFError:
            raise BenchmarkError("A client's process failed, as it says above.") from None


@contextmanager
def client(task: Task) -> Iterator[Client]:
    """Yields a client that is ready to start, and ends its process afterwards."""
    command = [sys.executable, "-m", __name__]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd=ROOT
    ) as process:
        assert process.stdin
        assert process.stdout
        try:
            yield Client(task, process.stdin, process.stdout)
        finally:
            process.kill()


def together(tasks: Sequence[Task]) -> list[Outcome]:
    """Gives each task a client, starts them all at once, and returns their outcomes in order."""
    with ExitStack() as running:
        ready = [running.enter_context(client(task)) for task in tasks]
        for each in ready:
            each.start()
        return [each.outcome() for each in ready]


def runs_per_s(outcomes: Sequence[Outcome]) -> float:
    """Returns the clients' runs over the time from the first one's start to the last one's end."""
    elapsed_s = max(each.end_s for each in outcomes) - min(each.start_s for each in outcomes)
    return sum(len(each.runs) for each in outcomes) / elapsed_s


def _work() -> None:
    """Does one client's task in this process, with orders on stdin and replies on stdout."""

    def reply(message: object) -> None:
        pickle.dump(message, sys.stdout.buffer)
        sys.stdout.flush()

    task: Task = pickle.load(sys.stdin.buffer)
    with connected(task.address) as send:
        reply("ready")
        pickle.load(sys.stdin.buffer)
        done, start_s = [], time.monotonic()
        for requests in cycle(task.asks) if task.is_repeated else task.asks:
            done.append(runs.once(send, requests))
            if time.monotonic() - start_s >= task.budget_s:
                break
        reply((done, start_s, time.monotonic()))
        # Exiting takes CPU time, which the other clients may still be measuring.
        sys.stdin.read()


if __name__ == "__main__":
    _work()

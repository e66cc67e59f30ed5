"""What the benchmark needs of a database. A new peer is one more module here."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from benchmarks.answers import Answer, Order
from benchmarks.client import Request, send_all
from benchmarks.questions import Calendar, Question
from benchmarks.server import Server
from benchmarks.workloads import Workload
from benchmarks.workloads.feed import Feed


class Engine(ABC):
    """A database under test: how to run it, load it, ask it and read its answers.

    Making one raises `BenchmarkError`, with the remedy, if its program is missing.
    """

    name: str
    version: str
    scratch: Sequence[str] = ()
    """These patterns match files that the engine leaves and does not need, which are not counted.
    """
    is_busy_when_idle = False
    """If True, the engine uses the cores even when idle, so it cannot take turns with others."""
    is_queried = True
    """If False, the engine is another way to load one that is queried, and no query is timed."""

    @abstractmethod
    def serve(self, folder: Path) -> AbstractContextManager[Server]:
        """Runs the engine on loopback, with all that it stores in `folder / "data"`."""

    @abstractmethod
    def create(self, server: Server, workload: Workload) -> None:
        """Makes the tables, and fills that of the tariffs."""

    @abstractmethod
    def writes(self, feed: Feed) -> list[Request]: ...

    def load(self, server: Server, folder: Path, writes: Sequence[Request]) -> list[float]:
        """Sends the writes one after another, and returns the time that each took."""
        return [each.elapsed_s for each in send_all(server.address, writes)]

    @abstractmethod
    def flush(self, server: Server, folder: Path, table: str) -> None:
        """Returns once every row is in its final file."""

    def roll_up(self, server: Server, days: Calendar) -> None:
        """Makes and fills `daily`. Only an engine that takes `Repair` needs it."""
        raise NotImplementedError

    def nearest(self, question: Question) -> Question | None:
        """Returns the question, or the nearest that the engine can express, or None if there is
        none.
        """
        return question

    @abstractmethod
    def ask(self, question: Question) -> list[Request]:
        """Returns the requests that ask a question.

        They are sent in turn, and their times added.
        """

    def order(self, question: Question) -> Order:
        """Returns the order of rows that the requests of `ask` ask for."""
        return Order.ANY

    @abstractmethod
    def read(self, question: Question, bodies: Sequence[bytes]) -> Answer:
        """Returns the answer that the responses to a question's requests give."""

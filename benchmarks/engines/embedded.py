"""What ClickHouse and DuckDB share: the client's side of `benchmarks.embedded`."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path

import orjson

from benchmarks import answers
from benchmarks.answers import Answer, Order
from benchmarks.client import Request, send_all
from benchmarks.engines import Engine
from benchmarks.questions import LastBuckets, Question, is_grouped
from benchmarks.server import Server, serving
from benchmarks.workloads.feed import Feed


class Embedded(Engine):
    """An engine that is a library, and so runs behind the server of `benchmarks.embedded`."""

    def serve(self, folder: Path) -> AbstractContextManager[Server]:
        module = f"benchmarks.embedded.{self.name.lower()}"
        return serving(
            [sys.executable, "-m", module, folder / "data"], folder / "log", Server.listener
        )

    def writes(self, feed: Feed) -> list[Request]:
        return [Request(f"/{feed.workload.table}", batch) for batch in feed.batches]

    def order(self, question: Question) -> Order:
        return Order.NEWEST_FIRST if isinstance(question, LastBuckets) else Order.ANY

    def read(self, question: Question, bodies: Sequence[bytes]) -> Answer:
        rows = orjson.loads(b"[%b]" % bodies[-1].rstrip().replace(b"\n", b","))
        return answers.from_rows(rows, is_grouped(question))


def statements(*texts: str) -> list[Request]:
    return [Request("/", text.encode()) for text in texts]


def run(server: Server, *texts: str) -> None:
    send_all(server.address, statements(*texts))

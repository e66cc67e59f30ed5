"""The one HTTP client that every engine is timed through."""

import http.client
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from benchmarks import BenchmarkError

_TIMEOUT_S = 600


@dataclass(frozen=True)
class Request:
    """One HTTP POST, made ready before the clock starts."""

    path: str
    body: bytes | memoryview
    content_type: str = "text/plain"


class Exchange(NamedTuple):
    """The body of a response, and how long its request took."""

    body: bytes
    elapsed_s: float
    """The time runs from before the first byte is sent until the last is read."""


Send = Callable[[Request], Exchange]


@contextmanager
def connected(address: str) -> Iterator[Send]:
    """Yields a function that sends requests on one keep-alive connection, and never retries."""
    connection = http.client.HTTPConnection(address, timeout=_TIMEOUT_S)
    try:
        with _answering(connection):
            connection.connect()
        yield partial(_send, connection)
    finally:
        connection.close()


def send_all(address: str, requests: Iterable[Request]) -> list[Exchange]:
    with connected(address) as send:
        return list(map(send, requests))


def _send(connection: http.client.HTTPConnection, request: Request) -> Exchange:
    headers = {"Content-Type": request.content_type}
    with _answering(connection):
        started_s = time.perf_counter()
        connection.request("POST", request.path, request.body, headers)
        response = connection.getresponse()
        body = response.read()
        elapsed_s = time.perf_counter() - started_s
    if response.status not in (200, 204):
        raise BenchmarkError(f"POST {request.path} gave {response.status}: {body[:500]!r}")
    return Exchange(body, elapsed_s)


@contextmanager
def _answering(connection: http.client.HTTPConnection) -> Iterator[None]:
    try:
        yield
    except (OSError, http.client.HTTPException) as error:
        address = f"{connection.host}:{connection.port}"
        raise BenchmarkError(f"The server at {address} did not answer: {error!r}") from error

"""Computes several streams at once on the node's cores, and gives their items in a fixed order.

Threads gain only while kernels, Arrow or NumPy have let go of the GIL, which is most of a large
scan and little of a small one.
"""

import contextvars
import os
from collections import deque
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from itertools import islice
from typing import TypeVar

MAX_OPEN_STREAMS = 4
"""Each open stream holds an item in memory. With more, threads would mostly wait for the GIL."""

_Item = TypeVar("_Item")

_THREADS = ThreadPoolExecutor(os.cpu_count(), "scan")
"""All scans share these. A task computes one item, and never waits for another task."""


def in_turns(streams: Iterable[Iterator[_Item]]) -> Generator[_Item, None, None]:
    """Yields an item of each open stream in turn, while threads compute the next of each.

    No item may be None. The order does not depend on the threads' timing, so neither does a sum of
    doubles. Once this is closed, no thread touches any of the streams.
    """

    def start(stream: Iterator[_Item]) -> None:
        # The variables say how to interrupt the stream's expressions.
        variables = contextvars.copy_context()
        running.append((stream, _THREADS.submit(lambda: variables.run(lambda: next(stream, None)))))

    waiting = iter(streams)
    running: deque[tuple[Iterator[_Item], Future[_Item | None]]] = deque()
    try:
        for stream in islice(waiting, MAX_OPEN_STREAMS):
            start(stream)
        while running:
            stream, future = running.popleft()
            # If no thread has begun on it, this one does, so other scans cannot hold it up.
            item = next(stream, None) if future.cancel() else future.result()
            if item is not None:
                start(stream)
                yield item
            elif (following := next(waiting, None)) is not None:
                start(following)
    finally:
        wait([future for _, future in running if not future.cancel()])

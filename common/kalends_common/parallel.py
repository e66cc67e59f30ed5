"""Runs long calls of kernels on other cores, while the caller prepares the next ones.

Only one thread runs Python at a time, and each pass of the GIL costs a sleep. So a task gains from
this only if nearly all its time is in one call that releases the GIL.
"""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

MAX_AHEAD = 4
"""The most tasks of one caller that are with the threads at once."""

_Result = TypeVar("_Result")

_THREADS = ThreadPoolExecutor(max((os.cpu_count() or 1) - 1, 1), "kernel")
"""All callers share these. One core is left for the caller's own thread."""


def results_of(tasks: Iterable[Callable[[], _Result]]) -> Iterator[_Result]:
    """Yields the result of each task in order, and takes up to `MAX_AHEAD` more tasks meanwhile.

    The caller's thread runs the last task, so a single one involves no other thread. It also runs
    any that no thread has begun by the time it is due, so other callers cannot hold this one up. A
    task must have no effect, since it may still run after the caller has stopped reading.
    """
    submitted: deque[tuple[Callable[[], _Result], Future[_Result]]] = deque()
    last = None
    for task in tasks:
        if last is not None:
            submitted.append((last, _THREADS.submit(last)))
        last = task
        if len(submitted) == MAX_AHEAD:
            yield _finished(*submitted.popleft())
    if last is not None:
        result = last()
        while submitted:
            yield _finished(*submitted.popleft())
        yield result


def _finished(task: Callable[[], _Result], future: Future[_Result]) -> _Result:
    return task() if future.cancel() else future.result()

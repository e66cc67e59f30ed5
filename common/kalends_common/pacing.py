"""Starts short jobs one after another, since each pass of the GIL between them costs a sleep."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, process_time

MAX_TURN_S = 0.5
"""A job holds up the next one for no longer than this."""
_SAMPLE_S = 0.01
_BUSY_SHARE = 0.5
"""A process that uses less than this share of a core has room for another job."""


class Turns:
    """Starts each job once the one before has ended, has proved long, or leaves the process idle.

    A dozen short jobs at once take twice the CPU time that they take one after another.
    """

    def __init__(self) -> None:
        self._next_in_line = threading.Lock()
        self._latest_ended = threading.Event()
        self._latest_ended.set()
        self._latest_started_s = 0.0

    @contextmanager
    def turn(self) -> Iterator[None]:
        """Waits until a job may start. The block is the job."""
        ended = threading.Event()
        with self._next_in_line:
            self._wait_for_latest()
            self._latest_ended, self._latest_started_s = ended, monotonic()
        try:
            yield
        finally:
            ended.set()

    def _wait_for_latest(self) -> None:
        while monotonic() < self._latest_started_s + MAX_TURN_S:
            cpu_before_s = process_time()
            if self._latest_ended.wait(_SAMPLE_S):
                return
            if process_time() - cpu_before_s < _BUSY_SHARE * _SAMPLE_S:
                return

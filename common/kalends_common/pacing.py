"""Keeps threads from passing the GIL back and forth, since each pass costs a sleep.

A long scan pauses for a younger statement, which is likely to be shorter. It never waits for the
statement that began it, which is older, and it runs for at least a quarter of the time however many
statements arrive. Short jobs of the background start one after another.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic, process_time

MAX_PAUSE_S = 0.02
_PAUSED_PER_RUNNING = 3
"""A scan is paused for at most this many times as long as it runs."""
MAX_TURN_S = 0.5
"""A job holds up the next one for no longer than this."""
_SAMPLE_S = 0.01
_BUSY_SHARE = 0.5
"""A process that uses less than this share of a core has room for another job."""


class ForegroundStatement:
    """Marks the work on one statement, as a context manager.

    While the statement that began last is running, older scans pause in `ScanPacer.maybe_pause`.
    """

    latest: "ForegroundStatement | None" = None

    def __enter__(self) -> None:
        self.started_s, self.running = monotonic(), threading.Lock()
        self.running.acquire()
        ForegroundStatement.latest = self

    def __exit__(self, *_: object) -> None:
        self.running.release()


class ScanPacer:
    """Decides when one scan pauses. Make it when the scan starts."""

    def __init__(self) -> None:
        self._started_s = self._no_pause_before_s = monotonic()

    def maybe_pause(self) -> None:
        """Pauses the scan if a statement that began after it is running.

        The pause ends with that statement. It ends sooner once the statement has run for
        `MAX_PAUSE_S`, or for as long as the scan had run before it. The caller must hold no lock.
        """
        statement = ForegroundStatement.latest
        if statement is None or not statement.running.locked():
            return
        now_s = monotonic()
        head_start_s = statement.started_s - self._started_s
        pause_s = statement.started_s + min(head_start_s, MAX_PAUSE_S) - now_s
        if pause_s > 0 and now_s >= self._no_pause_before_s:
            if statement.running.acquire(timeout=pause_s):
                statement.running.release()
            resumed_s = monotonic()
            self._no_pause_before_s = resumed_s + (resumed_s - now_s) / _PAUSED_PER_RUNNING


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

"""Makes a long scan pause for a younger statement, which is likely to be shorter.

The two would otherwise pass the GIL back and forth, and each pass costs the short one a sleep. A
scan never waits for the statement that began it, which is older, and it runs for at least a quarter
of the time however many statements arrive.
"""

import threading
from contextlib import ContextDecorator
from time import monotonic

MAX_PAUSE_S = 0.02
_PAUSED_PER_RUNNING = 3
"""A scan is paused for at most this many times as long as it runs."""


class ForegroundStatement(ContextDecorator):
    """Marks the work on one statement, as a context manager or a decorator.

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

"""A scan pauses for a statement that is younger than it, and so likely to be shorter.

The two would otherwise pass the GIL back and forth, and each pass costs the short one a sleep. A
scan never waits for the statement that began it, which is older, and it keeps a share of its time.
"""

import threading
from contextlib import ContextDecorator
from time import monotonic

MAX_PAUSE_S = 0.02
_PAUSED_PER_RUNNING = 3


class ForegroundStatement(ContextDecorator):
    """Around the work on one statement. Only the latest counts."""

    latest: "ForegroundStatement | None" = None

    def __enter__(self) -> None:
        self.started_s, self.running = monotonic(), threading.Lock()
        self.running.acquire()
        ForegroundStatement.latest = self

    def __exit__(self, *_: object) -> None:
        self.running.release()


class ScanPacer:
    """Of one scan, from its start."""

    def __init__(self) -> None:
        self._started_s = self._unyielding_until_s = monotonic()

    def maybe_pause(self) -> None:
        """Until the latest statement ends, or is as old as the scan was. Hold no lock meanwhile."""
        if (claim := ForegroundStatement.latest) is None or not claim.running.locked():
            return
        now_s, lead_s = monotonic(), claim.started_s - self._started_s
        left_s = claim.started_s + min(lead_s, MAX_PAUSE_S) - now_s
        if left_s > 0 and now_s >= self._unyielding_until_s:
            if claim.running.acquire(timeout=left_s):
                claim.running.release()
            resumed_s = monotonic()
            self._unyielding_until_s = resumed_s + (resumed_s - now_s) / _PAUSED_PER_RUNNING

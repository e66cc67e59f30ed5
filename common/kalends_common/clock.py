"""The clock that expiry goes by: the wall clock, less any jump ahead since the process started."""

import threading
import time
from collections.abc import Callable
from typing import TypeAlias

from kalends_common.logs import log

Clock: TypeAlias = Callable[[], int]
"""A function that gives milliseconds since the epoch, and never outruns a monotonic clock."""

# Where there is one, the clock that runs on while the machine sleeps: a lease must end even then.
_MONOTONIC = getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC)
_NOTABLE_JUMP_MS = 60_000


def monotonic_ms() -> int:
    """Returns milliseconds since an arbitrary moment, on a clock that never steps."""
    return time.clock_gettime_ns(_MONOTONIC) // 1_000_000


def wall_ms() -> int:
    """Returns milliseconds since the epoch, on the system's clock, which may step either way."""
    return time.time_ns() // 1_000_000


class SteadyClock:
    """A `Clock` that steps back when the wall clock does, but ignores a step forward.

    After a step forward it stays behind the wall clock, until the process restarts or the wall
    clock steps back. So a clock that is set ahead by mistake does not expire rows early.
    """

    def __init__(
        self, wall: Callable[[], int] = wall_ms, monotonic: Callable[[], int] = monotonic_ms
    ) -> None:
        self._wall, self._monotonic = wall, monotonic
        self._lock = threading.Lock()
        self._offset_ms = -monotonic() + wall()
        self._is_behind = False

    def __call__(self) -> int:
        with self._lock:
            # In this order, a pause between the two readings cannot look like a step back.
            running_ms = self._monotonic()
            offset_ms = self._wall() - running_ms
            self._offset_ms = min(self._offset_ms, offset_ms)
            behind_ms = offset_ms - self._offset_ms
            if behind_ms > _NOTABLE_JUMP_MS and not self._is_behind:
                log.warning(
                    "the clock jumped ahead, and expiry follows it only after a restart",
                    jump_ms=behind_ms,
                )
            self._is_behind = behind_ms > _NOTABLE_JUMP_MS
            return running_ms + self._offset_ms

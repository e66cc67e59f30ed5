"""Holds back commits to derived tables for a moment, while a backup takes its cut."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kalends.errors import UnavailableError

MAX_HOLD_S = 20.0


class CommitLock:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._deadlines: list[float] = []
        self._sharers = 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        """A commit is logged inside this."""
        with self._changed:
            while self._deadlines and (left_s := max(self._deadlines) - self._clock()) > 0:
                self._changed.wait(left_s)
            self._sharers += 1
        try:
            yield
        finally:
            with self._changed:
                self._sharers -= 1
                self._changed.notify_all()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """No commit is logged during the block, or else it fails: a hold lapses by itself."""
        deadline = self._clock() + MAX_HOLD_S
        try:
            with self._changed:
                self._deadlines.append(deadline)
                self._changed.wait_for(lambda: not self._sharers)
            yield
            if self._clock() >= deadline:
                raise UnavailableError(
                    f"The datanodes took over {MAX_HOLD_S:.0f} s to agree on a cut. Try again."
                )
        finally:
            with self._changed:
                self._deadlines.remove(deadline)
                self._changed.notify_all()

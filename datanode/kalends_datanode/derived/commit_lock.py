"""Holds back commits to derived tables for a moment, while a backup takes its cut."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from kalends.errors import UnavailableError

MAX_HOLD_S = 20.0
"""The longest that a backup can hold commits back."""


class CommitLock:
    """A lock that commits to derived tables share, and that a backup takes to keep them all out."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._changed = threading.Condition()
        self._deadlines: list[float] = []
        self._sharers = 0

    @contextmanager
    def shared(self) -> Iterator[None]:
        """Waits until no backup holds the lock, and keeps backups out while a commit is logged."""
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
        """Keeps commits from being logged during the block. Several backups may do so at once.

        Commits resume after `MAX_HOLD_S` in any case. A block that lasts so long raises
        `UnavailableError` at its end.
        """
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

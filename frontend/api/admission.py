"""Bounds the requests that a frontend has taken on, and the memory that their bodies hold."""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from common.limits import Limits
from frontend.monitoring.load import BUSY_REFUSALS
from kalends.errors import BusyError, UnavailableError

Hold = Callable[[int], None]
"""Accounts for this many more bytes until the request ends, or refuses it."""

# Parsed, sorted and sent on, a write takes about eight times its size. That gets a quarter.
_WORKING_SHARE = 8 * 4
_CLOSING_PATIENCE_S = 20.0


class Admission:
    def __init__(self, limits: Limits) -> None:
        self.is_open = False
        self._limits = limits
        self._lock = threading.Condition()
        self._requests = 0
        self._bytes = 0
        self._turns = threading.Condition()
        self._waiting: deque[object] = deque()
        self._working_bytes = 0

    def close(self) -> None:
        """Takes no more requests, and gives those under way time to end."""
        with self._lock:
            self.is_open = False
            self._lock.wait_for(lambda: not self._requests, _CLOSING_PATIENCE_S)

    def check_open(self) -> None:
        if not self.is_open:
            raise UnavailableError("This frontend is starting or stopping. Try again.")

    @contextmanager
    def admit(self) -> Iterator[Hold]:
        with self._lock:
            self.check_open()
            if self._requests >= self._limits.max_queries:
                raise self._busy("max_queries", "The number of requests on this frontend")
            self._requests += 1
        held = 0

        def hold(size: int) -> None:
            nonlocal held
            with self._lock:
                # A request that is alone is bounded by its own limit, and must be able to finish.
                if self._bytes > held and self._bytes + size > self._limits.memory_bytes // 4:
                    what = "Four times the size of the requests on this frontend"
                    raise self._busy("memory_bytes", what)
                self._bytes += size
                held += size

        try:
            yield hold
        finally:
            with self._lock:
                self._requests -= 1
                self._bytes -= held
                self._lock.notify_all()

    @contextmanager
    def working_on(self, size: int) -> Iterator[None]:
        """Waits until a write of this size fits beside those under way. Writes go in order."""
        room, ticket = self._limits.memory_bytes // _WORKING_SHARE, object()
        with self._turns:
            self._waiting.append(ticket)
            while self._waiting[0] is not ticket or self._working_bytes > max(room - size, 0):
                self._turns.wait()
            self._waiting.popleft()
            self._working_bytes += size
            self._turns.notify_all()
        try:
            yield
        finally:
            with self._turns:
                self._working_bytes -= size
                self._turns.notify_all()

    def _busy(self, limit: str, what: str) -> BusyError:
        BUSY_REFUSALS.inc()
        return BusyError(self._limits.refusal(limit, what, "Try again shortly").message)

"""Bounds the requests that a frontend has taken on, and the memory that their bodies hold.

A request takes its place only once its body has come. When there is no room for another, one whose
client has stalled makes way.
"""

import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from prometheus_client import Counter

from kalends.errors import BusyError, UnavailableError
from kalends_common.limits import Limits
from kalends_common.monitoring.metrics import REGISTRY
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import StallMonitor

Hold = Callable[[int], None]
"""Accounts for this many more bytes until the request ends, or refuses it."""

# Parsed, sorted and sent on, a write takes about eight times its size. That gets a quarter.
_WORKING_SHARE = 8 * 4
_CLOSING_PATIENCE_S = 20.0

_BUSY_REFUSALS = Counter(
    "kalends_busy_refusals", "Requests refused for want of room.", registry=REGISTRY
)


class Admission:
    def __init__(self, limits: Limits, stalls: StallMonitor) -> None:
        self.is_open = False
        self.stalls = stalls
        self._limits = limits
        self._lock = threading.Condition()
        self._requests: set[Cancellation] = set()
        self._bodies: dict[Cancellation, int] = {}
        """The bytes that each request holds, of which `_bytes` is the sum."""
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
    def admit(self, end: Cancellation | None = None) -> Iterator[None]:
        """Takes a place. `end` is what stands for the request when it waits for its client."""
        end = end or Cancellation()
        with self._lock:
            self.check_open()
            if len(self._requests) >= self._limits.max_queries:
                if (stalled := self.stalls.cut_off_one(self._requests, "place")) is None:
                    raise self._busy("max_queries", "The number of requests on this frontend")
                self._requests.remove(stalled)
            self._requests.add(end)
        try:
            yield
        finally:
            with self._lock:
                self._requests.discard(end)
                self._lock.notify_all()

    @contextmanager
    def holding(self, end: Cancellation | None = None) -> Iterator[Hold]:
        """Accounts for a request's body. `end` is as for `admit`."""
        self.check_open()
        own = end or Cancellation()

        def hold(size: int) -> None:
            with self._lock:
                held, room = self._bodies.get(own, 0), self._limits.memory_bytes // 4
                # A request that is alone is bounded by its own limit, and must be able to finish.
                while self._bytes > held and self._bytes + size > room:
                    uploads = self._bodies.keys() - self._requests
                    if (stalled := self.stalls.cut_off_one(uploads, "memory")) is None:
                        what = "Four times the size of the requests on this frontend"
                        raise self._busy("memory_bytes", what)
                    self._bytes -= self._bodies.pop(stalled)
                self._bytes += size
                if size:
                    self._bodies[own] = held + size

        try:
            yield hold
        finally:
            with self._lock:
                self._bytes -= self._bodies.pop(own, 0)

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
        _BUSY_REFUSALS.inc()
        return BusyError(self._limits.refusal(limit, what, "Try again shortly").message)

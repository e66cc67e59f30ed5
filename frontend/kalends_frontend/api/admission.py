"""Bounds the number of requests on a frontend, and the memory that their bodies hold.

A request counts against `max_queries` only once its body has arrived. When there is no room for
another, a request whose client has stalled is cut off to make some.
"""

import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Self

from prometheus_client import Counter

from kalends.errors import BusyError, UnavailableError
from kalends_common.limits import Limits
from kalends_common.monitoring.metrics import REGISTRY
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import StallMonitor

# Request bodies may fill a quarter of the node's memory.
_BODY_SHARE = 4
# So may the writes being worked on, each of which takes about eight times its size.
_WORKING_SHARE = 8 * 4
_CLOSE_TIMEOUT_S = 20.0

_BUSY_REFUSALS = Counter(
    "kalends_busy_refusals", "Requests refused for want of room.", registry=REGISTRY
)


class Admission:
    """Admission control for one frontend, shared by all its interfaces.

    A request is identified by its `Cancellation`, through which it is cut off if its client stalls.
    """

    def __init__(self, limits: Limits, stalls: StallMonitor) -> None:
        self.is_open = False
        self.stalls = stalls
        self._limits = limits
        self._lock = threading.RLock()  # The collector may end a query while this is held.
        self._emptied = threading.Condition(self._lock)
        self._requests: set[Cancellation] = set()
        self._body_bytes: dict[Cancellation, int] = {}
        """The bytes that each request's body holds. `_total_body_bytes` is their sum."""
        self._total_body_bytes = 0
        self._write_lock = threading.Condition()
        self._write_queue: deque[object] = deque()
        self._working_bytes = 0

    def close(self) -> None:
        """Stops admitting requests, and waits up to `_CLOSE_TIMEOUT_S` for those under way."""
        with self._lock:
            self.is_open = False
            self._emptied.wait_for(lambda: not self._requests, _CLOSE_TIMEOUT_S)

    def check_open(self) -> None:
        """Raises `UnavailableError` while the frontend is starting or stopping."""
        if not self.is_open:
            raise UnavailableError("This frontend is starting or stopping. Try again.")

    def claim(self, cancellation: Cancellation | None = None) -> "Claim":
        """Returns a new request's claim, which holds nothing yet. Use it in a `with` statement.

        `cancellation` lets the request be cut off if its client stalls. With None, it never is.
        """
        self.check_open()
        return Claim(self, cancellation or Cancellation())

    def admit(self, cancellation: Cancellation | None = None) -> "Claim":
        """Returns a new request's claim, which already counts against `max_queries`."""
        claim = self.claim(cancellation)
        self.take_place(claim.cancellation)
        return claim

    def take_place(self, request: Cancellation) -> None:
        """Counts a request against `max_queries` until its claim ends.

        At the limit, it takes the place of a request whose client has stalled, or else raises
        `BusyError`.
        """
        with self._lock:
            self.check_open()
            if len(self._requests) >= self._limits.max_queries:
                if (stalled := self.stalls.cut_off_one(self._requests, "place")) is None:
                    raise self._busy("max_queries", "The number of requests on this frontend")
                self._requests.remove(stalled)
            self._requests.add(request)

    def hold(self, request: Cancellation, size: int) -> None:
        """Charges `size` more bytes to a request's body until its claim ends.

        All bodies together may take a quarter of `memory_bytes`, though a lone one may take more.
        Past that, this cuts off stalled uploads, or else raises `BusyError`.
        """
        with self._lock:
            held = self._body_bytes.get(request, 0)
            room = self._limits.memory_bytes // _BODY_SHARE
            # A request that is alone is bounded by its own limit, and must be able to finish.
            while self._total_body_bytes > held and self._total_body_bytes + size > room:
                uploads = self._body_bytes.keys() - self._requests
                if (stalled := self.stalls.cut_off_one(uploads, "memory")) is None:
                    what = "Four times the size of the requests on this frontend"
                    raise self._busy("memory_bytes", what)
                self._total_body_bytes -= self._body_bytes.pop(stalled)
            self._total_body_bytes += size
            if size:
                self._body_bytes[request] = held + size

    def release(self, request: Cancellation) -> None:
        """Frees a request's place and the bytes of its body."""
        with self._lock:
            self._requests.discard(request)
            self._total_body_bytes -= self._body_bytes.pop(request, 0)
            if not self.is_open:
                self._emptied.notify_all()

    @contextmanager
    def working_on(self, size: int) -> Iterator[None]:
        """Reserves memory for parsing and storing a write of `size` uncompressed bytes.

        It waits, first come first served, until the writes under way and this one come to at most
        1/32 of `memory_bytes`. A write that is larger than that runs alone.
        """
        room, ticket = self._limits.memory_bytes // _WORKING_SHARE, object()
        with self._write_lock:
            self._write_queue.append(ticket)
            while self._write_queue[0] is not ticket or self._working_bytes > max(room - size, 0):
                self._write_lock.wait()
            self._write_queue.popleft()
            self._working_bytes += size
            self._write_lock.notify_all()
        try:
            yield
        finally:
            with self._write_lock:
                self._working_bytes -= size
                self._write_lock.notify_all()

    def _busy(self, limit: str, what: str) -> BusyError:
        _BUSY_REFUSALS.inc()
        return BusyError(self._limits.refusal(limit, what, "Try again shortly").message)


class Claim:
    """What one request holds of a frontend's room, all of which leaving its `with` block frees."""

    def __init__(self, admission: Admission, cancellation: Cancellation) -> None:
        self.admission, self.cancellation = admission, cancellation

    def hold(self, size: int) -> None:
        """Charges `size` more bytes to the request's body, as `Admission.hold` does."""
        self.admission.hold(self.cancellation, size)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.admission.release(self.cancellation)

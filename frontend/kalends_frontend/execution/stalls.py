"""Tracks the requests that are waiting for their clients, and cuts off those that have stalled.

A request that waits holds memory and an admission slot that others need. It may wait for
`max_stall_ms`, or for only a moment while another request needs what it holds.
"""

import threading
import time
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass
from types import TracebackType

from prometheus_client import Counter

from kalends.errors import CancelledError
from kalends_common.limits import MIB, Limits
from kalends_common.logs import log
from kalends_common.monitoring.metrics import REGISTRY
from kalends_frontend.execution.cancellation import Cancellation
from kalends_frontend.execution.clock import Timer

GRACE_S = 1.0
"""How long a client must be silent before it counts as stalled, and so may be cut off.

If `max_stall_ms` is shorter, that applies instead.
"""

PIECE_BYTES = 256 << 10
"""An answer leaves in pieces of this size, so that a slow reader does not seem to have stalled."""

STREAM_BYTES = 16 * MIB
"""About what a streamed result holds in scans and buffers while it waits."""

_SWEEP_EVERY_S = 0.25

_CUT_OFFS = Counter(
    "kalends_cut_off_clients", "Requests ended because their client stalled.", registry=REGISTRY
)


@dataclass(eq=False)
class ClientWait:
    """The time that a request spends waiting for its client to send or to read.

    Each use as a context manager is one wait, which ends in `CancelledError` if it is cut off.
    """

    stalls: "StallMonitor"
    cancellation: Cancellation
    hang_up: Callable[[], object]
    """Breaks the connection from another thread, which must end the wait."""
    answer_bytes: int
    """The memory that the request's answer holds, or 0 for an upload."""
    is_timed: bool
    """Whether `max_stall_ms` applies. It does not to an idle PostgreSQL cursor, or a subscriber."""
    since_s: float = 0.0
    reason: str = ""
    """Why the request was cut off, or "" if it was not."""

    def begin(self) -> None:
        self.stalls.add(self)

    def finish(self) -> None:
        self.stalls.remove(self)

    __enter__ = begin

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.stalls.remove(self)
        if self.reason and not isinstance(error, GeneratorExit):
            raise CancelledError(self.reason)


class StallMonitor:
    """The registry of a frontend's waits for clients, which decides whom to cut off."""

    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._clock = limits, clock
        self._lock = threading.Lock()
        self._waits: dict[ClientWait, None] = {}
        """The waits under way, as a set in the order in which they began."""
        self._timer = Timer()
        self._is_sweep_due = False

    def wait(
        self,
        cancellation: Cancellation,
        hang_up: Callable[[], object],
        answer_bytes: int = 0,
        *,
        is_timed: bool = True,
    ) -> ClientWait:
        """Returns a `ClientWait` that has not begun.

        To cut it off, another thread cancels `cancellation` and calls `hang_up`.
        """
        return ClientWait(self, cancellation, hang_up, answer_bytes, is_timed)

    def add(self, wait: ClientWait) -> None:
        with self._lock:
            wait.since_s = self._clock()
            self._waits[wait] = None
            self._schedule_sweep()

    def remove(self, wait: ClientWait) -> None:
        with self._lock:
            self._waits.pop(wait, None)

    def cut_off_one(self, among: Container[Cancellation], resource: str) -> Cancellation | None:
        """Cuts off whichever request in `among` has stalled longest.

        Returns its cancellation, or None if none has stalled. `resource` names what others need
        from it, for the client's error.
        """
        with self._lock:
            for wait in self._stalled():
                if wait.cancellation in among:
                    self._cut_off(wait, _contention_reason(resource))
                    return wait.cancellation
        return None

    def cut_off_answers(self) -> None:
        """Frees memory by cutting off each request whose client has stopped reading its answer."""
        with self._lock:
            for wait in self._stalled():
                if wait.answer_bytes:
                    self._cut_off(wait, _contention_reason("memory"))

    def sweep(self) -> None:
        """Cuts off the waits that are past `max_stall_ms`, and those that hold too much memory.

        Stalled answers may hold a quarter of `memory_bytes` in all. The newest are kept, and the
        very newest is kept whatever its size.
        """
        with self._lock:
            limit_ms, spare_bytes = self._limits.max_stall_ms, self._limits.memory_bytes // 4
            for newer_waits, wait in enumerate(reversed(self._stalled())):
                spare_bytes -= wait.answer_bytes
                if wait.is_timed and self._clock() - wait.since_s >= limit_ms / 1000:
                    what, remedy = "The time for which the client stalled", "Try again"
                    self._cut_off(wait, self._limits.refusal("max_stall_ms", what, remedy).message)
                elif newer_waits > 0 and wait.answer_bytes and spare_bytes < 0:
                    spare_bytes += wait.answer_bytes
                    self._cut_off(wait, _contention_reason("memory"))
            self._is_sweep_due = False
            self._schedule_sweep()

    def _schedule_sweep(self) -> None:
        if self._waits and not self._is_sweep_due:
            self._is_sweep_due = True
            self._timer.add(self.sweep, _SWEEP_EVERY_S)

    def _stalled(self) -> list[ClientWait]:
        latest_s = self._clock() - min(GRACE_S, self._limits.max_stall_ms / 1000)
        return [wait for wait in self._waits if wait.since_s <= latest_s]

    def _cut_off(self, wait: ClientWait, reason: str) -> None:
        del self._waits[wait]
        wait.reason = reason
        _CUT_OFFS.inc()

        def disconnect() -> None:
            log.warning("a stalled client was cut off", cause=reason)
            wait.cancellation.cancel(reason)
            wait.hang_up()

        # Ending a statement can take a while, and the caller may be an event loop.
        threading.Thread(target=disconnect, name="cut-off", daemon=True).start()


def pieces(answer: bytes) -> Iterator[bytes]:
    """Splits an encoded answer into pieces of at most `PIECE_BYTES`."""
    return (answer[start : start + PIECE_BYTES] for start in range(0, len(answer), PIECE_BYTES))


def _contention_reason(resource: str) -> str:
    return (
        f"The client stalled while others needed the {resource} that its request held. "
        "Try again, and send or read without a pause."
    )

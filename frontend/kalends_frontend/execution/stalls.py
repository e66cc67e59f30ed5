"""Knows which requests are waiting for their clients, and cuts off those that have stopped.

A request that waits holds memory and a place that others need. It may wait for `max_stall_ms`,
or for only a moment while what it holds is wanted.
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
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.clock import Timer

GRACE_S = 1.0
"""A client that has been silent for less than this is not stalled, and is never cut off."""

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
    """Each use as a context is one wait for a client. If cut off, it ends in `CancelledError`."""

    stalls: "StallMonitor"
    end: Cancellation
    hang_up: Callable[[], object]
    answer_bytes: int
    is_timed: bool
    since_s: float = 0.0
    reason: str = ""
    """Why it was cut off, if it was."""

    def begin(self) -> None:
        self.stalls.add(self)

    def finish(self) -> None:
        self.stalls.remove(self)

    def __enter__(self) -> None:
        self.begin()

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.finish()
        if self.reason and not isinstance(error, GeneratorExit):
            raise CancelledError(self.reason)


class StallMonitor:
    def __init__(self, limits: Limits, clock: Callable[[], float] = time.monotonic) -> None:
        self._limits, self._clock = limits, clock
        self._lock = threading.Lock()
        self._waits: dict[ClientWait, None] = {}
        """In the order in which they began."""
        self._timer = Timer()
        self._is_sweep_due = False

    def wait(
        self,
        end: Cancellation,
        hang_up: Callable[[], object],
        answer_bytes: int = 0,
        *,
        is_timed: bool = True,
    ) -> ClientWait:
        """To cut it off, another thread calls `hang_up`, which must end it, and cancels `end`.

        `answer_bytes` is the memory that its answer holds, and is 0 for an upload.
        """
        return ClientWait(self, end, hang_up, answer_bytes, is_timed)

    def add(self, wait: ClientWait) -> None:
        with self._lock:
            wait.since_s = self._clock()
            self._waits[wait] = None
            self._plan_sweep()

    def remove(self, wait: ClientWait) -> None:
        with self._lock:
            self._waits.pop(wait, None)

    def cut_off_one(self, among: Container[Cancellation], wanted: str) -> Cancellation | None:
        """Cuts off whichever of these requests has stalled for longest, if any has."""
        with self._lock:
            for wait in self._stalled():
                if wait.end in among:
                    self._cut_off(wait, _while_wanted(wanted))
                    return wait.end
        return None

    def cut_off_answers(self) -> None:
        """Frees the memory of every answer that is not being read."""
        with self._lock:
            for wait in self._stalled():
                if wait.answer_bytes:
                    self._cut_off(wait, _while_wanted("memory"))

    def sweep(self) -> None:
        """Cuts off those past their time, and answers that pass a quarter of the memory."""
        with self._lock:
            limit_ms, room = self._limits.max_stall_ms, self._limits.memory_bytes // 4
            for count, wait in enumerate(reversed(self._stalled())):
                room -= wait.answer_bytes
                if wait.is_timed and self._clock() - wait.since_s >= limit_ms / 1000:
                    what, remedy = "The time for which the client stalled", "Try again"
                    self._cut_off(wait, self._limits.refusal("max_stall_ms", what, remedy).message)
                elif count and wait.answer_bytes and room < 0:
                    room += wait.answer_bytes
                    self._cut_off(wait, _while_wanted("memory"))
            self._is_sweep_due = False
            self._plan_sweep()

    def _plan_sweep(self) -> None:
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

        def end() -> None:
            log.warning("a stalled client was cut off", cause=reason)
            wait.end.cancel(reason)
            wait.hang_up()

        # Ending a statement can take a while, and the caller may be an event loop.
        threading.Thread(target=end, name="cut-off", daemon=True).start()


def pieces(answer: bytes) -> Iterator[bytes]:
    return (answer[start : start + PIECE_BYTES] for start in range(0, len(answer), PIECE_BYTES))


def _while_wanted(thing: str) -> str:
    return (
        f"The client stalled while others needed the {thing} that its request held. "
        "Try again, and send or read without a pause."
    )

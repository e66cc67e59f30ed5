"""Tells a query that is too large from one that only lacks the memory which others hold.

All the queries of a process share the engine's memory, and whichever asks last is refused. That is
a LIMIT that passes, unless the query had the engine to itself.
"""

import gc
import itertools
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from kalends.errors import BusyError, LimitError
from kalends_common import engine
from kalends_common.limits import Limits
from kalends_frontend.execution import Cancellation
from kalends_frontend.execution.stalls import StallMonitor

_T = TypeVar("_T")

_PATIENCE_S = 10.0
_PAUSE_S = 0.05
_SLACK_SHARE = 16
"""The engine counts as free while less than this fraction of its memory is taken."""


class EngineMemory:
    def __init__(
        self, limits: Limits, stalls: StallMonitor, patience_s: float = _PATIENCE_S
    ) -> None:
        self._limits, self._stalls, self._patience_s = limits, stalls, patience_s
        self._share_bytes = limits.memory_bytes // 4
        self._turn = threading.Lock()
        """Held by the one query that is trying again."""
        self._numbers = itertools.count(1)
        self._last_shortage = 0
        """The number of the latest time that any query ran out."""
        engine.limit_memory(self._share_bytes)

    def with_room(self, end: Cancellation, work: Callable[[], _T]) -> _T:
        """Runs `work`, and if memory runs out, again once there is room. It must only read."""
        try:
            return work()
        except LimitError as error:
            if not engine.is_out_of_memory(error):
                raise
            self._note_shortage(error)
        deadline_s = time.monotonic() + self._patience_s
        while not self._turn.acquire(timeout=_PAUSE_S):
            self._check_patience(end, deadline_s)
        try:
            while self._is_taken():
                self._stalls.cut_off_answers()
                self._check_patience(end, deadline_s)
                time.sleep(_PAUSE_S)
            with self.judging():
                return work()
        finally:
            self._turn.release()

    @contextmanager
    def judging(self) -> Iterator[None]:
        """Makes a shortage within it a `BusyError`, if others had a part in it."""
        shortage_before = self._last_shortage
        try:
            yield
        except LimitError as error:
            if not engine.is_out_of_memory(error):
                raise
            others_ran_out = self._last_shortage != shortage_before
            self._note_shortage(error)
            if not (others_ran_out or self._is_taken()):
                raise
            self._stalls.cut_off_answers()
            raise self._busy() from None

    def judged(self, batches: Iterator[_T]) -> Iterator[_T]:
        with self.judging():
            yield from batches

    def _note_shortage(self, error: BaseException | None) -> None:
        """Also frees what the failed query holds, which must not pass for another's."""
        self._last_shortage = next(self._numbers)
        while error:
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
        gc.collect()

    def _is_taken(self) -> bool:
        return engine.holds_more_than(self._share_bytes // _SLACK_SHARE)

    def _check_patience(self, end: Cancellation, deadline_s: float) -> None:
        end.check()
        if time.monotonic() >= deadline_s:
            raise self._busy()

    def _busy(self) -> BusyError:
        return BusyError(
            "Other queries hold the memory that this one needs, of the limit memory_bytes = "
            f"{self._limits.memory_bytes:,}. Try again shortly, or raise --memory-bytes."
        )

"""Tells a query that is too large from one that only lacks the memory which others hold.

All the queries of a process share the engine's memory, and whichever asks last is refused. That
refusal is a `BusyError`, which is worth retrying, unless the query had the engine to itself.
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
from kalends_frontend.execution.cancellation import Cancellation
from kalends_frontend.execution.stalls import StallMonitor

_T = TypeVar("_T")

_RETRY_TIMEOUT_S = 10.0
_PAUSE_S = 0.05
_IDLE_DIVISOR = 16
"""The engine counts as idle while it holds less than its limit divided by this."""


class EngineMemory:
    """Limits the engine to a quarter of `memory_bytes`, and handles the queries that run out."""

    def __init__(self, limits: Limits, stalls: StallMonitor) -> None:
        self._limits, self._stalls = limits, stalls
        self._engine_bytes = limits.memory_bytes // 4
        self._retry_lock = threading.Lock()
        """Held by the one query that is trying again."""
        self._shortage_numbers = itertools.count(1)
        self._last_shortage = 0
        """A number that changes whenever any query runs out of memory."""
        engine.limit_memory(self._engine_bytes)

    def run_with_retry(self, cancellation: Cancellation, work: Callable[[], _T]) -> _T:
        """Runs `work`, which must only read, and once more if the engine runs out of memory.

        The second attempt waits until the engine is idle, and cuts off stalled answers to make it
        so.
        """
        try:
            return work()
        except LimitError as error:
            if not engine.is_out_of_memory(error):
                raise
            self._note_shortage(error)
        deadline_s = time.monotonic() + _RETRY_TIMEOUT_S
        while not self._retry_lock.acquire(timeout=_PAUSE_S):
            self._check_deadline(cancellation, deadline_s)
        try:
            while self._is_in_use():
                self._stalls.cut_off_answers()
                self._check_deadline(cancellation, deadline_s)
                time.sleep(_PAUSE_S)
            with self.classifying_shortage():
                return work()
        finally:
            self._retry_lock.release()

    @contextmanager
    def classifying_shortage(self) -> Iterator[None]:
        """Turns running out of engine memory into a `BusyError`, if other queries used some.

        They count if they still hold memory in the engine, or if one of them ran out meanwhile.
        Otherwise the query is too large by itself, and its `LimitError` stands.
        """
        shortage_before = self._last_shortage
        try:
            yield
        except LimitError as error:
            self._classify(error, shortage_before)
            raise

    def with_shortage_classified(self, batches: Iterator[_T]) -> Iterator[_T]:
        """Yields the batches, with their errors turned as `classifying_shortage` turns them."""
        shortage_before = self._last_shortage
        try:
            yield from batches
        except LimitError as error:
            self._classify(error, shortage_before)
            raise

    def _classify(self, error: LimitError, shortage_before: int) -> None:
        """Raises `BusyError` if `error` is a shortage of memory that other queries are part of."""
        if engine.is_out_of_memory(error):
            others_ran_out = self._last_shortage != shortage_before
            self._note_shortage(error)
            if others_ran_out or self._is_in_use():
                self._stalls.cut_off_answers()
                raise self._busy_error() from None

    def _note_shortage(self, error: BaseException | None) -> None:
        """Records that a query ran out of memory, and frees what the error's frames hold.

        That memory would otherwise look as if other queries were using the engine.
        """
        self._last_shortage = next(self._shortage_numbers)
        while error:
            traceback.clear_frames(error.__traceback__)
            error = error.__context__
        gc.collect()

    def _is_in_use(self) -> bool:
        return engine.holds_more_than(self._engine_bytes // _IDLE_DIVISOR)

    def _check_deadline(self, cancellation: Cancellation, deadline_s: float) -> None:
        cancellation.check()
        if time.monotonic() >= deadline_s:
            raise self._busy_error()

    def _busy_error(self) -> BusyError:
        return BusyError(
            "Other queries hold the memory that this one needs, of the limit memory_bytes = "
            f"{self._limits.memory_bytes:,}. Try again shortly, or raise --memory-bytes."
        )

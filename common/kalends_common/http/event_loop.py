"""An event loop that two threads take turns to run, so that quick work need not change threads.

Handing a statement to another thread and back costs a third of a short query. So the thread that
runs the loop may stop it, and do the work itself. If that takes longer than expected, the other
thread takes up the loop, which therefore never stands still for more than a few milliseconds.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import uvloop

_T = TypeVar("_T")

QUICK_S = 0.005
"""How long the loop waits for its thread, give or take as much again."""

_LOOKS_BEFORE_REST = 200


class _Errand(NamedTuple):
    """Work that a thread leaves the loop for."""

    work: Callable[[], object]
    outcome: "asyncio.Future[Any]"


class SharedLoop:
    def __init__(self, name: str) -> None:
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._loop = self._runner.get_loop()
        self._name = name
        self._is_started = False
        self._baton = threading.Lock()
        """Held by the thread that runs the loop."""
        self._errand: _Errand | None = None
        self._left_s = 0.0
        self._finished: asyncio.Task[None] | None = None
        self._stirred, self._ended = threading.Event(), threading.Event()

    def start(self, main: Coroutine[Any, Any, None]) -> None:
        self._loop.create_task(main).add_done_callback(self._finish)
        self._is_started = True
        for _ in range(2):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def join(self) -> None:
        """Until `main` has ended. It does not wait for an errand."""
        if self._is_started:
            self._ended.wait()
        else:
            self._runner.close()

    @property
    def is_free(self) -> bool:
        return self._errand is None

    def run(self, work: Callable[[], _T]) -> "asyncio.Future[_T]":
        """Call this on the loop, and only while it `is_free`."""
        outcome: asyncio.Future[_T] = self._loop.create_future()
        self._errand = _Errand(work, outcome)
        self._loop.stop()
        return outcome

    def _finish(self, main: "asyncio.Task[None]") -> None:
        self._finished = main
        self._loop.stop()

    def _serve(self) -> None:
        while self._take_baton():
            while self._run_a_lap():
                pass

    def _take_baton(self) -> bool:
        """Waits until the loop has been left for too long. False once it has ended.

        This looks now and then, since to be woken for each errand would cost what they save.
        """
        while True:
            self._stirred.clear()
            if self._ended.is_set():
                return False
            for _ in range(_LOOKS_BEFORE_REST):
                if time.monotonic() - self._left_s > QUICK_S and self._baton.acquire(False):
                    return True
                time.sleep(QUICK_S)
            self._stirred.wait()

    def _run_a_lap(self) -> bool:
        """Runs the loop, and then the errand that stopped it. Says if this thread may go on."""
        self._loop.run_forever()
        if self._finished is not None:
            self._end(self._finished)
            return False
        assert self._errand is not None
        errand, self._left_s = self._errand, time.monotonic()
        self._baton.release()
        if not self._stirred.is_set():
            self._stirred.set()
        try:
            settle = partial(self._settle, errand.outcome.set_result, errand.work())
        except Exception as error:
            settle = partial(self._settle, errand.outcome.set_exception, error)
        if self._baton.acquire(blocking=False):
            settle()
            return True
        with suppress(RuntimeError):  # The loop may have been closed since.
            self._loop.call_soon_threadsafe(settle)
        return False

    def _settle(self, how: Callable[[Any], None], value: object) -> None:
        self._errand = None
        with suppress(asyncio.InvalidStateError):  # Whoever waited for it has been cancelled.
            how(value)

    def _end(self, main: "asyncio.Task[None]") -> None:
        try:
            self._runner.close()
            main.result()
        finally:
            self._ended.set()
            self._stirred.set()

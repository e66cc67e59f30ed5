"""An event loop that two threads take turns to run, so that quick work need not change threads.

Handing a statement to another thread and back is a large part of a short query, and short queries
on several threads spend more on passing the GIL than on their work. So the thread that runs the
loop may stop it, and do the work itself. If that takes longer than expected, the other thread takes
up the loop, which therefore never stands still for long.
"""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

import uvloop

_T = TypeVar("_T")

QUICK_S = 0.01
"""How long work given to `SharedLoop.run` may stop the loop before the other thread takes over.

That thread polls, so it may take as long again to notice.
"""

_BATCH_S = 0.03
"""For this long, waiting work runs back to back before the loop takes a turn.

That is a quarter faster than a turn after each, since the code stays in the processor's cache.
"""
_POLLS_BEFORE_SLEEP = 100


class _InlineWork(NamedTuple):
    """A function that the loop's thread runs while the loop is stopped, and its future result."""

    work: Callable[[], object]
    future: "asyncio.Future[Any]"
    pool: Executor
    """Runs the work instead, if the work before it turns out to be slow."""


class SharedLoop:
    """An asyncio loop that one thread runs, while a second stands by to take it over."""

    def __init__(self, name: str) -> None:
        self._runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)
        self._loop = self._runner.get_loop()
        self._name = name
        self._is_started = False
        self._loop_lock = threading.Lock()
        """The thread that runs the loop holds this lock."""
        self._queue: deque[_InlineWork] = deque()
        self._is_working = False
        """Whether one of the two threads is doing work, so that the other has no standby."""
        self._stopped_at_s = self._ran_at_s = 0.0
        self._finished: asyncio.Task[None] | None = None
        self._was_stopped, self._ended = threading.Event(), threading.Event()

    def start(self, main: Coroutine[Any, Any, None]) -> None:
        """Runs the loop in the background until `main` ends."""
        self._loop.create_task(main).add_done_callback(self._finish)
        self._is_started = True
        for _ in range(2):
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()

    def join(self) -> None:
        """Waits until the coroutine given to `start` has ended, but not for work given to `run`."""
        if self._is_started:
            self._ended.wait()
        else:
            self._runner.close()

    def run(self, work: Callable[[], _T], pool: Executor) -> "asyncio.Future[_T]":
        """Stops the loop and runs `work` on its thread, after any that is waiting for the same.

        While one has proved slow and is still running, others go to `pool`. Call this on the loop.
        """
        if self._is_working:
            return self._loop.run_in_executor(pool, work)
        future: asyncio.Future[_T] = self._loop.create_future()
        self._queue.append(_InlineWork(work, future, pool))
        self._loop.stop()
        return future

    def _finish(self, main: "asyncio.Task[None]") -> None:
        self._finished = main
        self._loop.stop()

    def _serve(self) -> None:
        while self._take_over():
            while self._run_until_stopped():
                pass

    def _take_over(self) -> bool:
        """Waits until the loop has been stopped for over `QUICK_S`, takes its lock and returns
        True.

        Returns False once the loop has ended. The waiting thread polls, since to be woken for each
        piece of inline work would cost what running inline saves. After a quiet second it sleeps
        until the loop is next stopped.
        """
        while not self._ended.is_set():
            self._was_stopped.clear()
            for _ in range(_POLLS_BEFORE_SLEEP):
                is_overdue = time.monotonic() - self._stopped_at_s > QUICK_S
                if is_overdue and self._loop_lock.acquire(blocking=False):
                    return True
                time.sleep(QUICK_S)
            if not self._ended.is_set():  # The end's signal may have been cleared above.
                self._was_stopped.wait()
        return False

    def _run_until_stopped(self) -> bool:
        """Runs the loop if it is due a turn, and then one piece of inline work.

        Returns whether this thread still has the loop, which the standby may have taken over.
        """
        while self._is_working and self._queue:
            inline = self._queue.popleft()
            inline.pool.submit(self._run_in_pool, inline)
        if not self._queue or time.monotonic() - self._ran_at_s > _BATCH_S:
            if self._queue:
                self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()
            self._ran_at_s = time.monotonic()
        if self._finished is not None:
            self._end(self._finished)
            return False
        if not self._queue:
            return True
        inline, self._stopped_at_s = self._queue.popleft(), time.monotonic()
        self._is_working = True
        self._loop_lock.release()
        if not self._was_stopped.is_set():
            self._was_stopped.set()
        settle = _outcome(inline)
        self._is_working = False
        if self._loop_lock.acquire(blocking=False):
            settle()
            return True
        self._call_on_loop(settle)
        return False

    def _run_in_pool(self, inline: _InlineWork) -> None:
        self._call_on_loop(_outcome(inline))

    def _call_on_loop(self, settle: Callable[[], None]) -> None:
        with suppress(RuntimeError):  # The loop may have been closed since.
            self._loop.call_soon_threadsafe(settle)

    def _end(self, main: "asyncio.Task[None]") -> None:
        try:
            self._runner.close()
            main.result()
        finally:
            self._ended.set()
            self._was_stopped.set()


def _outcome(inline: _InlineWork) -> Callable[[], None]:
    """Does the work, and returns a function for the loop to call, which settles its future."""
    try:
        return partial(_settle, inline.future, inline.work(), None)
    except Exception as error:
        return partial(_settle, inline.future, None, error)


def _settle(future: "asyncio.Future[Any]", result: object, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error is None:
        future.set_result(result)
    else:
        future.set_exception(error)

"""Stops a statement's work from any thread."""

import threading
from collections.abc import Callable, Iterator
from functools import partial
from types import TracebackType
from typing import TypeVar

from kalends.errors import CancelledError
from kalends_frontend.execution.clock import Timer

_T = TypeVar("_T")

_TIMER = Timer()


class Cancellation:
    """A signal that a statement's work is to stop, with the actions that stop it.

    Every statement is cancelled in the end, even one that succeeds: that is what frees all that it
    holds. As a context manager, a cancellation turns whatever the stopped work raises into a
    `CancelledError` that gives the reason.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reason: str | None = None
        self._actions: dict[Callable[[], object], None] = {}

    def on_cancel(self, action: Callable[[], object]) -> None:
        """Runs `action` once on cancellation, or at once if that has happened."""
        with self._lock:
            if self._reason is None:
                self._actions[action] = None
                return
        action()

    def child(self) -> "Cancellation":
        """Returns a cancellation that is cancelled with this one, or earlier on its own."""
        child = Cancellation()

        def forget() -> None:
            with self._lock:
                self._actions.pop(stop, None)

        def stop() -> None:
            child.cancel(self._reason or "")

        self.on_cancel(stop)
        child.on_cancel(forget)
        return child

    def owning(self, items: Iterator[_T]) -> Iterator[_T]:
        """Wraps an iterator so that cancelling drops it at once, which frees what it holds.

        That does not wait for a reader. The next read raises `CancelledError`.
        """
        source = [items]  # The only reference, so that clearing the list frees the iterator.
        self.on_cancel(source.clear)

        def read() -> Iterator[_T]:
            while True:
                held = source.copy()
                self.check()
                if (item := next(held.pop(), None)) is None:
                    return
                yield item

        return read()

    @property
    def is_cancelled(self) -> bool:
        return self._reason is not None

    def cancel(self, reason: str = "The query was cancelled.") -> None:
        """Runs the actions on this thread. If called again, it keeps the first reason."""
        with self._lock:
            self._reason = self._reason or reason
            actions, self._actions = self._actions, {}
        for action in actions:
            action()

    def close(self) -> None:
        self.cancel()

    def cancel_after(self, timeout_ms: int) -> None:
        """Arranges to cancel after `timeout_ms`, with a reason that names `query_timeout`."""

        def time_out() -> None:
            self.cancel(
                f"The query ran past query_timeout, {timeout_ms:,} ms. Narrow it, or raise that."
            )

        _TIMER.add(time_out, timeout_ms / 1000)
        self.on_cancel(partial(_TIMER.remove, time_out))

    def check(self) -> None:
        """Raises `CancelledError` if the work has been cancelled."""
        if self._reason is not None:
            raise CancelledError(self._reason)

    __enter__ = check

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, Exception):
            self.check()

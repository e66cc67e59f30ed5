"""Turns SIGINT, SIGTERM and SIGHUP into an exception, so a command cleans up what it started."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """The exception for a signal, raised only once so that a second cannot cut cleanup short."""


def hold() -> None:
    """Blocks SIGINT, SIGTERM and SIGHUP until `on_signals` installs a handler for them."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def on_signals(handler: Callable[[int, object], None]) -> None:
    """Installs `handler` for SIGINT, SIGTERM and SIGHUP, and delivers any that `hold` blocked.

    A SIGHUP that is ignored, as under `nohup`, stays ignored.
    """
    for number in _SIGNALS:
        # Under nohup, a hang-up is to stay ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def raise_on_signals() -> None:
    """Makes the next signal raise `Interrupted` in the main thread."""
    on_signals(_interrupt)


@contextmanager
def postponed() -> Iterator[None]:
    """Delays `Interrupted` until the block ends, if a signal comes during it.

    It is for a step that would leave a process or a file behind if half done.
    """
    if signal.getsignal(signal.SIGTERM) is not _interrupt:
        yield
        return
    received: list[int] = []
    on_signals(lambda number, _: received.append(number))
    try:
        yield
    finally:
        raise_on_signals()
        if received:
            _interrupt(received[0], None)


def _interrupt(_number: int, _frame: object) -> None:
    on_signals(lambda *_: None)
    raise Interrupted

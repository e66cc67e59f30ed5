"""Ctrl-C and its kin as an exception, which unwinds a command and so cleans up what it started."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Interrupted(BaseException):
    """Raised at most once, so that a second Ctrl-C cannot cut the cleaning short."""


def hold() -> None:
    """Keeps signals waiting until `on_signals` says what they mean."""
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)


def on_signals(handler: Callable[[int, object], None]) -> None:
    for number in _SIGNALS:
        # Under nohup, a hang-up is to stay ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handler)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, _SIGNALS)


def raise_on_signals() -> None:
    on_signals(_interrupt)


@contextmanager
def postponed() -> Iterator[None]:
    """For a step that would leave a process or a file behind if it were only half done."""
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

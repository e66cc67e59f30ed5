"""Time on a frontend: the instant that a request calls now, and the timer for its deadlines."""

import threading
import time
from collections.abc import Callable

_Action = Callable[[], object]


class Timer:
    """Runs actions after a delay, each on a thread that starts only when the action is due.

    One thread waits for them all, since starting a timer thread for each statement's timeout would
    cost more than a short query.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # The collector may end a query while this is held.
        self._changed = threading.Condition(self._lock)
        self._due_s: dict[_Action, float] = {}
        self._waking_s = float("inf")
        """When the waiting thread will next wake, on the monotonic clock."""
        self._thread: threading.Thread | None = None

    def add(self, action: _Action, after_s: float) -> None:
        with self._lock:
            due_s = self._due_s[action] = time.monotonic() + after_s
            if self._thread is None:
                self._thread = threading.Thread(target=self._run, name="timeouts", daemon=True)
                self._thread.start()
            if due_s < self._waking_s:
                self._changed.notify()

    def remove(self, action: _Action) -> None:
        with self._lock:
            self._due_s.pop(action, None)

    def _run(self) -> None:
        with self._lock:
            while True:
                now_s = time.monotonic()
                for action in [each for each, due_s in self._due_s.items() if due_s <= now_s]:
                    del self._due_s[action]
                    threading.Thread(target=action, daemon=True).start()
                # With nothing due it wakes now and then, so that a long timeout need not wake it.
                self._waking_s = min([now_s + 1, *self._due_s.values()])
                self._changed.wait(self._waking_s - now_s)


def now_ns() -> int:
    """Returns the nanoseconds since 1970, rounded down to a whole microsecond.

    PostgreSQL's clients keep nothing finer, so they could not otherwise find a row by a time that
    `now()` gave it.
    """
    return time.time_ns() // 1_000 * 1_000

"""Gives the `FilterRegistry` a lock, a clock, and a thread that expires filters."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kalends_common.clock import monotonic_ms
from kalends_datanode.filters.registry import FilterRegistry


class RegistryDriver:
    """Makes a `FilterRegistry` safe to share between threads, and expires its queries on time."""

    def __init__(self, registry: FilterRegistry) -> None:
        self.registry = registry
        """The registry, which is read while holding `changed`, and altered inside `changing()`."""
        lock = threading.RLock()
        self.changed = threading.Condition(lock)
        self.version = 0
        """The number of changes so far. A scan reads it without the lock to see if any came."""
        self._alarm = threading.Condition(lock)
        self._is_alarm_set = False
        self._is_stopped = False
        self._thread = threading.Thread(target=self._expire, name="filter-expiry", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        with self._alarm:
            self._is_stopped = True
            self._alarm.notify()
        if self._thread.is_alive():
            self._thread.join()

    @contextmanager
    def changing(self) -> Iterator[FilterRegistry]:
        """Locks the registry for a change, and then wakes every scan that waits for a filter."""
        with self.changed:
            yield self.registry
            self.version += 1
            self.changed.notify_all()
            # Every lease is equally long, so none can end before an alarm that is already set.
            if not self._is_alarm_set:
                self._alarm.notify()

    def _expire(self) -> None:
        with self._alarm:
            while not self._is_stopped:
                with self.changing() as registry:
                    registry.expire(monotonic_ms())
                due_ms = registry.next_expiry_ms
                self._is_alarm_set = due_ms is not None
                self._alarm.wait(None if due_ms is None else (due_ms - monotonic_ms()) / 1_000)

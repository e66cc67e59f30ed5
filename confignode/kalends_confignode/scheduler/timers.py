"""Times at which to look at tasks again, so that a tick costs only what has fallen due."""

import heapq
import itertools
from typing import Generic, TypeVar

_Key = TypeVar("_Key")


class Timers(Generic[_Key]):
    """At most one time for each key, on one clock."""

    def __init__(self) -> None:
        self._times: dict[_Key, int] = {}
        self._heap: list[tuple[int, int, _Key]] = []
        """Entries of a time, a tie-breaker and a key. One that `_times` lacks was cancelled."""
        self._order = itertools.count()

    @property
    def first_ns(self) -> int | None:
        """The earliest time that is set, or None if there is none."""
        while self._heap:
            at_ns, _, key = self._heap[0]
            if self._times.get(key) == at_ns:
                return at_ns
            heapq.heappop(self._heap)
        return None

    def set(self, key: _Key, at_ns: int | None) -> None:
        """Replaces the key's time, or cancels it if `at_ns` is None."""
        if at_ns is None:
            self._times.pop(key, None)
        elif self._times.get(key) != at_ns:
            self._times[key] = at_ns
            heapq.heappush(self._heap, (at_ns, next(self._order), key))
        if len(self._heap) > 2 * len(self._times):
            self._heap = sorted((at, next(self._order), each) for each, at in self._times.items())

    def pop_due(self, now_ns: int) -> list[_Key]:
        """Removes and returns the keys whose time has come, earliest first."""
        due = []
        while self._heap and self._heap[0][0] <= now_ns:
            at_ns, _, key = heapq.heappop(self._heap)
            if self._times.get(key) == at_ns:
                del self._times[key]
                due.append(key)
        return due

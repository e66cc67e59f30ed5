"""Caches that carry work over from one write request to the next, within a budget of bytes."""

import threading
from collections.abc import Callable, Hashable, Sequence
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

_T = TypeVar("_T")

_ENTRY_BYTES = 128
"""Each entry is charged this much for its bookkeeping, besides its own size."""


class SizedCache(Generic[_T]):
    """A thread-safe cache that evicts the least recently used values to stay within its bytes."""

    def __init__(self, max_bytes: int) -> None:
        self._lock = threading.Lock()
        self._entries: LRUCache[Hashable, tuple[_T, int]] = LRUCache(max_bytes, itemgetter(1))

    def get(self, key: Hashable) -> _T | None:
        with self._lock:
            entry = self._entries.get(key)
        return None if entry is None else entry[0]

    def keep(self, key: Hashable, value: _T, size_bytes: int) -> _T:
        """Stores the value and returns it. A value past the whole budget is not stored."""
        size_bytes += _ENTRY_BYTES
        if size_bytes <= self._entries.maxsize:
            with self._lock:
                self._entries[key] = value, size_bytes
        return value


class Memo(Generic[_T]):
    """A cache of the results of a pure function of bytes, which is emptied when it is full.

    Only the keys count against `max_key_bytes`. A write looks up thousands of series keys here, so
    this is a plain dict: an LRU cache takes three times as long for each hit. Threads share it
    without a lock, since a race can only repeat work or miscount a little.
    """

    def __init__(self, function: Callable[[bytes], _T], max_key_bytes: int) -> None:
        self._function = function
        self._max_bytes = max_key_bytes
        self._results: dict[bytes, _T] = {}
        self._size_bytes = 0

    def __len__(self) -> int:
        return len(self._results)

    def each(self, keys: Sequence[bytes]) -> list[_T]:
        """Returns the function's result for each key."""
        results = self._results
        try:
            return list(map(results.__getitem__, keys))
        except KeyError:
            return [results[key] if key in results else self._compute(key) for key in keys]

    def _compute(self, key: bytes) -> _T:
        result = self._results[key] = self._function(key)
        self._size_bytes += len(key) + _ENTRY_BYTES
        if self._size_bytes > self._max_bytes:
            self._results, self._size_bytes = {}, 0
        return result

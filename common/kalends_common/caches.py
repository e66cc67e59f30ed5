"""A cache that stays within a budget of bytes."""

import threading
from collections.abc import Hashable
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

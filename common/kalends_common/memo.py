"""Remembers what was computed for one request, for the next, within a budget of bytes."""

from collections.abc import Callable, Hashable, Sequence
from typing import Generic, TypeVar

_T = TypeVar("_T")

_ENTRY_BYTES = 128


class Memory(Generic[_T]):
    """Forgets everything when it is full, so a hit costs one look-up and no bookkeeping.

    Threads share it without a lock: a race can only repeat work, or miscount by one request.
    """

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._known: dict[Hashable, _T] = {}
        self._bytes = 0

    def __len__(self) -> int:
        return len(self._known)

    def get(self, key: Hashable) -> _T | None:
        return self._known.get(key)

    def keep(self, key: Hashable, value: _T, size_bytes: int) -> _T:
        """A value that would fill it alone is not kept, and displaces nothing."""
        if size_bytes >= self._max_bytes:
            return value
        self._known[key] = value
        self._bytes += size_bytes + _ENTRY_BYTES
        if self._bytes > self._max_bytes:
            self._known, self._bytes = {}, 0
        return value


class Memo(Memory[_T]):
    """The values of a pure function. Only its keys are counted."""

    def __init__(self, function: Callable[[bytes], _T], max_key_bytes: int) -> None:
        super().__init__(max_key_bytes)
        self._function = function

    def each(self, keys: Sequence[bytes]) -> list[_T]:
        known = self._known
        try:
            return list(map(known.__getitem__, keys))
        except KeyError:
            return [known[key] if key in known else self._learn(key) for key in keys]

    def _learn(self, key: bytes) -> _T:
        return self.keep(key, self._function(key), len(key))

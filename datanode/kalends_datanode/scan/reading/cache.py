"""Caches what has been decoded from files, within a budget of bytes.

The least recently used entry is evicted first, but only for a value that was refused once already,
since that entry was last used. Otherwise a repeated scan a little larger than the budget would
evict each entry just before it needed it again.
"""

import itertools
import threading
from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cachetools import FIFOCache

_ENTRY_OVERHEAD_BYTES = 512
_MAX_TURNED_AWAY = 32_768


@dataclass(slots=True)
class _Entry:
    value: object
    nbytes: int
    last_used: int


class ScanCache:
    """A datanode's cache of the columns, footers and pre-aggregates decoded from files."""

    def __init__(self, max_bytes: int) -> None:
        self.used_bytes = 0
        self.max_bytes = max_bytes
        self._lock = threading.Lock()
        self._entries: OrderedDict[tuple[Path, Hashable], _Entry] = OrderedDict()
        """The entries, least recently used first.

        It is no `LRUCache`, since `put` must look at the oldest entry before it evicts that.
        """
        self._turned_away: FIFOCache[tuple[Path, Hashable], int] = FIFOCache(_MAX_TURNED_AWAY)
        """When each entry that a full cache refused was last wanted, by `_clock`."""
        self._clock = itertools.count(1)
        self._keys: dict[Path, set[Hashable]] = {}

    def get(self, path: Path, key: Hashable) -> Any:
        """Returns what is cached for a file under a key, or None if nothing is."""
        with self._lock:
            entry = self._entries.get((path, key))
            if entry is None:
                return None
            self._entries.move_to_end((path, key))
            entry.last_used = next(self._clock)
            return entry.value

    def put(self, path: Path, key: Hashable, value: object, nbytes: int) -> None:
        """Caches a value of `nbytes` for a file under a key, if there is room.

        A full cache evicts only entries that have not been used since it last refused this key. So
        it always refuses a key the first time.
        """
        nbytes += _ENTRY_OVERHEAD_BYTES
        with self._lock:
            if nbytes > self.max_bytes or (path, key) in self._entries:
                return
            now, last_wanted = next(self._clock), self._turned_away.pop((path, key), 0)
            while self.used_bytes + nbytes > self.max_bytes:
                oldest = next(iter(self._entries))
                if self._entries[oldest].last_used > last_wanted:
                    self._turned_away[path, key] = now
                    return
                self._evict(*oldest)
            self._entries[path, key] = _Entry(value, nbytes, now)
            self._keys.setdefault(path, set()).add(key)
            self.used_bytes += nbytes

    def forget(self, removed: Path) -> None:
        """Drops what came from a file, or from any file in a folder."""
        with self._lock:
            paths = [removed]
            if not removed.suffix:
                paths = [path for path in self._keys if path.is_relative_to(removed)]
            for path in paths:
                for key in list(self._keys.get(path, ())):
                    self._evict(path, key)

    def _evict(self, path: Path, key: Hashable) -> None:
        self.used_bytes -= self._entries.pop((path, key)).nbytes
        self._keys[path].remove(key)
        if not self._keys[path]:
            del self._keys[path]

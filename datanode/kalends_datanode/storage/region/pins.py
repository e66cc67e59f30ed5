"""Keeps a removed file on disk until every snapshot that could read it has been released."""

import threading
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


class FilePins:
    """Tracks a region's readers, to tell when a file that was merged away can be removed.

    Each call of `retire` starts a new generation, and a reader belongs to the one in which it
    began. A file can go once no reader is left from the generation in which it was retired, or from
    an earlier one.
    """

    def __init__(self) -> None:
        self._lock = threading.Condition(threading.Lock())
        self._generation = 0
        self._pinned: Counter[int] = Counter()
        self._retired: deque[tuple[int, Path]] = deque()

    @contextmanager
    def pinned(self) -> Iterator[None]:
        """Keeps every current file on disk during the block. Enter it before listing the files."""
        with self._lock:
            generation = self._generation
            self._pinned[generation] += 1
        try:
            yield
        finally:
            with self._lock:
                self._pinned[generation] -= 1
                if not self._pinned[generation]:
                    del self._pinned[generation]
                    self._lock.notify_all()

    def retire(self, paths: Iterable[Path]) -> None:
        """Marks files or folders for removal. Call this once no new snapshot can see them."""
        with self._lock:
            self._retired.extend((self._generation, path) for path in paths)
            self._generation += 1

    def take_unpinned(self) -> list[Path]:
        """Returns and forgets the retired paths that no reader can still need."""
        with self._lock:
            oldest = min(self._pinned, default=self._generation)
            paths = []
            while self._retired and self._retired[0][0] < oldest:
                paths.append(self._retired.popleft()[1])
            return paths

    def wait_until_idle(self) -> None:
        with self._lock:
            self._lock.wait_for(lambda: self.is_idle)

    @property
    def is_idle(self) -> bool:
        return not self._pinned

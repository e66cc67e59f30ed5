"""Keeps a removed file on disk until every snapshot that could read it has been released."""

import threading
from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from kalends_datanode.storage.table.snapshots import Pinned


class FilePins:
    """Tracks a region's readers, to tell when a file that was merged away can be removed.

    Each call of `retire` starts a new generation, and a reader belongs to the one in which it
    began. A file can go once no reader is left from the generation in which it was retired, or from
    an earlier one.
    """

    def __init__(self) -> None:
        self._lock = threading.RLock()  # The collector may end a query while this is held.
        self._became_idle = threading.Condition(self._lock)
        self._is_awaited = False
        self._generation = 0
        self._pinned: dict[int, int] = {}
        """The number of readers in each generation that has any."""
        self._retired: deque[tuple[int, Path]] = deque()

    def pin(self) -> Callable[[], None]:
        """Keeps every current file on disk until the returned function is called, once.

        Call this before listing the files.
        """
        with self._lock:
            generation = self._generation
            self._pinned[generation] = self._pinned.get(generation, 0) + 1
        return partial(self._unpin, generation)

    def pinned(self) -> Pinned[None]:
        """Does what `pin` does, for a `with` block."""
        return Pinned(None, self.pin())

    def _unpin(self, generation: int) -> None:
        with self._lock:
            self._pinned[generation] -= 1
            if not self._pinned[generation]:
                del self._pinned[generation]
                if self._is_awaited:
                    self._became_idle.notify_all()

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
            self._is_awaited = True
            self._became_idle.wait_for(lambda: self.is_idle)

    @property
    def is_idle(self) -> bool:
        return not self._pinned

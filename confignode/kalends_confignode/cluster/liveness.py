"""Tracks which nodes are up. Only the leader knows, from heartbeats, and it is never replicated.

A new leader has heard nobody yet, so it counts each node's silence from the start of its term.
"""

import threading
import time
from collections.abc import Callable, Iterable

SILENCE_S = 3.0
"""A node that sends no heartbeat for this long counts as down."""


class Liveness:
    """The time of each node's last heartbeat, within the present term of leadership."""

    def __init__(
        self, term: Callable[[], int | None], clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._current_term, self._clock = term, clock
        self._lock = threading.Lock()
        self._term: int | None = None
        self._term_start_s = clock()
        self._heard_s: dict[str, float] = {}
        self.failed_regions: dict[str, list[int]] = {}
        """Each node's name maps to the regions whose replica had failed there at its last
        heartbeat.
        """

    def hear(self, name: str) -> None:
        """Records a heartbeat from the named node."""
        with self._lock:
            self._heard_s[name] = self._now_s()

    def up(self, names: Iterable[str]) -> list[str]:
        """Returns those of the named nodes that have not been silent for `SILENCE_S`."""
        with self._lock:
            horizon_s = self._now_s() - SILENCE_S
            return [n for n in names if self._heard_s.get(n, self._term_start_s) > horizon_s]

    def surely_up(self, names: Iterable[str]) -> list[str]:
        """Returns those of the nodes that are up and have sent this leader a heartbeat.

        If there are none, it returns what `up` does, which for the first `SILENCE_S` of a term
        includes the nodes that have not been heard yet.
        """
        up = self.up(names)
        with self._lock:
            return [name for name in up if name in self._heard_s] or up

    def _now_s(self) -> float:
        now_s, term = self._clock(), self._current_term()
        if term != self._term:
            self._term, self._term_start_s, self._heard_s = term, now_s, {}
        return now_s

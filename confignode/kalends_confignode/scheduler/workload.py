"""Which frontend gets the next run. One that stalls holds up only the runs that it was given."""

from collections import Counter
from collections.abc import Sequence

from kalends_confignode.scheduler.task import SECOND_NS

MAX_RUNS_PER_FRONTEND = 16
SILENCE_NS = 10 * SECOND_NS

SHUN_NS = SECOND_NS
"""How long a frontend that did not answer is left alone, so that a dead one causes no spin."""


class Workload:
    def __init__(self) -> None:
        self._load: Counter[str] = Counter()
        self._shunned_until_ns: dict[str, int] = {}

    def frontend_with_room(self, live: Sequence[str], steady_ns: int) -> str | None:
        """The least busy one; among equals, the one that has gone longest without failing."""
        shunned = self._shunned_until_ns
        willing = [
            name
            for name in live
            if self._load[name] < MAX_RUNS_PER_FRONTEND
            and shunned.get(name, steady_ns) <= steady_ns
        ]
        return min(willing, key=lambda name: (self._load[name], shunned.get(name, 0)), default=None)

    def add(self, frontend: str) -> None:
        self._load[frontend] += 1

    def remove(self, frontend: str) -> None:
        self._load[frontend] -= 1

    def shun(self, frontend: str, steady_ns: int) -> None:
        self._shunned_until_ns[frontend] = steady_ns + SHUN_NS

"""Judges which datanodes are dead, from the heartbeats that they send once they serve.

A datanode's silence counts only while this leader is running and able to hear it. So a leader that
is new, or whose machine was paused, does not declare healthy datanodes dead.
"""

from collections.abc import Iterable
from dataclasses import dataclass

DEAD_AFTER_S = 3.0
STEADY_AFTER_S = 3.0
"""How long a datanode must send heartbeats without a break, to be in `Health.steady`.

The time doubles for each recent death but the first, so a node that keeps stalling is given no more
regions.
"""

_LIVE_WITHIN_S = 1.5
_FINDING_THE_LEADER_S = 1.5
_MAX_STEP_S = 0.5
_MAX_DOUBLINGS = 4
_DEATHS_FORGOTTEN_AFTER_S = 120.0


@dataclass(frozen=True)
class Health:
    """The datanodes' names, sorted by how far they can be relied on.

    A datanode whose heartbeat is late, but which is not yet dead, is in none of the sets.
    """

    dead: frozenset[str] = frozenset()
    """These datanodes have been silent for `DEAD_AFTER_S`."""
    live: frozenset[str] = frozenset()
    """The datanodes heard within `_LIVE_WITHIN_S`, which are fit to take over a region."""
    steady: frozenset[str] = frozenset()
    """The live datanodes that have had no break for `STEADY_AFTER_S`, or longer after deaths.

    Only these are given new replicas, or made primaries just to even the load.
    """


@dataclass
class _Heartbeats:
    last_s: float
    unbroken_since_s: float | None = None
    """When the heartbeats began, or last resumed after a death. It is None until one is heard."""
    deaths: int = 0


class FailureDetector:
    """One leader's record of each datanode's heartbeats, on a clock that its caller advances."""

    def __init__(self) -> None:
        self._now_s = 0.0
        self._heartbeats: dict[str, _Heartbeats] = {}

    def pass_time(self, elapsed_s: float) -> None:
        """Advances the clock by `elapsed_s`, but by at most `_MAX_STEP_S`.

        A longer step means that the leader itself was paused, and could hear no heartbeats.
        """
        self._now_s += min(elapsed_s, _MAX_STEP_S)

    def hear(self, name: str) -> None:
        heartbeats = self._heartbeats_of(name)
        if heartbeats.unbroken_since_s is None:
            heartbeats.unbroken_since_s = self._now_s
        elif self._now_s - heartbeats.last_s >= DEAD_AFTER_S:
            heartbeats.unbroken_since_s = self._now_s
            heartbeats.deaths += 1
        elif self._now_s - heartbeats.unbroken_since_s >= _DEATHS_FORGOTTEN_AFTER_S:
            heartbeats.deaths = 0
        heartbeats.last_s = self._now_s

    def suspect(self, name: str) -> None:
        """Keeps a datanode out of `Health.steady` for a while, because it gave up a region.

        A datanode with a full disk gives up its regions, yet its heartbeats would show it healthy.
        """
        heartbeats = self._heartbeats_of(name)
        heartbeats.unbroken_since_s, heartbeats.deaths = self._now_s, _MAX_DOUBLINGS

    def health(self, datanodes: Iterable[str]) -> Health:
        """Returns the health of the registered datanodes, and forgets any others."""
        self._heartbeats = {name: self._heartbeats_of(name) for name in datanodes}
        dead, live, steady = set(), set(), set()
        for name, heartbeats in self._heartbeats.items():
            silent_s = self._now_s - heartbeats.last_s
            if silent_s >= DEAD_AFTER_S:
                dead.add(name)
            elif heartbeats.unbroken_since_s is not None and silent_s < _LIVE_WITHIN_S:
                live.add(name)
                doublings = min(max(heartbeats.deaths - 1, 0), _MAX_DOUBLINGS)
                if self._now_s - heartbeats.unbroken_since_s >= STEADY_AFTER_S * 2**doublings:
                    steady.add(name)
        return Health(frozenset(dead), frozenset(live), frozenset(steady))

    def _heartbeats_of(self, name: str) -> _Heartbeats:
        return self._heartbeats.setdefault(name, _Heartbeats(self._now_s + _FINDING_THE_LEADER_S))

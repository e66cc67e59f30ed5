"""One leader's judgement of the datanodes, from the heartbeats that they send once they serve.

Time counts only while the leader is there to listen. So neither a new leader nor one whose machine
stalled takes its own absence for the death of others.
"""

from collections.abc import Iterable
from dataclasses import dataclass

DEAD_AFTER_S = 3.0
STEADY_AFTER_S = 3.0
"""Doubled by each recent death but the first, so that a node that keeps stalling is left alone."""

_LIVE_WITHIN_S = 1.5
_FINDING_THE_LEADER_S = 1.5
_MAX_STEP_S = 0.5
_MAX_DOUBLINGS = 4
_FORGIVEN_AFTER_S = 120.0


@dataclass(frozen=True)
class Health:
    """A datanode that is late, but not yet dead, is in none of these."""

    dead: frozenset[str] = frozenset()
    live: frozenset[str] = frozenset()
    """Heard just now, and so fit to take over."""
    steady: frozenset[str] = frozenset()
    """Live for long enough to be given work that could stay where it is."""


@dataclass
class _Pulse:
    last_s: float
    unbroken_since_s: float | None = None
    """None until it is first heard."""
    deaths: int = 0


class Vigil:
    def __init__(self) -> None:
        self._now_s = 0.0
        self._pulses: dict[str, _Pulse] = {}

    def pass_time(self, elapsed_s: float) -> None:
        self._now_s += min(elapsed_s, _MAX_STEP_S)

    def hear(self, name: str) -> None:
        pulse = self._pulse(name)
        if pulse.unbroken_since_s is None:
            pulse.unbroken_since_s = self._now_s
        elif self._now_s - pulse.last_s >= DEAD_AFTER_S:
            pulse.unbroken_since_s = self._now_s
            pulse.deaths += 1
        elif self._now_s - pulse.unbroken_since_s >= _FORGIVEN_AFTER_S:
            pulse.deaths = 0
        pulse.last_s = self._now_s

    def doubt(self, name: str) -> None:
        """For a datanode that gave up a region, as one with a full disk does."""
        pulse = self._pulse(name)
        pulse.unbroken_since_s, pulse.deaths = self._now_s, _MAX_DOUBLINGS

    def health(self, datanodes: Iterable[str]) -> Health:
        self._pulses = {name: self._pulse(name) for name in datanodes}
        dead, live, steady = set(), set(), set()
        for name, pulse in self._pulses.items():
            silent_s = self._now_s - pulse.last_s
            if silent_s >= DEAD_AFTER_S:
                dead.add(name)
            elif pulse.unbroken_since_s is not None and silent_s < _LIVE_WITHIN_S:
                live.add(name)
                doublings = min(max(pulse.deaths - 1, 0), _MAX_DOUBLINGS)
                if self._now_s - pulse.unbroken_since_s >= STEADY_AFTER_S * 2**doublings:
                    steady.add(name)
        return Health(frozenset(dead), frozenset(live), frozenset(steady))

    def _pulse(self, name: str) -> _Pulse:
        return self._pulses.setdefault(name, _Pulse(self._now_s + _FINDING_THE_LEADER_S))

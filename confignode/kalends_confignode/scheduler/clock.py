"""The time that the scheduler goes by, which does not follow the wall clock far ahead at once.

A window that has run stays run, so a clock that is set ahead by mistake would use up windows that
have not ended. Holding an occurrence back only makes it late.
"""

import time
from typing import NamedTuple

from kalends_common.clock import monotonic_ms
from kalends_common.logs import log

MILLISECOND_NS = 10**6
SECOND_NS = 10**9

MAX_TRUSTED_JUMP_NS = 300 * SECOND_NS
"""A jump ahead of up to this much is followed at once."""
MAX_PROBATION_NS = 86_400 * SECOND_NS
"""A greater jump is followed once it has lasted for its own length, or for this long."""


class Now(NamedTuple):
    """One instant, as each of the scheduler's two clocks reads it."""

    wall_ns: int
    """The wall clock counts from 1970. It says what is due, and may step either way."""
    steady_ns: int
    """The steady clock never steps. It times retries and silences."""


def system_now() -> Now:
    return Now(time.time_ns(), monotonic_ms() * MILLISECOND_NS)


class JumpFilter:
    """Takes out of the wall clock a jump far ahead, until that has passed its probation.

    An **offset** here is the wall clock's time less the steady clock's.
    """

    def __init__(self, first: Now) -> None:
        self._offset_ns = first.wall_ns - first.steady_ns
        """The offset of the last reading that was trusted."""
        self._greatest_offset_ns = self._offset_ns
        """The greatest offset that has been trusted, so that a step back can be undone at once."""
        self._jumped_ns: int | None = None
        """When the jump that is on probation was first seen, on the steady clock."""

    def trusted(self, now: Now) -> Now:
        """Returns a reading of the clocks, less any jump that is still on probation."""
        offset_ns = now.wall_ns - now.steady_ns
        jump_ns = offset_ns - self._greatest_offset_ns
        if jump_ns > MAX_TRUSTED_JUMP_NS:
            probation_ns = min(jump_ns, MAX_PROBATION_NS)
            if self._jumped_ns is None:
                self._jumped_ns = now.steady_ns
                log.warning(
                    "the clock jumped ahead; if it is right, restart this node so that continuous "
                    "queries follow it at once",
                    jump_s=jump_ns // SECOND_NS,
                    followed_in_s=probation_ns // SECOND_NS,
                )
            if now.steady_ns < self._jumped_ns + probation_ns:
                return Now(now.steady_ns + self._offset_ns, now.steady_ns)
        self._offset_ns, self._jumped_ns = offset_ns, None
        self._greatest_offset_ns = max(self._greatest_offset_ns, offset_ns)
        return now

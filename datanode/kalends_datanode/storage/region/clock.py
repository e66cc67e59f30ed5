"""Keeps a time that a region can trust, so that a wrong clock on its node expires no row for good.

The trusted time is called *vouched*. It advances with a monotonic clock while the region is open,
so after a restart or a failover it lags the node's clock. The node's time is then only *claimed*,
and becomes vouched once the region has run for a day under that claim.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from kalends.v1 import storage_pb2
from kalends_common.clock import Clock
from kalends_datanode.storage.table.watermarks import ClockReading

PROBATION_MS = 24 * 60 * 60 * 1_000
"""How long a region must run before it trusts a forward jump of the node's clock."""


class RegionClock:
    """The node's time, and the time, perhaps earlier, that one region trusts ("vouches for").

    Any thread may call it. The two start equal, as suits a new region.
    """

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._now_ms = self._vouched_ms = self._claimed_ms = clock()
        self._running_ms = self._claim_age_ms = 0

    def running_ms(self) -> int:
        """Returns how long the region has been open."""
        with self._up_to_date():
            return self._running_ms

    def read(self) -> ClockReading:
        """Returns the node's time, and the time that the region trusts.

        If the node's time is ahead, this starts the wait of `PROBATION_MS` after which it is
        trusted. Only a primary calls this, so the wait starts when a node's clock is first acted
        on.
        """
        with self._up_to_date():
            self._claimed_ms = min(self._claimed_ms, self._now_ms)
            self._vouched_ms = min(self._vouched_ms, self._now_ms)
            if self._claim_age_ms >= PROBATION_MS:
                self._vouched_ms = self._claimed_ms
            # A smaller gap waits its turn, so that daily restarts cannot put off a claim for ever.
            if self._now_ms - self._claimed_ms > self._claimed_ms - self._vouched_ms:
                self._claimed_ms, self._claim_age_ms = self._now_ms, 0
            return ClockReading(self._now_ms, self._vouched_ms)

    def learn(self, logged: storage_pb2.RegionClock) -> None:
        """Continues from the clock that an earlier process, or the primary, has logged."""
        with self._up_to_date():
            self._vouched_ms, self._claim_age_ms = logged.vouched_ms, logged.claim_age_ms
            self._claimed_ms = logged.vouched_ms + logged.claim_ms

    def to_proto(self) -> storage_pb2.RegionClock:
        with self._up_to_date():
            claim_ms = self._claimed_ms - self._vouched_ms
            age_ms = self._claim_age_ms if claim_ms else 0
            return storage_pb2.RegionClock(
                vouched_ms=self._vouched_ms, claim_ms=claim_ms, claim_age_ms=age_ms
            )

    @contextmanager
    def _up_to_date(self) -> Iterator[None]:
        with self._lock:
            before_ms, self._now_ms = self._now_ms, self._clock()
            elapsed_ms = max(0, self._now_ms - before_ms)
            self._running_ms += elapsed_ms
            self._vouched_ms += elapsed_ms
            self._claimed_ms += elapsed_ms
            self._claim_age_ms += elapsed_ms
            yield

"""A region's `Quorum`: it lets requests in, and holds each write until it is committed."""

import threading
from collections.abc import Callable

from kalends.errors import BusyError, Error, LimitError, OutcomeUnknownError
from kalends_common.clock import monotonic_ms
from kalends_common.logs import log, presentable
from kalends_common.rpc import StaleCatalogError
from kalends_datanode.replication.context import ReplicationContext
from kalends_datanode.replication.protocol.leases import LEASE_MS
from kalends_datanode.replication.protocol.primary import Primary, RefusalReason
from kalends_datanode.storage.wal.log import RegionLog
from kalends_datanode.storage.wal.quorum import LogProgress

ADMISSION_TIMEOUTS_MS = {RefusalReason.NO_LEASE: 1_000, RefusalReason.STARTING: LEASE_MS + 500}
"""How long a request waits for each of these reasons to pass. Any other refuses it at once."""
BLOCKED_TIMEOUT_MS = 4_000
"""How long a logged write waits while its primary may not serve.

It is long enough, after a lease has ended, to take a silent follower out of the in-sync set.
"""
COMMIT_TIMEOUT_MS = 45_000
"""The longest that a logged write waits to be committed, before its outcome is called unknown."""

_POLL_S = 0.02
_SLOW_POLL_S = 0.1


class ReplicatedQuorum:
    """The `Quorum` of a replicated region, whose calls wait on the `ReplicationCore`."""

    def __init__(
        self,
        region_id: int,
        context: ReplicationContext,
        find_log: Callable[[], RegionLog | None],
        retry_opening: Callable[[], None],
    ) -> None:
        self.primary: Primary | None = None
        """The core's state for the region while this node is its primary, and otherwise None."""
        self.primary_min_synced = 0
        """On a follower, the `min_synced` that the primary last sent."""
        self.failure: Error | None = None
        """Why the replica is damaged or cannot be opened, or None if it is sound."""
        self.changed = threading.Condition(context.lock)
        self._region_id = region_id
        self._context = context
        self._core = context.core
        self._find_log = find_log
        self._retry_opening = retry_opening

    @property
    def is_primary(self) -> bool:
        primary = self.primary
        return primary is not None and not primary.is_deposed

    @property
    def is_last_resort(self) -> bool:
        with self._context.lock:
            return self._core.is_last_resort(self._region_id)

    @property
    def min_synced(self) -> int:
        primary = self.primary
        return self.primary_min_synced if primary is None else primary.min_synced

    def admit(self, *, to_write: bool) -> None:
        if self.failure is not None:
            self._check_failure()
        started_ms = monotonic_ms()
        with self._context.lock:
            while (reason := self._refusal_reason(to_write=to_write)) is not None:
                if monotonic_ms() - started_ms >= ADMISSION_TIMEOUTS_MS.get(reason, 0):
                    raise self._refusal(reason)
                self.changed.wait(_POLL_S)
                if self.primary is not None:
                    self.primary.advance(monotonic_ms())
        self.apply()

    def wait_until_ready(self, is_wanted: Callable[[], bool]) -> None:
        """Waits, with no timeout, until the followers have the log that this primary began with."""
        with self._context.lock:
            primary = self.primary
            while primary is None or primary.refusal_reason(monotonic_ms(), to_write=False):
                if primary is None or primary.is_deposed or not is_wanted():
                    raise self._unknown(RefusalReason.DEPOSED.value)
                self.changed.wait(_SLOW_POLL_S)

    def apply(self) -> None:
        """Puts committed records into effect on a primary, in case no writer is waiting to."""
        primary, found = self.primary, self._find_log()
        if primary and found and primary is self.primary and found.committed < primary.committed:
            found.commit(primary.committed)

    def epoch(self) -> int:
        with self._context.lock:
            if reason := self._refusal_reason(to_write=True):
                raise self._refusal(reason)
            assert self.primary is not None
            return self.primary.region.epoch

    def appended(self, offset: int) -> None:
        with self._context.lock:
            if self.primary is not None:
                self._core.appended(self.primary, offset)

    def ship(self) -> None:
        if self._core.peers:
            with self._context.lock:
                self._context.wake_links()

    def committed(self, log: LogProgress, awaited: int) -> int:
        started_ms = unblocked_ms = monotonic_ms()
        with self._context.lock:
            primary = self.primary
            if primary is None or log.is_closed:
                if awaited:
                    raise self._unknown(RefusalReason.DEPOSED.value)
                return 0
            self._core.synced(primary, log.synced, started_ms)
            while primary.committed < awaited:
                at_ms = monotonic_ms()
                reason = primary.refusal_reason(at_ms, to_write=True)
                if reason is None:
                    unblocked_ms = at_ms
                elif reason in (RefusalReason.DEPOSED, RefusalReason.FULL) or (
                    at_ms - unblocked_ms > BLOCKED_TIMEOUT_MS
                ):
                    raise self._unknown(reason.value)
                if at_ms - started_ms > COMMIT_TIMEOUT_MS:
                    raise self._unknown("one of its in-sync replicas is too slow")
                self.changed.wait(_SLOW_POLL_S)
            return primary.committed

    def report(self, error: Exception) -> None:
        with self._context.lock:
            if isinstance(error, LimitError):
                self._core.cannot_write(self._region_id, monotonic_ms())
                return
            self._core.damaged.add(self._region_id)
        self.failure = presentable(error)
        log.error("a replica is damaged", region=self._region_id, cause=self.failure.message)

    def _check_failure(self) -> None:
        """Raises if this node is the primary and its replica has a `failure`.

        It lets the request through if the region is open, or can be opened now, and no follower can
        take over.
        """
        with self._context.lock:
            failure, role = self.failure, self._core.primaries.get(self._region_id)
            if failure is None or role is None:
                return
            has_successor = self._core.resignation(role, monotonic_ms()) is not None
            is_open, is_alone = self.primary is role, len(role.region.in_sync) == 1
            is_damaged = self._region_id in self._core.damaged
        if not (has_successor or is_open) and (self.is_last_resort or not is_damaged):
            self._retry_opening()
            is_open, failure = self.primary is not None, self.failure or failure
        if has_successor or not (is_open or is_alone):
            raise StaleCatalogError(
                f"Region {self._region_id} is waiting for another replica. {failure.message}"
            )
        if not is_open:
            raise failure

    def _refusal_reason(self, *, to_write: bool) -> RefusalReason | None:
        role = self._core.primaries.get(self._region_id)
        if role is None:
            return RefusalReason.DEPOSED
        if role is not self.primary:
            return RefusalReason.STARTING
        return role.refusal_reason(monotonic_ms(), to_write=to_write)

    def _refusal(self, reason: RefusalReason) -> Error:
        cause = f"{self._context.name} cannot serve region {self._region_id}: {reason.value}."
        if reason is RefusalReason.FULL:
            return BusyError(f"{cause} Free some space.")
        return StaleCatalogError(f"{cause} Try again.")

    def _unknown(self, cause: str) -> OutcomeUnknownError:
        return OutcomeUnknownError(
            f"The write to region {self._region_id} may or may not be stored: {cause}."
        )

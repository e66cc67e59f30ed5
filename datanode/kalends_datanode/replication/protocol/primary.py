"""One region's primary in one epoch: what it may do, what is committed, and who is in sync.

A follower's life, as its primary sees it:

    from        event                                       to
    any         an answer other than MATCHED                probed, until it matches again
    behind      it has all logged before its last request   joining: commits wait for it
    joining     it has every committed record               proposed to the config nodes
    joining     it fails                                    behind
    proposed    the region's version rises                  in sync or not, as the catalog says
    in sync     it fails, and a majority would remain       proposed for removal, and waited for

A follower fails if it is silent, stalled, full, or copying an image. Commits wait for a follower
from before it is proposed until the catalog leaves it out. So whoever the config nodes count as in
sync, now or after a late proposal, has every committed record.
"""

import enum
from collections.abc import Collection
from dataclasses import dataclass

from kalends_common.catalog.catalog import Region
from kalends_datanode.replication.protocol.leases import Leases, LeaseWait
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
    InSyncProposal,
)
from kalends_datanode.storage.wal.epochs import LogPosition

RETRY_MS = 50
COPY_RETRY_MS = 250
REJOIN_MS = 1_000
"""How long a follower is sent nothing after it leaves the in-sync set, so it cannot rejoin at once.
"""
ISOLATED_MS = 2_000
"""How long a primary may go without hearing from a majority of replicas before it resigns.

It resigns since the fault may be in its own network.
"""
STALL_MS = 5_000
"""A follower that grants leases but takes no record for this long is failing."""


class RefusalReason(enum.Enum):
    """Why a primary may not serve a request now. Each value goes into an error's message."""

    DEPOSED = "another datanode has taken it over"
    STARTING = "it is still taking it over"
    NO_LEASE = "one of its in-sync replicas does not answer"
    MINORITY = "less than a majority of its replicas is in sync"
    FULL = "the disk of one of its in-sync replicas is full"


@dataclass
class ReplicaProgress:
    """What a primary knows of one follower's log."""

    status: FollowerStatus = FollowerStatus.BUSY
    synced: int = 0
    """The offset through which the follower has synced the primary's log."""
    region_version: int = -1
    sent_offsets: tuple[int, int] = (0, 0)
    """The primary's `committed` and `min_synced`, as the follower last heard them."""
    end_when_sent: int = 0
    """The end of the primary's log when the last append request left for this follower."""
    is_joining: bool = False
    """Whether commits wait for the follower, though it is not yet in the in-sync set."""
    is_full: bool = False
    """Whether the follower has refused a record for lack of room, and taken none since."""
    retry_ms: int = 0
    waiting_since_ms: int | None = None
    """When the first request went out after the follower last made progress, or None if none has.
    """


class Primary:
    """The state of one region's primary in one epoch."""

    def __init__(
        self, region: Region, majority: int, leases: Leases, wait: LeaseWait | None
    ) -> None:
        self.region = region
        self.end = self.synced = self.committed = 0
        self.progress: dict[str, ReplicaProgress] = {}
        self.is_deposed = False
        self.is_unwritable = False
        """Whether the primary could not write or open its log, and has not written since."""
        self._majority = majority
        self._leases = leases
        self._wait = wait
        self._initial_log: LogPosition | None = None
        self._proposed: frozenset[str] = frozenset()
        self._draining: Collection[str] = ()
        self._isolated_since_ms: int | None = None

    def follow(self, region: Region, draining: Collection[str], now_ms: int) -> None:
        """Takes on the region's placement from a newer catalog of the same epoch."""
        if region.version != self.region.version:
            self._proposed = frozenset()
        for name in (self.region.in_sync - region.in_sync) & self.progress.keys():
            self.progress[name].retry_ms = now_ms + REJOIN_MS
        self.region, self._draining = region, draining
        followers = sorted(region.replicas - {region.primary})
        self.progress = {name: self.progress.get(name) or ReplicaProgress() for name in followers}
        for name, follower in self.progress.items():
            follower.is_joining &= name not in region.in_sync and name not in draining
        self.advance(now_ms)

    def open(self, log: LogPosition, now_ms: int) -> None:
        """Starts from this node's log, which must be synced and take no earlier epoch's writes."""
        epoch_history = log.epoch_history.with_record(self.region.epoch, log.end + 1)
        self._initial_log = LogPosition(log.end, log.committed, epoch_history)
        self.end = self.synced = log.end
        self.committed = log.committed
        self.advance(now_ms)

    def depose(self) -> None:
        """Stops serving and committing for good, because the epoch is over or the node stops."""
        self.is_deposed = True

    @property
    def min_synced(self) -> int:
        """The offset through which every follower has synced the log."""
        return min((each.synced for each in self.progress.values()), default=self.end)

    def refusal_reason(self, now_ms: int, *, to_write: bool) -> RefusalReason | None:
        """Returns why the primary may not serve a read or a write now, or None if it may."""
        if self.is_deposed:
            return RefusalReason.DEPOSED
        for name in self.progress:
            if self._may_be_promoted(name) and not self._leases.holds(name, now_ms):
                return RefusalReason.NO_LEASE
        if not self._has_begun(now_ms):
            return RefusalReason.STARTING
        assert self._initial_log is not None
        if (to_write or self.committed < self._initial_log.end) and self._is_minority():
            return RefusalReason.MINORITY
        if self.committed < self._initial_log.end:
            return RefusalReason.STARTING
        if to_write and self._is_stuck_on_a_full_disk():
            return RefusalReason.FULL
        return None

    def advance(self, now_ms: int) -> None:
        """Raises `committed` to the offset that the primary and every awaited follower have synced.

        A follower is awaited if it is in the in-sync set, proposed for it, or joining it.
        """
        if self.is_deposed or self._is_minority() or not self._has_begun(now_ms):
            return
        offset = self.synced
        for name, follower in self.progress.items():
            if self._is_awaited(name):
                offset = min(offset, follower.synced)
        self.committed = max(self.committed, offset)

    def has_unsent(self, name: str, *, include_empty: bool = False) -> bool:
        """Says whether a follower needs an append request.

        With `include_empty`, a request that would bring no records, only a newer `committed` or
        `min_synced`, counts too. Otherwise those wait for the next record or `tick`.
        """
        follower = self.progress.get(name)
        if follower is None or self._initial_log is None or self.is_deposed:
            return False
        if not self._may_be_promoted(name):
            if name in self._draining:
                return False
            if include_empty and not (follower.is_joining and self._has_current_catalog(follower)):
                return True
        return (
            follower.status is not FollowerStatus.MATCHED
            or follower.synced < self.end
            or (include_empty and follower.sent_offsets != (self.committed, self.min_synced))
        )

    def ship(self, name: str, now_ms: int) -> AppendRequest | None:
        """Returns the next append request for a follower, or None before its `retry_ms`.

        Only one request to each follower may be under way at a time.
        """
        follower, region = self.progress[name], self.region
        if now_ms < follower.retry_ms or self._initial_log is None:
            return None
        if follower.waiting_since_ms is None:
            follower.waiting_since_ms = now_ms
        follower.end_when_sent = self.end
        offsets = self.committed, self.min_synced
        if follower.status is not FollowerStatus.MATCHED:
            return AppendRequest(
                region.id, region.epoch, 0, *offsets, self._initial_log.epoch_history
            )
        return AppendRequest(region.id, region.epoch, follower.synced + 1, *offsets)

    def urgency(self, name: str) -> tuple[bool, int]:
        """Returns a sort key for this region's request among all those to the follower `name`.

        Regions whose commits wait for that follower come first, the longest waiting first.
        """
        follower = self.progress[name]
        return not self._is_awaited(name), follower.waiting_since_ms or 0

    def receive(
        self, name: str, append_request: AppendRequest, response: AppendResponse, now_ms: int
    ) -> None:
        """Takes a follower's response to an append request, which may commit records."""
        if (follower := self.progress.get(name)) is None:
            return
        follower.status = response.status
        if response.status is not FollowerStatus.MATCHED:
            follower.is_full |= response.status is FollowerStatus.FULL
            is_brief = response.status is FollowerStatus.BUSY
            follower.retry_ms = now_ms + (RETRY_MS if is_brief else COPY_RETRY_MS)
            return
        if response.end > follower.synced or response.end >= follower.end_when_sent:
            follower.waiting_since_ms, follower.is_full = None, False
        follower.synced, follower.region_version = response.end, response.region_version
        follower.sent_offsets = append_request.committed, append_request.min_synced
        if name not in self.region.in_sync and name not in self._draining:
            follower.is_joining |= response.end >= follower.end_when_sent
        self.advance(now_ms)

    def probe(self, name: str) -> None:
        """Makes the next request to a follower compare their logs, since it may have restarted."""
        if name in self.progress and self.progress[name].status is FollowerStatus.MATCHED:
            self.progress[name].status = FollowerStatus.BUSY

    def tick(self, now_ms: int) -> None:
        """Stops waiting for joining followers that fail, and notes whether a majority is heard."""
        for name, follower in self.progress.items():
            if follower.is_joining and self._is_failing(name, now_ms):
                follower.is_joining = False
        silent = {name for name in self.progress if self._leases.is_silent(name, now_ms)}
        if not silent or len(self.region.replicas - silent) >= self._majority:
            self._isolated_since_ms = None
        elif self._isolated_since_ms is None:
            self._isolated_since_ms = now_ms
        self.advance(now_ms)

    def desired_change(self, now_ms: int) -> InSyncProposal | None:
        """Returns a proposal to add followers that have caught up and remove those that fail.

        None is removed if less than a majority would remain. Returns None if the primary has not
        begun, is deposed, or has nothing to change and no earlier addition to cancel. The proposal
        must be given to `propose` before it is sent.
        """
        if self.is_deposed or not self._has_begun(now_ms):
            return None
        in_sync, names = self.region.in_sync, self.progress
        desired = in_sync | {name for name in names if self._has_caught_up(name, now_ms)}
        without = desired - {name for name in names if self._is_failing(name, now_ms)}
        if len(without) >= self._majority:
            desired = without
        if desired == in_sync and not self._proposed:
            return None
        # One that changes nothing still raises the version, so that no earlier one can land.
        return InSyncProposal(self.region.id, self.region.epoch, self.region.version, desired)

    def resignation(self, unfit: Collection[str], now_ms: int) -> InSyncProposal | None:
        """Returns a proposal to hand the region to an in-sync follower, or None if none will do.

        The successor must have granted a current lease, and be neither draining nor named in
        `unfit`.
        """
        region = self.region
        for name in self.progress:
            is_fit = name not in unfit and name not in self._draining
            if is_fit and name in region.in_sync and self._leases.holds(name, now_ms):
                others = region.in_sync - {region.primary}
                in_sync = others if len(others) >= self._majority else region.in_sync
                return InSyncProposal(region.id, region.epoch, region.version, in_sync, name)
        return None

    def handover_if_isolated(self, unfit: Collection[str], now_ms: int) -> InSyncProposal | None:
        """Returns a proposal to hand the region over, after `ISOLATED_MS` without a majority.

        The successor is an in-sync follower that is neither draining nor named in `unfit`. This
        primary need not reach it, since it may still reach the others. Returns None if there is no
        such follower, or the other replicas outside `unfit` are no majority.
        """
        region, since_ms = self.region, self._isolated_since_ms
        if since_ms is None or now_ms - since_ms < ISOLATED_MS:
            return None
        fit = region.in_sync - {region.primary, *unfit, *self._draining}
        if not fit or len(region.replicas - {*unfit, region.primary}) < self._majority:
            return None
        return InSyncProposal(region.id, region.epoch, region.version, region.in_sync, min(fit))

    def propose(self, proposal: InSyncProposal) -> None:
        """Notes that a proposal is being sent, so commits wait for its new members from now on."""
        self._proposed |= proposal.in_sync - self.region.in_sync

    def _has_begun(self, now_ms: int) -> bool:
        if self._wait is not None and self._leases.is_over(self._wait, now_ms):
            self._wait = None
        return self._wait is None and self._initial_log is not None

    def _may_be_promoted(self, name: str) -> bool:
        return name in self.region.in_sync or name in self._proposed

    def _is_awaited(self, name: str) -> bool:
        return self.progress[name].is_joining or self._may_be_promoted(name)

    def _is_minority(self) -> bool:
        return len(self.region.in_sync) < self._majority

    def _is_stuck_on_a_full_disk(self) -> bool:
        in_sync = self.region.in_sync
        full = [n for n in in_sync & self.progress.keys() if self.progress[n].is_full]
        return len(in_sync) - len(full) < self._majority

    def _has_current_catalog(self, follower: ReplicaProgress) -> bool:
        """Says whether a follower knows the region's current placement.

        Otherwise it may yet act on a catalog that had moved the region away, and remove its copy.
        """
        return follower.region_version >= self.region.version

    def _has_caught_up(self, name: str, now_ms: int) -> bool:
        assert self._initial_log is not None
        follower = self.progress[name]
        return (
            follower.is_joining
            and follower.synced >= max(self.committed, self._initial_log.end)
            and self._has_current_catalog(follower)
            and not self._is_failing(name, now_ms)
        )

    def _is_failing(self, name: str, now_ms: int) -> bool:
        follower = self.progress[name]
        since_ms = follower.waiting_since_ms
        return (
            follower.is_full
            or follower.status is FollowerStatus.LACKING
            or self._leases.is_silent(name, now_ms)
            or (since_ms is not None and now_ms - since_ms > STALL_MS)
        )

"""One region's primary in one epoch: what it may do, what is committed, and who is in sync.

A backup's life, as its primary sees it:

    from        event                                       to
    any         an answer other than MATCHED                probed, until it matches again
    behind      it has all that there was when it was sent  joining: commits wait for it
    joining     it has every committed record               proposed to the config nodes
    joining     it lapses                                   behind
    proposed    the region's version rises                  in sync or not, as the catalog says
    in sync     it lapses, and a majority would remain      proposed for removal, and waited for

So whoever the config nodes count as in sync, now or after a late proposal, has every committed
record.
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
"""A backup that has left the in-sync set is left alone this long, so that it cannot flap."""
ISOLATED_MS = 2_000
"""Once too many backups are silent for so long, the fault may be the primary's, and it resigns."""
STALL_MS = 5_000
"""A backup that answers beats but takes no record for this long has lapsed."""


class RefusalReason(enum.Enum):
    DEPOSED = "another datanode has taken it over"
    STARTING = "it is still taking it over"
    NO_LEASE = "one of its in-sync replicas does not answer"
    MINORITY = "less than a majority of its replicas is in sync"
    FULL = "the disk of one of its in-sync replicas is full"


@dataclass
class ReplicaProgress:
    standing: FollowerStatus = FollowerStatus.BUSY
    synced: int = 0
    region_version: int = -1
    told: tuple[int, int] = (0, 0)
    """What it last heard of `committed` and `everywhere`."""
    end_when_sent: int = 0
    is_joining: bool = False
    is_full: bool = False
    """From when it refuses a record for lack of room until it takes one."""
    retry_ms: int = 0
    owing_since_ms: int | None = None


class Primary:
    def __init__(
        self, region: Region, majority: int, leases: Leases, wait: LeaseWait | None
    ) -> None:
        self.region = region
        self.end = self.synced = self.committed = 0
        self.followers: dict[str, ReplicaProgress] = {}
        self.is_deposed = False
        self.is_unable = False
        """It could not write or open its log, and has not written since."""
        self._majority = majority
        self._leases = leases
        self._wait = wait
        self._inherited: LogPosition | None = None
        self._proposed: frozenset[str] = frozenset()
        self._draining: Collection[str] = ()
        self._stranded_since_ms: int | None = None

    def follow(self, region: Region, draining: Collection[str], now_ms: int) -> None:
        if region.version != self.region.version:
            self._proposed = frozenset()
        for name in (self.region.in_sync - region.in_sync) & self.followers.keys():
            self.followers[name].retry_ms = now_ms + REJOIN_MS
        self.region, self._draining = region, draining
        backups = sorted(region.replicas - {region.primary})
        self.followers = {name: self.followers.get(name) or ReplicaProgress() for name in backups}
        for name, follower in self.followers.items():
            follower.is_joining &= name not in region.in_sync and name not in draining
        self.advance(now_ms)

    def open(self, log: LogPosition, now_ms: int) -> None:
        """Starts from this log, which is synced and takes no more from an earlier primary."""
        lineage = log.lineage.then(self.region.epoch, log.end + 1)
        self._inherited = LogPosition(log.end, log.committed, lineage)
        self.end = self.synced = log.end
        self.committed = log.committed
        self.advance(now_ms)

    def depose(self) -> None:
        self.is_deposed = True

    @property
    def everywhere(self) -> int:
        return min((each.synced for each in self.followers.values()), default=self.end)

    def hindrance(self, now_ms: int, *, to_write: bool) -> RefusalReason | None:
        """Why it may not serve at this moment."""
        if self.is_deposed:
            return RefusalReason.DEPOSED
        for name in self.followers:
            if self._may_be_promoted(name) and not self._leases.holds(name, now_ms):
                return RefusalReason.NO_LEASE
        if not self._has_begun(now_ms):
            return RefusalReason.STARTING
        assert self._inherited is not None
        if (to_write or self.committed < self._inherited.end) and self._is_minority():
            return RefusalReason.MINORITY
        if self.committed < self._inherited.end:
            return RefusalReason.STARTING
        if to_write and self._is_stuck_on_a_full_disk():
            return RefusalReason.FULL
        return None

    def advance(self, now_ms: int) -> None:
        """Commits what every replica that may be promoted has synced."""
        if self.is_deposed or self._is_minority() or not self._has_begun(now_ms):
            return
        offset = self.synced
        for name, follower in self.followers.items():
            if self._is_awaited(name):
                offset = min(offset, follower.synced)
        self.committed = max(self.committed, offset)

    def owes(self, name: str, *, with_news: bool = False) -> bool:
        """Whether there is anything to ship. News alone can wait for records, or for a tick."""
        follower = self.followers.get(name)
        if follower is None or self._inherited is None or self.is_deposed:
            return False
        if not self._may_be_promoted(name):
            if name in self._draining:
                return False
            if with_news and not (follower.is_joining and self._knows_its_place(follower)):
                return True
        return (
            follower.standing is not FollowerStatus.MATCHED
            or follower.synced < self.end
            or (with_news and follower.told != (self.committed, self.everywhere))
        )

    def ship(self, name: str, now_ms: int) -> AppendRequest | None:
        """None while the backup is given a pause. One shipment to it is under way at a time."""
        follower, region = self.followers[name], self.region
        if now_ms < follower.retry_ms or self._inherited is None:
            return None
        if follower.owing_since_ms is None:
            follower.owing_since_ms = now_ms
        follower.end_when_sent = self.end
        news = self.committed, self.everywhere
        if follower.standing is not FollowerStatus.MATCHED:
            return AppendRequest(region.id, region.epoch, 0, *news, self._inherited.lineage)
        return AppendRequest(region.id, region.epoch, follower.synced + 1, *news)

    def urgency(self, name: str) -> tuple[bool, int]:
        """Least for a backup that commits wait for, and then for the one that has owed longest."""
        follower = self.followers[name]
        return not self._is_awaited(name), follower.owing_since_ms or 0

    def receive(
        self, name: str, shipment: AppendRequest, receipt: AppendResponse, now_ms: int
    ) -> None:
        if (follower := self.followers.get(name)) is None:
            return
        follower.standing = receipt.standing
        if receipt.standing is not FollowerStatus.MATCHED:
            follower.is_full |= receipt.standing is FollowerStatus.FULL
            is_brief = receipt.standing is FollowerStatus.BUSY
            follower.retry_ms = now_ms + (RETRY_MS if is_brief else COPY_RETRY_MS)
            return
        if receipt.end > follower.synced or receipt.end >= follower.end_when_sent:
            follower.owing_since_ms, follower.is_full = None, False
        follower.synced, follower.region_version = receipt.end, receipt.region_version
        follower.told = shipment.committed, shipment.everywhere
        if name not in self.region.in_sync and name not in self._draining:
            follower.is_joining |= receipt.end >= follower.end_when_sent
        self.advance(now_ms)

    def probe(self, name: str) -> None:
        if name in self.followers and self.followers[name].standing is FollowerStatus.MATCHED:
            self.followers[name].standing = FollowerStatus.BUSY

    def tick(self, now_ms: int) -> None:
        for name, follower in self.followers.items():
            if follower.is_joining and self._has_lapsed(name, now_ms):
                follower.is_joining = False
        silent = {name for name in self.followers if self._leases.is_silent(name, now_ms)}
        if not silent or len(self.region.replicas - silent) >= self._majority:
            self._stranded_since_ms = None
        elif self._stranded_since_ms is None:
            self._stranded_since_ms = now_ms
        self.advance(now_ms)

    def wish(self, now_ms: int) -> InSyncProposal | None:
        """The change that it would like. Nothing may be sent before it is given to `propose`."""
        if self.is_deposed or not self._has_begun(now_ms):
            return None
        in_sync, names = self.region.in_sync, self.followers
        wished = in_sync | {name for name in names if self._has_caught_up(name, now_ms)}
        without = wished - {name for name in names if self._has_lapsed(name, now_ms)}
        if len(without) >= self._majority:
            wished = without
        if wished == in_sync and not self._proposed:
            return None
        # One that changes nothing still raises the version, so that no earlier one can land.
        return InSyncProposal(self.region.id, self.region.epoch, self.region.version, wished)

    def resignation(self, unfit: Collection[str], now_ms: int) -> InSyncProposal | None:
        """Hands the region to an in-sync backup, if any can take it."""
        region = self.region
        for name in self.followers:
            is_fit = name not in unfit and name not in self._draining
            if is_fit and name in region.in_sync and self._leases.holds(name, now_ms):
                others = region.in_sync - {region.primary}
                in_sync = others if len(others) >= self._majority else region.in_sync
                return InSyncProposal(region.id, region.epoch, region.version, in_sync, name)
        return None

    def escape(self, unfit: Collection[str], now_ms: int) -> InSyncProposal | None:
        """Hands the region to a backup that it cannot reach, and that may reach the others."""
        region, since_ms = self.region, self._stranded_since_ms
        if since_ms is None or now_ms - since_ms < ISOLATED_MS:
            return None
        fit = region.in_sync - {region.primary, *unfit, *self._draining}
        if not fit or len(region.replicas - {*unfit, region.primary}) < self._majority:
            return None
        return InSyncProposal(region.id, region.epoch, region.version, region.in_sync, min(fit))

    def propose(self, proposal: InSyncProposal) -> None:
        self._proposed |= proposal.in_sync - self.region.in_sync

    def _has_begun(self, now_ms: int) -> bool:
        if self._wait is not None and self._leases.is_over(self._wait, now_ms):
            self._wait = None
        return self._wait is None and self._inherited is not None

    def _may_be_promoted(self, name: str) -> bool:
        return name in self.region.in_sync or name in self._proposed

    def _is_awaited(self, name: str) -> bool:
        return self.followers[name].is_joining or self._may_be_promoted(name)

    def _is_minority(self) -> bool:
        return len(self.region.in_sync) < self._majority

    def _is_stuck_on_a_full_disk(self) -> bool:
        in_sync = self.region.in_sync
        full = [n for n in in_sync & self.followers.keys() if self.followers[n].is_full]
        return len(in_sync) - len(full) < self._majority

    def _knows_its_place(self, follower: ReplicaProgress) -> bool:
        """Or it may yet act on a catalog that had moved the region away, and remove its copy."""
        return follower.region_version >= self.region.version

    def _has_caught_up(self, name: str, now_ms: int) -> bool:
        assert self._inherited is not None
        follower = self.followers[name]
        return (
            follower.is_joining
            and follower.synced >= max(self.committed, self._inherited.end)
            and self._knows_its_place(follower)
            and not self._has_lapsed(name, now_ms)
        )

    def _has_lapsed(self, name: str, now_ms: int) -> bool:
        follower = self.followers[name]
        since_ms = follower.owing_since_ms
        return (
            follower.is_full
            or follower.standing is FollowerStatus.LACKING
            or self._leases.is_silent(name, now_ms)
            or (since_ms is not None and now_ms - since_ms > STALL_MS)
        )

"""One datanode's part in every region. A pure core: no clock, lock, socket or disk is inside.

`docs/replication.md` says why the protocol is safe.
"""

from collections import defaultdict
from collections.abc import Collection

from kalends_common.catalog.catalog import Catalog, Role
from kalends_datanode.replication.protocol.follower import Follower, FollowerAction, RejectAppend
from kalends_datanode.replication.protocol.leases import Leases
from kalends_datanode.replication.protocol.messages import (
    AppendRequest,
    AppendResponse,
    FollowerStatus,
    InSyncProposal,
    LeaseGrant,
    LeaseRequest,
)
from kalends_datanode.replication.protocol.primary import Primary
from kalends_datanode.storage.wal.epochs import LogPosition

FIRST_EPOCH = 1
RESIGNATION_INTERVAL_MS = 30_000
"""A primary that cannot write resigns at most this often: its successor's disk may be full too."""


class ReplicationCore:
    """The replication state of one datanode: its leases, and its role in each region.

    Each method takes an event, with `now_ms` from a monotonic clock, or returns what to send.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.peers: list[str] = []
        self.primaries: dict[int, Primary] = {}
        self.followers: dict[int, Follower] = {}
        self.damaged: set[int] = set()
        """The ids of the regions whose replica on this node has lost data."""
        self.dead: Collection[str] = ()
        """The datanodes that the config nodes do not hear from."""
        self.catalog = Catalog()
        self._leases = Leases()
        self._newest_grant = LeaseGrant(0)
        """The lease grant with the newest epochs that any peer has reported.

        It is kept because this node's next catalog may still have older ones.
        """
        self._due: defaultdict[str, set[int]] = defaultdict(set)
        """For each peer, the regions that may have something to send to it."""
        self._damaged_at: dict[str, Collection[int]] = {}
        self._next_resignation_ms: dict[int, int] = {}

    def follow(self, catalog: Catalog, now_ms: int) -> list[int]:
        """Takes on a newer catalog, and returns the regions whose role or epoch here changed."""
        if catalog.version <= self.catalog.version:
            return []
        self.catalog = catalog
        nodes = [node for node in catalog.nodes.values() if node.role.plays(Role.DATANODE)]
        self.peers = [node.name for node in nodes if node.name != self.name]
        holders = {name for region in catalog.regions.values() for name in region.replicas}
        self._leases.add_peers(sorted({*self.peers, *holders} - {self.name}), now_ms)
        draining = {node.name for node in nodes if node.is_draining}
        wait = self._leases.wait(catalog.version)
        before, primaries, followers = self._roles(), self.primaries, self.followers
        self.primaries, self.followers = {}, {}
        for database in catalog.databases.values():
            for region in database.regions:
                if region.primary == self.name:
                    primary = primaries.get(region.id)
                    if primary is None or primary.region.epoch != region.epoch:
                        lease_wait = None if region.epoch == FIRST_EPOCH else wait
                        primary = Primary(region, database.majority, self._leases, lease_wait)
                    primary.follow(region, draining, now_ms)
                    self.primaries[region.id] = primary
                    self._schedule(primary, include_empty=True)
                elif self.name in region.replicas:
                    follower = followers.get(region.id)
                    if follower is None or follower.region.epoch != region.epoch:
                        follower = Follower(self.name, region)
                    follower.region = region
                    self.followers[region.id] = follower
        for region_id, primary in primaries.items():
            if self.primaries.get(region_id) is not primary:
                primary.depose()
        self._step_down()
        after = self._roles()
        self.damaged &= after.keys()
        for region_id in self._next_resignation_ms.keys() - after.keys():
            del self._next_resignation_ms[region_id]
        return sorted(id_ for id_ in before | after if before.get(id_) != after.get(id_))

    def lease_request(self) -> LeaseRequest:
        return LeaseRequest(self.name, self.catalog.version)

    def grant(self, request: LeaseRequest, now_ms: int) -> LeaseGrant:
        """Grants a peer the lease that it asks for.

        The grant also tells of newer epochs, of logs here that need a probe, and of damaged
        replicas.
        """
        self._leases.grant(request.sender, request.catalog_version, now_ms)
        epochs = {}
        if request.catalog_version < self.catalog.version:
            epochs = {id_: region.epoch for id_, region in self.catalog.regions.items()}
        unmatched = [
            id_
            for id_, follower in self.followers.items()
            if (not follower.is_matched or id_ in self.damaged)
            and follower.region.primary == request.sender
        ]
        return LeaseGrant(self.catalog.version, epochs, unmatched, sorted(self.damaged))

    def granted(self, peer: str, grant: LeaseGrant, asked_ms: int, now_ms: int) -> None:
        """Takes a peer's answer to the lease request that this node sent at `asked_ms`."""
        if grant.epochs and grant.catalog_version > self._newest_grant.catalog_version:
            self._newest_grant = grant
            self._step_down()
        for region_id in grant.unmatched:
            if led := self.primaries.get(region_id):
                led.probe(peer)
                self._schedule(led)
        self._damaged_at[peer] = grant.damaged
        self._leases.granted(peer, grant.catalog_version, asked_ms, now_ms)

    def open(self, primary: Primary, log: LogPosition, now_ms: int) -> None:
        """Starts a primary from its log, once that is synced."""
        primary.open(log, now_ms)
        self._schedule(primary)

    def appended(self, primary: Primary, offset: int) -> None:
        """Notes that a primary's own log now ends at an offset."""
        primary.end, primary.is_unwritable = max(primary.end, offset), False
        self._schedule(primary)

    def synced(self, primary: Primary, offset: int, now_ms: int) -> None:
        """Notes that a primary's own log is durable through an offset, which may commit records."""
        primary.synced = max(primary.synced, offset)
        primary.advance(now_ms)

    def cannot_write(self, region_id: int, now_ms: int) -> None:
        """Notes that this node cannot write or open a region's log.

        If it is the region's primary it then resigns, at most once in `RESIGNATION_INTERVAL_MS`.
        """
        primary = self.primaries.get(region_id)
        if primary is not None and now_ms >= self._next_resignation_ms.get(region_id, now_ms):
            self._next_resignation_ms[region_id] = now_ms + RESIGNATION_INTERVAL_MS
            primary.is_unwritable = True

    def has_due(self, peer: str) -> bool:
        """Says whether there may be an append request for a peer, now or after a pause."""
        return bool(self._due[peer])

    def append_requests(self, peer: str, now_ms: int) -> list[tuple[Primary, AppendRequest]]:
        """Returns the requests to send to a peer, most urgent first.

        Each must be followed by `receive`.
        """
        if not self._leases.holds(peer, now_ms):
            return []
        append_requests = []
        for region_id in sorted(self._due[peer]):
            primary = self.primaries.get(region_id)
            if primary is None or not primary.has_unsent(peer, include_empty=True):
                self._due[peer].remove(region_id)
            elif append_request := primary.ship(peer, now_ms):
                self._due[peer].remove(region_id)
                append_requests.append((primary, append_request))
        return sorted(append_requests, key=lambda each: each[0].urgency(peer))

    def receive(
        self,
        peer: str,
        primary: Primary,
        append_request: AppendRequest,
        response: AppendResponse,
        now_ms: int,
    ) -> None:
        """Takes a follower's response to an append request."""
        if response.status is FollowerStatus.AHEAD and not primary.is_deposed:
            self.damaged.add(append_request.region_id)
        primary.receive(peer, append_request, response, now_ms)
        self._schedule(primary)

    def accept(self, append_request: AppendRequest, log: LogPosition) -> FollowerAction:
        """Returns what this node, as a follower with this log, does about an append request."""
        if (follower := self.followers.get(append_request.region_id)) is None:
            return RejectAppend()
        return follower.receive(
            append_request, None if append_request.region_id in self.damaged else log
        )

    def tick(self, now_ms: int) -> None:
        """Does each primary's periodic work.

        It finds failing followers, and schedules requests that tell followers the committed offset.
        """
        for primary in self.primaries.values():
            primary.tick(now_ms)
            self._schedule(primary, include_empty=True)

    def resignation(self, primary: Primary, now_ms: int) -> InSyncProposal | None:
        """Returns a proposal to hand over a region that is damaged or unwritable here, or None."""
        region_id = primary.region.id
        if primary.is_deposed or not (region_id in self.damaged or primary.is_unwritable):
            return None
        return primary.resignation(self._damaged_peers(region_id), now_ms)

    def is_last_resort(self, region_id: int) -> bool:
        """Says whether this node is the primary, and knows every in-sync follower is damaged."""
        if (primary := self.primaries.get(region_id)) is None or primary.is_deposed:
            return False
        return primary.region.in_sync <= {self.name, *self._damaged_peers(region_id)}

    def has_proposals(self, now_ms: int) -> bool:
        return any(self._desired_change(primary, now_ms) for primary in self.primaries.values())

    def propose(self, now_ms: int) -> list[InSyncProposal]:
        """Returns the changes of in-sync sets to send to the config nodes.

        Any of them may take effect from now on, so commits wait for the followers that they add.
        """
        proposals = []
        for primary in self.primaries.values():
            if proposal := self._desired_change(primary, now_ms):
                primary.propose(proposal)
                proposals.append(proposal)
        return proposals

    def _damaged_peers(self, region_id: int) -> list[str]:
        return [peer for peer, ids in self._damaged_at.items() if region_id in ids]

    def _step_down(self) -> None:
        for region_id, primary in self.primaries.items():
            if self._newest_grant.epochs.get(region_id, 0) > primary.region.epoch:
                primary.depose()

    def _desired_change(self, primary: Primary, now_ms: int) -> InSyncProposal | None:
        if primary.is_deposed:
            return None
        resignation = self.resignation(primary, now_ms) or primary.handover_if_isolated(
            self.dead, now_ms
        )
        return resignation or primary.desired_change(now_ms)

    def _schedule(self, primary: Primary, *, include_empty: bool = False) -> None:
        for peer in primary.progress:
            if primary.has_unsent(peer, include_empty=include_empty):
                self._due[peer].add(primary.region.id)

    def _roles(self) -> dict[int, int]:
        roles: dict[int, Primary | Follower] = {**self.primaries, **self.followers}
        return {region_id: role.region.epoch for region_id, role in roles.items()}

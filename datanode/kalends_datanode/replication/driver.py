"""Runs the `ReplicationCore`, by giving it the catalog and the time.

It also sends the changes of in-sync sets that the core proposes to the config nodes.
"""

import threading
from contextlib import suppress
from dataclasses import dataclass

from kalends.errors import BusyError, Error
from kalends_common.catalog.catalog import Catalog
from kalends_common.clock import monotonic_ms
from kalends_common.cluster.member import Member
from kalends_common.files.disk import Disk
from kalends_common.logs import log
from kalends_datanode.replication import wire
from kalends_datanode.replication.context import ReplicationContext
from kalends_datanode.replication.links import PeerLink
from kalends_datanode.replication.replica import RegionReplica
from kalends_datanode.storage.maintenance import Maintenance
from kalends_datanode.storage.store import Store

TICK_S = 0.25


@dataclass(frozen=True)
class FollowerLag:
    """How many log records one follower of a region has yet to acknowledge."""

    region_id: int
    follower: str
    records: int


class ReplicationDriver:
    """A datanode's replication as a whole: its links, replicas and background threads."""

    def __init__(self, member: Member, disk: Disk, store: Store, maintenance: Maintenance) -> None:
        self.context = ReplicationContext(member)
        self.is_started = False
        """Whether every region has been read from disk, and the node is not stopping."""
        self._member, self._disk, self._store, self._maintenance = member, disk, store, maintenance
        self._core = self.context.core
        self._replicas: dict[int, RegionReplica] = {}
        self._links: dict[str, PeerLink] = {}
        self._catalog_lock = threading.Lock()
        self._has_joined = False
        self._has_proposals = threading.Event()
        store.quorum_of = lambda region_id: self.replica(region_id).quorum

    def start(self) -> None:
        """Opens every region on disk, and takes on this node's role in each.

        Leases are granted meanwhile, since primaries on other nodes need them to serve reads.
        """
        self._has_joined = True
        self.follow(self._store.catalog)
        self._store.recover()
        with self._catalog_lock:
            self.is_started = True
            for region_id in list(self._core.primaries):
                self.replica(region_id).take_role()
        for work in (self._tick, self._propose):
            threading.Thread(target=work, name="replication", daemon=True).start()

    def stop(self) -> None:
        with self._catalog_lock, self.context.lock:
            self.context.stopping.set()
            self.is_started = False
            for primary in self._core.primaries.values():
                primary.depose()
            for link in self._links.values():
                link.close()
        self._has_proposals.set()

    def follow(self, catalog: Catalog) -> None:
        """Takes on the roles that a new catalog gives this node.

        Catalogs are ignored until `start`, when this process has joined the cluster. An earlier one
        may name this node as primary in an epoch that it led before it restarted.
        """
        with self._catalog_lock:
            if not self._has_joined or self.context.stopping.is_set():
                return
            with self.context.lock:
                changed = self._core.follow(catalog, monotonic_ms())
                self._link(self._core.peers)
                self.context.wake_links()
            if self.is_started:
                for region_id in changed:
                    self.replica(region_id).take_role()
            for region_id in self._replicas.keys() - catalog.regions.keys():
                del self._replicas[region_id]

    def replica(self, region_id: int) -> RegionReplica:
        """Returns the object for this node's replica of a region, and makes it on first use."""
        if (found := self._replicas.get(region_id)) is None:
            new = RegionReplica(region_id, self.context, self._disk, self._store, self._maintenance)
            found = self._replicas.setdefault(region_id, new)
        return found

    def lags(self) -> list[FollowerLag]:
        """Returns the lag of each follower of each region whose primary is this node."""
        with self.context.lock:
            return [
                FollowerLag(id_, name, max(0, each.end - follower.synced))
                for id_, each in self._core.primaries.items()
                for name, follower in each.progress.items()
            ]

    def failed_regions(self) -> list[int]:
        """Returns the regions whose replica here is damaged, or cannot be opened or written.

        A full disk is left out, since only the next write can find that it has room again.
        """
        failures = {id_: each.quorum.failure for id_, each in self._replicas.copy().items()}
        return [
            id_
            for id_, failure in failures.items()
            if failure is not None
            and not isinstance(failure, BusyError)
            and (id_ in self._core.primaries or id_ in self._core.followers)
        ]

    def _link(self, peers: list[str]) -> None:
        for peer in self._links.keys() - peers:
            self._links.pop(peer).close()
        for peer in peers:
            if peer not in self._links:
                self._links[peer] = PeerLink(peer, self.context, self.replica)
            self._links[peer].renew_now()

    def _tick(self) -> None:
        while not self.context.stopping.wait(TICK_S):
            if not self._core.peers:
                continue
            with self.context.lock:
                self._core.dead = self._member.dead
                self._core.tick(monotonic_ms())
                self.context.wake_links()
                if self._core.has_proposals(monotonic_ms()):
                    self._has_proposals.set()
                led = list(self._core.primaries)
            for region_id in led:
                with suppress(Error):  # It has been reported.
                    self.replica(region_id).quorum.apply()

    def _propose(self) -> None:
        while self._has_proposals.wait() and not self.context.stopping.is_set():
            try:
                # A proposed follower is waited for, so none is proposed while nobody would answer.
                self._member.refresh()
                with self.context.lock:
                    proposals = self._core.propose(monotonic_ms())
                if proposals:
                    request = wire.proposals_to_proto(proposals)
                    changed = self._member.config.change(lambda stub: stub.ChangeInSync, request)
                    self._member.catalog_since(changed.catalog_version)
            except Error as error:
                log.warning("an in-sync set could not be changed", cause=error.message)
            if not self.context.stopping.is_set():
                self._has_proposals.clear()

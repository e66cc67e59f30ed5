"""Leases between datanodes. One lease covers all the regions that two nodes share.

A grant says: "You have now heard of every epoch that I have. If I am made a primary later, I will
not act as one until this lease is over." Its holder counts from when it asked and its granter from
when it answered, each on its own monotonic clock.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

LEASE_MS = 2_000
DRIFT_MS = 100
"""A holder treats its lease as over this much early, in case its clock runs slow."""
SILENCE_MS = 3_000
"""A peer that has granted no lease for this long counts as silent, and so as failing."""


@dataclass(frozen=True)
class LeaseWait:
    """The leases that a new primary had granted when it learned of its epoch, and must wait out."""

    catalog_version: int
    """The version of the catalog that brought the new epoch."""
    until_ms: Mapping[str, int]
    """When each peer's lease ends, by this node's monotonic clock."""


@dataclass
class _Peer:
    granted_until_ms: int
    heard_ms: int
    held_until_ms: int = 0
    catalog_version: int = 0


class Leases:
    """The leases that this datanode has granted to each peer, and those that it holds from each."""

    def __init__(self) -> None:
        self._peers: dict[str, _Peer] = {}

    def add_peers(self, peers: Collection[str], now_ms: int) -> None:
        """Starts to track any new peers, as if each had just been granted a lease.

        Grants are not stored on disk, so this node may have made one just before it restarted.
        """
        for name in peers:
            self._peers.setdefault(name, _Peer(now_ms + LEASE_MS, now_ms))

    def grant(self, name: str, catalog_version: int, now_ms: int) -> None:
        """Notes a lease that this node grants to a peer, whose catalog has this version."""
        self.add_peers([name], now_ms)
        peer = self._peers[name]
        peer.granted_until_ms = now_ms + LEASE_MS
        peer.catalog_version = max(peer.catalog_version, catalog_version)

    def granted(self, name: str, catalog_version: int, asked_ms: int, now_ms: int) -> None:
        """Notes a lease that a peer has granted, which counts from when this node asked for it."""
        peer = self._peers[name]
        peer.held_until_ms = max(peer.held_until_ms, asked_ms + LEASE_MS - DRIFT_MS)
        peer.heard_ms = now_ms
        peer.catalog_version = max(peer.catalog_version, catalog_version)

    def holds(self, name: str, now_ms: int) -> bool:
        """Says whether this node holds an unexpired lease from a peer."""
        return now_ms < self._peers[name].held_until_ms

    def is_silent(self, name: str, now_ms: int) -> bool:
        return now_ms - self._peers[name].heard_ms > SILENCE_MS

    def wait(self, catalog_version: int) -> LeaseWait:
        """Returns the leases granted so far, which a new primary here must wait out.

        `catalog_version` is that of the catalog that makes this node a primary. It does not block.
        """
        return LeaseWait(
            catalog_version, {n: peer.granted_until_ms for n, peer in self._peers.items()}
        )

    def is_over(self, wait: LeaseWait, now_ms: int) -> bool:
        """Says whether a new primary has waited out the leases that it had granted.

        A peer that has seen the new epoch has stepped down, and need not be waited for.
        """
        return all(
            now_ms >= until_ms or self._peers[name].catalog_version >= wait.catalog_version
            for name, until_ms in wait.until_ms.items()
        )

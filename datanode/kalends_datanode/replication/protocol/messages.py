"""What replicas say to one another, and to the config nodes."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kalends_datanode.storage.wal.epochs import EpochHistory


@dataclass(frozen=True, slots=True)
class LeaseRequest:
    """One datanode's request to another for a lease, on all the regions that they share."""

    sender: str
    catalog_version: int


@dataclass(frozen=True, slots=True)
class LeaseGrant:
    """The answer to a `LeaseRequest`: the lease, and what the asker should know of the granter."""

    catalog_version: int
    epochs: Mapping[int, int] = field(default_factory=dict)
    """Each region's epoch in the granter's catalog, by region id, if the asker's is older.

    A primary of an earlier epoch must step down, since the lease does not cover it.
    """
    unmatched: Collection[int] = ()
    """The regions whose primary is the asker, and whose log on the granter needs a probe.

    A probe is an append request that compares the two logs.
    """
    damaged: Collection[int] = ()
    """The regions whose replica on the granter is damaged, so that it could not take them over."""


@dataclass(frozen=True, slots=True)
class AppendRequest:
    """A primary's message to a follower, sent with the log records from `first` on, if any."""

    region_id: int
    epoch: int
    first: int = 0
    committed: int = 0
    min_synced: int = 0
    """The offset through which every replica has synced the log.

    No replica needs the records up to it in order to catch up.
    """
    epoch_history: EpochHistory | None = None
    """The primary's history, set only in a *probe*.

    A probe has no records, and makes the follower cut off any that the primary lacks.
    """


class FollowerStatus(enum.Enum):
    """The state of a follower's log, as it answers an append request.

    The members have the names of `ShipResponse.Standing` in replication.proto.
    """

    MATCHED = enum.auto()
    """The follower's log is a prefix of the primary's, and is synced."""
    BUSY = enum.auto()
    """The follower cannot take records now, and should be probed again soon."""
    LACKING = enum.auto()
    """The follower is copying the primary's image afresh."""
    FULL = enum.auto()
    """The follower's disk has no room for the records."""
    AHEAD = enum.auto()
    """The follower has committed records that the primary lacks."""


@dataclass(frozen=True, slots=True)
class AppendResponse:
    """A follower's answer to an `AppendRequest`."""

    status: FollowerStatus
    end: int = 0
    """The offset through which the follower has synced the log, if its status is MATCHED."""
    region_version: int = 0
    """The region's version in the follower's catalog."""


@dataclass(frozen=True, slots=True)
class InSyncProposal:
    """A primary's request to the config nodes for a new in-sync set.

    It takes effect only if the region is still at this epoch and version.
    """

    region_id: int
    epoch: int
    version: int
    in_sync: frozenset[str]
    successor: str = ""
    """The follower to make primary, or empty if the primary is to stay."""

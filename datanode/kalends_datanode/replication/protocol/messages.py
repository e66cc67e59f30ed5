"""What replicas say to one another, and to the config nodes."""

import enum
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

from kalends_datanode.storage.wal.epochs import EpochHistory


@dataclass(frozen=True, slots=True)
class LeaseRequest:
    """Asks for a lease on every region at once."""

    sender: str
    catalog_version: int


@dataclass(frozen=True, slots=True)
class LeaseGrant:
    catalog_version: int
    epochs: Mapping[int, int] = field(default_factory=dict)
    """By region, if the asker's catalog is older. The lease covers no earlier epoch."""
    unmatched: Collection[int] = ()
    """The asker's regions that it should probe here."""
    damaged: Collection[int] = ()


@dataclass(frozen=True, slots=True)
class AppendRequest:
    """Goes with the records from `first` on, of which there may be none."""

    region_id: int
    epoch: int
    first: int = 0
    committed: int = 0
    min_synced: int = 0
    """No replica needs the records through this offset any longer."""
    epoch_history: EpochHistory | None = None
    """Makes it a probe, which has no records: the backup cuts off what the primary lacks."""


class FollowerStatus(enum.Enum):
    MATCHED = enum.auto()
    """Its log is a prefix of the primary's, and is synced."""
    BUSY = enum.auto()
    """It should be probed again soon."""
    LACKING = enum.auto()
    """It is being copied afresh."""
    FULL = enum.auto()
    AHEAD = enum.auto()
    """It has committed records that the primary lacks."""


@dataclass(frozen=True, slots=True)
class AppendResponse:
    status: FollowerStatus
    end: int = 0
    region_version: int = 0


@dataclass(frozen=True, slots=True)
class InSyncProposal:
    """A new in-sync set, which takes effect only if the region is still at this version."""

    region_id: int
    epoch: int
    version: int
    in_sync: frozenset[str]
    successor: str = ""

"""What a region asks of its replication: whether it may serve, and what is committed."""

import sys
from typing import Protocol


class LogProgress(Protocol):
    """What a `Quorum` needs to know of the local log."""

    synced: int
    is_closed: bool


class Quorum(Protocol):
    """The replicas of a region, as its storage sees them.

    Storage knows nothing else of replication.
    """

    @property
    def is_primary(self) -> bool:
        """Whether this replica is the region's primary."""

    @property
    def is_last_resort(self) -> bool:
        """Whether this replica is to be the primary, and every other one in sync is damaged."""

    @property
    def min_synced(self) -> int:
        """The offset through which every replica has synced the log, and so may be trimmed."""

    def admit(self, *, to_write: bool) -> None:
        """Raises unless this replica may serve a read, or a write, now."""

    def epoch(self) -> int:
        """Returns the epoch for a new record, and raises unless this replica may log one."""

    def appended(self, offset: int) -> None:
        """Notes that the local log now ends at this offset."""

    def ship(self) -> None:
        """Starts sending the appended records to the followers."""

    def committed(self, log: LogProgress, awaited: int) -> int:
        """Waits until the record at `awaited` is committed, and returns the committed offset.

        The local log must have synced that record. With 0 there is no wait.
        """

    def report(self, error: Exception) -> None:
        """Reports that this replica's disk is full or has failed, or that a file is damaged."""


class LocalQuorum:
    """The `Quorum` of a region with no other replica, in which a synced record is committed."""

    is_primary = is_last_resort = True
    min_synced = sys.maxsize

    def admit(self, *, to_write: bool) -> None:
        pass

    def epoch(self) -> int:
        return 0

    def appended(self, offset: int) -> None:
        pass

    def ship(self) -> None:
        pass

    def committed(self, log: LogProgress, awaited: int) -> int:
        return log.synced

    def report(self, error: Exception) -> None:
        pass

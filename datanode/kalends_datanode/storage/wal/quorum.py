"""What a region asks of its replication: whether it may serve, and what is committed."""

import sys
from typing import Protocol


class LogProgress(Protocol):
    """Of one log."""

    synced: int
    is_closed: bool


class Quorum(Protocol):
    @property
    def is_primary(self) -> bool: ...

    @property
    def is_last_resort(self) -> bool:
        """Whether this replica is to lead, and every other one in sync is known to be damaged."""

    @property
    def min_synced(self) -> int:
        """No other replica needs the records through this offset."""

    def admit(self, *, to_write: bool) -> None:
        """Raises unless this replica may serve now."""

    def epoch(self) -> int:
        """For a new record. Raises unless this replica may log one."""

    def appended(self, offset: int) -> None: ...

    def ship(self) -> None:
        """Starts to send what has been appended."""

    def committed(self, log: LogProgress, awaited: int) -> int:
        """The committed offset, once it has reached `awaited`, which the log has synced."""

    def report(self, error: Exception) -> None:
        """This replica's disk is full or has failed, or one of its files is damaged."""


class LocalQuorum:
    """A folder that nobody else has a copy of. What it has synced is committed."""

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

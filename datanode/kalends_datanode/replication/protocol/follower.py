"""What a follower does with an append request.

It takes records only onto a prefix of its primary's log.
"""

from dataclasses import dataclass
from typing import TypeAlias

from kalends_common.catalog.catalog import Region
from kalends_datanode.replication.protocol.messages import AppendRequest
from kalends_datanode.storage.wal.epochs import LogPosition


@dataclass(frozen=True)
class RejectAppend:
    """The follower refuses an append request.

    The request is of another epoch, or no probe has yet compared the follower's log with the
    primary's.
    """


@dataclass(frozen=True)
class TruncateLog:
    """The follower removes its records after this offset, which were never committed."""

    offset: int


@dataclass(frozen=True)
class CopyImage:
    """The follower replaces its copy of the region with the primary's image."""


@dataclass(frozen=True)
class AppendRecords:
    """The follower appends and syncs those of the request's records that are new to it."""


@dataclass(frozen=True)
class ReportLostRecords:
    """The follower keeps its log, and reports that the primary lacks committed records.

    That happens if the primary's disk was rolled back.
    """


FollowerAction: TypeAlias = (
    RejectAppend | TruncateLog | CopyImage | AppendRecords | ReportLostRecords
)


class Follower:
    """The state of a replica that is not its region's primary, in one epoch."""

    def __init__(self, name: str, region: Region) -> None:
        self.name = name
        self.region = region
        self.is_matched = False
        """Whether a probe in this epoch has shown the log to be a prefix of the primary's."""

    def receive(self, append_request: AppendRequest, log: LogPosition | None) -> FollowerAction:
        """Decides what to do about an append request. One that is late or repeated does no harm.

        `log` is None if the replica is damaged.
        """
        if is_fenced(append_request, self.region):
            return RejectAppend()
        if log is None:
            self.is_matched = False
            return CopyImage()
        if not self.is_matched:
            if append_request.epoch_history is None:
                return RejectAppend()
            common = log.epoch_history.common_prefix_end(append_request.epoch_history, log.end)
            # At 0, the logs may merely have parted longer ago than an epoch history reaches.
            if 0 < common < log.committed and self.name in self.region.in_sync:
                return ReportLostRecords()
            if common < log.end:
                return TruncateLog(common) if common >= log.committed else CopyImage()
            self.is_matched = True
        return AppendRecords() if append_request.first <= log.end + 1 else CopyImage()


def is_fenced(append_request: AppendRequest, region: Region) -> bool:
    """Says whether a request is of another epoch than the one that this node knows.

    A later epoch is refused too, until the catalog that holds it arrives.
    """
    return append_request.epoch != region.epoch

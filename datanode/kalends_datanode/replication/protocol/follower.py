"""What a backup does with a shipment. It takes records only onto a prefix of its primary's log."""

from dataclasses import dataclass
from typing import TypeAlias

from kalends_common.catalog.catalog import Region
from kalends_datanode.replication.protocol.messages import AppendRequest
from kalends_datanode.storage.wal.epochs import LogPosition


@dataclass(frozen=True)
class RejectAppend:
    pass


@dataclass(frozen=True)
class TruncateLog:
    """Remove the records after this offset, which were never committed."""

    offset: int


@dataclass(frozen=True)
class CopyImage:
    """Replace the region with the primary's image of it."""


@dataclass(frozen=True)
class AppendRecords:
    """Append and sync those of the records that are new."""


@dataclass(frozen=True)
class ReportLostRecords:
    """Keep everything: the primary has lost committed records, as if its disk were rolled back."""


FollowerAction: TypeAlias = (
    RejectAppend | TruncateLog | CopyImage | AppendRecords | ReportLostRecords
)


class Follower:
    """One replica in one epoch."""

    def __init__(self, name: str, region: Region) -> None:
        self.name = name
        self.region = region
        self.is_matched = False

    def receive(self, append_request: AppendRequest, log: LogPosition | None) -> FollowerAction:
        """`log` is None if the replica is damaged. A late or repeated shipment does no harm."""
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
    """A later epoch is refused too, until the catalog that holds it arrives."""
    return append_request.epoch != region.epoch

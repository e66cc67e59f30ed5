"""What a backup does with a shipment. It takes records only onto a prefix of its primary's log."""

from dataclasses import dataclass
from typing import TypeAlias

from kalends_common.catalog.catalog import Region
from kalends_datanode.replication.messages import Shipment
from kalends_datanode.storage.lineage import Position


@dataclass(frozen=True)
class Refuse:
    pass


@dataclass(frozen=True)
class Cut:
    """Remove the records after this offset, which were never committed."""

    offset: int


@dataclass(frozen=True)
class Copy:
    """Replace the region with the primary's image of it."""


@dataclass(frozen=True)
class Take:
    """Append and sync those of the records that are new."""


@dataclass(frozen=True)
class Protest:
    """Keep everything: the primary has lost committed records, as if its disk were rolled back."""


Step: TypeAlias = Refuse | Cut | Copy | Take | Protest


class Backup:
    """One replica in one epoch."""

    def __init__(self, name: str, region: Region) -> None:
        self.name = name
        self.region = region
        self.is_matched = False

    def receive(self, shipment: Shipment, log: Position | None) -> Step:
        """`log` is None if the replica is damaged. A late or repeated shipment does no harm."""
        if is_fenced(shipment, self.region):
            return Refuse()
        if log is None:
            self.is_matched = False
            return Copy()
        if not self.is_matched:
            if shipment.lineage is None:
                return Refuse()
            shared = log.lineage.shared_with(shipment.lineage, log.end)
            # At 0, the logs may merely have parted longer ago than a lineage reaches.
            if 0 < shared < log.committed and self.name in self.region.in_sync:
                return Protest()
            if shared < log.end:
                return Cut(shared) if shared >= log.committed else Copy()
            self.is_matched = True
        return Take() if shipment.first <= log.end + 1 else Copy()


def is_fenced(shipment: Shipment, region: Region) -> bool:
    """A later epoch is refused too, until the catalog that holds it arrives."""
    return shipment.epoch != region.epoch

"""Makes another cluster's image fit to be a region of this one."""

from pathlib import Path

from kalends_common.calendar import Precision
from kalends_common.catalog.catalog import Catalog
from kalends_common.clock import Clock
from kalends_common.files.disk import Disk
from kalends_datanode.storage import manifest
from kalends_datanode.storage.flushing import Flusher
from kalends_datanode.storage.lineage import Lineage
from kalends_datanode.storage.quorum import Alone
from kalends_datanode.storage.region import Region


def adopt(
    disk: Disk, folder: Path, catalog: Catalog, precision: Precision, clock: Clock, epoch: int
) -> None:
    """Flushes its log, and credits every offset to `epoch`: the old epochs mean nothing here."""
    region = Region(disk, folder, catalog, precision, clock, Alone())
    flusher = Flusher(disk, region, lambda _: None)
    try:
        flusher.flush()
    finally:
        flusher.close()
    stored = manifest.read(folder)
    stored.catalog_version = catalog.version
    stored.lineage[:] = Lineage().then(epoch, 1).through(stored.offset).numbers()
    manifest.store(disk, folder, stored)

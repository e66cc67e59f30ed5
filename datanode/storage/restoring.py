"""Makes another cluster's image fit to be a region of this one."""

from pathlib import Path

from common.calendar import Precision
from common.catalog import Catalog
from common.clock import Clock
from common.disk import Disk
from datanode.storage import manifest
from datanode.storage.flushing import Flusher
from datanode.storage.lineage import Lineage
from datanode.storage.quorum import Alone
from datanode.storage.region import Region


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

"""What a datanode holds, in memory and on disk, read when it is scraped."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from prometheus_client import Metric

from kalends_common.limits import Limits
from kalends_common.monitoring.metrics import gauge
from kalends_datanode.scan.cache import Cache
from kalends_datanode.storage.store import Store


def holdings(store: Store, cache: Cache, data_dir: Path, limits: Limits) -> Iterator[Metric]:
    regions = [each.region for each in store.regions()]
    tables = [contents for region in regions for contents in region.contents().values()]
    sizes = [file.entry.size_bytes for contents in tables for file in contents.files.all]
    unflushed = sum(region.active_bytes + region.frozen_bytes for region in regions)
    yield gauge("kalends_files", "Shard files.", len(sizes))
    yield gauge("kalends_file_bytes", "The size of all shard files.", sum(sizes))
    yield gauge("kalends_unflushed_bytes", "Memory held by rows not yet in files.", unflushed)
    meaning = "Past this, writers are slowed and then refused."
    yield gauge("kalends_unflushed_limit_bytes", meaning, limits.memory_bytes // 4)
    yield gauge("kalends_cache_bytes", "Memory held by decoded columns.", cache.used_bytes)
    disk = shutil.disk_usage(data_dir)
    yield gauge("kalends_disk_free_bytes", "Room on the data directory's disk.", disk.free)
    yield gauge("kalends_disk_size_bytes", "The size of that disk.", disk.total)

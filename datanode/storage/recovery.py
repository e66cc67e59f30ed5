"""Rebuilds a region from its manifest and then its log, and removes what neither names."""

import itertools
from dataclasses import dataclass
from pathlib import Path

from common import records
from common.calendar import Precision
from common.catalog import Catalog
from common.disk import TEMPORARY_SUFFIX, Disk
from datanode.storage import logged_rows, manifest, series
from datanode.storage.log import Log
from datanode.storage.manifest import Checkpoint
from datanode.storage.request_ids import RequestIds
from datanode.storage.table import TableStore
from kalends.errors import UnavailableError
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.storage_pb2 import LogRecord


@dataclass
class Recovered:
    log: Log
    checkpoint: Checkpoint
    tables: dict[int, TableStore]
    requests: RequestIds
    unflushed_bytes: int


def recover(disk: Disk, folder: Path, catalog: Catalog, precision: Precision) -> Recovered:
    """Makes the folder first, if the region is new."""
    log = Log(disk, folder)
    if not (folder / manifest.FILE_NAME).exists():
        _create(disk, folder, log, catalog)
    # What is read here may never have been synced, and is about to be acted on.
    disk.sync_folder(folder)
    stored = manifest.read(folder)
    tables: dict[int, TableStore] = {}

    def find(named: TableVersion) -> TableStore | None:
        if named.version > catalog.version:
            raise UnavailableError(
                f"{folder} was written under a newer catalog than the config nodes have. "
                "Give them their data back."
            )
        if named.id not in tables and named.id in catalog.tables:
            tables[named.id] = TableStore(disk, folder, catalog.tables[named.id], precision)
            tables[named.id].series.load()
        return tables.get(named.id)

    for entry in stored.tables:
        if table := find(entry.table):
            manifest.restore(table, entry)
    histories = {id_: (table.journal, table.ledger) for id_, table in tables.items()}
    checkpoint = Checkpoint(stored.catalog_version, stored.offset, stored.requests, histories)

    requests, unflushed_bytes = RequestIds(stored.requests), 0
    for record in log.replay(stored.offset):
        for part in logged_rows.parts_of(record):
            unflushed_bytes += logged_rows.unflushed_bytes(part)
            if table := find(part.table):
                _replay(part, table, requests)

    try:
        log.trim(stored.offset)
        _remove_orphans(disk, folder, tables)
    except Exception:
        log.close()
        raise
    return Recovered(log, checkpoint, tables, requests, unflushed_bytes)


def was_dropped(folder: Path, catalog: Catalog) -> bool:
    """Whether a catalog that lacks this folder's region is new enough to prove it dropped."""
    if not (folder / manifest.FILE_NAME).exists():
        return True  # A crash cut short its creation or its removal.
    return manifest.read(folder).catalog_version < catalog.version


def _create(disk: Disk, folder: Path, log: Log, catalog: Catalog) -> None:
    disk.make_folder(folder)
    if not log.is_blank() or any(path.is_dir() for path in folder.iterdir()):
        raise records.damaged(folder / manifest.FILE_NAME, "it is missing")
    log.create()
    manifest.write(disk, folder, Checkpoint(catalog.version), {})


def _replay(record: LogRecord, table: TableStore, requests: RequestIds) -> None:
    if record.HasField("write"):
        requests.add(record.write.request_digest, record.write.logged_ms)
    elif record.HasField("delete"):
        requests.add(record.delete.request_digest, record.delete.logged_ms)
        table.series.require_saved(record.delete.series_count)
    elif record.HasField("replace"):
        table.series.require_saved(record.replace.series_count)
    parts = map(logged_rows.unpack, logged_rows.rows_of(record))
    table.apply(record, [table.batch(rows) for rows in parts])


def _remove_orphans(disk: Disk, folder: Path, tables: dict[int, TableStore]) -> None:
    folders = {table.folder for table in tables.values()}
    for path in list(folder.iterdir()):
        if path.suffix == TEMPORARY_SUFFIX or (path.name.isdigit() and path not in folders):
            disk.remove(path)
    for table in tables.values():
        files = table.contents.files.all
        table.file_numbers = itertools.count(1 + max((f.entry.number for f in files), default=0))
        if table.folder.is_dir():
            named = {table.folder / series.FILE_NAME, *(file.path for file in files)}
            for path in set(table.folder.iterdir()) - named:
                disk.remove(path)
            disk.sync_folder(table.folder)

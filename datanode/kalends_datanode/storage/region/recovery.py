"""Rebuilds a region from its manifest and then its log, and removes what neither names."""

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from kalends.errors import UnavailableError
from kalends.v1 import storage_pb2
from kalends.v1.datanode_pb2 import TableVersion
from kalends.v1.storage_pb2 import LogRecord
from kalends_common.calendar import Precision
from kalends_common.catalog.catalog import Catalog
from kalends_common.files import records
from kalends_common.files.disk import TEMPORARY_SUFFIX, Disk
from kalends_common.writes.rows import Rows
from kalends_datanode.storage.index import series
from kalends_datanode.storage.region import manifest
from kalends_datanode.storage.region.clock import RegionClock
from kalends_datanode.storage.region.manifest import RegionCheckpoint
from kalends_datanode.storage.region.request_ids import EncodedRequestIds, RequestIds
from kalends_datanode.storage.rows.runs import WriteBatch
from kalends_datanode.storage.table.store import FIRST_STAGED_NUMBER, TableStore
from kalends_datanode.storage.wal import log_records
from kalends_datanode.storage.wal.epochs import EpochHistory
from kalends_datanode.storage.wal.log import RegionLog, list_log_files
from kalends_datanode.storage.wal.quorum import Quorum


class TableChange(NamedTuple):
    """What one log record does to one table."""

    part: LogRecord
    """The record itself, or in a commit to several tables, its part for this one."""
    table: TableStore
    batches: Sequence[WriteBatch]
    """The rows of `part`, decoded."""


@dataclass
class RecoveredRegion:
    """What `recover` found in a region's folder, from which a `RegionStore` starts."""

    log: RegionLog
    checkpoint: RegionCheckpoint
    tables: dict[int, TableStore]
    requests: RequestIds
    unapplied: list[tuple[int, list[TableChange]]]
    """The offset and changes of each record after the manifest, none of them in effect yet.

    Only the region's primary can say which of them are committed.
    """


def recover(
    disk: Disk,
    folder: Path,
    catalog: Catalog,
    precision: Precision,
    quorum: Quorum,
    clock: RegionClock,
    remove: Callable[[Path], None],
) -> RecoveredRegion:
    """Reads a region's folder, after making it if the region is new.

    `remove` is called with each file or folder that neither the manifest nor the log names.
    """
    log = RegionLog(disk, folder, quorum)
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
    epoch_history = EpochHistory.of(stored.lineage)
    encoded = EncodedRequestIds(stored.requests, stored.fingerprints)
    logged_clock = stored.clock if stored.HasField("clock") else None
    prepared = {
        entry.table.id: entry.prepared
        for entry in stored.tables
        if entry.HasField("prepared") and entry.table.id in tables
    }
    checkpoint = RegionCheckpoint(
        stored.catalog_version,
        stored.offset,
        encoded,
        histories,
        {},
        epoch_history,
        logged_clock,
        prepared,
    )
    requests = RequestIds(encoded)
    if stored.offset:
        clock.learn(logged_clock or storage_pb2.RegionClock(vouched_ms=encoded.latest_ms))
    unapplied = [
        (record.offset, changes_of(record, find, requests, clock))
        for record in log.replay(stored.offset, epoch_history)
    ]
    for path in folder.iterdir():
        if path.name.isdigit():  # So that only a dropped table's folder is an orphan.
            find(TableVersion(id=int(path.name)))
    logged = [change.part for _, changes in unapplied for change in changes]
    in_shares = [part for share in prepared.values() for part in share.parts]
    staged = set(staged_paths([*logged, *in_shares], tables))
    try:
        for file in list_log_files(folder):
            if file.start <= stored.offset:
                disk.remove(file.path)
        _remove_orphans(disk, folder, tables, staged, remove)
    except Exception:
        log.close()
        raise
    return RecoveredRegion(log, checkpoint, tables, requests, unapplied)


def changes_of(
    record: LogRecord,
    find: Callable[[TableVersion], TableStore | None],
    requests: RequestIds,
    clock: RegionClock,
) -> list[TableChange]:
    """Decodes a logged record into its change to each table, leaving out dropped tables.

    `find` gives a table's store, or None if it is dropped. The record's clock, request id and new
    series are also added to `clock`, `requests` and the tables' indexes.
    """
    if record.HasField("clock"):
        clock.learn(record.clock)
    elif logged_ms := record.write.logged_ms:
        clock.learn(storage_pb2.RegionClock(vouched_ms=logged_ms))  # The first release's record.
    requests.learn(record, clock.running_ms())
    changes: list[TableChange] = []
    for part in log_records.parts_of(record):
        if (table := find(part.table)) is None:
            continue
        table.watermarks.note_logged(part)
        if part.new_series:
            table.series.learn(part.new_series)
        rows = map(Rows.from_proto, log_records.rows_of(part))
        changes.append(TableChange(part, table, [table.batch(each) for each in rows]))
    return changes


def staged_paths(parts: Iterable[LogRecord], tables: Mapping[int, TableStore]) -> list[Path]:
    """Lists the staged files that some parts of records name, but for those of dropped tables."""
    return [
        tables[table_id].file(entry, 0).path
        for table_id, entry in log_records.staged_files(parts)
        if table_id in tables
    ]


def was_dropped(folder: Path, catalog: Catalog) -> bool:
    """Says whether a folder's region was dropped, given a catalog that lacks it on this node.

    It was if the catalog is newer than the folder's manifest, or there is no manifest.
    """
    if not (folder / manifest.FILE_NAME).exists():
        return True  # A crash cut short its creation or its removal.
    return manifest.read(folder).catalog_version < catalog.version


def _create(disk: Disk, folder: Path, log: RegionLog, catalog: Catalog) -> None:
    disk.make_folder(folder)
    if not log.is_blank() or any(path.is_dir() for path in folder.iterdir()):
        raise records.damaged(folder / manifest.FILE_NAME, "it is missing")
    log.create()
    manifest.write(disk, folder, RegionCheckpoint(catalog.version), {})


def _remove_orphans(
    disk: Disk,
    folder: Path,
    tables: dict[int, TableStore],
    staged: set[Path],
    remove: Callable[[Path], None],
) -> None:
    folders = {table.folder for table in tables.values()}
    for path in list(folder.iterdir()):
        if path.suffix == TEMPORARY_SUFFIX:
            disk.remove(path)
        elif path.name.isdigit() and path not in folders:
            remove(path)
    for table in tables.values():
        named = {file.path for file in table.contents.files.all} | staged
        found = set(table.folder.iterdir()) if table.folder.is_dir() else set()
        numbers = [int(path.stem) for path in named | found if path.stem.isdigit()]
        counted = [number for number in numbers if number < FIRST_STAGED_NUMBER]
        table.file_numbers = itertools.count(1 + max(counted, default=0))
        for path in found - named - {table.folder / series.FILE_NAME}:
            if path.suffix == TEMPORARY_SUFFIX:
                disk.remove(path)
            else:
                remove(path)
        if found:
            disk.sync_folder(table.folder)

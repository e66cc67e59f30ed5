"""The manifest: a region as it was at one log offset. The log holds all that came after."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from kalends.v1.storage_pb2 import Manifest, PreparedShare, RegionClock
from kalends_common.calendar.ranges import RangeMap, TimeRange
from kalends_common.derived.ledger import Ledger
from kalends_common.files import records
from kalends_common.files.disk import Disk
from kalends_datanode.storage.region.request_ids import EncodedRequestIds
from kalends_datanode.storage.rows.deletions import Deletion
from kalends_datanode.storage.table.contents import ShardFiles, TableContents
from kalends_datanode.storage.table.journal import TableJournal
from kalends_datanode.storage.table.store import TableStore
from kalends_datanode.storage.wal.epochs import EpochHistory

FILE_NAME = "manifest"

_FORMAT = records.Format(b"KALMANIF", 1)


@dataclass(frozen=True)
class RegionCheckpoint:
    """What a manifest holds besides files and tombstones, taken with the log at `offset`."""

    catalog_version: int
    offset: int = 0
    requests: EncodedRequestIds = field(default_factory=EncodedRequestIds)
    histories: Mapping[int, tuple[TableJournal, Ledger]] = field(default_factory=dict)
    """Each table's change journal and ledger, by table id."""
    series_counts: Mapping[int, int] = field(default_factory=dict)
    """How many of each table's series were logged, and so may be saved, by table id."""
    epoch_history: EpochHistory = field(default_factory=EpochHistory)
    clock: RegionClock | None = None
    prepared: Mapping[int, PreparedShare] = field(default_factory=dict)
    """The share of a commit that each derived table has prepared, if any, by table id."""


def write(
    disk: Disk,
    folder: Path,
    checkpoint: RegionCheckpoint,
    tables: Mapping[TableStore, TableContents],
) -> None:
    """Atomically replaces a region's manifest with one of this checkpoint and these tables."""
    message = Manifest(
        catalog_version=checkpoint.catalog_version,
        offset=checkpoint.offset,
        requests=checkpoint.requests.requests,
        fingerprints=checkpoint.requests.fingerprints,
        clock=checkpoint.clock,
        lineage=checkpoint.epoch_history.numbers(),
    )
    for table, latest in tables.items():
        if table.schema.id not in checkpoint.histories:
            continue
        contents = latest.through(checkpoint.offset)
        journal, ledger = checkpoint.histories[table.schema.id]
        entry = message.tables.add(series_count=table.series.saved_count, ledger=ledger.to_proto())
        journal.save(entry)
        entry.table.id, entry.table.version = table.schema.id, table.schema.version
        entry.files.extend(file.entry for file in contents.files.all)
        for times, offset in contents.tombstones:
            entry.tombstones.add(times=times.to_proto(), offset=offset)
        entry.deletions.extend(each.to_proto() for each in contents.deletions)
        table.watermarks.save(entry)
        if share := checkpoint.prepared.get(table.schema.id):
            entry.prepared.CopyFrom(share)
    store(disk, folder, message)


def store(disk: Disk, folder: Path, message: Manifest) -> None:
    """Atomically replaces a region's manifest with a message that is already complete."""
    _FORMAT.write(disk, folder / FILE_NAME, message.SerializeToString())


def read(folder: Path) -> Manifest:
    """Reads and checks the manifest in a region's folder."""
    payloads = _FORMAT.read(folder / FILE_NAME)
    if len(payloads) != 1:
        raise records.damaged(folder / FILE_NAME, "it should hold one record")
    return Manifest.FromString(bytes(payloads[0]))


def restore(table: TableStore, entry: Manifest.TableEntry) -> None:
    """Gives an empty table store the files, tombstones and history of its entry in a manifest."""
    table.series.require_saved(entry.series_count)
    table.contents = TableContents(
        ShardFiles(tuple(table.file(file, file.offset) for file in entry.files)),
        RangeMap.of((TimeRange.from_proto(each.times), each.offset) for each in entry.tombstones),
        tuple(Deletion.from_proto(each, each.offset) for each in entry.deletions),
    )
    table.watermarks.restore(entry)
    table.journal = table.journal.restored(entry)
    table.ledger = Ledger.from_proto(entry.ledger)

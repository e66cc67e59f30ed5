"""Reads the parts of a `LogRecord`."""

from collections.abc import Iterable, Iterator, Sequence

from kalends.v1 import datanode_pb2
from kalends.v1.storage_pb2 import DeletedRows, FileEntry, LogRecord

_RECORD_OVERHEAD_BYTES = 2_048
_WINDOW_BYTES = 256
_DELETION_GROWTH = 4
_INSTANT_BYTES = 32


def parts_of(record: LogRecord) -> Sequence[LogRecord]:
    """Returns a record's part for each table: the parts of a commit, or else the record itself."""
    return record.commit.parts if record.HasField("commit") else [record]


def staged_files(parts: Iterable[LogRecord]) -> Iterator[tuple[int, FileEntry]]:
    """Yields each shard file that some parts of records name, with its table's id.

    That includes the files of the shares that they prepare.
    """
    for part in parts:
        yield from ((part.table.id, entry) for entry in part.replace.files)
        yield from staged_files(part.prepared.parts)


def rows_of(part: LogRecord) -> Sequence[datanode_pb2.Rows]:
    """Returns the rows that one part of a record writes."""
    return [part.write.rows] if part.HasField("write") else part.replace.rows


def deletions_of(part: LogRecord) -> Sequence[DeletedRows]:
    """Returns what one part of a record deletes, which it does before it writes any rows."""
    return (*part.delete.rows, *part.replace.deleted, *part.write.deleted)


def unflushed_bytes(part: LogRecord) -> int:
    """Estimates what one part of a record holds in memory or in the log until it is flushed.

    A part with no rows counts too, so that the log cannot grow for ever without a flush.
    """
    size = sum(len(each.series) + each.values_bytes for each in rows_of(part))
    size += _DELETION_GROWTH * sum(d.ByteSize() for d in deletions_of(part))
    size += _INSTANT_BYTES * sum(d.instant_count for d in deletions_of(part))
    size += _WINDOW_BYTES * len(part.replace.windows) + len(part.replace.checkpoint)
    return size + len(part.new_series) + _RECORD_OVERHEAD_BYTES

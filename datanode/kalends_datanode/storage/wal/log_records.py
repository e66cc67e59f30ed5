"""Rows in a log record. Compressing them costs less than writing and syncing what it saves."""

from collections.abc import Sequence

import pyarrow as pa

from kalends.v1 import datanode_pb2
from kalends.v1.storage_pb2 import DeletedRows, LoggedRows, LogRecord
from kalends_common.writes.rows import Rows

_CODEC = "lz4_raw"
_RECORD_OVERHEAD_BYTES = 2_048
_WINDOW_BYTES = 256
_DELETION_GROWTH = 4


def pack(rows: datanode_pb2.Rows, into: LoggedRows) -> None:
    values = rows.values
    into.series, into.values_bytes = rows.series, len(values)
    into.values = pa.compress(values, _CODEC, asbytes=True)


def unpack(logged: LoggedRows) -> Rows:
    values = pa.decompress(logged.values, logged.values_bytes, _CODEC, asbytes=True)
    return Rows.from_proto(datanode_pb2.Rows(series=logged.series, values=values))


def parts_of(record: LogRecord) -> Sequence[LogRecord]:
    """What it does to each table."""
    return record.commit.parts if record.HasField("commit") else [record]


def rows_of(part: LogRecord) -> Sequence[LoggedRows]:
    return [part.write.rows] if part.HasField("write") else part.replace.rows


def deletions_of(part: LogRecord) -> Sequence[DeletedRows]:
    return (*part.delete.rows, *part.replace.deleted, *part.write.deleted)


def unflushed_bytes(part: LogRecord) -> int:
    """Roughly what it holds in memory or in the log until a flush. Even with no rows it counts."""
    size = sum(len(each.series) + each.values_bytes for each in rows_of(part))
    size += _DELETION_GROWTH * sum(d.ByteSize() for d in deletions_of(part))
    size += _WINDOW_BYTES * len(part.replace.windows) + len(part.replace.checkpoint)
    return size + len(part.new_series) + _RECORD_OVERHEAD_BYTES

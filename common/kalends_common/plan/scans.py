"""What a frontend asks a datanode to scan, and what it is answered.

These are the messages of `DatanodeService.Scan` in the form in which both roles use them. Only a
call to another process turns them into protobuf. `proto/kalends/v1/datanode.proto` describes their
fields.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import NamedTuple, Self

import pyarrow as pa

from kalends.v1 import datanode_pb2 as pb
from kalends_common.calendar.ranges import TimeRange
from kalends_common.plan.fragments import Fragment


class ScanRequest(NamedTuple):
    """A fragment to run on some regions of one datanode."""

    table: pb.TableVersion
    region_ids: Sequence[int]
    fragment: Fragment
    query_id: str
    skipped_region_ids: Sequence[int]
    pin_id: str
    dynamic_filter_wait_ms: int
    reads_held: bool
    schema: pa.Schema | None = None
    """The fragment's output schema with the names that the caller wants, or None for any names.

    It does not travel to another process.
    """

    def to_proto(self) -> pb.ScanRequest:
        return pb.ScanRequest(
            table=self.table,
            region_ids=self.region_ids,
            fragment=self.fragment.to_proto(),
            query_id=self.query_id,
            skipped_region_ids=self.skipped_region_ids,
            pin_id=self.pin_id,
            dynamic_filter_wait_ms=self.dynamic_filter_wait_ms,
            reads_held=self.reads_held,
        )

    @classmethod
    def from_proto(cls, message: pb.ScanRequest) -> Self:
        return cls(
            message.table,
            message.region_ids,
            Fragment.from_proto(message.fragment),
            message.query_id,
            message.skipped_region_ids,
            message.pin_id,
            message.dynamic_filter_wait_ms,
            message.reads_held,
        )


@dataclass
class ScanStats:
    """For each level of pruning, how many a table has in some regions and how many were read."""

    shards_total: int = 0
    shards_read: int = 0
    files_total: int = 0
    files_read: int = 0
    segments_total: int = 0
    segments_read: int = 0
    rows_read: int = 0
    bytes_decoded: int = 0
    shard_groups_total: int = 0
    shard_groups_read: int = 0
    series_total: int = 0
    series_read: int = 0
    chunks_total: int = 0
    chunks_read: int = 0
    rows_total: int = 0
    rows_matched: int = 0
    segments_summarised: int = 0
    elapsed_us: int = 0

    def to_proto(self) -> pb.ScanStats:
        return pb.ScanStats(**vars(self))

    @classmethod
    def from_proto(cls, message: pb.ScanStats) -> Self:
        return cls(**{field.name: count for field, count in message.ListFields()})


class ScanResponse(NamedTuple):
    """One message of a scan's answer.

    Batches come first. The last message has `stats`, or is the only one and has `uncovered`.
    """

    batch: pa.RecordBatch | None = None
    commits: pb.CommitProgress | None = None
    stats: ScanStats | None = None
    offsets: Mapping[int, int] = MappingProxyType({})
    filters: Mapping[int, pb.FilterStats] = MappingProxyType({})
    uncovered: TimeRange | None = None

    def to_proto(self) -> pb.ScanResponse:
        return pb.ScanResponse(
            batch=b"" if self.batch is None else self.batch.serialize().to_pybytes(),
            commits=self.commits,
            stats=None if self.stats is None else self.stats.to_proto(),
            offsets=self.offsets,
            filters=self.filters,
            uncovered=None if self.uncovered is None else self.uncovered.to_proto(),
        )

    @classmethod
    def from_proto(cls, message: pb.ScanResponse, schema: pa.Schema) -> Self:
        """Decodes a message. Its batch takes `schema`, since no schema travels."""
        data, has = message.batch, message.HasField
        return cls(
            pa.ipc.read_record_batch(pa.py_buffer(data), schema) if data else None,
            message.commits if has("commits") else None,
            ScanStats.from_proto(message.stats) if has("stats") else None,
            message.offsets,
            message.filters,
            TimeRange.from_proto(message.uncovered) if has("uncovered") else None,
        )

"""What a statement gives back, before a protocol encodes it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import pyarrow as pa

from kalends_common.calendar import Calendar
from kalends_common.catalog.types import Type
from kalends_common.plan.scans import ScanStats


class ResultColumn(NamedTuple):
    """The name and type of one column of a result."""

    name: str
    type: Type


@dataclass
class QueryStats:
    """What a statement's scans read, summed over the datanodes, as clients are shown it."""

    shards_total: int = 0
    shards_read: int = 0
    files_total: int = 0
    files_read: int = 0
    segments_total: int = 0
    segments_read: int = 0
    rows_read: int = 0
    rows_shipped: int = 0
    bytes_decoded: int = 0
    dynamic_filters_applied: int = 0
    elapsed_ms: float = 0.0

    def add(self, scan: ScanStats) -> None:
        """Adds what one datanode read for one scan."""
        self.shards_total += scan.shards_total
        self.shards_read += scan.shards_read
        self.files_total += scan.files_total
        self.files_read += scan.files_read
        self.segments_total += scan.segments_total
        self.segments_read += scan.segments_read
        self.rows_read += scan.rows_read
        self.bytes_decoded += scan.bytes_decoded


@dataclass
class Result:
    """A statement's answer. Its rows are computed as they are read, so reading them can raise.

    `warnings` and `stats` are final once `batches` is exhausted.
    """

    calendar: Calendar
    """The session's zone and the database's precision, for showing timestamps."""
    columns: tuple[ResultColumn, ...] = ()
    batches: Iterator[pa.RecordBatch] = field(default_factory=lambda: iter(()))
    """The rows. A batch's columns match `columns` by position, each of its `Type.arrow`."""
    warnings: list[str] = field(default_factory=list)
    stats: QueryStats = field(default_factory=QueryStats)
    rows_written: int | None = None
    """How many rows an INSERT or a SELECT ... INTO stored, or None for other statements."""

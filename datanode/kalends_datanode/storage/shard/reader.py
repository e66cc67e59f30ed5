"""Reads a shard file. No byte is decoded before its checksum is found right.

The checksums are in the manifest, so they cover Parquet's own page headers and footer too. A file
is open only while it is being read.
"""

import struct
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from kalends.errors import IncompatibleError
from kalends.v1 import storage_pb2
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME, Column
from kalends_common.columnar.arrays import as_array
from kalends_common.files.disk import Bytes
from kalends_common.files.records import damaged
from kalends_datanode.storage.rows import summaries
from kalends_datanode.storage.rows.runs import to_stored
from kalends_datanode.storage.rows.segments import Segments
from kalends_datanode.storage.rows.summaries import FieldSummary

BLOCK_BYTES = 65_536
"""A shard file has one checksum for each block of this size."""
SUFFIX = ".parquet"

INDEX_HEADER = struct.Struct("<8sI")
INDEX_MAGIC, INDEX_VERSION = b"KALINDEX", 1

# Parquet's parsed metadata is several times the size of its encoding.
_FOOTER_GROWTH = 10


def checksums(data: Bytes) -> list[int]:
    """Returns the CRC-32 of each block of the data."""
    view = memoryview(data)
    return [zlib.crc32(view[at : at + BLOCK_BYTES]) for at in range(0, len(view), BLOCK_BYTES)]


@dataclass(frozen=True, eq=False)
class Footer:
    """The decoded end of a shard file: its index and Parquet's own metadata."""

    segments: Segments
    summaries: dict[str, tuple[int, int]]
    """The bytes at which each field's pre-aggregates start and stop, for fields that have them."""
    metadata: pq.FileMetaData
    positions: dict[str, int]
    """The position of each of the file's columns, by name."""
    nbytes: int
    """An estimate of the memory that this object takes, for the scan cache."""


@dataclass(frozen=True, eq=False)
class ShardFile:
    """An immutable Parquet file of one table's rows, as its entry in the manifest describes it."""

    folder: Path
    entry: storage_pb2.FileEntry

    @cached_property
    def path(self) -> Path:
        return self.folder / f"{self.entry.number}{SUFFIX}"

    @cached_property
    def times(self) -> TimeRange:
        return TimeRange.from_proto(self.entry.times)

    @cached_property
    def series(self) -> range:
        """A range that holds the id of every series in the file."""
        return range(self.entry.first_series, self.entry.last_series + 1)

    def read_footer(self) -> Footer:
        entry = self.entry
        with self._open() as file:
            tail = self._checked(file, entry.index_start, entry.size_bytes)
        index_bytes = entry.footer_start - entry.index_start
        if (version := INDEX_HEADER.unpack_from(tail)[1]) > INDEX_VERSION:
            raise IncompatibleError(
                f"The file {self.path} has index version {version}, and this release reads up to "
                f"{INDEX_VERSION}. Run a newer release."
            )
        index = storage_pb2.FileIndex.FromString(tail[INDEX_HEADER.size : index_bytes])
        segments = Segments.decode(index.segments, entry.segments)
        extents = {name: (each.start, each.stop) for name, each in index.summaries.items()}
        metadata = pq.read_metadata(pa.BufferReader(tail))
        positions = {name: position for position, name in enumerate(metadata.schema.names)}
        nbytes = segments.nbytes + _FOOTER_GROWTH * (len(tail) - index_bytes)
        return Footer(segments, extents, metadata, positions, nbytes)

    def read_summary(self, footer: Footer, field: Column) -> FieldSummary | None:
        """Reads a field's pre-aggregates, or returns None if the file does not store them."""
        if (type_ := summaries.numpy_type(field.type)) is None:
            return None
        if field.name not in footer.positions:
            return FieldSummary.of_nulls(footer.segments, type_)
        if field.name not in footer.summaries:
            return None
        with self._open() as file:
            data = self._checked(file, *footer.summaries[field.name])
        return FieldSummary.decode(data, footer.segments, type_)

    def read_groups(self, footer: Footer, groups: range, names: Sequence[str]) -> list[pa.Array]:
        """Reads the named columns of some row groups, in their stored form."""
        positions = [footer.positions[name] for name in names]
        with self._open() as file:
            blocks: set[int] = set()
            for group in groups:
                for column in map(footer.metadata.row_group(group).column, positions):
                    start = column.dictionary_page_offset or column.data_page_offset
                    stop = start + column.total_compressed_size
                    blocks.update(range(start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)))
            for block in blocks:
                self._checked(file, block * BLOCK_BYTES, (block + 1) * BLOCK_BYTES)
            # By position, since a name with a dot in it would be taken for a path.
            reader = pq.ParquetFile(file, metadata=footer.metadata, pre_buffer=False).reader
            table = reader.read_row_groups(groups, column_indices=positions, use_threads=False)
        return [_stored(as_array(table.column(name))) for name in names]

    @contextmanager
    def _open(self) -> Iterator[pa.NativeFile]:
        try:
            file = pa.OSFile(str(self.path))
        except FileNotFoundError:
            raise damaged(self.path, "it is missing") from None
        with file:
            if file.size() != self.entry.size_bytes:
                raise damaged(self.path, f"it should have {self.entry.size_bytes} bytes")
            yield file

    def _checked(self, file: pa.NativeFile, start: int, stop: int) -> bytes:
        first, beyond = start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)
        base = first * BLOCK_BYTES
        data: bytes = file.read_at(min(beyond * BLOCK_BYTES, self.entry.size_bytes) - base, base)
        if checksums(data) != self.entry.checksums[first:beyond]:
            raise damaged(self.path, f"the bytes from {base} to {base + len(data)} fail a checksum")
        return data[start - base : stop - base]


def present_columns(footer: Footer, fields: Iterable[str]) -> list[str]:
    """Returns those of `time` and these fields that a file has.

    A reader takes a missing field to be NULL, and a missing `time` to be 0.
    """
    return [name for name in (TIME, *fields) if name in footer.positions]


def _stored(values: pa.Array) -> pa.Array:
    return values.view(pa.int64()) if pa.types.is_timestamp(values.type) else to_stored(values)

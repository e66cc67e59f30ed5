"""Reads a shard file. No byte is decoded before its checksum is found right.

The checksums are in the manifest, so they cover Parquet's own page headers and footer too. A file
is open only while it is being read.
"""

import os
import struct
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import chain
from operator import attrgetter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from zlib_ng import zlib_ng

from kalends.errors import IncompatibleError
from kalends.v1 import storage_pb2
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME, Column
from kalends_common.columnar.arrays import Mask, as_array, wrapped
from kalends_common.files.disk import Bytes
from kalends_common.files.records import damaged
from kalends_common.kernels import pages
from kalends_common.kernels.runs import are_evenly_spaced
from kalends_datanode.storage.rows import summaries
from kalends_datanode.storage.rows.segments import Segments
from kalends_datanode.storage.rows.summaries import FieldSummary

BLOCK_BYTES = 65_536
"""A shard file has one checksum for each block of this size."""
SUFFIX = ".parquet"

INDEX_HEADER = struct.Struct("<8sI")
INDEX_MAGIC, INDEX_VERSION = b"KALINDEX", 1

# Parquet's parsed metadata is several times the size of its encoding.
_FOOTER_GROWTH = 10
_INTEGERS = ("INT32", "INT64")
"""The Parquet types whose pages a kernel decodes. Arrow decodes the others."""
_EXPAND = partial(pa.Codec("zstd").decompress, asbytes=True)


def checksums(data: Bytes) -> list[int]:
    """Returns the CRC-32 of each block of the data."""
    view = memoryview(data)
    return [zlib_ng.crc32(view[at : at + BLOCK_BYTES]) for at in range(0, len(view), BLOCK_BYTES)]


@dataclass(frozen=True, eq=False)
class Footer:
    """The decoded end of a shard file: its index and Parquet's own metadata."""

    segments: Segments
    evenly_spaced: bytes
    """A bit for each segment, or nothing in a file of the first release."""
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
        index = storage_pb2.FileIndex.FromString(bytes(tail[INDEX_HEADER.size : index_bytes]))
        segments = Segments.decode(index.segments, entry.segments)
        extents = {name: (each.start, each.stop) for name, each in index.summaries.items()}
        metadata = pq.read_metadata(pa.BufferReader(tail))
        positions = {name: position for position, name in enumerate(metadata.schema.names)}
        nbytes = segments.nbytes + _FOOTER_GROWTH * (len(tail) - index_bytes)
        return Footer(segments, index.evenly_spaced, extents, metadata, positions, nbytes)

    def read_evenly_spaced(self, footer: Footer) -> Mask:
        """Says for each segment whether its rows are evenly spaced in time.

        If the file's index does not say, its times are read.
        """
        bounds, group_rows = footer.segments.bounds, self.entry.group_rows
        if footer.evenly_spaced:
            bits = np.frombuffer(footer.evenly_spaced, np.uint8)
            return np.unpackbits(bits, count=len(bounds) - 1, bitorder="little").view(np.bool_)
        found = np.zeros(len(bounds) - 1, np.bool_)
        for group in range(footer.metadata.num_row_groups if TIME in footer.positions else 0):
            (time,) = self.read_groups(footer, range(group, group + 1), [TIME])
            start = group * group_rows
            low, high = bounds.searchsorted([start, start + len(time)])
            found[low:high] = are_evenly_spaced(time.to_numpy(), bounds[low : high + 1] - start)
        return found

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

    def read_groups(
        self, footer: Footer, groups: range, names: Sequence[str], *, may_narrow: bool = False
    ) -> list[pa.Array]:
        """Reads the named columns of some row groups, in their stored form.

        With `may_narrow`, a field of int64 with no NULL takes the narrowest type that holds it.
        """
        row_groups = [footer.metadata.row_group(group) for group in groups]
        chunks = {n: [each.column(footer.positions[n]) for each in row_groups] for n in names}
        extents = {name: [_extent(each) for each in own] for name, own in chunks.items()}
        others = [name for name, own in chunks.items() if own[0].physical_type not in _INTEGERS]
        found: dict[str, pa.Array] = {}
        with self._open() as file:
            data = self._checked_extents(file, chain.from_iterable(extents.values()))
        if others:
            # By position, since a name with a dot in it would be taken for a path.
            positions = [footer.positions[name] for name in others]
            with pa.OSFile(str(self.path)) as source:
                reader = pq.ParquetFile(source, metadata=footer.metadata, pre_buffer=False).reader
                table = reader.read_row_groups(groups, column_indices=positions, use_threads=False)
            found = {name: as_array(table.column(name)) for name in others}
        rows = [each.num_rows for each in row_groups]
        for name in set(names).difference(others):
            column = footer.metadata.schema.column(footer.positions[name])
            own = [(data[each], count) for each, count in zip(extents[name], rows, strict=True)]
            try:
                found[name] = _integers(own, column, may_narrow=may_narrow and name != TIME)
            except ValueError as error:
                raise damaged(self.path, f"in the column {name}, {error}") from None
        return [found[name] for name in names]

    @contextmanager
    def _open(self) -> Iterator[int]:
        """Gives the file's descriptor."""
        try:
            file = os.open(self.path, os.O_RDONLY)
        except FileNotFoundError:
            raise damaged(self.path, "it is missing") from None
        try:
            if os.fstat(file).st_size != self.entry.size_bytes:
                raise damaged(self.path, f"it should have {self.entry.size_bytes} bytes")
            yield file
        finally:
            os.close(file)

    def _checked_extents(self, file: int, extents: Iterable[range]) -> dict[range, memoryview]:
        """Reads some ranges of bytes, with one read for those whose blocks lie together."""
        neighbours: list[list[range]] = []
        for each in sorted(extents, key=attrgetter("start")):
            if not neighbours or each.start // BLOCK_BYTES > neighbours[-1][-1].stop // BLOCK_BYTES:
                neighbours.append([])
            neighbours[-1].append(each)
        found: dict[range, memoryview] = {}
        for group in neighbours:
            base = group[0].start
            data = self._checked(file, base, group[-1].stop)
            found |= {each: data[each.start - base : each.stop - base] for each in group}
        return found

    def _checked(self, file: int, start: int, stop: int) -> memoryview:
        first, beyond = start // BLOCK_BYTES, -(-stop // BLOCK_BYTES)
        base = first * BLOCK_BYTES
        data = os.pread(file, min(beyond * BLOCK_BYTES, self.entry.size_bytes) - base, base)
        if checksums(data) != self.entry.checksums[first:beyond]:
            raise damaged(self.path, f"the bytes from {base} to {base + len(data)} fail a checksum")
        return memoryview(data)[start - base : stop - base]


def present_columns(footer: Footer, fields: Iterable[str]) -> list[str]:
    """Returns those of `time` and these fields that a file has.

    A reader takes a missing field to be NULL, and a missing `time` to be 0.
    """
    return [name for name in (TIME, *fields) if name in footer.positions]


def _extent(chunk: pq.ColumnChunkMetaData) -> range:
    """Returns the bytes of a file that hold one column of one row group."""
    start = chunk.dictionary_page_offset or chunk.data_page_offset
    return range(start, start + chunk.total_compressed_size)


def _integers(
    chunks: Sequence[tuple[memoryview, int]], column: pq.ColumnSchema, *, may_narrow: bool
) -> pa.Array:
    """Decodes a column of integers from chunks and their row counts, or raises `ValueError`."""
    rows = [count for _, count in chunks]
    scratch, is_valid = np.empty(max(rows), np.int64), np.empty(sum(rows), np.uint8)
    is_int32, is_unsigned = column.physical_type == "INT32", column.converted_type == "UINT_64"
    width = 1 if may_narrow and not is_unsigned else 8
    values, nulls = pages.decode_integers(chunks, _EXPAND, scratch, is_valid, is_int32, width)
    if not nulls:
        return wrapped(values.view(np.uint64) if is_unsigned else values)
    wide = values.astype(np.int64, copy=False)
    return pa.array(wide.view(np.uint64) if is_unsigned else wide, mask=is_valid == 0)

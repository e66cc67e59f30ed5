"""A shard file and a sorted run of a memtable, made to look alike to one scan."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME, Column
from kalends_common.columnar.arrays import Mask
from kalends_datanode.scan.reading.cache import ScanCache
from kalends_datanode.scan.reading.decoded import (
    Decoded,
    plainly,
    size_of,
    stored_size_of,
)
from kalends_datanode.storage.memtable import IndexedRun, MemtablePart
from kalends_datanode.storage.rows.segments import MAX_STRIPE_GROUPS, MIN_STRIPE_GROUPS, Segments
from kalends_datanode.storage.rows.summaries import FieldSummary
from kalends_datanode.storage.shard.reader import Footer, ShardFile
from kalends_datanode.storage.table.contents import TableContents

_STRIPES_IN_CACHE = 32
"""A stripe has more than the least row groups only if the cache could hold this many such."""


class ScanSource(ABC):
    """A sorted run as one scan sees it, whether it is a shard file or lies in a memtable."""

    is_file: bool
    rows: int
    chunks: int
    stripe_rows: int
    """The number of rows in each stripe, which is the most that is decoded at a time."""
    series: range
    """A range that holds the id of every series in the source."""
    shards: Sequence[int]

    def __init__(self, times: TimeRange, contents: TableContents, offset: int) -> None:
        self.times = times
        self.hidden = contents.hidden(times, offset) if contents.tombstones.ranges else []
        """The times at which tombstones hide all the source's rows."""
        self.deletions = contents.deleted(times, offset) if contents.deletions else []
        """The tombstones that hide only some series or keys of the source."""
        self.decoded_bytes = 0

    @abstractmethod
    def segments(self) -> Segments: ...

    @abstractmethod
    def summary(self, field: Column) -> FieldSummary | None:
        """Returns a field's pre-aggregates, or None if the source has none for it."""

    @abstractmethod
    def decoded(self, start: int, stop: int, names: Sequence[str]) -> dict[str, Decoded]:
        """Returns the named columns that the source has, for a range of rows in one stripe."""

    def evenly_spaced(self) -> Mask:
        """Says for each segment whether its rows are known to be evenly spaced in time."""
        return np.zeros(len(self.segments()), np.bool_)


class MemorySource(ScanSource):
    """A sorted run of a memtable, as a source for one scan."""

    is_file = False

    def __init__(
        self, part: MemtablePart, indexed: IndexedRun, contents: TableContents, offset: int
    ) -> None:
        """`indexed` is one of the runs of `part`."""
        run = indexed.run
        super().__init__(run.times, contents, offset)
        self.deletions += part.deletions
        self.rows, self.chunks, self.stripe_rows = len(run), len(run.series), indexed.stripe_rows
        self.series, self.shards = range(run.series[0], run.series[-1] + 1), indexed.shards
        self._indexed = indexed

    def segments(self) -> Segments:
        return self._indexed.segments

    def summary(self, field: Column) -> FieldSummary | None:
        return self._indexed.summary(field)

    def decoded(self, start: int, stop: int, names: Sequence[str]) -> dict[str, Decoded]:
        run = self._indexed.run
        return {
            name: run.time[start:stop] if name == TIME else plainly(run.fields[name][start:stop])
            for name in names
            if name == TIME or name in run.fields
        }


class FileSource(ScanSource):
    """A shard file as a source for one scan, which reads it through the node's cache."""

    is_file = True

    def __init__(self, file: ShardFile, contents: TableContents, cache: ScanCache) -> None:
        entry = file.entry
        super().__init__(file.times, contents, entry.offset)
        self.rows, self.chunks = entry.rows, entry.chunks
        fitting_rows = cache.max_bytes * entry.rows // (_STRIPES_IN_CACHE * entry.decoded_bytes)
        groups = min(max(fitting_rows // entry.group_rows, MIN_STRIPE_GROUPS), MAX_STRIPE_GROUPS)
        self.stripe_rows = entry.group_rows * groups
        self.series, self.shards = file.series, entry.shards
        self._file = file
        self._cache = cache
        self._groups_read: set[tuple[range, str]] = set()

    def segments(self) -> Segments:
        return self._footer().segments

    def summary(self, field: Column) -> FieldSummary | None:
        key = FieldSummary, field.name
        summary: FieldSummary | None = self._cache.get(self._file.path, key)
        if summary is None and (summary := self._file.read_summary(self._footer(), field)):
            self._cache.put(self._file.path, key, summary, summary.nbytes)
        return summary

    def decoded(self, start: int, stop: int, names: Sequence[str]) -> dict[str, Decoded]:
        footer, path, groups = self._footer(), self._file.path, self._groups(start, stop)
        found = {
            name: self._cache.get(path, (groups, name))
            for name in names
            if name in footer.positions
        }
        if missing := [name for name, values in found.items() if values is None]:
            decoded = self._file.read_groups(footer, groups, missing, may_narrow=True)
            for name, values in zip(missing, decoded, strict=True):
                found[name] = plainly(values)
                self._cache.put(path, (groups, name), found[name], size_of(found[name]))
        for name, values in found.items():
            if (groups, name) not in self._groups_read:
                # Cached or not, so that the figure depends on the query and not on those before it.
                self.decoded_bytes += stored_size_of(values)
                self._groups_read.add((groups, name))
        base = groups.start * self._file.entry.group_rows
        return {name: values[start - base : stop - base] for name, values in found.items()}

    def evenly_spaced(self) -> Mask:
        footer, key = self._footer(), ShardFile.read_evenly_spaced
        found: Mask | None = self._cache.get(self._file.path, key)
        if found is None:
            found = self._file.read_evenly_spaced(footer)
            self._cache.put(self._file.path, key, found, found.nbytes)
        return found

    def _groups(self, start: int, stop: int) -> range:
        """Returns the one or two row groups that hold these rows, or else all of their stripe."""
        group_rows = self._file.entry.group_rows
        groups = range(start // group_rows, (stop - 1) // group_rows + 1)
        if len(groups) <= 2:
            return groups
        first = start - start % self.stripe_rows
        end = min(first + self.stripe_rows, self.rows)
        return range(first // group_rows, (end - 1) // group_rows + 1)

    def _footer(self) -> Footer:
        footer: Footer | None = self._cache.get(self._file.path, Footer)
        if footer is None:
            footer = self._file.read_footer()
            self._cache.put(self._file.path, Footer, footer, footer.nbytes)
        return footer

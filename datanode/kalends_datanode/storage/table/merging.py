"""Writes the files that take the place of a merge's inputs, in bounded memory.

Inputs that fit in memory together are sorted whole. Others are merged as streams, a row group of
each at a time. If there are too many even for that, groups of them are first merged into temporary
files, as in any external sort.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import NamedTuple, TypeAlias

import numpy as np

from kalends_common.calendar import MAX_TICKS
from kalends_common.calendar.ranges import ALL_TIME, TimeRange, clip, subtract
from kalends_common.catalog.schema import TIME
from kalends_datanode.storage.rows import sorting
from kalends_datanode.storage.rows.deletions import Deletion, without
from kalends_datanode.storage.rows.narrowing import NarrowFields, narrow
from kalends_datanode.storage.rows.runs import SortedRun
from kalends_datanode.storage.shard.reader import ShardFile, present_columns
from kalends_datanode.storage.table.contents import Replacements, TableContents
from kalends_datanode.storage.table.store import TableStore

_SEGMENT_BYTES = 32
"""What a merge holds for each segment, beside its rows. It matters where a series has few rows."""

_Stream: TypeAlias = Sequence[ShardFile]
"""Files whose rows, read end to end, ascend by key."""


class Merge(NamedTuple):
    """Some files whose rows are to be written again as one sequence of files."""

    files: Sequence[ShardFile]
    """The inputs, oldest first."""
    place: ShardFile
    """The input whose place among the table's files the merged rows take."""
    shards: TimeRange | None = None
    """For a merge of late rows, the times of the shards that it is confined to.

    An input's rows at other times stay in its place, in files of their own.
    """

    @property
    def window(self) -> TimeRange:
        return self.shards or ALL_TIME[0]


def decoded_bytes(files: Sequence[ShardFile]) -> int:
    """Returns the memory that these files take when they are read whole."""
    return sum(file.entry.decoded_bytes + _SEGMENT_BYTES * file.entry.segments for file in files)


@dataclass(frozen=True, eq=False)
class Merger:
    """Merges files of one table, leaving out the rows that are deleted or have expired."""

    table: TableStore
    contents: TableContents
    """The table's files and tombstones as its manifest has them."""
    offset: int
    """The manifest's log offset."""
    max_bytes: int
    """About how much it holds of the inputs at once, and as much again of the output."""
    before_write: Callable[[], None]
    """This is called before each part of the output is written, and may end the merge by raising.
    """

    def write(self, merge: Merge) -> Replacements:
        """Durably stores a merge's new files, which no manifest names yet."""
        new: dict[ShardFile, list[ShardFile]] = {file: [] for file in merge.files}
        temporary: list[ShardFile] = []
        try:
            for file in merge.files:
                # Each side apart, or a segment could span the window and overlap all that is in it.
                for side in subtract([file.times], [merge.window]):
                    rest = list(self._live_rows([file], side))
                    is_ordered = file.entry.is_ordered
                    new[file] += self.table.write_merged(rest, self.offset, is_ordered=is_ordered)
            for runs in self._merged_rows(merge, temporary):
                self.before_write()
                new[merge.place] += self.table.write_merged(runs, self.offset, is_ordered=True)
                runs.clear()  # Or it would be held while the next runs are read.
        except Exception:
            self.table.discard(chain.from_iterable(new.values()))
            raise
        finally:
            self.table.discard(temporary)
        return new

    def _merged_rows(self, merge: Merge, temporary: list[ShardFile]) -> Iterator[list[SortedRun]]:
        """Yields a merge's rows in lists of runs of about `max_bytes`. No key is in two lists.

        A table without a key gives one list, whatever its size. Any file that is written on the way
        is added to `temporary`.
        """
        if decoded_bytes(merge.files) <= self.max_bytes or not self.table.schema.is_keyed:
            yield [_narrowed(run) for run in self._live_rows(merge.files, merge.window)]
            return
        streams: list[_Stream] = [[file] for file in merge.files]
        while len(groups := self._fitting(streams)) > 1:
            streams = [self._as_one(group, merge.window, temporary) for group in groups]
        yield from self._streamed(streams, merge.window)

    def _fitting(self, streams: Sequence[_Stream]) -> list[list[_Stream]]:
        """Splits streams into consecutive groups that can each be open at once.

        Every group but the last has at least two, so that merging the groups makes progress.
        """
        groups: list[list[_Stream]] = [[]]
        nbytes = 0
        for stream in streams:
            cost = max(map(_open_bytes, stream), default=0)
            if len(groups[-1]) >= 2 and nbytes + cost > self.max_bytes:
                groups.append([])
                nbytes = 0
            groups[-1].append(stream)
            nbytes += cost
        return groups

    def _as_one(
        self, streams: Sequence[_Stream], window: TimeRange, temporary: list[ShardFile]
    ) -> _Stream:
        """Merges streams into one of new files, which are added to `temporary`."""
        if len(streams) == 1:
            return streams[0]
        start = len(temporary)
        for runs in self._streamed(streams, window):
            self.before_write()
            run = sorting.merge(runs, self.table.schema)
            runs.clear()
            temporary += self.table.write_temporary(run, self.offset)
        return temporary[start:]

    def _streamed(self, streams: Sequence[_Stream], window: TimeRange) -> Iterator[list[SortedRun]]:
        rows = [self._live_rows(stream, window) for stream in streams]
        runs: list[SortedRun] = []
        nbytes = 0
        for run in sorting.merge_streams(rows, self.table.schema):
            runs.append(_narrowed(run))
            nbytes += run.nbytes + _SEGMENT_BYTES * len(run.series)
            if nbytes >= self.max_bytes:
                yield runs
                runs, nbytes = [], 0
        if runs:
            yield runs

    def _live_rows(self, files: Sequence[ShardFile], window: TimeRange) -> Iterator[SortedRun]:
        """Yields the files' rows in a window that are not deleted or expired, by row group."""
        unexpired = clip([window], TimeRange(self.table.droppable_before, MAX_TICKS))
        for file in files:
            hidden = self.contents.hidden(file.times, file.entry.offset)
            if not (live := subtract(clip(unexpired, file.times), hidden)):
                continue
            deletions = self.contents.deleted(file.times, file.entry.offset)
            if gone := subtract([file.times], live):
                deletions.append(Deletion(gone))
            for group in self._row_groups(file):
                if len(run := without(group, deletions)):
                    yield run

    def _row_groups(self, file: ShardFile) -> Iterator[SortedRun]:
        footer, group_rows = file.read_footer(), file.entry.group_rows
        segments = footer.segments
        names = present_columns(footer, (each.name for each in self.table.schema.stored_fields))
        for group, start in enumerate(range(0, file.entry.rows, group_rows)):
            stop = min(start + group_rows, file.entry.rows)
            low, high = segments.bounds.searchsorted([start, stop])
            columns = file.read_groups(footer, range(group, group + 1), names)
            fields = dict(zip(names, columns, strict=True))
            has_time = TIME in fields
            time = fields.pop(TIME).to_numpy() if has_time else np.zeros(stop - start, np.int64)
            bounds = segments.bounds[low : high + 1] - start
            yield SortedRun(segments.series[low:high], bounds, time, fields)


def _narrowed(run: SortedRun) -> SortedRun:
    held = {name: narrow(values) for name, values in run.fields.items()}
    return replace(run, fields=NarrowFields(held))


def _open_bytes(file: ShardFile) -> int:
    """Returns the memory that a file takes as a stream: its index, and one row group."""
    entry = file.entry
    group_bytes = entry.decoded_bytes * min(entry.group_rows, entry.rows) // entry.rows
    return group_bytes + _SEGMENT_BYTES * entry.segments

"""A table's files and tombstones in one region, as an immutable value.

A tombstone hides, within its range, the rows of every file with a lesser log offset. It is kept
only while there is such a file. The active memtable needs none: it deletes its own rows.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np
from numpy.typing import NDArray

from kalends_common.calendar import MIN_TICKS
from kalends_common.calendar.ranges import RangeMap, Ranges, TimeRange, clip, meets, touch
from kalends_datanode.storage.memtable import MemtablePart
from kalends_datanode.storage.rows.deletions import Deletion, InstantDeletion, followed_by
from kalends_datanode.storage.shard.reader import ShardFile

Replacements: TypeAlias = Mapping[ShardFile, Sequence[ShardFile]]
"""Some of a table's files, each with the files that take its place, which may be none."""

_FEW_FILES = 16
"""A Python loop over this many files costs less than one step of NumPy's."""


@dataclass(frozen=True, eq=False)
class ShardFiles:
    """A table's shard files in one region, oldest first.

    Of two rows with one key, the one in the later file wins.
    """

    all: tuple[ShardFile, ...] = ()

    @cached_property
    def shards(self) -> frozenset[int]:
        return frozenset(shard for file in self.all for shard in file.entry.shards)

    @cached_property
    def rows(self) -> int:
        return sum(file.entry.rows for file in self.all)

    @cached_property
    def chunk_count(self) -> int:
        return sum(file.entry.chunks for file in self.all)

    @cached_property
    def segment_count(self) -> int:
        return sum(file.entry.segments for file in self.all)

    @cached_property
    def last_time(self) -> int:
        return max((file.times.last for file in self.all), default=MIN_TICKS)

    @cached_property
    def _times(self) -> NDArray[np.int64]:
        return np.array([file.times for file in self.all], dtype=np.int64).reshape(-1, 2).T

    def replaced(self, replacements: Replacements) -> "ShardFiles":
        return ShardFiles(tuple(new for old in self.all for new in replacements.get(old, [old])))

    def before(self, time: int) -> list[ShardFile]:
        """Returns the files whose every row is earlier than a time."""
        if time == MIN_TICKS:
            return []
        return [self.all[position] for position in np.flatnonzero(self._times[1] < time).tolist()]

    def touching(self, ranges: Ranges) -> list[ShardFile]:
        """Returns the files whose range of times overlaps any of these ranges."""
        if len(self.all) <= _FEW_FILES:
            return [file for file in self.all if meets(ranges, file.times)]
        kept = touch(ranges, self._times[0], self._times[1])
        return [self.all[position] for position in np.flatnonzero(kept).tolist()]


@dataclass(frozen=True, eq=False)
class TableContents:
    """All of a table's data in one region but for its active memtable. Changes make a new value."""

    files: ShardFiles = field(default_factory=ShardFiles)
    tombstones: RangeMap[int] = field(default_factory=RangeMap)
    """The tombstones that cover every series and key, as the log offset of each range of time."""
    deletions: tuple[Deletion, ...] = ()
    """The tombstones that cover only some series or keys, oldest first."""
    frozen: tuple[MemtablePart, ...] = ()
    """The memtable that is being flushed.

    Tombstones hide its rows as they would those of a file with the offset `frozen_offset`.
    """
    frozen_offset: int = 0
    """The log offset at which the frozen memtable was set aside."""

    def hidden(self, times: TimeRange, offset: int) -> list[TimeRange]:
        """Returns the times that `tombstones` hide in a file with these times and log offset."""
        return [each for each, at in self.tombstones.over(times) if at > offset]

    def deleted(self, times: TimeRange, offset: int) -> list[Deletion]:
        """Returns those of `deletions` that apply to a file with these times and log offset."""
        near = (each for each in self.deletions if meets(each.ranges, times))
        return [later for each in near if (later := each.since(offset))]

    def after(self, deletion: Deletion) -> "TableContents":
        """Returns the contents with a tombstone for a deletion, if it can hide any row."""
        offset = deletion.offset
        if deletion.series is None and deletion.key_condition is None:
            covering = [each for each in deletion.ranges if self._covers([each], offset)]
            return replace(self, tombstones=self.tombstones.with_value(covering, offset))
        if self._covers(deletion.ranges, offset):
            return replace(self, deletions=followed_by(self.deletions, deletion))
        return self

    def with_files(self, files: Sequence[ShardFile]) -> "TableContents":
        return replace(self, files=ShardFiles((*self.files.all, *files))) if files else self

    def flushed(self, files: Sequence[ShardFile]) -> "TableContents":
        """Returns the contents with these files in place of the frozen memtable."""
        return replace(self.with_files(files), frozen=())._without_unused_tombstones()

    def merged(self, replacements: Replacements) -> "TableContents":
        """Returns the contents with a merge's new files in the places of its old ones."""
        return replace(self, files=self.files.replaced(replacements))._without_unused_tombstones()

    def through(self, offset: int) -> "TableContents":
        """Returns the files and tombstones that a manifest at this offset holds.

        The log has the rest.
        """
        return TableContents(
            ShardFiles(tuple(file for file in self.files.all if file.entry.offset <= offset)),
            RangeMap.of((each, at) for each, at in self.tombstones if at <= offset),
            tuple(earlier for each in self.deletions if (earlier := each.through(offset))),
        )

    def _without_unused_tombstones(self) -> "TableContents":
        covering = ((each, at) for each, at in self.tombstones if self._covers([each], at))
        deletions = (used for each in self.deletions if (used := self._used_part(each)))
        return replace(self, tombstones=RangeMap.of(covering), deletions=tuple(deletions))

    def _used_part(self, deletion: Deletion) -> Deletion | None:
        """Returns as much of a deletion as may still hide a row, or None if none of it can."""
        if not isinstance(deletion, InstantDeletion):
            return deletion if self._covers(deletion.ranges, deletion.offset) else None
        if self.frozen:
            return deletion
        is_used = np.zeros(len(deletion.instants), np.bool_)
        for file in self.files.touching(deletion.ranges):
            if file.entry.offset < deletion.offset:
                is_used |= deletion.within(file.series, file.times, file.entry.offset)
        return deletion.where(is_used)

    def _covers(self, ranges: Ranges, offset: int) -> bool:
        return any(file.entry.offset < offset for file in self.files.touching(ranges)) or any(
            clip(ranges, part.times) for part in self.frozen
        )

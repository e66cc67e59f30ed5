"""The times that writes and deletes have touched, as a few ranges that cover them all."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from kalends.v1 import derived_pb2
from kalends_common.calendar import Ticks
from kalends_common.plan.fragments import TimeRange
from kalends_common.plan.ranges import Ranges


@dataclass(frozen=True, eq=False)
class CountedRanges:
    """Ascending and disjoint, each with the number of rows that were written in it."""

    firsts: Ticks
    lasts: Ticks
    rows: NDArray[np.int64]

    @classmethod
    def of_rows(cls, time: Ticks, max_ranges: int) -> "CountedRanges":
        """There must be a row."""
        if (time[1:] < time[:-1]).any():
            time = np.sort(time)
        starts = np.flatnonzero(np.append(True, time[1:] != time[:-1]))
        return cls(time[starts], time[starts], np.diff(starts, append=len(time))).at_most(
            max_ranges
        )

    @classmethod
    def of_ranges(cls, ranges: Ranges) -> Self:
        edges = np.array(ranges, dtype=np.int64).reshape(-1, 2)
        return cls(edges[:, 0], edges[:, 1], np.zeros(len(edges), np.int64))

    @classmethod
    def union(cls, parts: Sequence["CountedRanges"]) -> "CountedRanges":
        """There must be a range."""
        firsts = np.concatenate([part.firsts for part in parts])
        order = firsts.argsort(kind="stable")
        lasts = np.maximum.accumulate(np.concatenate([part.lasts for part in parts])[order])
        sorted_ = cls(firsts[order], lasts, np.concatenate([part.rows for part in parts])[order])
        return sorted_._cut_after(np.flatnonzero(sorted_.firsts[1:] > lasts[:-1]))

    def __len__(self) -> int:
        return len(self.firsts)

    @property
    def ranges(self) -> list[TimeRange]:
        return list(map(TimeRange, self.firsts.tolist(), self.lasts.tolist()))

    def at_most(self, count: int) -> "CountedRanges":
        """Only the widest gaps stay open, so a row far from the others keeps a range of its own."""
        if len(self) <= count:
            return self
        gaps = (self.firsts[1:] - self.lasts[:-1]).view(np.uint64)
        # Only the few that can be among the widest are sorted.
        wide = np.flatnonzero(gaps >= np.partition(gaps, -count)[-count])
        widest = wide[gaps[wide].argsort(kind="stable")[len(wide) - count + 1 :]]
        return self._cut_after(np.sort(widest))

    def to_proto(self) -> derived_pb2.CountedRanges:
        steps = np.diff(np.stack([self.firsts, self.lasts], axis=1).ravel(), prepend=0)
        return derived_pb2.CountedRanges(steps=steps.tolist(), rows=self.rows.tolist())

    @classmethod
    def from_proto(cls, message: derived_pb2.CountedRanges) -> Self:
        edges = np.array(message.steps, np.int64).cumsum()
        return cls(edges[0::2], edges[1::2], np.array(message.rows, np.int64))

    def _cut_after(self, positions: NDArray[np.intp]) -> "CountedRanges":
        starts, ends = np.append(0, positions + 1), np.append(positions, len(self) - 1)
        rows = np.add.reduceat(self.rows, starts)
        return CountedRanges(self.firsts[starts], self.lasts[ends], rows)

"""The windows of consecutive occurrences, and the part of each that its run replaces."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from kalends_common.calendar import Buckets, Duration, Schedule, Ticks
from kalends_common.calendar.ranges import TimeRange


@dataclass(frozen=True, eq=False)
class Windows:
    schedule: Schedule
    first_index: int
    starts: Ticks
    ends: Ticks
    kept_ends: Ticks
    """Where windows overlap, one whose successor has run or is about to yields to it."""

    @classmethod
    def of(cls, schedule: Schedule, occurrences: range, *, last_yields: bool) -> Self:
        starts, ends = schedule.windows(np.arange(occurrences.start, occurrences.stop))
        following = schedule.window(occurrences.stop)[0] if last_yields else ends[-1]
        kept_ends = np.minimum(ends, np.append(starts[1:], following))
        return cls(schedule, occurrences.start, starts, ends, kept_ends)

    @classmethod
    def given(cls, schedule: Schedule, index: int, window: TimeRange, *, last_yields: bool) -> Self:
        end = window.last + 1
        kept_end = min(end, schedule.starts.at(index + 1)) if last_yields else end
        edges = (np.array([edge], dtype=np.int64) for edge in (window.first, end, kept_end))
        return cls(schedule, index, *edges)

    def __len__(self) -> int:
        return len(self.starts)

    def part(self, first: int, end: int) -> "Windows":
        arrays = (each[first:end] for each in (self.starts, self.ends, self.kept_ends))
        return Windows(self.schedule, self.first_index + first, *arrays)

    @property
    def reach(self) -> TimeRange:
        return TimeRange(int(self.starts.min()), int(self.ends.max()) - 1)

    def replaced(self) -> list[TimeRange]:
        """What the runs replace, with neighbours joined."""
        held = self.starts < self.kept_ends
        starts, ends = self.starts[held], self.kept_ends[held]
        if not len(starts):
            return []
        apart = starts[1:] > ends[:-1]
        firsts, lasts = starts[np.append(True, apart)], ends[np.append(apart, True)] - 1
        return list(map(TimeRange, firsts.tolist(), lasts.tolist()))

    def buckets(
        self, interval: Duration, step: Duration | None, limit: int, *, only_kept: bool
    ) -> Buckets:
        last_index = self.first_index + len(self) - 1
        ns, starts, ends = self.schedule.buckets(
            self.first_index, last_index, interval, step, limit=limit
        )
        owners = ns - self.first_index
        # A window that was given rules, even if its giver has other zone rules than this node.
        starts, ends = np.maximum(starts, self.starts[owners]), np.minimum(ends, self.ends[owners])
        held = (starts < ends) & (starts < (self.kept_ends if only_kept else self.ends)[owners])
        return Buckets(starts[held], ends[held])

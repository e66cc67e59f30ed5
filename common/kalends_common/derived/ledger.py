"""What a region keeps about the commits to a derived table, in the same records as its rows.

The source offsets at which each window was read stop a slow old run from undoing a newer one. Past
a budget the earliest windows are made one, with the latest of their offsets: that can refuse a run
that it need not, but never admits one that it should refuse, and a run that reads its source again
always passes. So those offsets may overstate what a window has seen, and never understate it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self, TypeAlias

from kalends.v1 import derived_pb2
from kalends_common.calendar.ranges import RangeMap, Ranges, TimeRange, hull

MAX_WINDOWS = 1_024
MAX_MARKS = 128

Offsets: TypeAlias = Mapping[int, int]
"""An offset in the log of each source region, by the region's id."""


class ChangelogMark(NamedTuple):
    """The position that a changelog had reached, and the time at which it did."""

    position: int
    logged_ms: int


@dataclass(frozen=True)
class Ledger:
    """A region's record of the commits to one derived table. See `Ledger` in derived.proto."""

    token: int = 0
    """The fencing token of the query that writes the table."""
    windows: RangeMap[Offsets] = field(default_factory=RangeMap)
    """The source offsets at which each window was last read."""
    checkpoint: bytes = b""
    sequence: int = 0
    """The number of checkpoints that have been committed."""
    marks: tuple[ChangelogMark, ...] = ()

    def of_writer(self, token: int) -> "Ledger":
        """Returns the ledger as the writer with this token sees it: empty, if it was another's.

        What an earlier writer read says nothing about its successor's source.
        """
        return self if token == self.token else Ledger(token)

    def supersedes(self, windows: Ranges, offsets: Offsets) -> bool:
        """Returns whether any of the windows holds rows that were read at later offsets."""
        return any(
            held.get(region, 0) > offset
            for window in windows
            for _, held in self.windows.over(window)
            for region, offset in offsets.items()
        )

    def with_windows(self, windows: Ranges, offsets: Offsets) -> Self:
        """Returns a ledger that records these windows as read at these offsets."""
        updated = self.windows.with_value(windows, offsets)
        if len(updated) > MAX_WINDOWS:
            count = len(updated) - MAX_WINDOWS // 2
            latest: dict[int, int] = {}
            for held in updated.values[:count]:
                latest |= {region: max(at, latest.get(region, 0)) for region, at in held.items()}
            updated = updated.with_value([hull(updated.ranges[:count])], latest)
        return replace(self, windows=updated)

    def with_checkpoint(self, checkpoint: bytes) -> Self:
        return replace(self, checkpoint=checkpoint, sequence=self.sequence + 1)

    @property
    def position(self) -> int:
        """The position of a changelog's last row, or 0 if it has had none."""
        return self.marks[-1].position if self.marks else 0

    def position_at(self, logged_ms: int) -> int:
        """Returns a position that the changelog had reached by this time."""
        return max((mark.position for mark in self.marks if mark.logged_ms <= logged_ms), default=0)

    def with_mark(self, mark: ChangelogMark, trimmed_before: int) -> Self:
        """Returns a ledger with the mark added, and without those of trimmed positions.

        Past a budget, the mark whose neighbours are closest in time is forgotten.
        """
        marks = [*(each for each in self.marks if each.position >= trimmed_before), mark]
        if len(marks) > MAX_MARKS:
            inner = range(1, len(marks) - 1)
            del marks[min(inner, key=lambda at: marks[at + 1].logged_ms - marks[at - 1].logged_ms)]
        return replace(self, marks=tuple(marks))

    def to_proto(self) -> derived_pb2.Ledger:
        message = derived_pb2.Ledger(
            token=self.token, checkpoint=self.checkpoint, sequence=self.sequence
        )
        for times, offsets in self.windows:
            message.windows.add(times=times.to_proto(), source_offsets=offsets)
        for mark in self.marks:
            message.marks.add(position=mark.position, logged_ms=mark.logged_ms)
        return message

    @classmethod
    def from_proto(cls, message: derived_pb2.Ledger) -> Self:
        windows = ((TimeRange.from_proto(w.times), dict(w.source_offsets)) for w in message.windows)
        marks = tuple(ChangelogMark(mark.position, mark.logged_ms) for mark in message.marks)
        return cls(message.token, RangeMap.of(windows), message.checkpoint, message.sequence, marks)

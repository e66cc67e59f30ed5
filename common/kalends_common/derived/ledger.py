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
"""By region id."""


class ChangelogMark(NamedTuple):
    position: int
    logged_ms: int


@dataclass(frozen=True)
class Ledger:
    """See `Ledger` in derived.proto."""

    token: int = 0
    windows: RangeMap[Offsets] = field(default_factory=RangeMap)
    checkpoint: bytes = b""
    sequence: int = 0
    marks: tuple[ChangelogMark, ...] = ()

    def of_writer(self, token: int) -> "Ledger":
        """What an earlier writer read says nothing about its successor's source."""
        return self if token == self.token else Ledger(token)

    def supersedes(self, windows: Ranges, offsets: Offsets) -> bool:
        return any(
            held.get(region, 0) > offset
            for window in windows
            for _, held in self.windows.over(window)
            for region, offset in offsets.items()
        )

    def with_windows(self, windows: Ranges, offsets: Offsets) -> Self:
        painted = self.windows.painted(windows, offsets)
        if len(painted) > MAX_WINDOWS:
            count = len(painted) - MAX_WINDOWS // 2
            latest: dict[int, int] = {}
            for held in painted.values[:count]:
                latest |= {region: max(at, latest.get(region, 0)) for region, at in held.items()}
            painted = painted.painted([hull(painted.ranges[:count])], latest)
        return replace(self, windows=painted)

    def with_checkpoint(self, checkpoint: bytes) -> Self:
        return replace(self, checkpoint=checkpoint, sequence=self.sequence + 1)

    @property
    def position(self) -> int:
        """Of a changelog's last row; 0 if it has had none."""
        return self.marks[-1].position if self.marks else 0

    def position_at(self, logged_ms: int) -> int:
        """A position that a changelog had reached by then."""
        return max((mark.position for mark in self.marks if mark.logged_ms <= logged_ms), default=0)

    def with_mark(self, mark: ChangelogMark, trimmed_before: int) -> Self:
        """Past a budget, the mark whose neighbours are closest in time is forgotten."""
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

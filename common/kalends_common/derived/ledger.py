"""What a region keeps about the commits to a derived table, in the same records as its rows.

For each window, the ledger has the source offsets at which it was read. A commit that read the
window at earlier offsets is refused, so a slow old run cannot undo a newer one.

Past `MAX_WINDOWS`, the earliest windows are merged into one, with the latest of their offsets. So
the offsets may overstate what a window has seen, and never understate it. That can refuse a run
needlessly, but never admits a stale one, and a run that reads its source again always passes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import NamedTuple, Self, TypeAlias

from kalends.v1 import derived_pb2
from kalends_common.calendar import Precision
from kalends_common.calendar.ranges import RangeMap, Ranges, TimeRange, hull

MAX_WINDOWS = 1_024
MAX_MARKS = 128

_NS_PER_MS = 1_000_000
_WEEK_MS = 7 * 86_400_000

Offsets: TypeAlias = Mapping[int, int]
"""An offset in the log of each source region, by the region's id."""


class ChangelogMark(NamedTuple):
    """The position that a log had reached at the end of a commit, and the time at which it did."""

    position: int
    logged_ms: int
    committed_ns: int = 0
    """The commit time of the row at `position`, or 0 if the first release made the mark."""
    latest_time: int | None = None
    """The greatest `time` among the owner's rows that are logged up to `position`, if known."""

    @property
    def committed_by_ns(self) -> int:
        """A time by which the row at `position` had been committed."""
        return self.committed_ns or (self.logged_ms + 1) * _NS_PER_MS

    def time_bound(self, precision: Precision) -> int:
        """Returns a time that none of the rows logged up to `position` is later than.

        Without a `latest_time`, that is a week after the mark. A window is written once it has
        ended, and the first release kept its history for a week.
        """
        if self.latest_time is not None:
            return self.latest_time
        return (self.logged_ms + _WEEK_MS) * precision.ticks_per_ms

    def to_proto(self) -> derived_pb2.Ledger.Mark:
        return derived_pb2.Ledger.Mark(**self._asdict())

    @classmethod
    def from_proto(cls, message: derived_pb2.Ledger.Mark) -> Self:
        latest_time = message.latest_time if message.HasField("latest_time") else None
        return cls(message.position, message.logged_ms, message.committed_ns, latest_time)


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
    closed: tuple[TimeRange, ...] = ()
    """The times of the closed windows. They outlive the query that closed them."""
    is_unfinished: bool = False
    """Whether the writer has work left that no change to a source will call it back for."""
    committed_ns: int = 0
    """When the last commit that the region took part in was decided. It rises with each commit."""
    region_commits: Mapping[int, int] = field(default_factory=dict)
    """The `committed_ns` that each region has once it holds all the commits up to that one.

    The key is the region's id. Only a spread table has these.
    """
    former_checkpoint: bytes = b""
    """The last checkpoint of an earlier writer, until this one has committed its own."""

    def of_writer(self, token: int) -> "Ledger":
        """Returns the ledger of the query with this fencing token: this one, or a fresh one.

        Another token means a new query, which may read other sources, so the old offsets and
        checkpoint do not apply. The closed windows and the order of commits stay.
        """
        if token == self.token:
            return self
        return replace(
            self,
            token=token,
            windows=RangeMap(),
            checkpoint=b"",
            sequence=0,
            is_unfinished=False,
            former_checkpoint=self.checkpoint or self.former_checkpoint,
        )

    def supersedes(self, windows: Ranges, offsets: Offsets) -> bool:
        """Returns whether a commit that read `windows` at `offsets` is out of date.

        It is if any of the windows was last read at a later offset, in any source region.
        """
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
        return replace(
            self, checkpoint=checkpoint, sequence=self.sequence + 1, former_checkpoint=b""
        )

    @property
    def position(self) -> int:
        """The position of a changelog's last row, or 0 if it has had none."""
        return self.marks[-1].position if self.marks else 0

    def position_at(self, logged_ms: int) -> int:
        """Returns the changelog position of the last mark at or before this time, or 0 if none.

        Not every commit keeps its mark, so the changelog may have been further on.
        """
        return max((mark.position for mark in self.marks if mark.logged_ms <= logged_ms), default=0)

    def position_before(self, time: int, precision: Precision) -> int:
        """Returns the last marked position up to which every logged row is earlier than `time`.

        It is 0 if there is none.
        """
        earlier = takewhile(lambda mark: mark.time_bound(precision) < time, self.marks)
        return max((mark.position for mark in earlier), default=0)

    def with_mark(self, mark: ChangelogMark, trimmed_before: int) -> Self:
        """Returns a ledger with the mark added, and without the marks of trimmed rows but the last.

        That one tells a reader what was trimmed. Past `MAX_MARKS`, the mark whose neighbours are
        closest in time is forgotten.
        """
        marks = [*(each for each in self.marks if each.position >= trimmed_before - 1), mark]
        if len(marks) > MAX_MARKS:
            inner = range(1, len(marks) - 1)
            del marks[min(inner, key=lambda at: marks[at + 1].logged_ms - marks[at - 1].logged_ms)]
        return replace(self, marks=tuple(marks))

    def to_proto(self) -> derived_pb2.Ledger:
        message = derived_pb2.Ledger(
            token=self.token,
            checkpoint=self.checkpoint,
            sequence=self.sequence,
            closed=[times.to_proto() for times in self.closed],
            is_unfinished=self.is_unfinished,
            committed_ns=self.committed_ns,
            region_commits=self.region_commits,
            former_checkpoint=self.former_checkpoint,
        )
        for times, offsets in self.windows:
            message.windows.add(times=times.to_proto(), source_offsets=offsets)
        message.marks.extend(mark.to_proto() for mark in self.marks)
        return message

    @classmethod
    def from_proto(cls, message: derived_pb2.Ledger) -> Self:
        windows = ((TimeRange.from_proto(w.times), dict(w.source_offsets)) for w in message.windows)
        marks = tuple(map(ChangelogMark.from_proto, message.marks))
        return cls(
            token=message.token,
            windows=RangeMap.of(windows),
            checkpoint=message.checkpoint,
            sequence=message.sequence,
            marks=marks,
            closed=tuple(map(TimeRange.from_proto, message.closed)),
            is_unfinished=message.is_unfinished,
            committed_ns=message.committed_ns,
            region_commits=dict(message.region_commits),
            former_checkpoint=message.former_checkpoint,
        )

"""The epoch in which each record of a log was written.

An epoch has one primary, which gives out each offset once. So two logs that have a record of the
same epoch at the same offset are equal up to there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

MAX_EPOCHS = 64
"""A replica that has missed more epochs with writes in them is copied afresh."""


@dataclass(frozen=True)
class EpochHistory:
    starts: tuple[tuple[int, int], ...] = ()
    """Each epoch and its first offset, oldest first. The last runs to the end of the log."""

    @classmethod
    def of(cls, numbers: Iterable[int]) -> Self:
        """The reverse of `numbers`."""
        each = iter(numbers)
        return cls(tuple(zip(each, each, strict=False)))

    def numbers(self) -> list[int]:
        return [number for start in self.starts for number in start]

    def with_record(self, epoch: int, offset: int) -> "EpochHistory":
        """With a record added at the end."""
        if self.starts and self.starts[-1][0] == epoch:
            return self
        return EpochHistory((*self.starts, (epoch, offset))[-MAX_EPOCHS:])

    def through(self, offset: int) -> "EpochHistory":
        return EpochHistory(tuple(start for start in self.starts if start[1] <= offset))

    def common_prefix_end(self, primary: "EpochHistory", end: int) -> int:
        """The offset through which this log, which stops at `end`, equals a primary's."""
        theirs = primary._last_offsets(end)
        common = (min(at, theirs.get(epoch, 0)) for epoch, at in self._last_offsets(end).items())
        return max(common, default=0)

    def _last_offsets(self, end: int) -> dict[int, int]:
        lasts = [*(first - 1 for _, first in self.starts[1:]), end]
        return {epoch: last for (epoch, _), last in zip(self.starts, lasts, strict=False)}


@dataclass(frozen=True, slots=True)
class LogPosition:
    """Where a replica's log stands."""

    end: int = 0
    committed: int = 0
    """As far as this replica knows."""
    epoch_history: EpochHistory = field(default_factory=EpochHistory)

"""The epoch in which each record of a log was written.

An epoch has one primary, which gives out each offset once. So two logs that have a record of the
same epoch at the same offset are equal up to there.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self

MAX_EPOCHS = 64
"""The most epochs that a history remembers. A replica that has missed more is copied afresh."""


@dataclass(frozen=True)
class EpochHistory:
    """The offset at which each epoch began in one log, like Kafka's leader epoch cache.

    An epoch in which nothing was written is left out.
    """

    starts: tuple[tuple[int, int], ...] = ()
    """Each epoch with its first offset, oldest first. The last epoch runs to the end of the log."""

    @classmethod
    def of(cls, numbers: Iterable[int]) -> Self:
        """Reads a history from a flat list in which each epoch is followed by its first offset."""
        each = iter(numbers)
        return cls(tuple(zip(each, each, strict=False)))

    def numbers(self) -> list[int]:
        """Returns each epoch and then its first offset, as protobuf's `lineage` fields do."""
        return [number for start in self.starts for number in start]

    def with_record(self, epoch: int, offset: int) -> "EpochHistory":
        """Returns the history once a record of this epoch and offset is appended to the log."""
        if self.starts and self.starts[-1][0] == epoch:
            return self
        return EpochHistory((*self.starts, (epoch, offset))[-MAX_EPOCHS:])

    def through(self, offset: int) -> "EpochHistory":
        """Returns the history of the log's records up to and including an offset."""
        return EpochHistory(tuple(start for start in self.starts if start[1] <= offset))

    def common_prefix_end(self, primary: "EpochHistory", end: int) -> int:
        """Returns the offset through which this log, which stops at `end`, equals a primary's."""
        theirs = primary._last_offsets(end)
        common = (min(at, theirs.get(epoch, 0)) for epoch, at in self._last_offsets(end).items())
        return max(common, default=0)

    def _last_offsets(self, end: int) -> dict[int, int]:
        lasts = [*(first - 1 for _, first in self.starts[1:]), end]
        return {epoch: last for (epoch, _), last in zip(self.starts, lasts, strict=False)}


@dataclass(frozen=True, slots=True)
class LogPosition:
    """How far one replica's log reaches, and which epochs wrote it."""

    end: int = 0
    """The offset of the log's last record, or 0 if there has been none."""
    committed: int = 0
    """The last offset that this replica knows to be committed."""
    epoch_history: EpochHistory = field(default_factory=EpochHistory)

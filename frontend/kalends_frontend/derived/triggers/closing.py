"""Says which windows `CLOSE AFTER` has closed.

That follows from the clock and the checkpoint alone. So a window is closed from its deadline on,
whether or not a step has run since, and a change that is first seen later becomes an adjustment.
"""

from bisect import bisect_right
from contextlib import suppress
from dataclasses import dataclass

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MAX_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, hull, subtract, union
from kalends_common.catalog.continuous import ContinuousQuery
from kalends_frontend.derived.reach.windows import FIRST_INDEX, LAST_INDEX, Windows
from kalends_frontend.derived.triggers.checkpoints import ComputedAt, QueryCheckpoint

_PROMPT_S = 1
"""A window that is computed within so long of falling due is taken to have been computed then."""
_MAX_DEADLINES = 256
"""Past so many deadlines of their own, the earliest windows take that of the next."""


@dataclass(frozen=True)
class Closing:
    """One continuous query's deadlines, at the instant `now`."""

    definition: ContinuousQuery
    windows: Windows
    now: int

    def closed(self, stored: Ranges, checkpoint: QueryCheckpoint) -> Ranges:
        """Returns the times of the closed windows, given those that the ledger has."""
        if self.definition.close_after is None:
            return stored
        ran = clip(checkpoint.ran, TimeRange(FIRST_INDEX, self._last_past_deadline()))
        waiting = union(each.occurrences for each in self.unexpired(checkpoint))
        return union([*stored, *self.windows.spans(subtract(ran, waiting))])

    def closed_until(
        self, closed: Ranges, stored: Ranges, checkpoint: QueryCheckpoint
    ) -> int | None:
        """Returns the end of the last of the `closed` windows that users may rely on, if any.

        A step that began before a window's deadline may still commit its repair. So a window with
        work left counts only once the ledger has it among the `stored` ones. Nor does a window
        count while an earlier one that the schedule ran is open, as after REOPEN.
        """
        if self.definition.close_after is not None and checkpoint.first_scheduled is not None:
            scheduled = clip(checkpoint.ran, TimeRange(checkpoint.first_scheduled, LAST_INDEX))
            awaited = self.windows.spans(union([*checkpoint.dirty, *checkpoint.backfill]))
            unstored = subtract(closed, stored)
            may_change = [
                *subtract(self.windows.spans(scheduled), closed)[:1],
                *(part for each in unstored for part in clip(awaited, each)[:1]),
            ]
            if may_change:
                closed = subtract(closed, [TimeRange(min(may_change).first, MAX_TICKS)])
        return closed[-1].last + 1 if closed else None

    def next_deadline(self, checkpoint: QueryCheckpoint) -> int | None:
        """Returns when the next window closes by itself, or None if none that has run will."""
        if self.definition.close_after is None:
            return None
        deadlines = [self._deadline(each.at) for each in self.unexpired(checkpoint)]
        if later := clip(checkpoint.ran, TimeRange(self._last_past_deadline() + 1, LAST_INDEX)):
            deadlines.append(self._deadline(self._due_at(later[0].first)))
        return min(deadlines, default=None)

    def unexpired(self, checkpoint: QueryCheckpoint) -> list[ComputedAt]:
        """Returns the windows with a deadline of their own that has yet to come."""
        return [each for each in checkpoint.computed_at if self._deadline(each.at) > self.now]

    def after_computing(self, checkpoint: QueryCheckpoint, occurrences: Ranges) -> list[ComputedAt]:
        """Returns a checkpoint's `computed_at` once these windows' time to close starts now."""
        if self.definition.close_after is None:
            return []
        prompt = _PROMPT_S * self.windows.schedule.calendar.precision.ticks_per_second
        late = (each for each in occurrences if self._due_at(each.first) + prompt < self.now)
        noted = [*self.unexpired(checkpoint), *(ComputedAt(each, self.now) for each in late)]
        if len(noted) > _MAX_DEADLINES:
            merged, noted = noted[: -_MAX_DEADLINES + 1], noted[-_MAX_DEADLINES + 1 :]
            noted.insert(0, ComputedAt(hull(each.occurrences for each in merged), merged[-1].at))
        return noted

    def _last_past_deadline(self) -> int:
        """Returns the last occurrence that has closed by now, if it ran when it fell due."""
        last_due = self.windows.schedule.last_due(self.now)
        ticks = self.windows.schedule.calendar.precision
        assert self.definition.close_after is not None
        longest = self.definition.close_after.most_ticks(ticks) + self.definition.delay
        candidates = range(
            self.windows.schedule.last_due(max(self.now - longest, -MAX_TICKS)), last_due + 1
        )
        passed = bisect_right(candidates, self.now, key=lambda n: self._deadline(self._due_at(n)))
        return candidates.start + passed - 1

    def _due_at(self, index: int) -> int:
        with suppress(OutOfRangeError):
            return self.windows.schedule.execution_time(index) + self.definition.delay
        return MAX_TICKS if index > 0 else -MAX_TICKS

    def _deadline(self, since: int) -> int:
        assert self.definition.close_after is not None
        with suppress(OutOfRangeError):
            return self.windows.schedule.calendar.apply(since, self.definition.close_after)
        return MAX_TICKS

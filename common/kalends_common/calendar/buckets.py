"""An explicit list of buckets, which may overlap or leave holes.

Each is half-open and not empty. Starts ascend strictly and ends never descend, so the buckets that
hold an instant are always consecutive.
"""

from dataclasses import dataclass

import numpy as np

from kalends.errors import LimitError
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration, require_positive
from kalends_common.calendar.progression import Progression, terms_of
from kalends_common.calendar.ticks import Mask, Ticks, distinct, saturated_sum


@dataclass(frozen=True, eq=False)
class Buckets:
    starts: Ticks
    ends: Ticks

    @staticmethod
    def over(
        calendar: Calendar,
        start: int,
        end: int,
        width: Duration,
        step: Duration | None = None,
        *,
        limit: int,
    ) -> "Buckets":
        """The buckets of `GROUP BY([start, end), width, step)`, each cut at `end`."""
        step = step_of(calendar, width, step)
        progression = Progression(calendar, start, Duration(), step)
        count = progression.last_up_to(end - 1) + 1 if start < end else 0
        if count > limit:
            raise too_many_buckets(f"{count:,}", limit)
        ks = np.arange(count, dtype=np.int64)
        starts = progression.at_each(ks)
        ends = np.minimum(saturated_sum(*terms_of(calendar, start, width, (ks, step))), end)
        keep = shown(starts, ends, ks)
        return Buckets(starts[keep], ends[keep])

    def __len__(self) -> int:
        return len(self.starts)

    def cuts(self) -> Ticks:
        """Every start and end, in order. Between two of them, all instants share their buckets."""
        return distinct(np.sort(np.concatenate([self.starts, self.ends]), kind="stable"))

    def assign(self, instants: Ticks) -> tuple[Ticks, Ticks]:
        """Pairs of indexes, by row and then by bucket: each row with each bucket that holds it."""
        first, counts = self._holders(instants)
        rows, ranks = enumerate_runs(counts)
        return rows, first[rows] + ranks

    def count_assignments(self, instants: Ticks) -> Ticks:
        """How many buckets hold each row, to size `assign` before calling it."""
        return self._holders(instants)[1]

    def _holders(self, instants: Ticks) -> tuple[Ticks, Ticks]:
        ended = np.searchsorted(self.ends, instants, side="right")
        return ended, np.searchsorted(self.starts, instants, side="right") - ended


def step_of(calendar: Calendar, width: Duration, step: Duration | None) -> Duration:
    """The step, which defaults to the width. Both must be positive."""
    require_positive(width, "A bucket's width", calendar.precision)
    if step is None:
        return width
    require_positive(step, "The step between buckets", calendar.precision)
    return step


def shown(starts: Ticks, ends: Ticks, ks: Ticks) -> Mask:
    """Leave out empty buckets, and that of a skipped day, which starts with its successor."""
    keep = starts < ends
    keep[:-1] &= (starts[:-1] != starts[1:]) | (ks[1:] == 0)
    return keep


def enumerate_runs(counts: Ticks) -> tuple[Ticks, Ticks]:
    """Every pair `(i, k)` with `0 <= k < counts[i]`, in order."""
    owners = np.repeat(np.arange(len(counts), dtype=np.int64), counts)
    firsts = np.cumsum(counts) - counts
    return owners, np.arange(len(owners), dtype=np.int64) - firsts[owners]


def too_many_buckets(count: str, limit: int) -> LimitError:
    return LimitError(
        f"The range has {count} buckets, and max_buckets is {limit:,}. "
        "Use wider buckets or a shorter range, or raise max_buckets."
    )

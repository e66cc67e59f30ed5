"""Occurrences that are computed together, and committed with the dirt that they leave."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from kalends_common.calendar.ranges import Ranges, TimeRange, subtract
from kalends_common.writes.rows import Rows
from kalends_frontend import commits
from kalends_frontend.derived.continuous.survey import Survey
from kalends_frontend.derived.continuous.windows import Windows
from kalends_frontend.execution import Execution

_MAX_CONFLICTS = 20


@dataclass(frozen=True, eq=False)
class Batch:
    survey: Survey
    """Taken before anything was read for it."""
    stretches: Ranges = ()
    """The occurrences to compute."""
    settled: Ranges = ()
    """Those that are clean afterwards: the stretches, and any that need or allow no computing."""
    last_wanted: int | None = None
    """Where the caller runs occurrences in order: the last, to which the others yield."""
    given: TimeRange | None = None
    """The window of a scheduled occurrence, as the scheduler has it."""

    def __len__(self) -> int:
        return sum(last - first + 1 for first, last in self.stretches)

    @property
    def reads_held(self) -> bool:
        return bool(self.stretches) and self.stretches[0].first < self.survey.first_unexpired

    def windows(self, frontier: int) -> Sequence[Windows]:
        """The last occurrence of a stretch yields to its successor if that has run, or will."""
        last_run, schedule = frontier - 1, self.survey.schedule
        if self.last_wanted is not None:
            last_run = max(last_run, self.last_wanted)
        return [
            Windows.of(schedule, range(first, last + 1), last_yields=last < last_run)
            if self.given is None
            else Windows.given(schedule, first, self.given, last_yields=last < last_run)
            for first, last in self.stretches
        ]

    def commit(self, execution: Execution, rows: Rows | None) -> Survey | None:
        """Gives the survey as it is afterwards, or None if the rows must be computed again."""
        began, scanner = self.survey, execution.scanner
        replaced, offsets = self._replaced(began), {**began.offsets, **scanner.offsets}
        latest = began.again() if began.can_expire and replaced else began
        for _ in range(_MAX_CONFLICTS):
            settled = self.settled
            if latest is not began:
                is_outdated = self._lost_rows(latest) or self._replaced(latest) != replaced
                if is_outdated or latest.ledger.supersedes(replaced, offsets):
                    return None
                settled = subtract(settled, began.dirtied_since())
            dirt = replace(latest.dirt.without(settled), frontier=self._frontier(latest))
            change = commits.DerivedCommit(
                began.target,
                [commits.Replacement(began.target, rows, replaced)] if replaced else [],
                replaced,
                offsets,
                dirt.encode(),
                latest.ledger.sequence,
            )
            if commits.commit(began.cluster, began.catalog, change, scanner.cancellation):
                return replace(latest, dirt=dirt)
            latest = began.again()
        return None

    def _replaced(self, survey: Survey) -> list[TimeRange]:
        stretches = self.windows(survey.dirt.frontier)
        return [each for windows in stretches for each in windows.replaced()]

    def _lost_rows(self, latest: Survey) -> bool:
        """Whether expiry reached a window while it was being read."""
        if not self.stretches:
            return False
        first_seen = latest.first_held if self.reads_held else latest.first_unexpired
        return self.survey.first_held <= self.stretches[0].first < first_seen

    def _frontier(self, latest: Survey) -> int:
        frontier = latest.dirt.frontier
        for first, last in self.stretches:
            if first <= max(frontier, latest.query.next_index):
                frontier = max(frontier, last + 1)
        return frontier

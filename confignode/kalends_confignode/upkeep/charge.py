"""One derived table in the leader's care: whether it needs a visit from a frontend, and how soon.

A dynamic table needs one after any change. A continuous query's target needs one only for a change
to a window that the schedule has passed, so steady writes to the open window cost next to nothing.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import NamedTuple

from kalends.errors import Error
from kalends.v1.frontend_pb2 import Standing
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.catalog.schema import Table
from kalends_common.derived.journals import EXACT_CHANGES
from kalends_confignode.scheduler.task import MAX_RETRY_NS, SECOND_NS, Now
from kalends_confignode.state.model import QueryRecord

POLL_NS = SECOND_NS // 5
REPAIR_PACE_NS = SECOND_NS // 2
MAX_REPAIR_REST_NS = 10 * SECOND_NS
HOLD_PACE_NS = 60 * SECOND_NS
FILL_PATIENCE_NS = 10 * SECOND_NS
"""For so long, a new dynamic table is left to the statement that is filling it."""


class News(NamedTuple):
    """Of one table in one region, since the last poll."""

    table_id: int
    region_id: int
    earliest: int
    changes: int


@dataclass(eq=False)
class Charge:
    table: Table
    sources: Sequence[Table]
    query: QueryRecord | None = None
    """None for a dynamic table."""
    is_wanted: bool = True
    not_before_ns: int = 0
    ready_ns: int | None = None
    """Since when it has been waiting for a visit, or having one."""
    standing: Standing = field(default_factory=Standing)
    last_error: str = ""
    _failures: int = 0
    _behind_ns: int | None = None
    """Since when it has lacked a change."""
    _wanted_ns: int | None = None
    """The same, for the changes since its last visit began."""
    _cost_ns: int = 0
    _visited_ns: int = 0
    _earliest: int | None = None
    """Of the changes since its last visit began, as is `_lag`."""
    _lag: Counter[tuple[int, int]] = field(default_factory=Counter)
    _passed: tuple[int, int] | None = None
    """The schedule's frontier, and the end of the window before it."""

    def hear(self, news: News) -> None:
        if self.query is None:
            self.is_wanted = True
        elif not self.query.definition.ignore_late_data and any(
            source.id == news.table_id and source.shows_time for source in self.sources
        ):
            known = MAX_TICKS if self._earliest is None else self._earliest
            self._earliest = min(known, news.earliest)
            self._lag[news.table_id, news.region_id] += news.changes
            self.is_wanted |= self._lag[news.table_id, news.region_id] >= EXACT_CHANGES // 2

    def note_wait(self, now: Now) -> None:
        if self.is_wanted and self._wanted_ns is None:
            self._wanted_ns = now.steady_ns
        if self._behind_ns is None:
            self._behind_ns = self._wanted_ns

    def lag_ns(self, now: Now) -> int:
        return 0 if self._behind_ns is None else now.steady_ns - self._behind_ns

    def is_ready(self, now: Now) -> bool:
        return now.steady_ns >= self.not_before_ns and (
            self.is_wanted or self._is_late(now) or self._may_have_expired(now)
        )

    def begin(self, now: Now) -> None:
        self.is_wanted, self._earliest, self._visited_ns = False, None, now.steady_ns
        self._wanted_ns = None
        self._lag.clear()

    def succeed(self, now: Now) -> None:
        assert self.ready_ns is not None
        spent_ns = now.steady_ns - self.ready_ns
        self._cost_ns = max(spent_ns, self._cost_ns * 3 // 4)
        if self.table.dynamic:
            # A change just after one visit's snapshot shows at the end of the next visit.
            pace_ns = self.table.dynamic.freshness_ms * 800_000 - POLL_NS - 2 * self._cost_ns
        else:
            pace_ns = max(REPAIR_PACE_NS, spent_ns + min(spent_ns, MAX_REPAIR_REST_NS))
        self.not_before_ns = self._visited_ns + pace_ns
        self.ready_ns, self.last_error, self._failures = None, "", 0
        self._behind_ns = self._wanted_ns

    def fail(self, error: str, now: Now) -> None:
        pause_ns = min(REPAIR_PACE_NS << min(self._failures, 8), MAX_RETRY_NS)
        self.not_before_ns, self._failures = now.steady_ns + pause_ns, self._failures + 1
        self.ready_ns, self.last_error, self.is_wanted = None, error, True

    def _is_late(self, now: Now) -> bool:
        has_dirt = self.standing.HasField("first_dirty")
        if self.query is None or (self._earliest is None and not has_dirt):
            return False
        frontier, end = self._frontier(self.query, now)
        return (has_dirt and self.standing.first_dirty < frontier) or (
            self._earliest is not None and self._earliest < end
        )

    def _frontier(self, query: QueryRecord, now: Now) -> tuple[int, int]:
        if self._passed is None or self._passed[0] != query.next_index:
            self._passed = query.next_index, MIN_TICKS
            with suppress(Error):  # The scheduler shows it as unschedulable.
                schedule = query.definition.schedule(query.precision)
                frontier = schedule.frontier(query.next_index, now.wall_ns)
                self._passed = frontier, schedule.ends.at(frontier - 1)
        return self._passed

    def _may_have_expired(self, now: Now) -> bool:
        """To a dynamic table expiry is a change, and a query has to say what it still needs."""
        pace_ns = SECOND_NS if self.query is None else HOLD_PACE_NS
        return now.steady_ns >= self._visited_ns + pace_ns and any(
            source.retention.ttl for source in self.sources
        )

"""One occurrence of one query, on its way from being scheduled to being committed.

    SCHEDULED ──due──▶ QUEUED ──a frontend has room──▶ RUNNING ──succeeded──▶ COMMITTING
        ▲               │ ▲                            │  │ past timeout_ms      │ answered
        └─clock stepped─┤ ├──────────no answer─────────┤  ▼                      ▼
              back      │ ├── RETRYING ◀───failed──────┘ LATE (ends as       the next task,
                        ▼ │                                   RUNNING does)  or STOPPED
                       WAITING for an upstream task

A task's instants come from the stored definition and index alone, never from the task before.
"""

import enum
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from kalends.errors import Error
from kalends_common.calendar import Schedule
from kalends_common.catalog.continuous import Policy
from kalends_confignode.state.model import Query
from kalends_confignode.state.progress import Advance

SECOND_NS = 10**9
MAX_RETRY_NS = 20 * SECOND_NS


class Now(NamedTuple):
    wall_ns: int
    """Since 1970. It says what is due, and may step either way."""
    steady_ns: int
    """Never steps. It times retries and silences."""


class Phase(enum.Enum):
    """Shown as the `state` of `system.continuous_queries`."""

    SCHEDULED = "scheduled"
    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    LATE = "late"
    RETRYING = "retrying"
    COMMITTING = "committing"
    STOPPED = "stopped"
    UNSCHEDULABLE = "unschedulable"
    """The occurrence is past the end of time, or this node lacks the query's zone."""


@dataclass(frozen=True, slots=True)
class Occurrence:
    schedule: Schedule
    start_time: int
    end_time: int
    timeout_ms: int
    execution_ns: int

    @classmethod
    def of(cls, schedule: Schedule, index: int) -> Self:
        execution_ns = schedule.execution_time(index) * schedule.calendar.precision.nanos_per_tick
        return cls(schedule, *schedule.window(index), schedule.timeout_ms(index), execution_ns)


@dataclass(eq=False, slots=True)
class Task:
    query: Query
    index: int
    occurrence: Occurrence | None
    phase: Phase = Phase.SCHEDULED
    last_error: str = ""
    failures: int = 0
    """Of all its query's runs in this term."""
    advance: Advance | None = None
    """While COMMITTING: the command, which is only ever sent again unchanged."""
    waiters: list["Task"] = field(default_factory=list)

    @classmethod
    def of(cls, query: Query, index: int, schedule: Schedule | None = None) -> Self:
        try:
            schedule = schedule or query.definition.schedule(query.precision)
            return cls(query, index, Occurrence.of(schedule, index))
        except Error as error:
            return cls(query, index, None, Phase.UNSCHEDULABLE, error.message)

    @property
    def planned(self) -> Occurrence:
        assert self.occurrence is not None, "an unschedulable task enters no queue"
        return self.occurrence

    @property
    def due_ns(self) -> int:
        return self.planned.execution_ns + self._delay_ns

    @property
    def retry_ns(self) -> int:
        precision = self.query.precision
        every_ns = self.query.definition.every.least_ticks(precision) * precision.nanos_per_tick
        return min(MAX_RETRY_NS, every_ns)

    def must_wait_for(self, upstream: "Task", wall_ns: int) -> bool:
        """Whether the next occurrence of a query whose target this one reads has to come first.

        One that executes no later does, however long its own DELAY. So does any that is due and
        writes before this window's end. Both kinds are finite, so a lagging source starves nobody.
        """
        if upstream.occurrence is None:
            return False
        ours, theirs = self.planned, upstream.occurrence
        return theirs.execution_ns <= ours.execution_ns or (
            upstream.due_ns <= wall_ns and theirs.start_time < ours.end_time
        )

    def advance_at(self, wall_ns: int) -> Advance:
        """The command that records this occurrence's success."""
        definition, target = self.query.definition, self.index + 1
        if definition.policy is Policy.DISCARD:
            now = (wall_ns - self._delay_ns) // self.query.precision.nanos_per_tick
            target = max(target, self.planned.schedule.lower_bound(now))
        return Advance(definition.id, self.query.token, self.index, target, wall_ns)

    @property
    def _delay_ns(self) -> int:
        return self.query.definition.delay * self.query.precision.nanos_per_tick

"""One occurrence of one query, on its way from being scheduled to being committed.

    SCHEDULED ──due──▶ QUEUED ──a frontend has room──▶ RUNNING ──succeeded──▶ COMMITTING
        ▲               │ ▲                            │  │ past timeout_ms      │ answered
        └─clock stepped─┤ ├──────────no answer─────────┤  ▼                      ▼
              back      │ ├── RETRYING ◀───failed──────┘ LATE (ends as       the next task,
                        ▼ │                                   RUNNING does)  or STOPPED
                       WAITING for an upstream task, or until a time that a run has reported

A task's instants come from the stored definition and index alone, never from the task before.
"""

import enum
from dataclasses import dataclass, field, replace
from typing import Self

from kalends.errors import Error
from kalends_common.calendar import Schedule
from kalends_common.catalog.continuous import Policy
from kalends_confignode.scheduler.clock import MILLISECOND_NS, SECOND_NS
from kalends_confignode.state.model import QueryRecord
from kalends_confignode.state.progress import Advance

MAX_RETRY_NS = 20 * SECOND_NS


class Phase(enum.Enum):
    """How far a task has come. `system.continuous_queries` shows it as `state`."""

    SCHEDULED = "scheduled"
    QUEUED = "queued"
    WAITING = "waiting"
    RUNNING = "running"
    LATE = "late"
    RETRYING = "retrying"
    COMMITTING = "committing"
    STOPPED = "stopped"
    UNSCHEDULABLE = "unschedulable"
    """The occurrence is beyond the range of a TIMESTAMP, or this node lacks the query's zone."""


@dataclass(frozen=True, slots=True)
class Occurrence:
    """One scheduled execution of a continuous query: its time, and the window that it computes."""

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
    """The scheduler's record of one continuous query's next occurrence."""

    query: QueryRecord
    index: int
    occurrence: Occurrence | None
    phase: Phase = Phase.SCHEDULED
    last_error: str = ""
    failures: int = 0
    """This many runs of the task's query have failed in this term of leadership."""
    advance: Advance | None = None
    """The command that records the task's success, while it is COMMITTING.

    If its outcome is unknown, this same command is proposed again.
    """
    waiters: list["Task"] = field(default_factory=list)
    """These tasks read this one's target, and wait until it has run."""
    waits_until_ns: int | None = None
    """The last wall time until which a frontend told this task, or one before it, to wait."""

    @classmethod
    def of(cls, query: QueryRecord, index: int, schedule: Schedule | None = None) -> Self:
        """Returns the task for a query's occurrence, which is UNSCHEDULABLE if it has no valid
        window.
        """
        try:
            schedule = schedule or query.definition.schedule(query.precision)
            return cls(query, index, Occurrence.of(schedule, index))
        except Error as error:
            return cls(query, index, None, Phase.UNSCHEDULABLE, error.message)

    def followed_by(self, query: QueryRecord, index: int) -> "Task":
        """Returns the task that replaces this one, for a query that has the same token."""
        task = Task.of(query, index, self.occurrence.schedule if self.occurrence else None)
        task.failures, task.waits_until_ns = self.failures, self.waits_until_ns
        return task

    def is_of(self, stored: QueryRecord) -> bool:
        """Returns whether the task's query is the stored one, in all but its progress."""
        own = self.query
        return own == replace(
            stored, next_index=own.next_index, last_success_ns=own.last_success_ns
        )

    @property
    def is_stopped(self) -> bool:
        return self.phase is Phase.STOPPED

    @property
    def planned(self) -> Occurrence:
        assert self.occurrence is not None, "an unschedulable task enters no queue"
        return self.occurrence

    @property
    def due_ns(self) -> int:
        """The wall time at which the occurrence may run: its execution time plus `DELAY`."""
        delay_ns = self.query.definition.delay * self.query.precision.nanos_per_tick
        return self.planned.execution_ns + delay_ns

    @property
    def runnable_ns(self) -> int:
        """The wall time from which the occurrence is overdue: `due_ns`, or the end of a wait."""
        return max(self.due_ns, self.waits_until_ns or self.due_ns)

    @property
    def timeout_ns(self) -> int:
        """The time to the next occurrence. A run that lasts longer is shown as late."""
        return self.planned.timeout_ms * MILLISECOND_NS

    @property
    def retry_ns(self) -> int:
        """The wait after a failed run: the query's `EVERY`, but at most `MAX_RETRY_NS`."""
        precision = self.query.precision
        every_ns = self.query.definition.every.least_ticks(precision) * precision.nanos_per_tick
        return min(MAX_RETRY_NS, every_ns)

    def must_wait_for(self, upstream: "Task", wall_ns: int) -> bool:
        """Returns whether `upstream`, a task whose target this task reads, must run first.

        It must if its execution time is no later than this task's, however long its DELAY. It also
        must if it is due at `wall_ns` and its window starts before this one's ends. Only so many
        upstream occurrences meet either test, so this task does not wait for ever behind a query
        that lags.
        """
        if upstream.occurrence is None:
            return False
        ours, theirs = self.planned, upstream.occurrence
        return theirs.execution_ns <= ours.execution_ns or (
            upstream.due_ns <= wall_ns and theirs.start_time < ours.end_time
        )

    def advance_at(self, wall_ns: int) -> Advance:
        """Returns the command that records this occurrence's success.

        Under the policy DISCARD, the command also skips the occurrences that have fallen due
        meanwhile. A wait for an upstream window counts as a `DELAY`, and so skips none.
        """
        definition, target = self.query.definition, self.index + 1
        if definition.policy is Policy.DISCARD:
            delay_ns = self.runnable_ns - self.planned.execution_ns
            now = (wall_ns - delay_ns) // self.query.precision.nanos_per_tick
            target = max(target, self.planned.schedule.lower_bound(now))
        return Advance(definition.id, self.query.token, self.index, target, wall_ns)

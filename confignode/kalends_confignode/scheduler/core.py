"""The scheduler's logic: it takes events and the time, and returns instructions.

It lives for one term of leadership. A report about a run that has ended is ignored.

Two runs for one table would compete for its commits. So a table's occurrence and its refresh take
turns, but neither waits long: beside a run that has lasted a while, the other starts regardless.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from kalends.v1.frontend_pb2 import RunProgress
from kalends_common.calendar import Duration, Precision
from kalends_common.catalog.catalog import Catalog
from kalends_confignode.scheduler.clock import SECOND_NS, Now
from kalends_confignode.scheduler.occurrences import Occurrences
from kalends_confignode.scheduler.refresh_task import RefreshTask, TableChange, TableCommit
from kalends_confignode.scheduler.refreshes import RaiseHold, Refreshes
from kalends_confignode.scheduler.runs import SILENCE_NS, ActiveRuns, AnyTask, Run
from kalends_confignode.scheduler.task import Phase, Task
from kalends_confignode.state.model import ConfigState
from kalends_confignode.state.progress import Advance, AdvanceResult

MIN_TIMEOUT_NS = 300 * SECOND_NS
"""An occurrence's run is never cancelled for its length before it has had this long."""
OCCURRENCE_TURN_NS = 10 * SECOND_NS
"""A refresh waits for a run of its table's occurrence until that has lasted this long."""
REFRESH_TURN_NS = SECOND_NS
"""An occurrence waits for a refresh of its target until that has lasted this long.

It waits for at most a quarter of the time to the next occurrence.
"""


@dataclass(frozen=True, slots=True)
class StartRun:
    """Tells the driver to send a run to its frontend, and to report how it goes."""

    run: Run


@dataclass(frozen=True, slots=True)
class CancelRun:
    """Tells the driver to cancel a run's call, since its outcome would be ignored."""

    run: Run


@dataclass(frozen=True, slots=True)
class CommitProgress:
    """Tells the driver to replicate an `Advance`, and to report the result."""

    advance: Advance


Instruction = StartRun | CancelRun | CommitProgress | RaiseHold


class Scheduler:
    """Gives the occurrences and refreshes that are due to frontends, and follows their runs."""

    def __init__(self) -> None:
        self.occurrences, self.refreshes = Occurrences(), Refreshes()
        self.catalog = Catalog()
        """The catalog as of the last `reconcile`, or an empty one before the first."""
        self._runs = ActiveRuns()

    def reconcile(self, state: ConfigState, now: Now) -> None:
        """Matches the tasks to the stored state. Only the first call reads all of that."""
        is_first, changed_cq_ids = not self.catalog.version, state.queries.take_changed()
        if state.version != self.catalog.version:
            changes = None if is_first else state.history.since(self.catalog.version)
            self.catalog = state.catalog()
            if changes is None:
                derived_ids = (table.id for table in state.tables.derived())
                table_ids: Iterable[int] = {*self.refreshes.tasks, *derived_ids}
            else:
                table_ids = changes.table_ids
            self.refreshes.note_catalog(self.catalog, table_ids, state.queries, now)
        for cq_id in sorted(changed_cq_ids):
            if query := state.queries.get(cq_id):
                self.refreshes.note_query(query, now)
        cq_ids = state.queries if is_first else changed_cq_ids
        self.occurrences.reconcile(state.queries, cq_ids, state.tables)

    def tick(self, now: Now, frontends: Sequence[str]) -> list[Instruction]:
        """Returns what to do now, given the frontends that are up. Call it after every event."""
        instructions: list[Instruction] = []
        for run in self._runs:
            if self._must_cancel(run, now):
                instructions.append(CancelRun(run))
            elif run.next_task and _is_turn_over(run, run.next_task, now):
                self._release_next_task(run)
        instructions += map(CommitProgress, self.occurrences.tick(now))
        instructions += self.refreshes.tick(now)
        for queue in (self.occurrences.queue, self.refreshes.queue):
            while queue and (name := self._runs.frontend_for(queue[0], frontends, now.steady_ns)):
                if started := self._start(queue.popleft(), name, now):
                    instructions.append(StartRun(started))
        return instructions

    def idle_ns(self, now: Now, at_most_ns: int) -> int:
        """Returns how long it is until the next occurrence or refresh falls due."""
        waits = [at_most_ns]
        if (wall_ns := self.occurrences.next_due_ns) is not None:
            waits.append(wall_ns - now.wall_ns)
        if (steady_ns := self.refreshes.next_due_ns) is not None:
            waits.append(steady_ns - now.steady_ns)
        return min(waits)

    def polled(self, events: Iterable[TableChange | TableCommit], now: Now) -> None:
        """Takes what a poll of the datanodes has found."""
        self.refreshes.note_poll(events, now)

    def run_heard(self, run: Run, progress: RunProgress, now: Now) -> None:
        """Takes a message from a run's frontend, which shows that it is not silent."""
        if run not in self._runs:
            return
        run.heard_ns = now.steady_ns
        if progress.HasField("waits_until_ns"):
            run.waits_until_ns = progress.waits_until_ns
        if isinstance(run.task, RefreshTask) and progress.HasField("standing"):
            run.task.note_standing(progress.standing)

    def run_succeeded(self, run: Run, now: Now) -> None:
        """Takes the end of a run that has done its work."""
        if not self._end(run):
            return
        if isinstance(run.task, Task):
            self.occurrences.succeeded(run.task, now)
        else:
            self.refreshes.succeeded(run.task, now)

    def run_failed(self, run: Run, error: str, now: Now) -> None:
        """Schedules another try of a run that its frontend answered with an error."""
        if not self._end(run):
            return
        if isinstance(run.task, RefreshTask):
            self.refreshes.failed(run.task, error, now)
        elif run.waits_until_ns is None:
            self.occurrences.failed(run.task, error, now)
        else:
            self.occurrences.postpone(run.task, run.waits_until_ns, now)

    def run_unanswered(self, run: Run, error: str, now: Now) -> None:
        """Queues a run again at once for another frontend, since the fault was not the table's."""
        if self._end(run):
            self._runs.back_off(run.frontend, now.steady_ns)
            run.task.last_error = error
            self._requeue(run.task)

    def committed(self, advance: Advance, result: AdvanceResult | None, now: Now) -> None:
        """Takes the result of a `CommitProgress`, which is None if the outcome is unknown."""
        self.occurrences.committed(advance, result, now)

    def _start(self, task: AnyTask, frontend: str, now: Now) -> Run | None:
        """Starts a run of a task from a queue, unless the task has stopped or must wait."""
        if task.is_stopped:
            return None
        other: AnyTask | None
        if isinstance(task, Task):
            is_admitted = self.occurrences.admit(task, now)
            other = self.refreshes.tasks.get(task.query.target_id)
        else:
            is_admitted = self.refreshes.admit(task)
            other = self.occurrences.tasks.get(task.query.definition.id) if task.query else None
        if not is_admitted:
            return None
        if other and (rival := self._runs.of(other)) and not _is_turn_over(rival, task, now):
            rival.next_task = task
            return None
        if isinstance(task, Task):
            task.phase = Phase.RUNNING
        else:
            task.start(now)
        return self._runs.start(task, frontend, now.steady_ns)

    def _end(self, run: Run) -> bool:
        """Ends a run, and returns whether its outcome counts.

        It does not if the run had ended already, or if its task has stopped.
        """
        if run not in self._runs:
            return False
        self._runs.end(run)
        self._release_next_task(run)
        return not run.task.is_stopped

    def _release_next_task(self, run: Run) -> None:
        if run.next_task and not run.next_task.is_stopped:
            self._requeue(run.next_task)
        run.next_task = None

    def _requeue(self, task: AnyTask) -> None:
        if isinstance(task, Task):
            self.occurrences.requeue(task)
        else:
            self.refreshes.requeue(task)

    def _must_cancel(self, run: Run, now: Now) -> bool:
        """Ends a run that is needless, silent or too long, and returns whether it did."""
        task = run.task
        if task.is_stopped:
            self._end(run)
        elif now.steady_ns >= run.heard_ns + SILENCE_NS:
            error = f"The frontend {run.frontend} went silent during a run. Check that it is up."
            self.run_unanswered(run, error, now)
        elif isinstance(task, Task) and now.steady_ns > run.started_ns + task.timeout_ns:
            task.phase, limit_ns = Phase.LATE, max(task.timeout_ns, MIN_TIMEOUT_NS)
            if now.steady_ns > run.started_ns + limit_ns:
                spent = Duration(ticks=limit_ns).format(Precision.NS)
                error = f"A run was cancelled after {spent}. Use a shorter RANGE or a longer EVERY."
                self.run_failed(run, error, now)
        return run not in self._runs


def _is_turn_over(run: Run, waiting: AnyTask, now: Now) -> bool:
    """Returns whether a run has lasted so long that its table's other task may start beside it."""
    if isinstance(waiting, Task):
        turn_ns = min(REFRESH_TURN_NS, waiting.timeout_ns // 4)
    else:
        turn_ns = OCCURRENCE_TURN_NS
    return now.steady_ns >= run.started_ns + turn_ns

"""The scheduler's logic: it takes events and the time, and returns instructions.

It holds one task for each continuous query: the occurrence `next_index` of the stored query with
that `token`. It lives for one term of leadership. A report about any other task is ignored, so one
that comes twice or late can neither run a query twice at once nor move its progress.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kalends_common.calendar import Duration, Precision
from kalends_common.catalog.schema import Table
from kalends_confignode.scheduler.runs import ActiveRuns, QueryRun
from kalends_confignode.scheduler.task import SECOND_NS, Now, Phase, Task
from kalends_confignode.state.model import QueryRecord
from kalends_confignode.state.progress import Advance, AdvanceResult

RECOMMIT_NS = SECOND_NS // 10
"""A commit whose outcome is unknown is proposed again after this long."""


@dataclass(frozen=True, slots=True)
class StartRun:
    """Tells the driver to send a run to its frontend, and to report how it goes."""

    run: QueryRun


@dataclass(frozen=True, slots=True)
class CancelRun:
    """Tells the driver to cancel a run's call, since its outcome would be ignored."""

    run: QueryRun


@dataclass(frozen=True, slots=True)
class CommitProgress:
    """Tells the driver to replicate an `Advance`, and to report the result."""

    advance: Advance


Instruction = StartRun | CancelRun | CommitProgress


class _Timers:
    """A heap of tasks, ordered by the time at which to look at each again."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, Task]] = []
        self._order = itertools.count()

    def __len__(self) -> int:
        return len(self._heap)

    @property
    def first_ns(self) -> int | None:
        return self._heap[0][0] if self._heap else None

    def set(self, at_ns: int, task: Task) -> None:
        heapq.heappush(self._heap, (at_ns, next(self._order), task))

    def pop_due(self, now_ns: int) -> list[Task]:
        due = []
        while self._heap and self._heap[0][0] <= now_ns:
            due.append(heapq.heappop(self._heap)[2])
        return due

    def drop_stopped(self) -> None:
        self._heap = [entry for entry in self._heap if entry[2].phase is not Phase.STOPPED]
        heapq.heapify(self._heap)


class Scheduler:
    """Moves each continuous query's next occurrence through the phases that `task.py` draws."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self._writers: dict[int, Task] = {}
        self._dynamic_sources: dict[int, tuple[int, ...]] = {}
        self._stopped_ids: set[str] = set()
        self._due = _Timers()  # on the wall clock
        self._retries = _Timers()  # on the steady clock
        self._queue: deque[Task] = deque()
        self._runs = ActiveRuns()
        self._instructions: list[Instruction] = []

    def reconcile(self, stored: Mapping[str, QueryRecord], changed: Iterable[str]) -> None:
        """Adds, replaces or removes tasks so that they match the `stored` queries.

        It looks only at the queries whose ids are in `changed`, and at those whose tasks stopped
        because their progress was refused.
        """
        cq_ids, self._stopped_ids = self._stopped_ids.union(changed), set()
        for cq_id in sorted(cq_ids):
            query, task = stored.get(cq_id), self.tasks.get(cq_id)
            if query is None:
                self._remove_task(cq_id)
            elif (
                task is None
                or task.phase is Phase.STOPPED
                or (task.query.token, task.index) != (query.token, query.next_index)
                or task.query.table_ids != query.table_ids
                or task.query.revisions != query.revisions
                or task.query.definition.username != query.definition.username
            ):
                self._add_task(query, query.next_index)
        if len(self._due) > 2 * len(self.tasks):
            self._due.drop_stopped()

    def note_tables(self, tables: Iterable[Table]) -> None:
        """Records the sources of each dynamic table in a new catalog.

        A query that reads a dynamic table waits for the queries that write that table's sources.
        """
        self._dynamic_sources = {table.id: table.source_ids for table in tables if table.dynamic}

    def tick(self, now: Now, frontends: Sequence[str]) -> list[Instruction]:
        """Returns what to do now, given the frontends that are up. Call it after every event."""
        for run in self._runs:
            self._check_timeouts(run, now)
        for task in self._retries.pop_due(now.steady_ns):
            if task.phase is Phase.RETRYING:
                self._enqueue(task)
            elif task.phase is Phase.COMMITTING and task.advance:
                self._instructions.append(CommitProgress(task.advance))
        for task in self._due.pop_due(now.wall_ns):
            if task.phase is Phase.SCHEDULED:
                self._enqueue(task)
        workload = self._runs.workload
        while self._queue and (frontend := workload.frontend_with_room(frontends, now.steady_ns)):
            if (task := self._queue.popleft()).phase is Phase.QUEUED:
                self._start(task, frontend, now)
        instructions, self._instructions = self._instructions, []
        return instructions

    @property
    def next_due_ns(self) -> int | None:
        """The wall time before which no scheduled task falls due, or None if none is scheduled."""
        return self._due.first_ns

    def run_heard(self, run: QueryRun, now: Now) -> None:
        """Records that a run's frontend has reported progress, and so is not silent."""
        run.heard_ns = now.steady_ns

    def run_succeeded(self, run: QueryRun, now: Now) -> None:
        """Starts to commit the progress of a run that has stored its window."""
        if self._runs.end(run):
            task = run.task
            task.phase, task.last_error = Phase.COMMITTING, ""
            task.advance = task.advance_at(now.wall_ns)
            self._instructions.append(CommitProgress(task.advance))

    def run_failed(self, run: QueryRun, error: str, now: Now) -> None:
        """Schedules another try of a run that its frontend answered with an error."""
        if self._runs.end(run):
            run.task.phase, run.task.last_error = Phase.RETRYING, error
            run.task.failures += 1
            self._retries.set(now.steady_ns + run.task.retry_ns, run.task)

    def run_unanswered(self, run: QueryRun, error: str, now: Now) -> None:
        """Queues a run again at once for another frontend, since the fault was not the query's."""
        if self._runs.end(run):
            self._runs.workload.back_off(run.frontend, now.steady_ns)
            run.task.phase, run.task.last_error = Phase.QUEUED, error
            self._queue.appendleft(run.task)

    def committed(self, advance: Advance, result: AdvanceResult | None, now: Now) -> None:
        """Takes the result of a `CommitProgress`, which is None if the outcome is unknown."""
        task = self.tasks.get(advance.cq_id)
        if task is None or task.phase is not Phase.COMMITTING or task.advance != advance:
            return
        if result is None:
            self._retries.set(now.steady_ns + RECOMMIT_NS, task)
        elif result is AdvanceResult.ADVANCED:
            self._add_task(task.query, advance.target)
        else:
            # It stays in place until it is reconciled, so that its readers go on waiting.
            task.phase = Phase.STOPPED
            self._stopped_ids.add(advance.cq_id)

    def _add_task(self, query: QueryRecord, index: int) -> None:
        """Replaces the query's task with one for the occurrence at `index`."""
        cq_id = query.definition.id
        before = self._remove_task(cq_id)
        before = before if before and before.query.token == query.token else None
        known = before.occurrence if before else None
        task = Task.of(query, index, known.schedule if known else None)
        task.failures = before.failures if before else 0
        self.tasks[cq_id] = self._writers[query.target_id] = task
        if task.phase is Phase.SCHEDULED:
            self._due.set(task.due_ns, task)

    def _remove_task(self, cq_id: str) -> Task | None:
        """Stops and returns a query's task, cancels its run, and queues the tasks that waited for
        it.
        """
        task = self.tasks.pop(cq_id, None)
        if task is None:
            return None
        task.phase = Phase.STOPPED
        if self._writers.get(task.query.target_id) is task:
            del self._writers[task.query.target_id]
        if run := self._runs.of(task):
            self._runs.end(run)
            self._instructions.append(CancelRun(run))
        for waiter in task.waiters:
            if waiter.phase is Phase.WAITING:
                self._enqueue(waiter)
        return task

    def _enqueue(self, task: Task) -> None:
        """Puts a task at the back of the queue, so a query with a long backlog takes turns with
        others.
        """
        task.phase = Phase.QUEUED
        self._queue.append(task)

    def _start(self, task: Task, frontend: str, now: Now) -> None:
        if task.due_ns > now.wall_ns:  # The clock stepped back.
            task.phase = Phase.SCHEDULED
            self._due.set(task.due_ns, task)
            return
        for upstream in self._upstream_of(task):
            if task.must_wait_for(upstream, now.wall_ns):
                task.phase = Phase.WAITING
                upstream.waiters.append(task)
                return
        task.phase = Phase.RUNNING
        self._instructions.append(StartRun(self._runs.start(task, frontend, now.steady_ns)))

    def _upstream_of(self, task: Task) -> list[Task]:
        """Returns the tasks of the queries whose targets this one reads, through dynamic tables
        too.
        """
        table_ids = list(task.query.source_ids)
        for table_id in table_ids:
            table_ids += [
                id_ for id_ in self._dynamic_sources.get(table_id, ()) if id_ not in table_ids
            ]
        return [self._writers[id_] for id_ in table_ids if id_ in self._writers]

    def _check_timeouts(self, run: QueryRun, now: Now) -> None:
        if now.steady_ns >= run.silent_ns:
            self._instructions.append(CancelRun(run))
            error = f"The frontend {run.frontend} went silent during a run. Check that it is up."
            self.run_unanswered(run, error, now)
        elif now.steady_ns > run.abandon_ns:
            self._instructions.append(CancelRun(run))
            spent = Duration(ticks=run.abandon_ns - run.started_ns).format(Precision.NS)
            error = f"A run was cancelled after {spent}. Use a shorter RANGE or a longer EVERY."
            self.run_failed(run, error, now)
        elif now.steady_ns > run.late_ns:
            run.task.phase = Phase.LATE

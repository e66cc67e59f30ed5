"""Decides what runs when. It takes events and the time, and returns instructions.

It holds exactly one task for each stored `(token, next_index)`, and lives for one term of
leadership. A report about anything but the task that it holds now is ignored, so duplicates and
stragglers can neither fork a chain nor move it.
"""

import heapq
import itertools
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from kalends_common.calendar import Duration, Precision
from kalends_common.catalog.schema import Table
from kalends_confignode.scheduler.runs import Run, Runs
from kalends_confignode.scheduler.task import SECOND_NS, Now, Phase, Task
from kalends_confignode.state.model import Query
from kalends_confignode.state.progress import Advance, Result

RECOMMIT_NS = SECOND_NS // 10


@dataclass(frozen=True, slots=True)
class Start:
    """Ask the run's frontend to run it, and report how that goes."""

    run: Run


@dataclass(frozen=True, slots=True)
class Cancel:
    run: Run


@dataclass(frozen=True, slots=True)
class Commit:
    """Propose this, and report the result."""

    advance: Advance


Instruction = Start | Cancel | Commit


class _Timers:
    """Tasks by the time at which to look at them again."""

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
    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        self._writers: dict[int, Task] = {}
        self._relays: dict[int, tuple[int, ...]] = {}
        self._stopped_ids: set[str] = set()
        self._due = _Timers()  # on the wall clock
        self._retries = _Timers()  # on the steady clock
        self._queue: deque[Task] = deque()
        self._runs = Runs()
        self._instructions: list[Instruction] = []

    def reconcile(self, stored: Mapping[str, Query], changed: Iterable[str]) -> None:
        """Make the tasks of `changed`, and of every stopped chain, match what is stored."""
        cq_ids, self._stopped_ids = self._stopped_ids.union(changed), set()
        for cq_id in sorted(cq_ids):
            query, task = stored.get(cq_id), self.tasks.get(cq_id)
            if query is None:
                self._release(cq_id)
            elif (
                task is None
                or task.phase is Phase.STOPPED
                or (task.query.token, task.index) != (query.token, query.next_index)
                or task.query.table_ids != query.table_ids
                or task.query.definition.username != query.definition.username
            ):
                self._hold(query, query.next_index)
        if len(self._due) > 2 * len(self.tasks):
            self._due.drop_stopped()

    def see(self, tables: Iterable[Table]) -> None:
        """For each new catalog. A query waits for those that it reads through dynamic tables."""
        self._relays = {table.id: table.source_ids for table in tables if table.dynamic}

    def tick(self, now: Now, frontends: Sequence[str]) -> list[Instruction]:
        """What to do now, given the frontends that are up. Call it after every event."""
        for run in self._runs:
            self._watch(run, now)
        for task in self._retries.pop_due(now.steady_ns):
            if task.phase is Phase.RETRYING:
                self._enqueue(task)
            elif task.phase is Phase.COMMITTING and task.advance:
                self._instructions.append(Commit(task.advance))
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
        """The wall time before which no scheduled task falls due."""
        return self._due.first_ns

    def run_heard(self, run: Run, now: Now) -> None:
        run.heard_ns = now.steady_ns

    def run_succeeded(self, run: Run, now: Now) -> None:
        if self._runs.end(run):
            task = run.task
            task.phase, task.last_error = Phase.COMMITTING, ""
            task.advance = task.advance_at(now.wall_ns)
            self._instructions.append(Commit(task.advance))

    def run_failed(self, run: Run, error: str, now: Now) -> None:
        if self._runs.end(run):
            run.task.phase, run.task.last_error = Phase.RETRYING, error
            run.task.failures += 1
            self._retries.set(now.steady_ns + run.task.retry_ns, run.task)

    def run_unanswered(self, run: Run, error: str, now: Now) -> None:
        """The fault is the frontend's, not the query's, so another may try at once."""
        if self._runs.end(run):
            self._runs.workload.shun(run.frontend, now.steady_ns)
            run.task.phase, run.task.last_error = Phase.QUEUED, error
            self._queue.appendleft(run.task)

    def committed(self, advance: Advance, result: Result | None, now: Now) -> None:
        """`result` is None if the outcome is unknown."""
        task = self.tasks.get(advance.cq_id)
        if task is None or task.phase is not Phase.COMMITTING or task.advance != advance:
            return
        if result is None:
            self._retries.set(now.steady_ns + RECOMMIT_NS, task)
        elif result is Result.ADVANCED:
            self._hold(task.query, advance.target)
        else:
            # It stays in place until it is reconciled, so that its readers go on waiting.
            task.phase = Phase.STOPPED
            self._stopped_ids.add(advance.cq_id)

    def _hold(self, query: Query, index: int) -> None:
        cq_id = query.definition.id
        before = self._release(cq_id)
        before = before if before and before.query.token == query.token else None
        known = before.occurrence if before else None
        task = Task.of(query, index, known.schedule if known else None)
        task.failures = before.failures if before else 0
        self.tasks[cq_id] = self._writers[query.target_id] = task
        if task.phase is Phase.SCHEDULED:
            self._due.set(task.due_ns, task)

    def _release(self, cq_id: str) -> Task | None:
        task = self.tasks.pop(cq_id, None)
        if task is None:
            return None
        task.phase = Phase.STOPPED
        if self._writers.get(task.query.target_id) is task:
            del self._writers[task.query.target_id]
        if run := self._runs.of(task):
            self._runs.end(run)
            self._instructions.append(Cancel(run))
        for waiter in task.waiters:
            if waiter.phase is Phase.WAITING:
                self._enqueue(waiter)
        return task

    def _enqueue(self, task: Task) -> None:
        """At the back, so that a query with a long backlog takes turns with the others."""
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
        self._instructions.append(Start(self._runs.start(task, frontend, now.steady_ns)))

    def _upstream_of(self, task: Task) -> list[Task]:
        table_ids = list(task.query.source_ids)
        for table_id in table_ids:
            table_ids += [id_ for id_ in self._relays.get(table_id, ()) if id_ not in table_ids]
        return [self._writers[id_] for id_ in table_ids if id_ in self._writers]

    def _watch(self, run: Run, now: Now) -> None:
        if now.steady_ns >= run.silent_ns:
            self._instructions.append(Cancel(run))
            error = f"The frontend {run.frontend} went silent during a run. Check that it is up."
            self.run_unanswered(run, error, now)
        elif now.steady_ns > run.abandon_ns:
            self._instructions.append(Cancel(run))
            spent = Duration(ticks=run.abandon_ns - run.started_ns).format(Precision.NS)
            error = f"A run was cancelled after {spent}. Use a shorter RANGE or a longer EVERY."
            self.run_failed(run, error, now)
        elif now.steady_ns > run.late_ns:
            run.task.phase = Phase.LATE

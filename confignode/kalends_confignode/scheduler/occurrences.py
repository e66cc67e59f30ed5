"""Decides which occurrences of continuous queries are due, and moves their progress.

There is one task for each continuous query: the occurrence `next_index` of the stored query with
that `token`. A result about any other task is ignored, so one that comes twice or late can neither
run a query twice at once nor move its progress.
"""

from collections import deque
from collections.abc import Collection, Mapping

from kalends_common.catalog.tables import Tables
from kalends_confignode.scheduler.clock import SECOND_NS, Now
from kalends_confignode.scheduler.task import Phase, Task
from kalends_confignode.scheduler.timers import Timers
from kalends_confignode.state.model import QueryRecord
from kalends_confignode.state.progress import Advance, AdvanceResult

RECOMMIT_NS = SECOND_NS // 10
"""A commit whose outcome is unknown is proposed again after this long."""
MIN_WAIT_NS = SECOND_NS // 5
"""A run that is told to wait is put off by at least this, in case its frontend's clock lags."""


class Occurrences:
    """Moves each continuous query's next occurrence through the phases that `task.py` draws."""

    def __init__(self) -> None:
        self.tasks: dict[str, Task] = {}
        """The tasks by the ids of their queries."""
        self.queue: deque[Task] = deque()
        """The tasks that are due. They take turns, so a long backlog holds up no other query."""
        self._tables = Tables()
        self._writers: dict[int, Task] = {}
        self._stopped_ids: set[str] = set()
        self._postponed: dict[str, Task] = {}
        """The tasks whose frontends told them to wait until some time, by query id."""
        self._due = Timers[Task]()  # on the wall clock
        self._retries = Timers[Task]()  # on the steady clock
        self._advances: list[Advance] = []

    @property
    def next_due_ns(self) -> int | None:
        """The wall time at which the next task falls due, or None if none is scheduled."""
        return self._due.first_ns

    def reconcile(
        self, stored: Mapping[str, QueryRecord], changed: Collection[str], tables: Tables
    ) -> None:
        """Adds, replaces or removes tasks so that they match the `stored` queries.

        It looks only at the queries whose ids are in `changed`, and at those whose tasks stopped
        because their progress was refused.
        """
        self._tables = tables
        if not changed and not self._stopped_ids:
            return
        cq_ids, self._stopped_ids = self._stopped_ids.union(changed), set()
        for cq_id in sorted(cq_ids):
            query, task = stored.get(cq_id), self.tasks.get(cq_id)
            is_redefined = task is not None and (query is None or not task.is_of(query))
            if query is None:
                self._remove_task(cq_id)
            elif task is None or is_redefined or task.is_stopped or task.index != query.next_index:
                self._add_task(query, query.next_index)
            if is_redefined:
                # It may be the query whose window they were waiting for.
                for postponed in list(self._postponed.values()):
                    self._enqueue(postponed)

    def tick(self, now: Now) -> list[Advance]:
        """Queues the tasks that have fallen due, and returns the progress to be replicated."""
        for task in self._retries.pop_due(now.steady_ns):
            if task.advance:
                self._advances.append(task.advance)
            else:
                self._enqueue(task)
        for task in self._due.pop_due(now.wall_ns):
            self._enqueue(task)
        advances, self._advances = self._advances, []
        return advances

    def admit(self, task: Task, now: Now) -> bool:
        """Returns whether a task from the queue may run. If not, it is queued again when it may."""
        if task.waits_until_ns is not None:  # The wait may have been cut short.
            task.waits_until_ns = min(task.waits_until_ns, now.wall_ns)
        if task.due_ns > now.wall_ns:  # The clock stepped back.
            task.phase = Phase.SCHEDULED
            self._due.set(task, task.due_ns)
            return False
        for upstream in self._upstream_of(task):
            if task.must_wait_for(upstream, now.wall_ns):
                task.phase = Phase.WAITING
                upstream.waiters.append(task)
                return False
        return True

    def succeeded(self, task: Task, now: Now) -> None:
        """Starts to commit the progress of a task whose run has stored its window."""
        task.phase, task.last_error = Phase.COMMITTING, ""
        task.advance = task.advance_at(now.wall_ns)
        self._advances.append(task.advance)

    def failed(self, task: Task, error: str, now: Now) -> None:
        """Schedules another try of a task whose run ended in an error."""
        task.phase, task.last_error = Phase.RETRYING, error
        task.failures += 1
        self._retries.set(task, now.steady_ns + task.retry_ns)

    def postpone(self, task: Task, until_ns: int, now: Now) -> None:
        """Has a task wait for an upstream window that falls due at the wall time `until_ns`."""
        task.phase, task.last_error = Phase.WAITING, ""
        task.waits_until_ns = max(until_ns, now.wall_ns + MIN_WAIT_NS)
        self._postponed[task.query.definition.id] = task
        self._due.set(task, task.waits_until_ns)

    def requeue(self, task: Task) -> None:
        """Puts a task that was taken from the queue back at its front."""
        task.phase = Phase.QUEUED
        self.queue.appendleft(task)

    def committed(self, advance: Advance, result: AdvanceResult | None, now: Now) -> None:
        """Takes the result of replicating an `Advance`, which is None if it is unknown."""
        task = self.tasks.get(advance.cq_id)
        if task is None or task.phase is not Phase.COMMITTING or task.advance != advance:
            return
        if result is None:
            self._retries.set(task, now.steady_ns + RECOMMIT_NS)
        elif result is AdvanceResult.ADVANCED:
            self._add_task(task.query, advance.target)
        else:
            # It stays in place until it is reconciled, so that its readers go on waiting.
            self._stop(task)
            self._stopped_ids.add(advance.cq_id)

    def _add_task(self, query: QueryRecord, index: int) -> None:
        """Replaces the query's task with one for the occurrence at `index`."""
        cq_id = query.definition.id
        before = self._remove_task(cq_id)
        if before and before.query.token == query.token:
            task = before.followed_by(query, index)
        else:
            task = Task.of(query, index)
        self.tasks[cq_id] = self._writers[query.target_id] = task
        if task.phase is Phase.SCHEDULED:
            self._due.set(task, task.due_ns)

    def _remove_task(self, cq_id: str) -> Task | None:
        """Stops and returns a query's task, and queues the tasks that waited for it."""
        task = self.tasks.pop(cq_id, None)
        if task is None:
            return None
        self._stop(task)
        if self._writers.get(task.query.target_id) is task:
            del self._writers[task.query.target_id]
        for waiter in task.waiters:
            if waiter.phase is Phase.WAITING:
                self._enqueue(waiter)
        return task

    def _stop(self, task: Task) -> None:
        task.phase = Phase.STOPPED
        self._postponed.pop(task.query.definition.id, None)
        self._due.set(task, None)
        self._retries.set(task, None)

    def _enqueue(self, task: Task) -> None:
        if self._postponed.pop(task.query.definition.id, None):
            self._due.set(task, None)
        task.phase = Phase.QUEUED
        self.queue.append(task)

    def _upstream_of(self, task: Task) -> list[Task]:
        """Returns the tasks whose targets this one reads, directly or through dynamic tables."""
        table_ids = list(task.query.source_ids)
        for table_id in table_ids:
            if dynamic := self._tables[table_id].dynamic:
                table_ids += [id_ for id_ in dynamic.source_ids if id_ not in table_ids]
        return [self._writers[id_] for id_ in table_ids if id_ in self._writers]

"""Decides which derived tables are due for a refresh, and how far their sources' holds may rise.

A table is refreshed after those that it reads. A task is looked at only when an event or one of its
timers concerns it, so an idle table costs nothing.
"""

from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass

from kalends.errors import Error
from kalends_common.catalog.catalog import Catalog
from kalends_common.catalog.continuous import cq_id
from kalends_common.catalog.kinds import HiddenPart
from kalends_common.catalog.schema import Table
from kalends_confignode.scheduler.clock import Now
from kalends_confignode.scheduler.refresh_task import RefreshTask, TableChange, TableCommit
from kalends_confignode.scheduler.timers import Timers
from kalends_confignode.state.model import QueryRecord


@dataclass(frozen=True, slots=True)
class RaiseHold:
    """Tells the driver to move the start of a table's hold, unless the table has changed since."""

    table: Table
    held_from: int


class Refreshes:
    """Holds a `RefreshTask` for each derived table, and queues those that are due."""

    def __init__(self) -> None:
        self.tasks: dict[int, RefreshTask] = {}
        """The tasks by the ids of their tables."""
        self.queue: deque[RefreshTask] = deque()
        """The tasks that are due, in the order in which they became so."""
        self._catalog = Catalog()
        self._readers: dict[int, dict[int, RefreshTask]] = {}
        """The tasks that read each source, by the source's id and then by their tables' ids."""
        self._polled_ids: set[int] = set()
        """The sources that have been polled. A refresh before that would have to be repeated."""
        self._to_review: dict[int, RefreshTask] = {}
        self._due = Timers[RefreshTask]()  # on the steady clock
        self._wakes = Timers[RefreshTask]()  # on the wall clock
        self._holds: dict[int, RaiseHold] = {}

    @property
    def next_due_ns(self) -> int | None:
        """The steady time at which the next task falls due, or None if none is waiting for one."""
        return self._due.first_ns

    def note_catalog(
        self,
        catalog: Catalog,
        changed_ids: Iterable[int],
        queries: Mapping[str, QueryRecord],
        now: Now,
    ) -> None:
        """Matches the tasks to a new catalog, in which only the given tables differ."""
        self._catalog = catalog
        affected_ids: set[int] = set()
        for table_id in changed_ids:
            table = catalog.tables.get(table_id)
            if table is None:
                self._polled_ids.discard(table_id)
            elif isinstance(table.kind, HiddenPart):
                affected_ids.add(table.kind.owner_id)
            affected_ids.update((table_id, *self._readers.get(table_id, ())))
        for table_id in sorted(affected_ids):
            self._reconcile(table_id, queries, now)

    def note_query(self, query: QueryRecord, now: Now) -> None:
        """Takes a stored query that has changed. Its progress moves without the catalog."""
        if task := self.tasks.get(query.target_id):
            task.note_query(query, now)
            self._to_review[task.table.id] = task

    def note_poll(self, events: Iterable[TableChange | TableCommit], now: Now) -> None:
        """Takes what a poll of the datanodes has found."""
        for event in events:
            if isinstance(event, TableCommit):
                if task := self.tasks.get(event.table_id):
                    task.note_commit(event, now)
                    self._to_review[task.table.id] = task
            elif event.table_id in self._catalog.tables:
                is_first = event.table_id not in self._polled_ids
                self._polled_ids.add(event.table_id)
                for table_id, task in self._readers.get(event.table_id, {}).items():
                    if task.note_change(event, now) or is_first:
                        self._to_review[table_id] = task

    def tick(self, now: Now) -> list[RaiseHold]:
        """Queues the tasks that have fallen due, and returns the holds that are to be moved."""
        for task in self._due.pop_due(now.steady_ns) + self._wakes.pop_due(now.wall_ns):
            self._to_review[task.table.id] = task
        for task in self._to_review.values():
            self._review(task, now)
        self._to_review.clear()
        holds, self._holds = self._holds, {}
        return list(holds.values())

    def admit(self, task: RefreshTask) -> bool:
        """Returns whether a task from the queue may run. If not, it is queued again when it may.

        It waits only for the sources that fell due no later, so a busy source starves no reader.
        """
        assert task.queued_ns is not None
        for source in task.sources:
            upstream = self.tasks.get(source.id)
            if upstream and upstream.queued_ns is not None and upstream.queued_ns <= task.queued_ns:
                upstream.waiters.append(task)
                return False
        return True

    def succeeded(self, task: RefreshTask, now: Now) -> None:
        task.succeed(now)
        self._after_run(task, now)

    def failed(self, task: RefreshTask, error: str, now: Now) -> None:
        task.fail(error, now)
        self._after_run(task, now)

    def requeue(self, task: RefreshTask) -> None:
        """Puts a task that was taken from the queue back at its front."""
        self.queue.appendleft(task)

    def _reconcile(self, table_id: int, queries: Mapping[str, QueryRecord], now: Now) -> None:
        """Adds, updates or removes one table's task, so that it matches the catalog."""
        tables = self._catalog.tables
        table, task = tables.get(table_id), self.tasks.pop(table_id, None)
        if task:
            for source_id in set(task.table.source_ids):
                del self._readers[source_id][table_id]
                if not self._readers[source_id]:
                    del self._readers[source_id]
            if table is None or table.writer_token != task.table.writer_token:
                self._stop(task)
                task = None
        if table is None or not table.source_ids:
            return
        if task:
            task.note_catalog(tables, now)
        else:
            precision = self._catalog.databases[table.database].precision
            task = RefreshTask(table, tables, precision, now)
        if not table.dynamic:
            task.note_query(queries[cq_id(table.database, table.writer)], now)
        self.tasks[table_id] = self._to_review[table_id] = task
        for source_id in table.source_ids:
            self._readers.setdefault(source_id, {})[table_id] = task

    def _stop(self, task: RefreshTask) -> None:
        task.is_stopped = True
        self._to_review.pop(task.table.id, None)
        self._due.set(task, None)
        self._wakes.set(task, None)
        self._release_waiters(task)

    def _review(self, task: RefreshTask, now: Now) -> None:
        """Queues a task if it is due, and otherwise sets its timers."""
        if task.queued_ns is not None or not self._polled_ids.issuperset(task.table.source_ids):
            return
        due_ns, wake_ns = task.due_ns(now), task.wake_ns
        if due_ns is not None and due_ns <= now.steady_ns:
            task.queued_ns, due_ns, wake_ns = now.steady_ns, None, None
            self.queue.append(task)
        self._due.set(task, due_ns)
        self._wakes.set(task, wake_ns if wake_ns is not None and wake_ns > now.wall_ns else None)

    def _after_run(self, task: RefreshTask, now: Now) -> None:
        self._to_review[task.table.id] = task
        self._release_waiters(task)
        for source in task.sources:
            if source.held_from is not None and source.id in task.needed_from:
                self._move_hold(source, now)

    def _release_waiters(self, task: RefreshTask) -> None:
        self.queue.extendleft(reversed(task.waiters))
        task.waiters.clear()

    def _move_hold(self, source: Table, now: Now) -> None:
        """Moves a source's hold to the earliest time that its readers need, if all have said.

        That can also be down, after a longer ttl or a clock that had been ahead.
        """
        parts = self._catalog.tables.last_expired_rows_of(source.id)
        copier_ids = {part.kind.owner_id for part in parts if isinstance(part.kind, HiddenPart)}
        readers = self._readers[source.id].values()
        holders = [task for task in readers if task.query or task.table.id in copier_ids]
        if not holders or any(source.id not in task.needed_from for task in holders):
            return
        needed_from = min(task.needed_from[source.id] for task in holders)
        with suppress(Error):  # This node may lack the database's zone.
            calendar = self._catalog.databases[source.database].calendar
            if source.should_move_hold(needed_from, calendar, calendar.from_nanos(now.wall_ns)):
                self._holds[source.id] = RaiseHold(source, needed_from)

"""Gives the scheduler's core its clock, its polls, its frontends and Raft, while this node leads.

One thread ticks the core, one polls the datanodes and one proposes commands, so that a slow peer
makes no occurrence late. Each run under way has a thread that reads its call, and is then reused.
"""

import queue
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple, assert_never

from kalends.errors import BusyError, Error
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends.v1.frontend_pb2 import KeepUpRequest, RunOccurrenceRequest, Standing
from kalends.v1.frontend_pb2_grpc import FrontendServiceStub
from kalends_common import rpc
from kalends_common.catalog.schema import Table
from kalends_common.logs import log, presentable
from kalends_confignode.cluster.frontends import FrontendDirectory, calling_frontend
from kalends_confignode.cluster.leader import Leader, ReplicatedState
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.scheduler.clock import SECOND_NS, JumpFilter, Now, system_now
from kalends_confignode.scheduler.core import (
    CancelRun,
    CommitProgress,
    Instruction,
    Scheduler,
    StartRun,
)
from kalends_confignode.scheduler.poller import Poller
from kalends_confignode.scheduler.refreshes import RaiseHold
from kalends_confignode.scheduler.runs import Run
from kalends_confignode.scheduler.task import Phase, Task
from kalends_confignode.state import machine
from kalends_confignode.state.model import QueryRecord
from kalends_confignode.state.progress import Advance, AdvanceResult

_TICK_NS = SECOND_NS // 5
"""The core is ticked at least this often, so it notices a silence or a step of the clock."""
_POLL_S = 0.2
_MAX_PROPOSALS_AT_ONCE = 500


class QueryStatus(NamedTuple):
    """What the scheduler is doing about one continuous query."""

    query: QueryRecord
    phase: Phase
    """How far the query's next occurrence has come."""
    due_ns: int | None
    """That occurrence can run from this wall time on. It is None if there can be none."""
    failures: int
    """This many runs of the query's occurrences have failed since this node began to lead."""
    last_error: str
    """Why the last run of an occurrence or, failing that, the last repair failed; or ""."""
    standing: Standing
    """What the last repair reported."""

    @property
    def unapplied_late_rows(self) -> int:
        """The late rows that no repair could apply. The first release counts only expired ones."""
        return max(self.standing.unapplied_late_rows, self.standing.expired_late_rows)


class TableStatus(NamedTuple):
    """How the refreshes of one derived table are going."""

    table: Table
    lag_ns: int
    """How long the oldest change that the table lacks has been known."""
    last_error: str
    """Why the last refresh failed, or "" if it did not."""


class _Call(NamedTuple):
    """A run, and the function that makes its gRPC call."""

    run: Run
    send: Callable[[], Any]


class SchedulerDriver:
    """The threads that run a `Scheduler`. Each term of leadership gets a new one."""

    def __init__(
        self,
        term: Callable[[], int | None],
        replicated: ReplicatedState,
        leader: Leader,
        liveness: Liveness,
        frontends: FrontendDirectory,
        channels: rpc.Channels,
        clock: Callable[[], Now] = system_now,
    ) -> None:
        self._current_term, self._replicated, self._leader = term, replicated, leader
        self._liveness, self._frontends, self._channels = liveness, frontends, channels
        self._clock, self._jump_filter = clock, JumpFilter(clock())
        self._lock = threading.Lock()
        self._term: int | None = None
        self._core, self._poller = Scheduler(), Poller(channels)
        self._calls: dict[Run, Any | None] = {}
        """The gRPC call of each run under way, or None while that has yet to be made."""
        self._unread_calls: queue.SimpleQueue[_Call | None] = queue.SimpleQueue()
        self._idle_readers = 0
        self._proposals: queue.SimpleQueue[Advance | RaiseHold | None] = queue.SimpleQueue()
        self._inconsistent_count = 0
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._ticker = threading.Thread(target=self._tick_forever, name="scheduler", daemon=True)

    def start(self) -> None:
        self._ticker.start()
        threading.Thread(target=self._poll_forever, name="poller", daemon=True).start()
        threading.Thread(target=self._propose_forever, name="proposer", daemon=True).start()

    def stop(self) -> None:
        """Cancels the runs under way. A poll or a proposal ends with the channels, or with Raft.

        It does not wait for a run's thread, since gRPC sometimes never ends the read of a call
        whose peer has just stopped, even when the call is cancelled.
        """
        self._stopped.set()
        self.wake()
        self._proposals.put(None)
        if self._ticker.is_alive():
            self._ticker.join()
        with self._lock:
            self._start_term(None)
        self._unread_calls.put(None)

    def wake(self) -> None:
        self._woken.set()

    def status(self, query: QueryRecord) -> QueryStatus:
        """Returns the status of a stored query, which the core may have yet to learn of."""
        with self._lock:
            task = self._core.occurrences.tasks.get(query.definition.id)
            if task is None or task.query.token != query.token:
                return QueryStatus(query, Phase.SCHEDULED, None, 0, "", Standing())
            status = self._status_of(task)
            if task.index != query.next_index:
                return status._replace(phase=Phase.SCHEDULED)
            return status

    def query_statuses(self) -> list[QueryStatus]:
        """Returns the status of every query, or of none if this node does not lead."""
        with self._lock:
            return [self._status_of(task) for task in self._core.occurrences.tasks.values()]

    def table_statuses(self) -> list[TableStatus]:
        """Returns the status of every derived table, or of none if this node does not lead."""
        with self._lock:
            now, tasks = self._now(), self._core.refreshes.tasks.values()
            return [TableStatus(task.table, task.lag_ns(now), task.last_error) for task in tasks]

    def _status_of(self, task: Task) -> QueryStatus:
        refresh = self._core.refreshes.tasks.get(task.query.target_id)
        return QueryStatus(
            task.query,
            task.phase,
            due_ns=task.runnable_ns if task.occurrence else None,
            failures=task.failures,
            last_error=task.last_error or (refresh.last_error if refresh else ""),
            standing=refresh.standing if refresh else Standing(),
        )

    def _now(self) -> Now:
        """Returns the time for the core. The caller must hold the lock."""
        return self._jump_filter.trusted(self._clock())

    def _tick_forever(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            idle_ns = _TICK_NS
            with self._restarting_on_failure():
                idle_ns = self._tick()
            self._woken.wait(idle_ns / SECOND_NS)

    @contextmanager
    def _restarting_on_failure(self) -> Iterator[None]:
        """Starts a new core if the block raises. Nothing is lost, since every task is rebuilt."""
        try:
            yield
        except Exception:
            if not self._stopped.is_set():
                log.exception("the scheduler failed, and starts again")
                with self._lock:
                    self._start_term(None)

    def _tick(self) -> int:
        """Ticks the core, and returns how long it can be left alone if no event comes."""
        term, frontends = self._current_term(), self._frontends.live()
        with self._lock:
            if term != self._term:
                self._start_term(term)
            now = self._now()
            with self._replicated.reading() as state:
                if term is None:
                    state.queries.take_changed()  # A new core reads every query.
                    return _TICK_NS
                self._core.reconcile(state, now)
            for instruction in self._core.tick(now, list(frontends)):
                self._carry_out(instruction, frontends)
            return self._core.idle_ns(now, _TICK_NS)

    def _start_term(self, term: int | None) -> None:
        """Cancels the runs under way, and starts a new `Scheduler` that ignores their reports."""
        for run in list(self._calls):
            self._cancel(run)
        self._term = term
        self._core, self._poller = Scheduler(), Poller(self._channels)

    def _carry_out(
        self, instruction: Instruction, frontends: Mapping[str, FrontendServiceStub]
    ) -> None:
        match instruction:
            case StartRun(run):
                self._calls[run] = None
                call = _prepare(run, frontends[run.frontend], self._core.catalog.version)
                self._unread_calls.put(call)
                if self._idle_readers:
                    self._idle_readers -= 1
                else:
                    threading.Thread(target=self._read_forever, name="run", daemon=True).start()
            case CancelRun(run):
                self._cancel(run)
            case CommitProgress(advance):
                self._proposals.put(advance)
            case RaiseHold():
                self._proposals.put(instruction)
            case _:
                assert_never(instruction)

    def _cancel(self, run: Run) -> None:
        if (call := self._calls.pop(run, None)) is not None:
            call.cancel()

    def _poll_forever(self) -> None:
        while not self._stopped.wait(_POLL_S):
            with self._lock:
                core, poller, catalog = self._core, self._poller, self._core.catalog
            with self._restarting_on_failure():
                if events := poller.poll(catalog, self._liveness.up(catalog.nodes)):
                    with self._lock:
                        core.polled(events, self._now())
                    self.wake()

    def _read_forever(self) -> None:
        while call := self._unread_calls.get():
            failure = self._read(call)
            with self._restarting_on_failure(), self._lock:
                self._idle_readers += 1
                if call.run in self._calls:  # Or else it was cancelled.
                    del self._calls[call.run]
                    self._report(call.run, failure)
            self.wake()
        self._unread_calls.put(None)  # The other readers are to stop too.

    def _read(self, call: _Call) -> Error | None:
        """Makes a call, passes its progress to the core until it ends, and returns any error."""
        try:
            with calling_frontend(call.run.frontend):
                responses = call.send()
                with self._lock:
                    if call.run not in self._calls:
                        responses.cancel()
                        return None
                    self._calls[call.run] = responses
                for progress in responses:
                    with self._lock:
                        self._core.run_heard(call.run, progress, self._now())
        except Exception as error:
            return presentable(error)
        return None

    def _report(self, run: Run, failure: Error | None) -> None:
        """Tells the core how a run has ended. The caller must hold the lock."""
        if failure is None:
            self._core.run_succeeded(run, self._now())
            return
        if isinstance(failure, rpc.NoAnswerError | BusyError):
            self._core.run_unanswered(run, failure.message, self._now())
        else:
            self._core.run_failed(run, failure.message, self._now())
        task, cause = run.task, failure.message
        if not isinstance(task, Task):
            log.warning("a repair or refresh failed", table=task.table.name, cause=cause)
        elif run.waits_until_ns is None:
            log.warning("a run failed", cq=task.query.definition.id, n=task.index, cause=cause)

    def _propose_forever(self) -> None:
        while True:
            batch = [self._proposals.get()]
            while len(batch) < _MAX_PROPOSALS_AT_ONCE and not self._proposals.empty():
                batch.append(self._proposals.get())
            if None in batch:
                return
            with self._restarting_on_failure():
                if advances := [each for each in batch if isinstance(each, Advance)]:
                    self._commit(advances)
                holds = {each.table.id: each for each in batch if isinstance(each, RaiseHold)}
                for hold in holds.values():
                    self._raise_hold(hold)

    def _commit(self, advances: list[Advance]) -> None:
        results: list[AdvanceResult | None] = [None] * len(advances)
        try:
            answer = self._leader.propose(machine.advance_command(advances))
            results = [AdvanceResult(result) for result in answer.advance_results]
        except Exception as error:
            log.warning("progress is not confirmed yet", cause=presentable(error).message)
        with self._lock:
            for advance, result in zip(advances, results, strict=True):
                self._core.committed(advance, result, self._now())
                if result is AdvanceResult.INCONSISTENT:
                    self._inconsistent_count += 1
                    log.error(
                        "stored progress is behind an occurrence that ran",
                        cq=advance.cq_id,
                        n=advance.expected,
                        count=self._inconsistent_count,
                    )
        self.wake()

    def _raise_hold(self, hold: RaiseHold) -> None:
        message = ConfigCommand.RaiseHold(
            table_id=hold.table.id, table_version=hold.table.version, held_from=hold.held_from
        )
        with suppress(Error):  # The next refresh of a reader proposes it again.
            self._leader.propose(ConfigCommand(raise_hold=message))


def _prepare(run: Run, frontend: FrontendServiceStub, catalog_version: int) -> _Call:
    """Makes a run's request from its task as that is now."""
    task = run.task
    if not isinstance(task, Task):
        query = task.query.to_proto() if task.query else None
        refresh = KeepUpRequest(
            table_id=task.table.id, query=query, catalog_version=catalog_version
        )
        return _Call(run, lambda: frontend.KeepUp(refresh))
    request = RunOccurrenceRequest(
        query=task.query.to_proto(),
        index=task.index,
        start_time=task.planned.start_time,
        end_time=task.planned.end_time,
        timeout_ms=task.planned.timeout_ms,
        catalog_version=catalog_version,
    )
    request.query.next_index = task.index
    return _Call(run, lambda: frontend.RunOccurrence(request))

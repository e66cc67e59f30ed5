"""Gives the scheduler's core its clock, its frontends and Raft, while this node leads.

One thread ticks the core and one commits for it. A run has a thread only while it is under way.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, assert_never

from kalends.errors import BusyError, Error
from kalends.v1 import frontend_pb2
from kalends.v1.frontend_pb2_grpc import FrontendServiceStub
from kalends_common import rpc
from kalends_common.logs import log, presentable
from kalends_confignode.cluster.frontends import FrontendDirectory, calling_frontend
from kalends_confignode.cluster.leader import Leader, ReplicatedState
from kalends_confignode.scheduler.core import (
    CancelRun,
    CommitProgress,
    Instruction,
    Scheduler,
    StartRun,
)
from kalends_confignode.scheduler.runs import QueryRun
from kalends_confignode.scheduler.task import SECOND_NS, Now, Phase
from kalends_confignode.state import machine
from kalends_confignode.state.model import QueryRecord
from kalends_confignode.state.progress import Advance, AdvanceResult

_TICK_S = 0.2
"""The thread sleeps at most this long, so it notices a new query or a step of the clock that soon.
"""

_MAX_ADVANCES_PER_COMMAND = 500


class QueryStatus(NamedTuple):
    """What the scheduler is doing about one continuous query, for metrics."""

    query: QueryRecord
    phase: Phase
    due_ns: int | None
    """The query's next occurrence falls due at this wall time. It is None if there can be none."""
    failures: int
    """This many runs of the query have failed since this node began to lead."""


def system_now() -> Now:
    return Now(time.time_ns(), time.monotonic_ns())


class SchedulerDriver:
    """The threads that run a `Scheduler`. Each term of leadership gets a new one."""

    def __init__(
        self,
        term: Callable[[], int | None],
        replicated: ReplicatedState,
        leader: Leader,
        frontends: FrontendDirectory,
        clock: Callable[[], Now] = system_now,
    ) -> None:
        self._current_term, self._replicated, self._leader = term, replicated, leader
        self._frontends, self._clock = frontends, clock
        self._lock = threading.Lock()
        self._term: int | None = None
        self._core, self._seen_version = Scheduler(), 0
        self._calls: dict[QueryRun, Any] = {}
        self._advances: queue.SimpleQueue[Advance | None] = queue.SimpleQueue()
        self._inconsistent_count = 0
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._ticker = threading.Thread(target=self._tick_forever, name="scheduler", daemon=True)
        self._committer = threading.Thread(target=self._commit_forever, name="commit", daemon=True)

    def start(self) -> None:
        self._ticker.start()
        self._committer.start()

    def stop(self) -> None:
        """Cancels the runs under way. A commit under way ends when Raft stops.

        It does not wait for a run's thread, since gRPC sometimes never ends the read of a call
        whose peer has just stopped, even when the call is cancelled.
        """
        self._stopped.set()
        self.wake()
        self._advances.put(None)
        if self._ticker.is_alive():
            self._ticker.join()
        with self._lock:
            self._start_term(None)

    def wake(self) -> None:
        self._woken.set()

    def status(self, query: QueryRecord) -> tuple[Phase, str]:
        """Returns the phase of the query's next occurrence, and why its last try failed."""
        with self._lock:
            task = self._core.tasks.get(query.definition.id)
            if task is None or (task.query.token, task.index) != (query.token, query.next_index):
                return Phase.SCHEDULED, ""
            return task.phase, task.last_error

    def statuses(self) -> list[QueryStatus]:
        """Returns the status of every query, or of none if this node does not lead."""
        with self._lock:
            return [
                QueryStatus(
                    task.query, task.phase, task.due_ns if task.occurrence else None, task.failures
                )
                for task in self._core.tasks.values()
            ]

    def _tick_forever(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                sleep_s = self._tick()
            except Exception:
                # Nothing is lost by starting afresh: every task is rebuilt from what is stored.
                log.exception("the scheduler failed, and starts again")
                with self._lock:
                    self._start_term(None)
                sleep_s = _TICK_S
            self._woken.wait(sleep_s)

    def _tick(self) -> float:
        term, frontends = self._current_term(), self._frontends.live()
        with self._lock:
            is_new = term != self._term
            if is_new:
                self._start_term(term)
            with self._replicated.reading() as state:
                changed, version = state.queries.take_changed(), state.version
                if term is None:
                    return _TICK_S
                if is_new or version != self._seen_version:
                    self._core.note_tables(state.tables.derived())
                    self._seen_version = version
                self._core.reconcile(state.queries, state.queries if is_new else changed)
            now = self._clock()
            for instruction in self._core.tick(now, list(frontends)):
                self._carry_out(instruction, frontends, version)
            due_ns = self._core.next_due_ns
        return _TICK_S if due_ns is None else min(_TICK_S, (due_ns - now.wall_ns) / SECOND_NS)

    def _start_term(self, term: int | None) -> None:
        """Cancels the runs under way, and starts a new `Scheduler` that ignores their reports."""
        for call in self._calls.values():
            call.cancel()
        self._term, self._core, self._calls = term, Scheduler(), {}

    def _carry_out(
        self, instruction: Instruction, frontends: Mapping[str, FrontendServiceStub], version: int
    ) -> None:
        match instruction:
            case StartRun(run):
                call = frontends[run.frontend].RunOccurrence(_request(run, version))
                self._calls[run] = call
                threading.Thread(target=self._follow, args=(run, call), daemon=True).start()
            case CancelRun(run):
                if run in self._calls:
                    self._calls.pop(run).cancel()
            case CommitProgress(advance):
                self._advances.put(advance)
            case _:
                assert_never(instruction)

    @contextmanager
    def _reporting(self) -> Iterator[Scheduler]:
        with self._lock:
            yield self._core
        self.wake()

    def _follow(self, run: QueryRun, call: Iterator[frontend_pb2.RunProgress]) -> None:
        """Reads a run's progress until its call ends, and reports the outcome to the core."""
        failure: Error | None = None
        try:
            with calling_frontend(run.frontend):
                for _ in call:
                    with self._lock:
                        self._core.run_heard(run, self._clock())
        except Exception as error:
            failure = presentable(error)
        with self._reporting() as core:
            if self._calls.pop(run, None) is None:
                return  # It was cancelled.
            if failure is None:
                core.run_succeeded(run, self._clock())
                return
            if isinstance(failure, rpc.NoAnswerError | BusyError):
                core.run_unanswered(run, failure.message, self._clock())
            else:
                core.run_failed(run, failure.message, self._clock())
        task = run.task
        log.warning(
            "a run failed", cq=task.query.definition.id, n=task.index, cause=failure.message
        )

    def _commit_forever(self) -> None:
        while (first := self._advances.get()) is not None:
            batch = [first]
            while len(batch) < _MAX_ADVANCES_PER_COMMAND and not self._advances.empty():
                if (advance := self._advances.get()) is None:
                    return
                batch.append(advance)
            results = self._propose(batch)
            with self._reporting() as core:
                for advance, result in zip(batch, results, strict=True):
                    core.committed(advance, result, self._clock())
                    if result is AdvanceResult.INCONSISTENT:
                        self._inconsistent_count += 1
                        log.error(
                            "stored progress is behind an occurrence that ran",
                            cq=advance.cq_id,
                            n=advance.expected,
                            count=self._inconsistent_count,
                        )

    def _propose(self, batch: list[Advance]) -> list[AdvanceResult | None]:
        try:
            answer = self._leader.propose(machine.advance_command(batch))
        except Exception as error:
            log.warning("progress is not confirmed yet", cause=presentable(error).message)
            return [None] * len(batch)
        return [AdvanceResult(result) for result in answer.advance_results]


def _request(run: QueryRun, catalog_version: int) -> frontend_pb2.RunOccurrenceRequest:
    task = run.task
    request = frontend_pb2.RunOccurrenceRequest(
        query=task.query.to_proto(),
        index=task.index,
        start_time=task.planned.start_time,
        end_time=task.planned.end_time,
        timeout_ms=task.planned.timeout_ms,
        catalog_version=catalog_version,
    )
    request.query.next_index = task.index
    return request

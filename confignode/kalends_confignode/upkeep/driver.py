"""Gives the planner its clock, its news, its frontends and Raft, while this node leads."""

import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import Any, assert_never

from kalends.errors import BusyError, Error
from kalends.v1.config_state_pb2 import ConfigCommand
from kalends.v1.frontend_pb2 import KeepUpRequest, RunProgress, Standing
from kalends.v1.frontend_pb2_grpc import FrontendServiceStub
from kalends_common import rpc
from kalends_common.catalog.catalog import Catalog
from kalends_common.logs import log, presentable
from kalends_confignode.cluster.frontends import FrontendDirectory, calling_frontend
from kalends_confignode.cluster.leader import Leader, ReplicatedState
from kalends_confignode.cluster.liveness import Liveness
from kalends_confignode.scheduler.driver import system_now
from kalends_confignode.scheduler.task import SECOND_NS, Now
from kalends_confignode.upkeep.charge import POLL_NS
from kalends_confignode.upkeep.core import Cancel, Instruction, Planner, RaiseHold, Start, Visit
from kalends_confignode.upkeep.watcher import Watcher


class Upkeep:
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
        self._liveness, self._frontends = liveness, frontends
        self._channels, self._clock = channels, clock
        self._lock = threading.Lock()
        self._calls: dict[Visit, Any] = {}
        self._term: int | None = None
        self._core, self._watcher = Planner(), Watcher(channels)
        self._catalog, self._polled_ns = Catalog(), 0
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._ticker = threading.Thread(target=self._tick_forever, name="derived", daemon=True)

    def start(self) -> None:
        self._ticker.start()

    def stop(self) -> None:
        """A poll or a proposal under way is left to end with the channels, or with Raft."""
        with self._lock:
            self._stopped.set()
            self._enter(None)
        self._woken.set()

    def status(self, table_id: int) -> tuple[Standing, str]:
        """What its last repair reported, and why its last visit failed."""
        with self._lock:
            charge = self._core.charges.get(table_id)
            return (charge.standing, charge.last_error) if charge else (Standing(), "")

    def last_errors(self) -> dict[int, str]:
        with self._lock:
            return {id_: c.last_error for id_, c in self._core.charges.items() if c.last_error}

    def dirty_windows(self) -> dict[int, int]:
        """By the id of each continuous query's target."""
        with self._lock:
            charges = self._core.charges.items()
            return {id_: charge.standing.dirty_windows for id_, charge in charges if charge.query}

    def lags_ns(self) -> dict[int, int]:
        """By the id of each dynamic table."""
        with self._lock:
            charges, now = self._core.charges.items(), self._clock()
            return {id_: charge.lag_ns(now) for id_, charge in charges if charge.table.dynamic}

    def _tick_forever(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            try:
                self._poll()
                self._tick()
            except Exception:
                if self._stopped.is_set():
                    return
                log.exception("the upkeep of derived tables failed, and starts again")
                with self._lock:
                    self._enter(None)
            self._woken.wait(POLL_NS / SECOND_NS)

    def _poll(self) -> None:
        with self._lock:
            core, watcher, catalog = self._core, self._watcher, self._catalog
            source_ids, now_ns = list(core.source_ids), self._clock().steady_ns
        if source_ids and now_ns - self._polled_ns >= POLL_NS:
            self._polled_ns = now_ns
            news = watcher.poll(catalog, source_ids, self._liveness.up(catalog.nodes))
            with self._lock:
                core.hear(news)

    def _tick(self) -> None:
        term, frontends = self._current_term(), self._frontends.live()
        with self._lock:
            if term != self._term:
                self._enter(term)
            if term is None or self._stopped.is_set():
                return
            now = self._clock()
            with self._replicated.reading() as state:
                if state.version != self._catalog.version:
                    self._catalog = state.catalog()
                    self._core.reconcile(self._catalog, now)
                self._core.follow(state.queries)
            for instruction in self._core.tick(now, list(frontends)):
                self._carry_out(instruction, frontends)

    def _enter(self, term: int | None) -> None:
        for call in self._calls.values():
            call.cancel()
        self._term, self._core, self._calls = term, Planner(), {}
        self._catalog, self._watcher = Catalog(), Watcher(self._channels)

    def _carry_out(
        self, instruction: Instruction, frontends: Mapping[str, FrontendServiceStub]
    ) -> None:
        match instruction:
            case Start(visit):
                query = visit.charge.query
                request = KeepUpRequest(
                    table_id=visit.charge.table.id,
                    query=query.to_proto() if query else None,
                    catalog_version=self._catalog.version,
                )
                call = self._calls[visit] = frontends[visit.frontend].KeepUp(request)
                threading.Thread(target=self._follow, args=(visit, call), daemon=True).start()
            case Cancel(visit):
                if visit in self._calls:
                    self._calls.pop(visit).cancel()
            case RaiseHold(table, held_from):
                hold = ConfigCommand.RaiseHold(
                    table_id=table.id, table_version=table.version, held_from=held_from
                )
                command = ConfigCommand(raise_hold=hold)
                threading.Thread(target=self._propose, args=(command,), daemon=True).start()
            case _:
                assert_never(instruction)

    def _follow(self, visit: Visit, call: Iterator[RunProgress]) -> None:
        failure: Error | None = None
        try:
            with calling_frontend(visit.frontend):
                for progress in call:
                    standing = progress.standing if progress.HasField("standing") else None
                    with self._lock:
                        self._core.visit_heard(visit, standing, self._clock())
        except Exception as error:
            failure = presentable(error)
        with self._lock:
            if self._calls.pop(visit, None) is None:
                return  # It was cancelled.
            if failure is None:
                self._core.visit_succeeded(visit, self._clock())
            elif isinstance(failure, rpc.NoAnswerError | BusyError):
                self._core.visit_unanswered(visit, failure.message, self._clock())
            else:
                self._core.visit_failed(visit, failure.message, self._clock())
        self._woken.set()
        if failure is not None:
            table = visit.charge.table
            log.warning("a repair or refresh failed", table=table.name, cause=failure.message)

    def _propose(self, command: ConfigCommand) -> None:
        with suppress(Error):  # The next visit proposes it again.
            self._leader.propose(command)

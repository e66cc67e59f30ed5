"""The thread that owns a Raft core, and gives it a clock, a network and a state machine.

Other threads hand it tasks. It runs all that are waiting and then advances the core once, so that
they share one sync and one round of requests. With nothing to do, it sleeps. While its disk is full
it refuses commands and requests, and tries the sync again.
"""

import random
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from kalends.errors import BusyError, Error, OutcomeUnknownError
from kalends_common import rpc
from kalends_common.logs import log
from kalends_confignode.raft.applier import Applier, StateMachine
from kalends_confignode.raft.core import RaftCore
from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.messages import (
    Members,
    RaftEntry,
    RaftReply,
    RaftRequest,
    RaftSnapshot,
)
from kalends_confignode.raft.progress import Leadership
from kalends_confignode.raft.transport import AddressBook, RaftSender

_Result = TypeVar("_Result")

MAX_WAITING_PROPOSALS = 4_096

_FULL_DISK_RETRY_S = 0.1


@dataclass(frozen=True)
class RaftStatus:
    """What other threads may read of a member without a lock. It is replaced whole."""

    leader_term: int | None
    """This is the term while the member leads and is ready to serve, and otherwise None."""
    leader_address: str
    members: Members


def not_leader(leader_address: str = "") -> rpc.NotLeaderError:
    """Returns the error for a request that only the leader can serve, naming it if it is known."""
    remedy = f"Ask the one at {leader_address}." if leader_address else "Try again shortly."
    return rpc.NotLeaderError(f"This config node does not lead. {remedy}", leader_address)


def outcome_unknown(cause: str) -> OutcomeUnknownError:
    """Returns the error for a proposal that was logged, and so may yet be committed."""
    return OutcomeUnknownError(f"{cause} It may still take effect. Check, or send it again.")


class RaftDriver:
    """Runs one member's `RaftCore` on a thread, to which other threads submit tasks."""

    def __init__(
        self,
        peers: Members,
        machine: StateMachine,
        channels: rpc.Channels,
        snapshot_every: int,
        on_change: Callable[[], None],
        on_fatal: Callable[[], None],
        journal: RaftJournal,
    ) -> None:
        self.core = RaftCore(journal, random.Random(), time.monotonic())
        self.sender = RaftSender(channels, self._note_outcome)
        self._addresses = AddressBook(peers, journal.members)
        self.status = RaftStatus(None, "", self._addresses.members())
        self.full_disk = ""
        """While the journal cannot be synced, this says why. Otherwise it is empty."""
        self._applier = Applier(machine, snapshot_every, self)
        self._kept_entries = snapshot_every // 10
        self._on_change = on_change
        self._on_fatal = on_fatal
        self._leadership: Leadership | None = None
        self._opened_term = 0
        self._proposals: dict[int, Future[bytes]] = {}
        self._watches: dict[Future[bool], tuple[Callable[[], bool], float]] = {}
        self._tasks: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = threading.Lock()
        self._unfinished: set[Future[Any]] = set()
        self._stopping = False
        self._failed = False
        self._thread = threading.Thread(target=self._run, name="raft", daemon=True)

    # From any thread

    def start(self) -> None:
        self._applier.start(self.core.journal.snapshot)
        self._thread.start()

    def stop(self) -> None:
        self._ask_to_stop()
        self._thread.join()

    def submit(self, task: Callable[[Future[_Result]], None]) -> Future[_Result]:
        """Queues `task` to run on the driver's thread, and returns the future that it is passed.

        The task must complete that future, or arrange for that. If it raises an `Error`, the future
        gets the error. If the future is cancelled first, the task does not run.
        """
        future: Future[_Result] = Future()
        with self._lock:
            if self._stopping:
                raise not_leader()
            self._unfinished.add(future)
        future.add_done_callback(self._unfinished.discard)
        self._tasks.put(lambda: self._attempt(task, future))
        return future

    def receive(self, request: RaftRequest) -> RaftReply:
        """Hands another member's request to the core, and waits for the reply."""

        def answer(reply: Future[RaftReply]) -> None:
            self._check_room()
            self.core.check(request)
            try:
                reply.set_result(self.core.receive(request, time.monotonic()))
            except BusyError:
                raise  # To its sender this is a lost reply, and `_advance` syncs what is left.
            except Error as error:
                raise RuntimeError("The journal could not be written.") from error

        return self.submit(answer).result()

    def term_opened(self, term: int) -> None:
        self._opened_term = term
        self._tasks.put(lambda: None)

    def snapshot_taken(self, snapshot: RaftSnapshot) -> None:
        def store() -> None:
            try:
                self.core.compact(snapshot, self._kept_entries)
            except BusyError as error:  # The journal holds it all until the next one.
                log.warning("a raft snapshot was not stored", cause=error.message)

        self._tasks.put(store)

    def snapshot_restored(self) -> None:
        log.info("raft snapshot installed")
        self._tasks.put(self._on_change)

    def fail(self, error: Exception) -> None:
        log.critical("raft cannot go on, so this node stops", exc_info=error)
        self._failed = True
        self._ask_to_stop()

    def _note_outcome(self, request: RaftRequest, reply: RaftReply | None) -> None:
        self._tasks.put(lambda: self.core.note_reply(request, reply, time.monotonic()))

    def _ask_to_stop(self) -> None:
        with self._lock:
            self._stopping = True
        self._tasks.put(lambda: None)

    # From tasks

    def leadership(self) -> Leadership:
        """Returns this member's leadership, or raises `NotLeaderError`."""
        if self._leadership is None:
            raise not_leader(self._leader_address())
        return self._leadership

    def propose(self, append: Callable[[], RaftEntry], result: Future[bytes]) -> None:
        """Logs the entry that `append` makes.

        Once it is applied, `result` gets the machine's answer.
        """
        if transferee := self.leadership().transferee:
            raise not_leader(self.status.members[transferee])
        self._check_room()
        if len(self._proposals) >= MAX_WAITING_PROPOSALS:
            raise BusyError(
                f"{MAX_WAITING_PROPOSALS:,} changes are waiting for the config nodes, which is "
                "the limit. Try again shortly."
            )
        self._proposals[append().position] = result

    def watch(self, condition: Callable[[], bool], deadline_s: float, met: Future[bool]) -> None:
        """Sets `met` to True once the condition holds, or to False at the deadline.

        If the leadership ends first, `met` gets `NotLeaderError`.
        """
        self._watches[met] = condition, deadline_s

    # The thread

    def _run(self) -> None:
        try:
            while not self._stopping:
                try:
                    self._advance()
                except BusyError as error:
                    self._stall(error.message)
                self._run_tasks()
        except Exception as error:
            self.fail(error)
        self._shut_down()

    def _run_tasks(self) -> None:
        now_s = time.monotonic()
        wait_s = _FULL_DISK_RETRY_S if self.full_disk else self.core.wake_at_s(now_s) - now_s
        try:
            tasks = [self._tasks.get(timeout=max(0, wait_s))]
        except Empty:
            return
        tasks += [self._tasks.get() for _ in range(self._tasks.qsize())]
        for task in tasks:
            task()
            self._notice_leadership()

    def _attempt(self, task: Callable[[Future[_Result]], None], future: Future[_Result]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                task(future)
            except Error as refusal:
                future.set_exception(refusal)

    def _check_room(self) -> None:
        if self.full_disk:
            raise BusyError(self.full_disk)

    def _stall(self, cause: str) -> None:
        if not self.full_disk:
            log.error("raft waits for room on its disk", cause=cause)
        self.full_disk = cause
        for result in self._proposals.values():
            result.set_exception(outcome_unknown(f"{cause} The change is waiting for room."))
        self._proposals.clear()
        self.core.stall(time.monotonic())
        self._notice_leadership()
        self._settle_watches(time.monotonic())

    def _advance(self) -> None:
        if self.full_disk:
            self.core.journal.sync()
            self.full_disk = ""
            log.info("raft has room on its disk again")
        now_s = time.monotonic()
        output = self.core.advance(now_s)
        self._notice_leadership()
        self._addresses.note(self.core.journal.members)
        members = self._addresses.members()
        leadership = self._leadership
        ready = leadership is not None and leadership.term == self._opened_term
        term = leadership.term if leadership and ready else None
        self._publish(RaftStatus(term, self._leader_address(), members))
        addresses = dict(members)
        if leadership and leadership.learner:
            addresses.update([leadership.learner])
        for request in output.requests:
            # A later task of the same batch may have changed the members.
            if request.recipient in addresses:
                self.sender.send(request, addresses[request.recipient])
        for item in output.committed:
            if isinstance(item, RaftSnapshot):
                self._applier.restore(item)
            else:
                self._applier.apply(item, self._proposals.pop(item.position, None))
        self._settle_watches(now_s)

    def _settle_watches(self, now_s: float) -> None:
        for met, (condition, deadline_s) in list(self._watches.items()):
            if (holds := condition()) or now_s > deadline_s:
                del self._watches[met]
                met.set_result(holds)

    def _notice_leadership(self) -> None:
        """Fails the pending proposals and watches if this member's leadership has ended.

        Call it before applying entries, since a new leader's may have taken the proposals'
        positions.
        """
        if self._leadership is not self.core.leadership:
            self._leadership = self.core.leadership
            self._publish(RaftStatus(None, self._leader_address(), self.status.members))
            for result in self._proposals.values():
                result.set_exception(outcome_unknown("The leader changed during this change."))
            for met in self._watches:
                met.set_exception(not_leader(self.status.leader_address))
            self._proposals.clear()
            self._watches.clear()

    def _leader_address(self) -> str:
        return self._addresses.of(self.core.leader)

    def _publish(self, status: RaftStatus) -> None:
        before, self.status = self.status, status
        if status.leader_term != before.leader_term:
            event = "raft leadership lost" if status.leader_term is None else "raft leadership won"
            log.info(event, term=status.leader_term or before.leader_term)
            self._on_change()

    def _shut_down(self) -> None:
        try:
            self._publish(RaftStatus(None, "", self.status.members))
            self.sender.stop()
            self._applier.stop()
            self.core.journal.close()
            for met in self._watches:
                met.set_exception(not_leader())
            for future in self._unfinished.copy():
                if future.running():
                    future.set_exception(outcome_unknown("The config node stopped."))
                elif not future.done() and future.set_running_or_notify_cancel():
                    future.set_exception(not_leader())
        finally:
            if self._failed:
                self._on_fatal()

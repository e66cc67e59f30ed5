"""A member of a Raft group, as the rest of a config node sees it."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

from kalends.errors import BusyError, LimitError, SemanticError, UnavailableError
from kalends_common import rpc
from kalends_common.files.disk import Disk
from kalends_confignode.raft.applier import StateMachine
from kalends_confignode.raft.driver import RaftDriver, RaftStatus, not_leader, outcome_unknown
from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.messages import (
    MAX_COMMAND_BYTES,
    Members,
    RaftEntry,
    RaftReply,
    RaftRequest,
)
from kalends_confignode.raft.progress import STEP_DOWN_S, Leadership, is_majority
from kalends_confignode.raft.transport import RaftService

CATCH_UP_S = 10.0
"""How long a node that is being added has to fetch the log, before `add_member` gives up."""

_TIMEOUT_S = 5.0
_RESIGN_S = 1.0

_Condition = Callable[[], bool]


def _exit() -> None:
    # The only way to end the process from a thread. The log's writer has already flushed.
    os._exit(1)


class Raft:
    """One member of a Raft group. Its methods may be called from any thread.

    `peers` gives addresses by name, and founds the group on the first start. If `name` is not among
    them, this node waits for a leader to add it.

    `on_change` must not block; it is called after `leader_term` changes and after a leader's
    snapshot is installed. `on_fatal` is called once the node has stopped because the machine or the
    disk failed.
    """

    def __init__(
        self,
        name: str,
        peers: Mapping[str, str],
        folder: Path,
        machine: StateMachine,
        server: rpc.Server,
        channels: rpc.Channels,
        on_change: Callable[[], None],
        disk: Disk = Disk(),  # noqa: B008 (it has no state)
        snapshot_every: int = 5_000,
        on_fatal: Callable[[], None] = _exit,
    ) -> None:
        self._name = name
        self._peers = dict(peers)
        self._open_journal = partial(RaftJournal, disk, folder, name, self._peers)
        self._make_driver = partial(
            RaftDriver, self._peers, machine, channels, snapshot_every, on_change, on_fatal
        )
        self._started: RaftDriver | None = None
        self._changing_members = threading.Lock()
        RaftService(server, self._receive)

    def start(self) -> None:
        """Opens the journal and starts the threads, or raises if the stored files are damaged.

        A sole member leads when this returns, unless its disk is full.
        """
        journal = self._open_journal()
        driver = self._make_driver(journal)
        try:
            # Set first, since `on_change` may lead straight to a call.
            self._started = driver
            driver.start()
        except BaseException:
            self._started = None
            journal.close()
            raise
        if list(self.members) == [self._name]:

            def leads_or_stalls() -> bool:
                return self.leader_term is not None or bool(driver.full_disk)

            self._await(lambda _: leads_or_stalls, threading.TIMEOUT_MAX)

    def resign(self) -> None:
        """Hands the leadership to another member, which spares the group an election's timeout."""
        if self.leader_term is not None and len(self.members) > 1:
            self._hand_over(_RESIGN_S)

    def stop(self) -> None:
        if self._started is not None:
            self._started.stop()

    @property
    def leader_term(self) -> int | None:
        """The term while this node leads and has applied all earlier terms, or else None."""
        return self._status.leader_term

    @property
    def leader_address(self) -> str:
        """The leader's address, or an empty string if no leader is known."""
        return self._status.leader_address

    @property
    def members(self) -> Mapping[str, str]:
        """The members' addresses by name, as of the end of this node's log."""
        return self._status.members

    @property
    def position(self) -> tuple[int, int]:
        """This node's term and the last position known to be committed, for metrics only."""
        core = self._started.core if self._started else None
        return (core.journal.term, core.committed) if core else (0, 0)

    def propose(self, command: bytes, timeout_s: float = _TIMEOUT_S) -> bytes:
        """Replicates a command, and returns the state machine's answer once a majority has synced
        it.

        `NotLeaderError` means that it was not done, and `OutcomeUnknownError` that it may be.
        """
        if len(command) > MAX_COMMAND_BYTES:
            raise LimitError(
                f"This change takes {len(command):,} bytes, and config nodes accept up to "
                f"{MAX_COMMAND_BYTES:,}. Split it into smaller changes."
            )
        return self._commit(lambda: self._driver.core.propose(command), timeout_s)

    def confirm_leadership(self, timeout_s: float = _TIMEOUT_S) -> None:
        """Waits until a majority confirms that this node leads, or raises `NotLeaderError`.

        Afterwards the state machine holds every command that was acknowledged before the call.
        """
        status = self._status
        if status.leader_term is not None and len(status.members) == 1:
            return

        def confirmed(leadership: Leadership) -> _Condition:
            round_number = leadership.start_round()
            return lambda: (
                self.leader_term is not None
                and is_majority(leadership.answered(round_number), self.members)
            )

        if not self._await(confirmed, timeout_s):
            raise not_leader()

    def add_member(self, name: str, address: str) -> None:
        """Adds a member or changes its address, once the node there holds the log.

        To add one that does not answer could leave the group without a majority.
        """
        if not name or not address:
            raise SemanticError("A config node needs a name and an address.")

        def caught_up(leadership: Leadership) -> _Condition:
            leadership.add_learner(name, address)
            committed = self._driver.core.committed
            return lambda: leadership.holds(name, committed)

        with self._member_change():
            if self.members.get(name) == address:
                return
            if name != self._name and not self._await(caught_up, CATCH_UP_S):
                cause = self._driver.sender.failures.get(name, "Try again.")
                raise UnavailableError(
                    f"The config node {name!r} was not added, since it did not fetch the log "
                    f"within {CATCH_UP_S:g} s. {cause}"
                )
            self._commit_members(lambda members: {**members, name: address})

    def remove_member(self, name: str) -> None:
        """Removes a member, if the rest can form a majority.

        A leader that is asked to remove itself hands over, and raises `NotLeaderError`.
        """

        def without(members: Members) -> Members:
            return {other: address for other, address in members.items() if other != name}

        def rest_answer(leadership: Leadership) -> _Condition:
            round_number = leadership.start_round()
            return lambda: is_majority(leadership.answered(round_number), without(self.members))

        with self._member_change():
            if name not in self.members:
                return
            if len(self.members) == 1:
                raise SemanticError(f"{name!r} is the last config node. Add another one first.")
            if not self._await(rest_answer, STEP_DOWN_S):
                raise UnavailableError(
                    f"Without {name!r}, too few config nodes answer to form a majority. "
                    "Start or remove those that are down first."
                )
            if name == self._name:
                raise self._hand_over(STEP_DOWN_S)
            self._commit_members(without)

    @property
    def _status(self) -> RaftStatus:
        return self._started.status if self._started else RaftStatus(None, "", self._peers)

    @property
    def _driver(self) -> RaftDriver:
        if self._started is None:
            raise not_leader()
        return self._started

    def _receive(self, request: RaftRequest) -> RaftReply:
        return self._driver.receive(request)

    def _commit(self, append: Callable[[], RaftEntry], timeout_s: float) -> bytes:
        driver = self._driver
        result: Future[bytes] = driver.submit(lambda result: driver.propose(append, result))
        try:
            return result.result(timeout_s)
        except TimeoutError:
            if result.cancel():
                raise not_leader() from None
            raise outcome_unknown(
                f"The config nodes did not confirm this change within {timeout_s:g} s."
            ) from None

    def _await(self, begin: Callable[[Leadership], _Condition], timeout_s: float) -> bool:
        """Returns whether the condition that `begin` returns comes to hold in time.

        Both `begin` and the condition run on the driver's thread.
        """
        driver = self._driver
        deadline_s = time.monotonic() + timeout_s

        def task(met: Future[bool]) -> None:
            driver.watch(begin(driver.leadership()), deadline_s, met)

        met = driver.submit(task)
        try:
            return met.result(timeout_s)
        except TimeoutError:
            met.cancel()
            return False

    @contextmanager
    def _member_change(self) -> Iterator[None]:
        """Lets one change of members run at a time, once the last one is committed."""

        def tidy(leadership: Leadership) -> _Condition:
            leadership.learner, leadership.transferee = None, ""
            return lambda: True

        if not self._changing_members.acquire(timeout=_TIMEOUT_S):
            raise BusyError("Another change of config nodes is under way. Try again shortly.")
        try:
            self.confirm_leadership()
            if not self._await(lambda _: self._driver.core.members_are_settled, _TIMEOUT_S):
                raise not_leader()
            yield
        finally:
            with suppress(rpc.NotLeaderError):
                self._await(tidy, threading.TIMEOUT_MAX)
            self._changing_members.release()

    def _commit_members(self, change: Callable[[Members], Members]) -> None:
        self._commit(lambda: self._driver.core.propose_members(change(self.members)), _TIMEOUT_S)

    def _hand_over(self, timeout_s: float) -> rpc.NotLeaderError:
        """Asks the follower that answered last to take over, and returns an error that names it."""
        transferee = ""

        def name_transferee(leadership: Leadership) -> _Condition:
            nonlocal transferee
            followers = leadership.followers
            transferee = max(followers, key=lambda name: followers[name].answered_round)
            leadership.transferee = transferee
            leadership.start_round()
            return lambda: False

        with suppress(rpc.NotLeaderError):
            self._await(name_transferee, timeout_s)
        return not_leader(self.members.get(transferee, ""))

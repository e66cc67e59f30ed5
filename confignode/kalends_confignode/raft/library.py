"""pysyncobj 0.3.17, confined to what it does well: terms, votes, appending and the commit rule.

It gets no socket, file, thread or timer, and every path of it that would unpickle is cut off. That
takes its private names, which is why the version is pinned and why no other module imports it. It
trusts whatever it is told, so `RaftCore` decides what it is told.
"""

import _socket
import socket
from collections.abc import Iterable
from typing import Any

from pysyncobj import SyncObj, SyncObjConf
from pysyncobj.journal import Journal as JournalInterface
from pysyncobj.node import Node
from pysyncobj.transport import Transport

from kalends_confignode.raft.journal import RaftJournal
from kalends_confignode.raft.messages import (
    MAX_COMMAND_BYTES,
    AppendEntries,
    RaftEntry,
    RaftSnapshot,
    Vote,
)

# Importing the library puts its Windows version of this in place, on every system.
socket.inet_ntop = _socket.inet_ntop

_NEVER_S = 1e9
_FOLLOWER = 0


class PySyncObjAdapter:
    """Drives pysyncobj one step at a time, over this package's journal and messages."""

    def __init__(self, journal: RaftJournal) -> None:
        settings = SyncObjConf(
            autoTick=False,
            useFork=False,
            # It would pickle an entry of this size or more, and split it wrongly.
            appendEntriesBatchSizeBytes=MAX_COMMAND_BYTES + 2,
            appendEntriesPeriod=_NEVER_S,
            raftMinTimeout=4 * _NEVER_S,
            raftMaxTimeout=5 * _NEVER_S,
            connectionTimeout=5 * _NEVER_S,
            leaderFallbackTimeout=5 * _NEVER_S,
        )
        self._transport = _Outbox()
        self._raft = _SyncObj(Node(journal.name), [], settings, transport=self._transport)
        self._raft._SyncObj__raftLog = _Log(journal)
        self._raft._SyncObj__serializer = _Snapshots(journal)
        self._raft._SyncObj__raftCurrentTerm = journal.term
        self._raft._SyncObj__votedForNodeId = journal.voted_for or None
        self.commit(journal.snapshot.position if journal.snapshot else 1)

    @property
    def leads(self) -> bool:
        return bool(self._raft._isLeader())

    @property
    def leader(self) -> str:
        """The name of this term's leader, or an empty string if it is not known."""
        node = self._raft._getLeader()
        return "" if node is None else str(node.id)

    @property
    def committed(self) -> int:
        return int(self._raft.raftCommitIndex)

    def commit(self, position: int) -> None:
        self._raft._SyncObj__raftCommitIndex = max(position, self.committed)

    def set_voters(self, others: Iterable[str]) -> None:
        """Sets the members besides this one whose votes and logs count."""
        self._raft._SyncObj__otherNodes = {Node(name) for name in others}

    def step_down(self, term: int) -> None:
        """Becomes a follower that knows no leader, in `term` if that is later."""
        if term > self._raft.raftCurrentTerm:
            self._raft._SyncObj__setCurrentTerm(term, None)
        self._raft._SyncObj__setState(_FOLLOWER)
        self._raft._SyncObj__raftLeader = None

    def campaign(self) -> None:
        """Starts the next term, in which this member votes for itself."""
        self._raft._SyncObj__raftElectionDeadline = 0
        self._raft._SyncObj__connectedNodes = self._raft.otherNodes
        self._raft.doTick()
        self._raft._SyncObj__connectedNodes = set()
        self._transport.take()

    def grants(self, candidate: str, term: int, vote: Vote) -> bool:
        """Returns whether this member votes for the candidate, and records the vote if so."""
        answers = self._tell(
            candidate,
            type="request_vote",
            term=term,
            last_log_index=vote.last_position,
            last_log_term=vote.last_term,
        )
        return bool(answers)

    def count_vote(self, voter: str, term: int) -> None:
        self._tell(voter, type="response_vote", term=term)

    def follow(self, leader: str, term: int) -> None:
        self._tell(leader, type="append_entries", term=term, commit_index=0)

    def replace_after(
        self, leader: str, term: int, previous: RaftEntry, new: Iterable[RaftEntry]
    ) -> None:
        """Drops every entry after `previous`, even those that `new` repeats, and appends `new`."""
        self._tell(
            leader,
            type="append_entries",
            term=term,
            commit_index=0,
            prevLogIdx=previous.position,
            prevLogTerm=previous.term,
            entries=list(new),
        )

    def append(self, data: bytes) -> None:
        """Appends an entry. Only the leader may call this, since a follower would forward it."""
        self._raft._applyCommand(data, None)
        self._raft._checkCommandsToApply()

    def request_from(self, position: int) -> AppendEntries | RaftSnapshot:
        """Returns what the leader should send a follower that needs the log from `position` on."""
        # It sends to each connected node until that one is up to date or disconnected. The
        # outbox disconnects after one message, which gives the flow control that it lacks.
        self._transport._onReadonlyNodeConnected(_READER)
        self._raft._SyncObj__raftNextIndex[_READER] = position
        self._raft._SyncObj__sendAppendEntries()
        self._transport._onReadonlyNodeDisconnected(_READER)
        (message,) = self._transport.take()
        snapshot: RaftSnapshot | None = message.get("serialized")
        return snapshot or AppendEntries(
            message["prevLogIdx"],
            message["prevLogTerm"],
            tuple(message["entries"]),
            message["commit_index"],
        )

    def advance_commit(self, matched: dict[str, int]) -> None:
        """Commits what a majority holds, given how far each follower's log matches the leader's."""
        positions = {Node(name): position for name, position in matched.items()}
        self._raft._SyncObj__raftMatchIndex = positions
        self._raft._SyncObj__lastResponseTime = dict.fromkeys(positions, 0.0)
        self._raft.doTick()

    def _tell(self, sender: str, **message: object) -> list[dict[str, Any]]:
        self._transport._onMessageReceived(Node(sender), message)
        return self._transport.take()


# No member has an empty name.
_READER = Node("")


class _SyncObj(SyncObj):  # type: ignore[misc]
    def _SyncObj__applyLogEntries(self) -> bool:
        """Applies nothing, where the library would unpickle each command and retry a failure for
        ever.
        """
        return False

    def _SyncObj__tryLogCompaction(self) -> None:
        """Does nothing. The library would pickle the state, with the wrong set of members."""


class _Outbox(Transport):  # type: ignore[misc]
    """A transport that only collects the library's messages, for the adapter to read."""

    def __init__(self) -> None:
        super().__init__(None, None, [])
        self._messages: list[dict[str, Any]] = []

    def send(self, node: Node, message: dict[str, Any]) -> bool:
        self._messages.append(message)
        self._onNodeDisconnected(node)
        return True

    def take(self) -> list[dict[str, Any]]:
        messages, self._messages = self._messages, []
        return messages


class _Log(JournalInterface):  # type: ignore[misc]
    """Presents a `RaftJournal` as the log that the library expects."""

    def __init__(self, journal: RaftJournal) -> None:
        self._journal = journal

    def __len__(self) -> int:
        return len(self._journal.entries)

    def __getitem__(self, offsets: int | slice) -> RaftEntry | list[RaftEntry]:
        return self._journal.entries[offsets]

    def add(self, data: bytes, position: int, term: int) -> None:
        self._journal.add(RaftEntry(data, position, term))

    def deleteEntriesFrom(self, offset: int) -> None:
        self._journal.cut(self._journal.entries[offset].position)

    def setCurrentTerm(self, term: int, voted_for: str | None) -> None:
        self._journal.vote(term, voted_for or "")

    def setRaftCommitIndex(self, position: int) -> None:
        """Stores nothing, since after a restart the leader says what is committed."""


class _Snapshots:
    """Replaces the library's serializer.

    A snapshot travels whole, so none is ever half installed.
    """

    def __init__(self, journal: RaftJournal) -> None:
        self._journal = journal

    def getTransmissionData(self, node: Node) -> RaftSnapshot | None:
        return self._journal.snapshot

    def cancelTransmisstion(self, node: Node) -> None:
        """Does nothing, since a snapshot is never partly sent."""

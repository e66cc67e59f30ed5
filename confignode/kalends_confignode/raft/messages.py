"""The messages that Raft's members send and store. Positions in the log count from 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from kalends_common.limits import MIB

MAX_COMMAND_BYTES = 16 * MIB

Members = Mapping[str, str]
"""The members of a group, as a map from each one's name to its address."""


class EntryKind(Enum):
    """What an entry holds. This is the first byte of its data, numbered as pysyncobj numbers it."""

    COMMAND = b"\0"
    NOOP = b"\1"
    MEMBERS = b"\2"


class RaftEntry(NamedTuple):
    """One entry of the log. It is a tuple, since pysyncobj reads these fields by their order."""

    data: bytes
    position: int
    term: int

    @property
    def kind(self) -> EntryKind:
        return EntryKind(self.data[:1])

    @property
    def payload(self) -> bytes:
        return self.data[1:]


@dataclass(frozen=True)
class RaftSnapshot:
    """The state machine and the members as they were at one position.

    It replaces the log so far.
    """

    position: int
    term: int
    members: Members
    state: bytes


@dataclass(frozen=True)
class PreVote:
    """Asks whether the recipient would vote for the sender in the next term. It changes nothing."""

    last_position: int
    last_term: int


@dataclass(frozen=True)
class Vote:
    """Asks for the recipient's vote, for a candidate whose log ends at this position and term."""

    last_position: int
    last_term: int


@dataclass(frozen=True)
class AppendEntries:
    """Asks a follower to add entries after a given one. With no entries, it is a heartbeat."""

    previous_position: int
    previous_term: int
    entries: tuple[RaftEntry, ...]
    committed: int


@dataclass(frozen=True)
class TimeoutNow:
    """Asks a follower to call an election now, which is how a leader hands over."""


RequestBody = PreVote | Vote | AppendEntries | RaftSnapshot | TimeoutNow


@dataclass(frozen=True)
class RaftRequest:
    """A message from one member to another.

    `group` identifies the sender's Raft group, so that a member of another cluster refuses it.
    """

    group: str
    sender: str
    recipient: str
    term: int
    body: RequestBody


@dataclass(frozen=True)
class RaftReply:
    """A member's answer to a request.

    After an append, `next_position` is the entry that it needs.
    """

    term: int
    accepted: bool
    next_position: int = 0

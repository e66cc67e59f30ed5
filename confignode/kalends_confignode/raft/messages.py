"""What members send and store. Positions in the log count from 1."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from kalends_common.limits import MIB

MAX_COMMAND_BYTES = 16 * MIB

Members = Mapping[str, str]
"""Addresses by name."""


class Kind(Enum):
    """The first byte of an entry's data, numbered as pysyncobj numbers it."""

    COMMAND = b"\0"
    NOTHING = b"\1"
    MEMBERS = b"\2"


class Entry(NamedTuple):
    """A tuple, since pysyncobj reads these fields by their order."""

    data: bytes
    position: int
    term: int

    @property
    def kind(self) -> Kind:
        return Kind(self.data[:1])

    @property
    def payload(self) -> bytes:
        return self.data[1:]


@dataclass(frozen=True)
class Snapshot:
    position: int
    term: int
    members: Members
    state: bytes


@dataclass(frozen=True)
class Canvass:
    """Asks whether a vote would be granted, and changes nothing."""

    last_position: int
    last_term: int


@dataclass(frozen=True)
class Vote:
    last_position: int
    last_term: int


@dataclass(frozen=True)
class Append:
    previous_position: int
    previous_term: int
    entries: tuple[Entry, ...]
    committed: int


@dataclass(frozen=True)
class TakeOver:
    """Asks a follower to call an election now."""


Body = Canvass | Vote | Append | Snapshot | TakeOver


@dataclass(frozen=True)
class Request:
    group: str
    sender: str
    recipient: str
    term: int
    body: Body


@dataclass(frozen=True)
class Reply:
    term: int
    accepted: bool
    next_position: int = 0

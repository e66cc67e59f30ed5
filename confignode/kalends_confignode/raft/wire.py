"""Converts Raft's messages to protobuf and back. A malformed message is refused whole."""

from collections.abc import Iterable
from itertools import pairwise

from google.protobuf.message import DecodeError

from kalends.errors import DataError
from kalends.v1 import raft_pb2 as pb
from kalends_confignode.raft.messages import (
    MAX_COMMAND_BYTES,
    AppendEntries,
    EntryKind,
    Members,
    PreVote,
    RaftEntry,
    RaftReply,
    RaftRequest,
    RaftSnapshot,
    RequestBody,
    TimeoutNow,
    Vote,
)

# Far past any real term or position, and leaves room to count on within 64 bits.
_MAX_NUMBER = 1 << 62


def encode_request(request: RaftRequest) -> pb.RaftRequest:
    message = pb.RaftRequest(
        group=request.group, sender=request.sender, recipient=request.recipient, term=request.term
    )
    match request.body:
        case PreVote(position, term):
            message.pre_vote.CopyFrom(pb.RaftLastEntry(position=position, term=term))
        case Vote(position, term):
            message.vote.CopyFrom(pb.RaftLastEntry(position=position, term=term))
        case AppendEntries(position, term, entries, committed):
            message.append.previous_position = position
            message.append.previous_term = term
            message.append.entries.extend(encode_entries(entries))
            message.append.committed = committed
        case RaftSnapshot() as snapshot:
            message.install.CopyFrom(encode_snapshot(snapshot))
        case TimeoutNow():
            message.timeout_now.SetInParent()
    return message


def decode_request(message: pb.RaftRequest) -> RaftRequest:
    _require(bool(message.group and message.sender), "it names no group or no sender")
    _require(message.sender != message.recipient, "its sender is its recipient")
    return RaftRequest(
        message.group, message.sender, message.recipient, message.term, _body(message)
    )


def _body(message: pb.RaftRequest) -> RequestBody:
    match message.WhichOneof("body"):
        case "pre_vote":
            _require_order(message.pre_vote.position, message.pre_vote.term, message.term)
            return PreVote(message.pre_vote.position, message.pre_vote.term)
        case "vote":
            _require_order(message.vote.position, message.vote.term, message.term)
            return Vote(message.vote.position, message.vote.term)
        case "append":
            position, term = message.append.previous_position, message.append.previous_term
            entries = decode_entries(message.append.entries, position + 1)
            _require_order(position, term, *(entry.term for entry in entries), message.term)
            return AppendEntries(position, term, entries, message.append.committed)
        case "install":
            _require_order(message.install.position, message.install.term, message.term)
            return decode_snapshot(message.install)
        case "timeout_now":
            return TimeoutNow()
    raise _malformed("it asks for nothing that this release knows")


def encode_reply(reply: RaftReply) -> pb.RaftReply:
    return pb.RaftReply(term=reply.term, accepted=reply.accepted, next_position=reply.next_position)


def decode_reply(message: pb.RaftReply) -> RaftReply:
    _require(message.term < _MAX_NUMBER, "its term is out of range")
    return RaftReply(message.term, message.accepted, message.next_position)


def encode_entries(entries: Iterable[RaftEntry]) -> list[pb.RaftEntry]:
    return [pb.RaftEntry(term=entry.term, data=entry.data) for entry in entries]


def decode_entries(messages: Iterable[pb.RaftEntry], first_position: int) -> tuple[RaftEntry, ...]:
    entries = tuple(
        RaftEntry(message.data, position, message.term)
        for position, message in enumerate(messages, first_position)
    )
    for entry in entries:
        _require(len(entry.data) <= 1 + MAX_COMMAND_BYTES, "an entry is too large")
        try:
            if entry.kind is EntryKind.MEMBERS:
                decode_members(entry)
        except (ValueError, DecodeError):
            raise _malformed(f"the entry at position {entry.position} cannot be read") from None
    return entries


def encode_members(members: Members) -> bytes:
    """Returns the data of a log entry that makes these the group's members."""
    message = pb.RaftMembers(addresses=members)
    return EntryKind.MEMBERS.value + message.SerializeToString(deterministic=True)


def decode_members(entry: RaftEntry) -> Members:
    return _members(pb.RaftMembers.FromString(entry.payload))


def encode_snapshot(snapshot: RaftSnapshot) -> pb.RaftSnapshot:
    return pb.RaftSnapshot(
        position=snapshot.position,
        term=snapshot.term,
        members=pb.RaftMembers(addresses=snapshot.members),
        state=snapshot.state,
    )


def decode_snapshot(message: pb.RaftSnapshot) -> RaftSnapshot:
    return RaftSnapshot(message.position, message.term, _members(message.members), message.state)


def _members(message: pb.RaftMembers) -> Members:
    members = dict(sorted(message.addresses.items()))
    _require(bool(members), "it lists no members")
    _require(all(members) and all(members.values()), "a member lacks a name or an address")
    return members


def _require_order(position: int, *terms: int) -> None:
    _require(0 < position < _MAX_NUMBER, "a position is out of range")
    _require(all(a <= b for a, b in pairwise((*terms, _MAX_NUMBER))), "its terms are out of order")


def _require(holds: bool, otherwise: str) -> None:
    if not holds:
        raise _malformed(otherwise)


def _malformed(cause: str) -> DataError:
    return DataError(f"The Raft message is malformed: {cause}. Only config nodes send these.")

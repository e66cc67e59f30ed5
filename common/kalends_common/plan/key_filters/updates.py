"""The messages by which a frontend sends a dynamic filter to a datanode, and their answer."""

import enum
from dataclasses import dataclass
from typing import Self

from kalends.v1 import filters_pb2 as pb
from kalends_common.plan.key_filters.key_filter import KeyFilter


@dataclass(frozen=True)
class Update:
    """A new payload for one dynamic filter.

    `epoch` numbers the filter's updates from 1. An update replaces one with a lower number, unless
    that one `is_final`.
    """

    query_id: str
    filter_id: int
    epoch: int
    is_final: bool
    payload: KeyFilter | None
    """The keys to keep, or None if they came in a form that this version does not know."""

    @property
    def size_bytes(self) -> int:
        return 0 if self.payload is None else self.payload.size_bytes

    def to_proto(self) -> pb.PushRequest.Item:
        update = pb.FilterUpdate(
            query_id=self.query_id,
            filter_id=self.filter_id,
            epoch=self.epoch,
            is_final=self.is_final,
            payload=self.payload.to_proto() if self.payload else None,
        )
        return pb.PushRequest.Item(update=update)

    @classmethod
    def from_proto(cls, message: pb.FilterUpdate) -> Self:
        payload = KeyFilter.from_proto(message.payload)
        return cls(message.query_id, message.filter_id, message.epoch, message.is_final, payload)


@dataclass(frozen=True)
class Unregister:
    """Says that a filter is no longer needed, so that the datanode frees it."""

    query_id: str
    filter_id: int | None = None
    """The filter that has ended, or None for all the query's filters."""

    def to_proto(self) -> pb.PushRequest.Item:
        unregister = pb.Unregister(query_id=self.query_id, filter_id=self.filter_id)
        return pb.PushRequest.Item(unregister=unregister)

    @classmethod
    def from_proto(cls, message: pb.Unregister) -> Self:
        return cls(message.query_id, message.filter_id if message.HasField("filter_id") else None)


class AckOutcome(enum.Enum):
    """What a datanode did with an update. See `FilterAck` in filters.proto."""

    UNKNOWN = pb.FilterAck.UNKNOWN
    APPLIED = pb.FilterAck.APPLIED
    EARLY = pb.FilterAck.EARLY
    STALE = pb.FilterAck.STALE
    DROPPED = pb.FilterAck.DROPPED

    @classmethod
    def _missing_(cls, value: object) -> "AckOutcome":
        return cls.UNKNOWN


@dataclass(frozen=True)
class Ack:
    """A datanode's answer to an `Update`."""

    outcome: AckOutcome
    epoch: int
    """The highest update number that the datanode has for the filter, or 0 if it has none.

    That update is in force, or is kept for a scan that has yet to start.
    """

    def to_proto(self) -> pb.FilterAck:
        return pb.FilterAck(outcome=self.outcome.value, epoch=self.epoch)

    @classmethod
    def from_proto(cls, message: pb.FilterAck) -> Self:
        return cls(AckOutcome(message.outcome), message.epoch)

"""What a frontend tells a datanode of a filter, and what it is told back."""

import enum
from dataclasses import dataclass
from typing import Self

from kalends.v1 import filters_pb2 as pb
from kalends_common.plan.key_filters.key_filter import KeyFilter


@dataclass(frozen=True)
class Update:
    query_id: str
    filter_id: int
    epoch: int
    is_final: bool
    payload: KeyFilter | None
    """None if it arrived in a form that this version does not know."""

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
    query_id: str
    filter_id: int | None = None
    """None for all the query's filters."""

    def to_proto(self) -> pb.PushRequest.Item:
        unregister = pb.Unregister(query_id=self.query_id, filter_id=self.filter_id)
        return pb.PushRequest.Item(unregister=unregister)

    @classmethod
    def from_proto(cls, message: pb.Unregister) -> Self:
        return cls(message.query_id, message.filter_id if message.HasField("filter_id") else None)


class AckOutcome(enum.Enum):
    """See filters.proto."""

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
    outcome: AckOutcome
    epoch: int
    """The highest in force or held for the filter; 0 if none is."""

    def to_proto(self) -> pb.FilterAck:
        return pb.FilterAck(outcome=self.outcome.value, epoch=self.epoch)

    @classmethod
    def from_proto(cls, message: pb.FilterAck) -> Self:
        return cls(AckOutcome(message.outcome), message.epoch)

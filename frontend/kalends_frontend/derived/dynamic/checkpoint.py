"""A dynamic table's notes in its ledger, which are committed with its rows and states."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from kalends.v1 import dynamic_pb2
from kalends_common.calendar import MIN_TICKS
from kalends_common.derived.ledger import Offsets


@dataclass(frozen=True)
class Checkpoint:
    """See `Checkpoint` in dynamic.proto."""

    offsets: Offsets = field(default_factory=dict)
    source_ids: tuple[int, ...] = ()
    taken_ns: int = 0
    earliest: Mapping[int, int] = field(default_factory=dict)
    expired_before: int = MIN_TICKS
    leaf_width: int = 0
    surveyed_rows: int = 0
    hidden_before: Mapping[int, int] = field(default_factory=dict)
    orders_ties: bool = False

    def covers(self, offsets: Offsets) -> bool:
        return all(self.offsets.get(region, 0) >= offset for region, offset in offsets.items())

    def encode(self) -> bytes:
        return dynamic_pb2.Checkpoint(
            offsets=self.offsets,
            source_ids=self.source_ids,
            taken_ns=self.taken_ns,
            earliest=self.earliest,
            expired_before=self.expired_before,
            leaf_width=self.leaf_width,
            surveyed_rows=self.surveyed_rows,
            hidden_before=self.hidden_before,
            orders_ties=self.orders_ties,
        ).SerializeToString()

    @classmethod
    def decode(cls, data: bytes) -> Self:
        message = dynamic_pb2.Checkpoint.FromString(data)
        return cls(
            dict(message.offsets),
            tuple(message.source_ids),
            message.taken_ns,
            dict(message.earliest),
            message.expired_before,
            message.leaf_width,
            message.surveyed_rows,
            dict(message.hidden_before),
            message.orders_ties,
        )

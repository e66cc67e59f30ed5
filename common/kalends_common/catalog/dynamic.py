"""A dynamic table as the catalog holds it: its query, and how its stored columns are shown."""

import enum
from dataclasses import asdict, dataclass
from typing import Self

from kalends.v1 import catalog_pb2

COPY = ".copy"
"""A hidden tag that tells apart rows whose key has ceased to, because a source has gained a tag."""


class Key(enum.Enum):
    """What tells its rows apart, among the columns that users see."""

    NONE = catalog_pb2.DynamicTable.NONE
    GROUPS = catalog_pb2.DynamicTable.GROUPS
    SOURCE = catalog_pb2.DynamicTable.SOURCE


@dataclass(frozen=True)
class Shown:
    name: str
    stored: str
    is_tag: bool
    is_key: bool


@dataclass(frozen=True)
class DynamicTable:
    """See `DynamicTable` in catalog.proto."""

    query: str
    zone: str
    creator: str
    source_widths: tuple[int, ...]
    columns: tuple[Shown, ...]
    key: Key
    is_incremental: bool
    reason: str
    states_id: int = 0
    is_filled: bool = False
    dialect: int = 0

    def to_proto(self) -> catalog_pb2.DynamicTable:
        message = catalog_pb2.DynamicTable(
            query=self.query,
            zone=self.zone,
            creator=self.creator,
            source_widths=self.source_widths,
            key=self.key.value,
            is_incremental=self.is_incremental,
            reason=self.reason,
            states_id=self.states_id,
            is_filled=self.is_filled,
            dialect=self.dialect,
        )
        for column in self.columns:
            message.columns.add(**asdict(column))
        return message

    @classmethod
    def from_proto(cls, message: catalog_pb2.DynamicTable) -> Self:
        return cls(
            query=message.query,
            zone=message.zone,
            creator=message.creator,
            source_widths=tuple(message.source_widths),
            columns=tuple(Shown(c.name, c.stored, c.is_tag, c.is_key) for c in message.columns),
            key=Key(message.key),
            is_incremental=message.is_incremental,
            reason=message.reason,
            states_id=message.states_id,
            is_filled=message.is_filled,
            dialect=message.dialect,
        )

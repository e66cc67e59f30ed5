"""The kinds of table, each with the facts that only a table of that kind has.

Clients write a `BaseTable`. A derived table is written only by its own query: it is a `QueryTarget`
or a `DynamicTable`. A `HiddenPart` holds the history or the bookkeeping of another table.

A derived table has a **token**, which fences its writer: a datanode takes a commit only if it
carries the table's current token, so a query that was dropped can write nothing more.
"""

import enum
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import chain, repeat
from typing import Self, TypeAlias, assert_never

from kalends.v1 import catalog_pb2

FIRST_COLUMN_ID = 1

COPY = ".copy"
"""The name of a dynamic table's hidden tag, which tells apart rows that share its visible key.

Rows come to share that key when a source gains a tag that the query does not select.
"""


@dataclass(frozen=True)
class SourceBinding:
    """A table that a stored query reads, with the columns that it had when the query was created.

    The query sees no other column, so adding one never changes what `SELECT *` or a name means.
    """

    table_id: int
    """The id of the source. It is 0 while a restore has yet to link tables to their sources."""
    column_ids: tuple[int, ...]
    """The ids of the columns that the query sees.

    It is () for a query that was stored without them, which sees every column.
    """

    def to_proto(self) -> catalog_pb2.BoundColumns:
        return catalog_pb2.BoundColumns(column_ids=self.column_ids)


def read_bindings(
    table_ids: Sequence[int], bound: Sequence[catalog_pb2.BoundColumns], widths: Sequence[int]
) -> tuple[SourceBinding, ...]:
    """Decodes a stored query's bindings from the parallel lists of its message.

    The first release stored only `widths`, the number of columns that each source had. It could
    only append columns, so a width of 3 stands for the ids 1, 2 and 3.
    """
    if bound:
        column_ids = [tuple(source.column_ids) for source in bound]
    else:
        column_ids = [tuple(range(FIRST_COLUMN_ID, FIRST_COLUMN_ID + width)) for width in widths]
    column_ids += [()] * (len(table_ids) - len(column_ids))
    return with_table_ids([SourceBinding(0, ids) for ids in column_ids], table_ids)


def with_table_ids(
    bindings: Sequence[SourceBinding], table_ids: Sequence[int]
) -> tuple[SourceBinding, ...]:
    """Returns the bindings with these table ids, in order, in place of their own.

    If there are more bindings than ids, the rest get id 0.
    """
    pairs = zip(bindings, chain(table_ids, repeat(0)), strict=False)
    return tuple(SourceBinding(table_id, binding.column_ids) for binding, table_id in pairs)


def widths_of(bindings: Iterable[SourceBinding]) -> list[int]:
    """Returns the number of columns in each binding, which is all that the first release reads."""
    return [len(binding.column_ids) for binding in bindings]


@dataclass(frozen=True)
class BaseTable:
    """The kind of an ordinary table, whose rows clients write."""

    changelog_id: int = 0
    """The id of the hidden part that logs its changes, if a continuous query once wrote it."""


@dataclass(frozen=True)
class QueryTarget:
    """The kind of a table that a continuous query writes.

    It becomes a base table when the query is dropped.
    """

    query_name: str
    source_ids: tuple[int, ...] = ()
    """The ids of the tables that the query reads.

    A window limits the times that are read from the first of them.
    """
    token: int = 0
    changelog_id: int = 0
    """The id of the hidden part that logs the target's changes.

    It is 0 only at cluster version 1, while a spread target waits to be moved to one region.
    """
    revision: int = 0
    """How many times ALTER CONTINUOUS QUERY has given the query a new body."""


class Key(enum.Enum):
    """Which of the columns that users see tell a dynamic table's rows apart."""

    NONE = catalog_pb2.DynamicTable.NONE
    GROUPS = catalog_pb2.DynamicTable.GROUPS
    """The keys of the query's GROUP BY tell rows apart."""
    SOURCE = catalog_pb2.DynamicTable.SOURCE
    """The source's tags and time tell rows apart, until a source gains a tag."""


@dataclass(frozen=True)
class VisibleColumn:
    """A column of a dynamic table as users see it."""

    name: str
    stored: str
    """The name of the table's column that holds the values."""
    is_tag: bool
    is_key: bool


@dataclass(frozen=True)
class DynamicTable:
    """The kind of a table that is kept equal to a SELECT.

    Its rows are stored under a key that suits their upkeep, so the columns that users see are
    listed apart from the table's own.
    """

    query: str
    """The text of the SELECT."""
    zone: str
    creator: str
    """The user with whose rights the query runs, or "" if the cluster had no users."""
    sources: tuple[SourceBinding, ...]
    columns: tuple[VisibleColumn, ...]
    key: Key
    is_incremental: bool
    reason: str
    """The explanation, for users, of why the table is or is not kept incrementally."""
    freshness_ms: int = 0
    """The longest that a change to a source should take to show in the table."""
    token: int = 0
    changelog_id: int = 0
    states_id: int = 0
    """The id of the part that holds partial aggregates, or 0 if the query keeps none."""
    is_filled: bool = False
    """Whether the first refresh has committed. Queries refuse to read the table until then."""
    dialect: int = 0
    """The dialect of SQL in which `query` is written."""

    @property
    def source_ids(self) -> tuple[int, ...]:
        return tuple(source.table_id for source in self.sources if source.table_id)

    def to_proto(self) -> catalog_pb2.DynamicTable:
        """Encodes the definition, without the source ids, freshness, token and changelog id.

        `write_kind` puts those in the table's own message.
        """
        message = catalog_pb2.DynamicTable(
            query=self.query,
            zone=self.zone,
            creator=self.creator,
            bound_columns=[source.to_proto() for source in self.sources],
            source_widths=widths_of(self.sources),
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
    def from_proto(cls, table: catalog_pb2.Table) -> Self:
        message = table.dynamic
        return cls(
            query=message.query,
            zone=message.zone,
            creator=message.creator,
            sources=read_bindings(table.source_ids, message.bound_columns, message.source_widths),
            columns=tuple(
                VisibleColumn(column.name, column.stored, column.is_tag, column.is_key)
                for column in message.columns
            ),
            key=Key(message.key),
            is_incremental=message.is_incremental,
            reason=message.reason,
            freshness_ms=table.freshness_ms,
            token=table.writer_token,
            changelog_id=table.changelog_id,
            states_id=message.states_id,
            is_filled=message.is_filled,
            dialect=message.dialect,
        )


class PartRole(enum.Enum):
    """What a hidden part holds for its owner."""

    NAMED_BY_OWNER = catalog_pb2.Table.NAMED_BY_OWNER
    """The part is a changelog or holds partial aggregates, and its owner has its id."""
    ADJUSTMENTS = catalog_pb2.Table.ADJUSTMENTS
    """The part logs what would have changed in closed windows."""
    RESTATED_ROWS = catalog_pb2.Table.RESTATED_ROWS
    """The part has each adjusted row as it would be if its window were open."""
    LOOKUP_ROWS = catalog_pb2.Table.LOOKUP_ROWS
    """The part has the rows of one lookup table that each window was first computed with."""
    LAST_EXPIRED_ROWS = catalog_pb2.Table.LAST_EXPIRED_ROWS
    """The part has the last expired row of each series of one source."""
    PERIODS = catalog_pb2.Table.PERIODS
    """The part says which window wrote each row, where buckets have anchors of their own."""


@dataclass(frozen=True)
class HiddenPart:
    """The kind of a table that serves another, lives in its regions and is dropped with it.

    `role` says what it holds. No statement can name it.
    """

    owner_id: int
    writer: str
    """The name of the query that writes the part's owner, or "" if that has been dropped."""
    token: int
    role: PartRole = PartRole.NAMED_BY_OWNER
    copied_table_id: int = 0
    """The id of the source whose rows the part copies, or 0 if it copies none."""


DerivedKind: TypeAlias = QueryTarget | DynamicTable
TableKind: TypeAlias = BaseTable | DerivedKind | HiddenPart


def with_source_ids(kind: TableKind, source_ids: Sequence[int]) -> TableKind:
    """Returns the kind with these ids for its sources, in order, if it is one that has sources."""
    match kind:
        case QueryTarget():
            return replace(kind, source_ids=tuple(source_ids))
        case DynamicTable():
            return replace(kind, sources=with_table_ids(kind.sources, source_ids))
        case BaseTable() | HiddenPart():
            return kind
        case _:
            assert_never(kind)


def read_kind(message: catalog_pb2.Table) -> TableKind:
    """Decodes a table's kind, which its message shows by the fields that are set."""
    if message.owner_id:
        role, copied_id = PartRole(message.part_role), message.copied_table_id
        return HiddenPart(message.owner_id, message.writer, message.writer_token, role, copied_id)
    if message.HasField("dynamic"):
        return DynamicTable.from_proto(message)
    if message.writer:
        source_ids, token = tuple(message.source_ids), message.writer_token
        return QueryTarget(
            message.writer, source_ids, token, message.changelog_id, message.revision
        )
    return BaseTable(message.changelog_id)


def write_kind(kind: TableKind, message: catalog_pb2.Table) -> None:
    """Sets the fields of a table's message that `read_kind` reads.

    `message.name` must be set already, since a dynamic table is named as its own writer.
    """
    match kind:
        case BaseTable():
            message.changelog_id = kind.changelog_id
        case QueryTarget():
            message.revision = kind.revision
            message.writer = kind.query_name
            message.writer_token = kind.token
            message.changelog_id = kind.changelog_id
            message.source_ids.extend(kind.source_ids)
        case DynamicTable():
            message.writer = message.name
            message.writer_token = kind.token
            message.changelog_id = kind.changelog_id
            message.source_ids.extend(kind.source_ids)
            message.freshness_ms = kind.freshness_ms
            message.dynamic.CopyFrom(kind.to_proto())
        case HiddenPart():
            message.owner_id = kind.owner_id
            message.part_role = kind.role.value
            message.copied_table_id = kind.copied_table_id
            message.writer = kind.writer
            message.writer_token = kind.token
        case _:
            assert_never(kind)

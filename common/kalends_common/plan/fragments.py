"""The part of a query that runs on a datanode.

A fragment holds no SQL text and no zone: calendar edges travel as instants, so nodes with other
library versions or zone rules still agree on what it means.
"""

import enum
import functools
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa

from kalends.v1 import fragment_pb2
from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import ALL_TIME, TimeRange
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, DOUBLE, MAX_DIGITS, TIMESTAMP, Type, decimal
from kalends_common.plan import expressions
from kalends_common.plan.expressions import Expression


@dataclass(frozen=True)
class FixedSlices:
    """Slices of time that are equally wide: slice `k` starts at `origin + k * width`."""

    origin: int
    width: int


@dataclass(frozen=True, eq=False)
class ListedSlices:
    """Slices of time that each reach from their start to the next, and the last through `last`.

    If a datanode may have rows outside the slices, it answers with the range of time that they must
    cover, so that the frontend can ask again.
    """

    starts: Ticks
    last: int


class AggregateFunction(enum.Enum):
    """An aggregate that a datanode can compute. All ignore NULL, and take NaN as the greatest."""

    COUNT = "count"
    SUM = "sum"
    MIN = "min"
    MAX = "max"
    FIRST = "first"
    """The value at the least time; the least such value if a group has several."""
    LAST = "last"
    """The value at the greatest time; the greatest such value if a group has several."""


@dataclass(frozen=True)
class PartialAggregate:
    """An aggregate whose state each datanode computes, and the frontend merges."""

    function: AggregateFunction
    argument: Expression | None
    """The value that is aggregated, or None for `count(*)`."""

    @property
    def state_types(self) -> tuple[Type, ...]:
        """The types of the state's columns. All but a count are NULL for a group with no value."""
        if self.function is AggregateFunction.COUNT or self.argument is None:
            return (BIGINT,)
        type_ = self.argument.type
        if self.function is AggregateFunction.SUM:
            return (DOUBLE if type_ == DOUBLE else decimal(MAX_DIGITS, type_.scale),)
        if self.function in (AggregateFunction.FIRST, AggregateFunction.LAST):
            return (type_, TIMESTAMP)
        return (type_,)


@dataclass(frozen=True)
class Aggregation:
    """A request for partial states, grouped by slice of time and by the values of `tags`.

    A group with no rows has no state. One group may come in several output rows, which the frontend
    merges.
    """

    tags: tuple[str, ...]
    slices: FixedSlices | ListedSlices | None
    aggregates: tuple[PartialAggregate, ...]
    tie_tags: int = 0
    """How many of the last `tags` are not grouping keys, but only break ties for FIRST or LAST.

    They order the series that have a value at the same time. Among series that differ in no other
    tag, a datanode may leave out the FIRST and LAST states that cannot win, and give the states of
    other functions to any one of the series.
    """

    @functools.cached_property
    def state_types(self) -> tuple[Type, ...]:
        """The types of the state columns of all the aggregates, in order."""
        return tuple(type_ for aggregate in self.aggregates for type_ in aggregate.state_types)

    @property
    def group_tags(self) -> tuple[str, ...]:
        return self.tags[: len(self.tags) - self.tie_tags]

    def to_proto(self) -> fragment_pb2.Aggregation:
        message = fragment_pb2.Aggregation(tags=self.tags, tie_tags=self.tie_tags)
        for aggregate in self.aggregates:
            argument = expressions.to_proto(aggregate.argument)
            message.aggregates.add(function=aggregate.function.value, argument=argument)
        match self.slices:
            case FixedSlices(origin, width):
                message.fixed.origin, message.fixed.width = origin, width
            case ListedSlices(starts, last):
                message.listed.starts, message.listed.last = starts.astype("<i8").tobytes(), last
        return message

    @classmethod
    def from_proto(cls, message: fragment_pb2.Aggregation) -> Self:
        slices: FixedSlices | ListedSlices | None = None
        if message.HasField("fixed"):
            slices = FixedSlices(message.fixed.origin, message.fixed.width)
        elif message.HasField("listed"):
            slices = ListedSlices(np.frombuffer(message.listed.starts, "<i8"), message.listed.last)
        aggregates = tuple(
            PartialAggregate(
                AggregateFunction(each.function), expressions.from_proto(each.argument)
            )
            for each in message.aggregates
        )
        return cls(tuple(message.tags), slices, aggregates, message.tie_tags)


class HeadOrder(enum.Enum):
    """Which rows a `Head` keeps: any, the earliest or the latest."""

    ANY = fragment_pb2.Head.ANY
    EARLIEST = fragment_pb2.Head.EARLIEST
    LATEST = fragment_pb2.Head.LATEST


@dataclass(frozen=True)
class Head:
    """A LIMIT that is pushed into a scan, which may stop once it has sent `rows` rows.

    If `order` asks for the earliest or the latest rows, the scan must also send every row that has
    the same time as one of those.
    """

    rows: int
    order: HeadOrder


@dataclass(frozen=True)
class DynamicFilter:
    """A scan's condition that keeps every row until the frontend says which it needs.

    The frontend sends a join's keys, or the threshold of an ORDER BY with a LIMIT.
    """

    id: int
    """The filter's number, which is unique in its query."""
    key: Expression
    """The value that is filtered: a column, or a cast of one that cannot raise.

    The cast gives it the type in which the join compares its keys.
    """
    is_awaited: bool
    """Whether the scan waits briefly for the filter's keys before it reads.

    It does for a join's filter. The filter of an ORDER BY with a LIMIT is made from the scan's own
    rows, so it is not awaited.
    """

    def to_proto(self) -> fragment_pb2.DynamicFilter:
        key = expressions.to_proto(self.key)
        return fragment_pb2.DynamicFilter(id=self.id, key=key, is_awaited=self.is_awaited)

    @classmethod
    def from_proto(cls, message: fragment_pb2.DynamicFilter) -> Self:
        key = expressions.from_proto(message.key) or expressions.TRUE
        return cls(message.id, key, message.is_awaited)


@dataclass(frozen=True)
class Fragment:
    """A scan of one table, which gives its rows or partial aggregates, in no promised order.

    Rows with one key are merged first. A row must then lie in `time_ranges`, and meet
    `series_condition` and `row_condition`.
    """

    time_ranges: tuple[TimeRange, ...] = ALL_TIME
    """The times to read, as ascending disjoint ranges."""
    series_condition: Expression | None = None
    """A condition that reads only tags, and so keeps or drops whole series."""
    row_condition: Expression | None = None
    """A condition that is tested on each row, and may read any column."""
    columns: tuple[str, ...] = ()
    """The columns to return, unless there is an aggregation. There is at least one."""
    aggregation: Aggregation | None = None
    head: Head | None = None
    """The query's LIMIT, if the scan may stop early for it.

    In an aggregation it counts the `FixedSlices` that have rows, and the scan may ignore it.
    """
    is_plain: bool = False
    """Whether pruning is off, so that the scan decodes every row in the time ranges.

    Otherwise it skips the rows that an index rules out.
    """
    dynamic_filters: tuple[DynamicFilter, ...] = ()

    def output_types(self, table: Table) -> list[Type]:
        """Returns the types of the scan's output columns.

        An aggregation's are the slice's start if there are slices, then the tags, then the states.
        """
        if self.aggregation is None:
            return [table.stored[name].type for name in self.columns]
        types = [] if self.aggregation.slices is None else [TIMESTAMP]
        types += [table.by_name[name].type for name in self.aggregation.tags]
        return [*types, *self.aggregation.state_types]

    def output_schema(self, table: Table) -> pa.Schema:
        """Returns the output's Arrow schema.

        Names do not travel, so columns are named by position.
        """
        return _schema_of(*self.output_types(table))

    def to_proto(self) -> fragment_pb2.Fragment:
        head = self.head
        return fragment_pb2.Fragment(
            time_ranges=[each.to_proto() for each in self.time_ranges],
            series_condition=expressions.to_proto(self.series_condition),
            row_condition=expressions.to_proto(self.row_condition),
            columns=self.columns,
            aggregation=self.aggregation.to_proto() if self.aggregation else None,
            head=fragment_pb2.Head(rows=head.rows, order=head.order.value) if head else None,
            is_plain=self.is_plain,
            dynamic_filters=[each.to_proto() for each in self.dynamic_filters],
        )

    @classmethod
    def from_proto(cls, message: fragment_pb2.Fragment) -> Self:
        aggregated, head = message.HasField("aggregation"), message.head
        return cls(
            tuple(map(TimeRange.from_proto, message.time_ranges)),
            expressions.from_proto(message.series_condition),
            expressions.from_proto(message.row_condition),
            tuple(message.columns),
            Aggregation.from_proto(message.aggregation) if aggregated else None,
            Head(head.rows, HeadOrder(head.order)) if message.HasField("head") else None,
            message.is_plain,
            tuple(map(DynamicFilter.from_proto, message.dynamic_filters)),
        )


@functools.lru_cache(maxsize=256)
def _schema_of(*types: Type) -> pa.Schema:
    return pa.schema([(str(position), type_.arrow) for position, type_ in enumerate(types)])

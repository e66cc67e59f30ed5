"""A query as a tree of operators. Every column is a `Ref` whose name is unique in its plan."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeAlias

import pyarrow as pa

from kalends_common.calendar import Buckets, Grid
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import Type
from kalends_common.plan.expressions import UNTYPED, Expression, Literal, Ref, columns_of
from kalends_common.plan.fragments import Fragment
from kalends_frontend.plan.changelog import ChangelogCursor, ChangelogView

Rewrite: TypeAlias = Callable[[Expression], Expression]


@dataclass(frozen=True)
class AggregateCall:
    """`kalends_frontend/execution/relational.py` defines each function."""

    function: str
    arguments: tuple[Expression, ...]
    type: Type
    distinct: bool = False
    ties: tuple[Expression, ...] = ()
    """For a function that picks one row, these order the rows whose last arguments are equal."""

    def map(self, rewrite: Rewrite) -> AggregateCall:
        arguments, ties = tuple(map(rewrite, self.arguments)), tuple(map(rewrite, self.ties))
        return replace(self, arguments=arguments, ties=ties)


@dataclass(frozen=True)
class SortKey:
    value: Expression
    descending: bool = False
    nulls_first: bool = False

    def map(self, rewrite: Rewrite) -> SortKey:
        return replace(self, value=rewrite(self.value))


@dataclass(frozen=True)
class FrameBound:
    side: str
    distance: Expression | None

    def map(self, rewrite: Rewrite) -> FrameBound:
        return FrameBound(self.side, self.distance and rewrite(self.distance))


@dataclass(frozen=True)
class WindowCall:
    call: AggregateCall
    partition: tuple[Expression, ...]
    order: tuple[SortKey, ...]
    frame_unit: str | None
    frame: tuple[FrameBound, ...]
    ignore_nulls: bool

    def map(self, rewrite: Rewrite) -> WindowCall:
        return replace(
            self,
            call=self.call.map(rewrite),
            partition=tuple(map(rewrite, self.partition)),
            order=tuple(key.map(rewrite) for key in self.order),
            frame=tuple(bound.map(rewrite) for bound in self.frame),
        )


@dataclass(frozen=True)
class TopN:
    """Only the first `rows` in this order are kept, so the dynamic filter can rule out the rest."""

    filter_id: int
    key: SortKey
    rows: int


@dataclass(frozen=True, eq=False)
class Scan:
    """What the datanodes return for `fragment`, column for column."""

    table: Table
    outputs: tuple[Ref, ...]
    fragment: Fragment
    grid: Grid | None = None
    """If set, the aggregation is sliced by these buckets, listed when the scan runs."""
    region_ids: frozenset[int] | None = None
    """If set, no other region can hold a row that it wants."""
    threshold: TopN | None = None
    is_windowed: bool = False
    """It reads the source of a continuous query."""
    unnamed: frozenset[Ref] = frozenset()
    """The outputs that no name in the query reaches. They are there only to break ties."""

    @cached_property
    def stored(self) -> Mapping[Ref, Ref]:
        """For each column of a scan of rows, the table's column that it is."""
        names = self.fragment.columns
        return {ref: Ref(name, ref.type) for ref, name in zip(self.outputs, names, strict=True)}

    @cached_property
    def time(self) -> Ref | None:
        return next((ref for ref, column in self.stored.items() if column.name == TIME), None)


@dataclass(frozen=True, eq=False)
class Values:
    outputs: tuple[Ref, ...]
    rows: pa.Table


@dataclass(frozen=True, eq=False)
class Changes(Values):
    """To every rule it is values, into which nothing can be pushed. Its own `rows` are empty."""

    view: ChangelogView
    since: ChangelogCursor | None


@dataclass(frozen=True, eq=False)
class NamedQuery:
    """A query of WITH. A `With` and its mentions hold the same one."""

    name: str
    plan: Plan
    """As it was bound. The one to run is in the `With`."""
    outer_names: frozenset[str]
    """The columns that it reads from a query around it, for each of whose rows it is computed."""


@dataclass(frozen=True, eq=False)
class Mention(Values):
    """Reads the rows of a `With` above it. Its own `rows` are empty."""

    named: NamedQuery
    columns: Mapping[Ref, Ref]
    """For each of its outputs, the named query's column that it is."""

    @classmethod
    def of(cls, named: NamedQuery, columns: Mapping[Ref, Ref]) -> Mention:
        return cls(tuple(columns), pa.table({}), named, columns)


@dataclass(frozen=True, eq=False)
class With:
    """Gives the rows of `input`, in which every mention reads one result of `query`."""

    input: Plan
    query: Plan
    named: NamedQuery


@dataclass(frozen=True, eq=False)
class Filter:
    input: Plan
    condition: Expression


@dataclass(frozen=True, eq=False)
class Compute:
    """Adds columns."""

    input: Plan
    values: Mapping[Ref, Expression]


@dataclass(frozen=True, eq=False)
class Bucket:
    """Gives each row once for each bucket that holds its `time`, adding that bucket's `start`."""

    input: Plan
    time: Ref
    start: Ref
    buckets: Buckets
    window: TimeRange | None = None
    """If set, a row outside it is an error, since no other run would see that row."""


@dataclass(frozen=True, eq=False)
class Aggregate:
    input: Plan
    keys: Mapping[Ref, Expression]
    calls: Mapping[Ref, AggregateCall]


@dataclass(frozen=True)
class Span:
    """The buckets from the one that holds `first` to the one that holds `last`.

    An end that is None is taken from the rows.
    """

    grid: Grid
    first: int | None
    last: int | None


class FillMode(enum.Enum):
    NULL = enum.auto()
    PREVIOUS = enum.auto()
    LINEAR = enum.auto()


@dataclass(frozen=True, eq=False)
class Fill:
    """Gives each group every bucket. `mode` replaces NULLs in `filled`; `counts` keep theirs."""

    input: Plan
    time: Ref
    keys: tuple[Ref, ...]
    filled: tuple[Ref, ...]
    counts: tuple[Ref, ...]
    mode: FillMode
    buckets: Buckets | Span


@dataclass(frozen=True, eq=False)
class Window:
    """Adds columns."""

    input: Plan
    calls: Mapping[Ref, WindowCall]


@dataclass(frozen=True, eq=False)
class Order:
    """Sorts, if there are keys, and then cuts."""

    input: Plan
    keys: tuple[SortKey, ...]
    limit: int | None
    offset: int


class JoinKind(enum.Enum):
    INNER = "INNER"
    LEFT = "LEFT"
    RIGHT = "RIGHT"
    FULL = "FULL"
    SEMI = "SEMI"
    ANTI = "ANTI"
    ASOF = "ASOF"
    ASOF_LEFT = "ASOF LEFT"

    @property
    def follows_left(self) -> bool:
        """Whether each output row comes from one left row, whatever other left rows there are."""
        return self not in (JoinKind.RIGHT, JoinKind.FULL)

    @property
    def drops_unmatched_left(self) -> bool:
        return self in (JoinKind.INNER, JoinKind.RIGHT, JoinKind.SEMI, JoinKind.ASOF)


@dataclass(frozen=True)
class BuildKey:
    """Its values over a join's right input are the dynamic filter of a scan in the left."""

    filter_id: int
    value: Expression
    keeps_null: bool


@dataclass(frozen=True, eq=False)
class Join:
    """The right input is built into a table, and the left streams past it."""

    left: Plan
    right: Plan
    kind: JoinKind
    condition: Expression | None = None
    build_keys: tuple[BuildKey, ...] = ()


@dataclass(frozen=True, eq=False)
class Subquery:
    """Adds a column with what `query`, which may read the row's columns, gives for each row."""

    input: Plan
    query: Plan
    result: Ref
    column: Ref | None
    """The query's one column. None for EXISTS."""
    comparison: tuple[Expression, str] | None = None
    """An operand and an operator, to ask if that holds for ANY of the column's values."""


@dataclass(frozen=True, eq=False)
class Combine:
    """A set operation, of columns that have the same types."""

    left: Plan
    right: Plan
    operation: str
    """UNION, INTERSECT or EXCEPT, and perhaps ALL."""
    columns: Mapping[Ref, tuple[Ref, Ref]]


Plan: TypeAlias = (
    Scan
    | Values
    | Filter
    | Compute
    | Bucket
    | Aggregate
    | Fill
    | Window
    | Order
    | Join
    | Subquery
    | Combine
    | With
)


@dataclass(frozen=True)
class OutputColumn:
    """A column as the user sees it."""

    name: str
    ref: Ref
    is_key: bool = False
    """A tag or a group key: it is a tag in a table made from the query."""
    literal: Literal | None = None
    """Its value if that was written as a literal, which in a set operation takes any type."""

    @property
    def value(self) -> Expression:
        return UNTYPED if self.literal == UNTYPED else self.ref


@dataclass(frozen=True, eq=False)
class Query:
    plan: Plan
    columns: tuple[OutputColumn, ...]


def outputs(plan: Plan) -> tuple[Ref, ...]:
    match plan:
        case Scan() | Values():
            return plan.outputs
        case Filter() | Order() | With():
            return outputs(plan.input)
        case Compute():
            return (*outputs(plan.input), *plan.values)
        case Window():
            return (*outputs(plan.input), *plan.calls)
        case Bucket():
            return (*outputs(plan.input), plan.start)
        case Aggregate():
            return (*plan.keys, *plan.calls)
        case Fill():
            return (plan.time, *plan.keys, *plan.filled, *plan.counts)
        case Join(left, _, JoinKind.SEMI | JoinKind.ANTI):
            return outputs(left)
        case Join():
            return (*outputs(plan.left), *outputs(plan.right))
        case Subquery():
            return (*outputs(plan.input), plan.result)
        case Combine():
            return tuple(plan.columns)


def map_expressions(plan: Plan, rewrite: Rewrite) -> Plan:
    """The operator with each of its own expressions rewritten."""
    match plan:
        case Filter():
            return replace(plan, condition=rewrite(plan.condition))
        case Compute():
            return replace(plan, values={ref: rewrite(v) for ref, v in plan.values.items()})
        case Aggregate():
            keys = {ref: rewrite(key) for ref, key in plan.keys.items()}
            return Aggregate(plan.input, keys, {r: c.map(rewrite) for r, c in plan.calls.items()})
        case Window():
            return replace(plan, calls={r: call.map(rewrite) for r, call in plan.calls.items()})
        case Order():
            return replace(plan, keys=tuple(key.map(rewrite) for key in plan.keys))
        case Join():
            built = tuple(replace(key, value=rewrite(key.value)) for key in plan.build_keys)
            condition = plan.condition and rewrite(plan.condition)
            return replace(plan, condition=condition, build_keys=built)
        case Subquery(comparison=(operand, operator)):
            return replace(plan, comparison=(rewrite(operand), operator))
    return plan


def expressions(plan: Plan) -> list[Expression]:
    """The operator's own."""
    match plan:  # The commonest need not be rebuilt to be read.
        case Aggregate(_, keys, calls):
            read = (each for call in calls.values() for each in (*call.arguments, *call.ties))
            return [*keys.values(), *read]
        case Order(_, sort_keys):
            return [key.value for key in sort_keys]
    found: list[Expression] = []

    def note(expression: Expression) -> Expression:
        found.append(expression)
        return expression

    map_expressions(plan, note)
    return found


def inputs(plan: Plan) -> dict[str, Plan]:
    """By the name of the field that holds each."""
    match plan:
        case Scan() | Values():
            return {}
        case Join() | Combine():
            return {"left": plan.left, "right": plan.right}
        case Subquery() | With():
            return {"input": plan.input, "query": plan.query}
    return {"input": plan.input}


def map_inputs(plan: Plan, rule: Callable[[Plan], Plan]) -> Plan:
    changes: dict[str, Any] = {}
    for name, input_ in inputs(plan).items():
        if (changed := rule(input_)) is not input_:
            changes[name] = changed
    return replace(plan, **changes) if changes else plan


def bottom_up(plan: Plan, rule: Callable[[Plan], Plan]) -> Plan:
    return rule(map_inputs(plan, lambda input_: bottom_up(input_, rule)))


def swapped(plan: Plan, old: Plan, new: Plan) -> Plan:
    """The plan with one of its operators replaced."""
    return new if plan is old else map_inputs(plan, lambda input_: swapped(input_, old, new))


def operators(plan: Plan) -> Iterator[Plan]:
    """From the top down, and from left to right."""
    pending = [plan]
    while pending:
        yield (node := pending.pop())
        pending.extend(reversed(inputs(node).values()))


def scans(plan: Plan) -> list[Scan]:
    return [node for node in operators(plan) if isinstance(node, Scan)]


def names_of(plan: Plan) -> set[str]:
    return {ref.name for ref in outputs(plan)}


def outer_names(plan: Plan) -> set[str]:
    """The columns that it reads from a query around it."""
    if isinstance(plan, Mention):
        return set(plan.named.outer_names)
    read = set(columns_of(*expressions(plan)))
    for input_ in inputs(plan).values():
        read |= outer_names(input_)
    return read.difference(*map(names_of, inputs(plan).values())) if read else read

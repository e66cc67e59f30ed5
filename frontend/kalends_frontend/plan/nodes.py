"""A query as a tree of operators, and the functions that walk and rebuild such a tree.

Every column is a `Ref` whose name is unique in its plan. Operators are immutable, and compare by
identity.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import pyarrow as pa

from kalends_common.calendar import Buckets, Grid
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, Type
from kalends_common.plan.expressions import UNTYPED, Call, Expression, Literal, Ref, columns_of
from kalends_common.plan.fragments import Fragment
from kalends_frontend.plan.changelog import ChangelogCursor, ChangelogView, LogFilter

Rewrite: TypeAlias = Callable[[Expression], Expression]
"""A function that gives an expression to put in another's place."""


@dataclass(frozen=True)
class AggregateCall:
    """A call of an aggregate or a window function, such as `sum(kwh)` or `lag(kwh)`.

    `function` is DuckDB's name for it, but for the few that
    `kalends_frontend/execution/engine_sql.py` spells out.
    """

    function: str
    arguments: tuple[Expression, ...]
    type: Type
    distinct: bool = False
    ties: tuple[Expression, ...] = ()
    """For `first`, `last`, `arg_min` and `arg_max`, further sort keys that break ties.

    In `arg_max(x, key)`, they choose among the rows that have the greatest `key`.
    """

    def map(self, rewrite: Rewrite) -> AggregateCall:
        arguments, ties = tuple(map(rewrite, self.arguments)), tuple(map(rewrite, self.ties))
        return replace(self, arguments=arguments, ties=ties)


@dataclass(frozen=True)
class SortKey:
    """One key of an ORDER BY, such as `kwh DESC NULLS FIRST`."""

    value: Expression
    descending: bool = False
    nulls_first: bool = False

    def map(self, rewrite: Rewrite) -> SortKey:
        return replace(self, value=rewrite(self.value))


@dataclass(frozen=True)
class FrameBound:
    """One end of a window's frame, such as `3 PRECEDING`."""

    side: str
    """The word PRECEDING, FOLLOWING or CURRENT ROW."""
    distance: Expression | None
    """The distance in rows, groups or the sort key's units, or None for UNBOUNDED and CURRENT ROW.
    """

    def map(self, rewrite: Rewrite) -> FrameBound:
        return FrameBound(self.side, self.distance and rewrite(self.distance))


@dataclass(frozen=True)
class WindowCall:
    """A call with its window: `sum(kwh) OVER (PARTITION BY site ORDER BY time)`."""

    call: AggregateCall
    partition: tuple[Expression, ...]
    order: tuple[SortKey, ...]
    frame_unit: str | None
    """The word ROWS, RANGE or GROUPS, or None for the default frame."""
    frame: tuple[FrameBound, ...]
    """The frame's start and end, or nothing for the default frame."""
    ignore_nulls: bool
    is_per_window: bool = False
    """Whether `current_window()` is in its PARTITION BY, so that it sees one window at a time."""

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
    """An `ORDER BY key LIMIT rows` above a scan, where `rows` includes any OFFSET.

    Once that many rows have come, the dynamic filter `filter_id` lets the scan skip any row that
    sorts after them all.
    """

    filter_id: int
    key: SortKey
    rows: int


@dataclass(frozen=True, eq=False)
class Scan:
    """Reads a table, as `FROM meter` does.

    Its outputs are what the datanodes return for `fragment`, column for column.
    """

    table: Table
    outputs: tuple[Ref, ...]
    fragment: Fragment
    grid: Grid | None = None
    """The time buckets by which the scan aggregates, or None.

    Those of a fixed width are the fragment's slices. Others are listed when the scan runs.
    """
    region_ids: frozenset[int] | None = None
    """The only regions that can hold a wanted row, or None if any can."""
    threshold: TopN | None = None
    """The ORDER BY and LIMIT above the scan, if they give it a dynamic filter, or else None."""
    is_windowed: bool = False
    """The scan reads a source of a continuous query, which its schedule cuts into windows."""
    reads_held: bool = False
    """The scan also sees the expired rows that are held for derived tables."""
    unnamed: frozenset[Ref] = frozenset()
    """The outputs that the query cannot name, and that are read only to break ties.

    They are the order of writing, and any tag that a stored query's source gained later.
    """
    committed_after_ns: int | None = None
    """If the table is a changelog: the scan reads only the commits that are later than this."""

    @cached_property
    def stored(self) -> Mapping[Ref, Ref]:
        """Maps each output, such as `c3`, to a `Ref` with the table's name for it, such as `kwh`.

        It applies only to a scan that does not aggregate.
        """
        names = self.fragment.columns
        return {ref: Ref(name, ref.type) for ref, name in zip(self.outputs, names, strict=True)}

    @cached_property
    def time(self) -> Ref | None:
        """The output that is the table's time column, or None if the scan does not read one."""
        return next((ref for ref, column in self.stored.items() if column.name == TIME), None)


@dataclass(frozen=True, eq=False)
class Values:
    """Gives rows that the frontend already has: `VALUES (1), (2)`, or a system table."""

    outputs: tuple[Ref, ...]
    rows: pa.Table


@dataclass(frozen=True, eq=False)
class Changes(Values):
    """Reads a table's log in commit order: `FROM changes('bills')` or `adjustments('bills')`.

    It subclasses `Values` so that the planner moves no work into it. The inherited `rows` is empty.
    """

    view: ChangelogView
    since: ChangelogCursor | None
    wanted: LogFilter = field(default_factory=LogFilter)


@dataclass(frozen=True, eq=False)
class NamedQuery:
    """A query of WITH, as in `WITH name AS (...)`.

    The `With` that computes it and each `Mention` that reads it share this object, which is how
    they are matched.
    """

    name: str
    plan: Plan
    """The query's plan as it was bound. The one to run is in the `With`."""
    outer_names: frozenset[str]
    """The names of the columns that the query reads from an outer query.

    If there are any, it is computed again for each row of the outer query.
    """


@dataclass(frozen=True, eq=False)
class Mention(Values):
    """Reads the rows of a WITH query, as `FROM name` does.

    A `With` above it computes them. The inherited `rows` is empty.
    """

    named: NamedQuery
    columns: Mapping[Ref, Ref]
    """Maps each of the mention's outputs to the named query's column."""

    @classmethod
    def of(cls, named: NamedQuery, columns: Mapping[Ref, Ref]) -> Mention:
        return cls(tuple(columns), pa.table({}), named, columns)


@dataclass(frozen=True, eq=False)
class With:
    """Computes `query` once for all its mentions in `input`: `WITH name AS (query) input`."""

    input: Plan
    query: Plan
    named: NamedQuery


@dataclass(frozen=True, eq=False)
class Filter:
    """Keeps the rows for which the condition is true: WHERE, HAVING or QUALIFY."""

    input: Plan
    condition: Expression


@dataclass(frozen=True, eq=False)
class Compute:
    """Adds a column to each row for each of `values`, as `SELECT *, kwh * 2 AS cost` does."""

    input: Plan
    values: Mapping[Ref, Expression]


@dataclass(frozen=True, eq=False)
class Bucket:
    """Gives each row once for each listed bucket that holds its `time`, adding the bucket's
    `start`.

    It serves `GROUP BY([start, end), width, step)`, whose buckets may overlap or leave holes, and a
    continuous query's. Buckets on a plain grid are just a `date_bin` key.
    """

    input: Plan
    time: Ref
    start: Ref
    buckets: Buckets


@dataclass(frozen=True, eq=False)
class Aggregate:
    """Gives one row for each group, or one in all without keys: `SELECT keys, calls ... GROUP BY
    keys`.

    With no calls it is SELECT DISTINCT.
    """

    input: Plan
    keys: Mapping[Ref, Expression]
    calls: Mapping[Ref, AggregateCall]


@dataclass(frozen=True)
class Span:
    """The buckets of a grid from the one that holds `first` to the one that holds `last`.

    An end that is None is taken from the rows.
    """

    grid: Grid
    first: int | None
    last: int | None


class FillMode(enum.Enum):
    """What `FILL` puts in an empty bucket: NULL, the group's previous value, or a linear
    interpolation.
    """

    NULL = enum.auto()
    PREVIOUS = enum.auto()
    LINEAR = enum.auto()


@dataclass(frozen=True, eq=False)
class Fill:
    """Gives each group a row for every bucket, as in `GROUP BY(1h), site FILL(PREVIOUS)`."""

    input: Plan
    time: Ref
    """The column that holds each bucket's start."""
    keys: tuple[Ref, ...]
    filled: tuple[Ref, ...]
    """The columns whose NULLs `mode` replaces."""
    counts: tuple[Ref, ...]
    """The columns that hold a `count`.

    They are NULL in an added row whatever the `mode`, and the select list turns that into 0.
    """
    mode: FillMode
    buckets: Buckets | Span
    windows: Buckets | None = None
    """The windows of a continuous query, each of which is filled apart, or None.

    The first of `keys` then has the start of each row's window.
    """


@dataclass(frozen=True, eq=False)
class Window:
    """Adds a column to each row for each window function: `SELECT *, rank() OVER (...)`."""

    input: Plan
    calls: Mapping[Ref, WindowCall]
    only_breaks_ties: bool = False
    """Whether the calls just number rows for an ASOF JOIN, which needs only the numbers' order."""


@dataclass(frozen=True, eq=False)
class Order:
    """Sorts the rows if there are keys, and then cuts them: `ORDER BY keys LIMIT limit OFFSET
    offset`.
    """

    input: Plan
    keys: tuple[SortKey, ...]
    limit: int | None
    offset: int


class JoinKind(enum.Enum):
    """The kind of a join. Each value is the SQL that stands before JOIN."""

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
        """Says whether each output row comes from one left row, and depends on no other.

        Left rows can then be filtered before the join. That is not so for RIGHT and FULL, where
        dropping a left row can add an unmatched right one.
        """
        return self not in (JoinKind.RIGHT, JoinKind.FULL)

    @property
    def drops_unmatched_left(self) -> bool:
        """Says whether a left row that matches no right row is left out."""
        return self in (JoinKind.INNER, JoinKind.RIGHT, JoinKind.SEMI, JoinKind.ASOF)


@dataclass(frozen=True)
class BuildKey:
    """An expression over a join's right input, such as `s.site` in `ON m.site = s.site`.

    Its values are sent, as the dynamic filter `filter_id`, to a scan in the left input.
    """

    filter_id: int
    value: Expression
    keeps_null: bool
    """The join's test is IS NOT DISTINCT FROM, so a NULL key matches too."""


@dataclass(frozen=True, eq=False)
class Join:
    """Joins two inputs: `left JOIN right ON condition`, or a cross product with no condition.

    The right input is built into a hash table, and the left streams past it.
    """

    left: Plan
    right: Plan
    kind: JoinKind
    condition: Expression | None = None
    build_keys: tuple[BuildKey, ...] = ()


@dataclass(frozen=True, eq=False)
class Exclusion(Join):
    """An anti join in which a left row can match only an equal row on the right.

    So a condition on the left rows may be tested on the right ones too.
    """

    copies: Mapping[Ref, Ref] = field(default_factory=dict)
    """Maps each left column to the right one that has the same value in a match."""


@dataclass(frozen=True, eq=False)
class Subquery:
    """Adds a column `result` for a subquery in an expression: `(query)`, `EXISTS (query)` or `x =
    ANY (query)`.

    The query may read the columns of each row.
    """

    input: Plan
    query: Plan
    result: Ref
    column: Ref | None
    """The query's one column, or None for EXISTS."""
    comparison: tuple[Expression, str] | None = None
    """The operand and the operator of `x = ANY (query)`, or None for the other two forms."""


@dataclass(frozen=True, eq=False)
class Combine:
    """A set operation, such as `left UNION ALL right`, over columns of the same types."""

    left: Plan
    right: Plan
    operation: str
    """The word UNION, INTERSECT or EXCEPT, perhaps followed by ALL."""
    columns: Mapping[Ref, tuple[Ref, Ref]]
    """Maps each output to the column that it comes from on the left, and on the right."""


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
"""Any operator, with the tree of its inputs."""


@dataclass(frozen=True)
class OutputColumn:
    """A column of a query's result, with the name that the user sees."""

    name: str
    ref: Ref
    is_key: bool = False
    """The column is a tag or a group key, so it is a tag in a table made from the query."""
    literal: Literal | None = None
    """The column's value if it was written as a literal, or else None.

    In a set operation such as UNION, a literal can then take the type of the other side's column.
    """

    @property
    def value(self) -> Expression:
        """The expression by which an outer query reads the column. A bare NULL stays untyped."""
        return UNTYPED if self.literal == UNTYPED else self.ref


@dataclass(frozen=True, eq=False)
class Query:
    """A plan, and which of its columns are the result."""

    plan: Plan
    columns: tuple[OutputColumn, ...]


def outputs(plan: Plan) -> tuple[Ref, ...]:
    """Returns the columns that an operator gives."""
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


@lru_cache(maxsize=256)
def schema_of(columns: tuple[Ref, ...]) -> pa.Schema:
    """Returns the schema of batches that have these columns."""
    return pa.schema([(ref.name, ref.type.arrow) for ref in columns])


def map_expressions(plan: Plan, rewrite: Rewrite) -> Plan:
    """Returns the operator with each of its own expressions rewritten, but not its inputs'."""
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
    """Returns the operator's own expressions, but not those in its inputs or its fragment."""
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
    """Returns the operator's inputs, by the name of the field that holds each."""
    match plan:
        case Scan() | Values():
            return {}
        case Join() | Combine():
            return {"left": plan.left, "right": plan.right}
        case Subquery() | With():
            return {"input": plan.input, "query": plan.query}
    return {"input": plan.input}


def map_inputs(plan: Plan, rule: Callable[[Plan], Plan]) -> Plan:
    """Returns the operator with the rule applied to each input, or itself if none changes."""
    changes: dict[str, Any] = {}
    for name, input_ in inputs(plan).items():
        if (changed := rule(input_)) is not input_:
            changes[name] = changed
    return replace(plan, **changes) if changes else plan


def bottom_up(plan: Plan, rule: Callable[[Plan], Plan]) -> Plan:
    """Applies the rule to every operator, each after its inputs."""
    return rule(map_inputs(plan, lambda input_: bottom_up(input_, rule)))


def swapped(plan: Plan, old: Plan, new: Plan) -> Plan:
    """Returns the plan with the operator `old` replaced by `new`."""
    return new if plan is old else map_inputs(plan, lambda input_: swapped(input_, old, new))


def operators(plan: Plan) -> Iterator[Plan]:
    """Yields every operator of the plan, from the top down and from left to right."""
    pending = [plan]
    while pending:
        node = pending.pop()
        yield node
        pending.extend(reversed(inputs(node).values()))


def scans(plan: Plan) -> list[Scan]:
    return [node for node in operators(plan) if isinstance(node, Scan)]


def reading_held(scan: Scan) -> Scan:
    """Returns the scan with the expired rows that are held for derived tables."""
    return replace(scan, reads_held=True)


def row_number(partition: Iterable[Expression], order: Iterable[SortKey]) -> WindowCall:
    """Returns the call `row_number() OVER (PARTITION BY partition ORDER BY order)`."""
    call = AggregateCall("row_number", (), BIGINT)
    return WindowCall(call, tuple(partition), tuple(order), None, (), ignore_nulls=False)


def first_of_each(
    rows: Plan,
    partition: Iterable[Expression],
    order: Iterable[SortKey],
    place: Ref,
    count: int = 1,
) -> Plan:
    """Returns a plan for the first `count` rows of each partition, with their `place` from 1."""
    is_kept = Call("<=", (place, Literal(count, BIGINT)), BOOLEAN)
    return Filter(Window(rows, {place: row_number(partition, order)}), is_kept)


def names_of(plan: Plan) -> set[str]:
    """Returns the names of the columns that an operator gives."""
    return {ref.name for ref in outputs(plan)}


def outer_names(plan: Plan) -> set[str]:
    """Returns the names of the columns that a plan reads from a query around it."""
    if isinstance(plan, Mention):
        return set(plan.named.outer_names)
    read = set(columns_of(*expressions(plan)))
    for input_ in inputs(plan).values():
        read |= outer_names(input_)
    return read.difference(*map(names_of, inputs(plan).values())) if read else read

"""Statements as they were written. `at` is a node's offset in the text, for error messages."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import TypeAlias

from kalends_common.catalog.continuous import Policy
from kalends_common.catalog.types import Type
from kalends_common.catalog.users import Right
from kalends_frontend.plan.nodes import FillMode


@dataclass(frozen=True, slots=True)
class TimestampText:
    """A timestamp literal, which means nothing until it has a zone and a precision."""

    text: str


Parameter: TypeAlias = bool | int | float | Decimal | str | TimestampText | None


# Expressions


@dataclass(frozen=True, slots=True)
class Constant:
    at: int
    value: Parameter


@dataclass(frozen=True, slots=True)
class Placeholder:
    at: int
    number: int


@dataclass(frozen=True, slots=True)
class DurationLiteral:
    at: int
    text: str
    is_interval: bool = False
    """Written as standard SQL's INTERVAL."""


@dataclass(frozen=True, slots=True)
class Name:
    at: int
    name: str
    qualifier: str | None = None


@dataclass(frozen=True, slots=True)
class Star:
    at: int
    qualifier: str | None = None


@dataclass(frozen=True, slots=True)
class Operation:
    """An operator in lower case. An associative one holds a whole chain of operands."""

    at: int
    operator: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Case:
    at: int
    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node


@dataclass(frozen=True, slots=True)
class Cast:
    at: int
    operand: Node
    type: Type
    or_null: bool = False
    keeps_exact: bool = False
    """A bare NUMERIC, whose `type` is only for what is not an exact number already."""


@dataclass(frozen=True, slots=True)
class OrderItem:
    key: Node
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, slots=True)
class FrameBound:
    side: str
    """PRECEDING, FOLLOWING or CURRENT ROW."""
    distance: Node | None = None
    """None for UNBOUNDED and CURRENT ROW."""


@dataclass(frozen=True, slots=True)
class Frame:
    unit: str
    """ROWS, RANGE or GROUPS."""
    start: FrameBound
    end: FrameBound


@dataclass(frozen=True, slots=True)
class WindowSpec:
    base: str | None = None
    partition: tuple[Node, ...] = ()
    order: tuple[OrderItem, ...] = ()
    frame: Frame | None = None


@dataclass(frozen=True, slots=True)
class FunctionCall:
    at: int
    name: str
    """In lower case."""
    arguments: tuple[Node, ...]
    distinct: bool = False
    ignore_nulls: bool = False
    filter: Node | None = None
    over: WindowSpec | None = None


@dataclass(frozen=True, slots=True)
class Changes:
    at: int
    table: Node
    since: Node | None = None
    mode: Node | None = None


@dataclass(frozen=True, slots=True)
class Subquery:
    at: int
    query: Select
    is_exists: bool = False
    comparison: tuple[Node, str] | None = None
    """An operand and an operator that must hold for ANY of the query's values. IN is `= ANY`."""


Node: TypeAlias = (
    Constant
    | Placeholder
    | DurationLiteral
    | Name
    | Star
    | Operation
    | Case
    | Cast
    | FunctionCall
    | Subquery
)


# Queries


@dataclass(frozen=True)
class TableName:
    at: int
    name: str
    database: str | None = None


@dataclass(frozen=True)
class Values:
    at: int
    rows: tuple[tuple[Node, ...], ...]


@dataclass(frozen=True)
class SetOperation:
    at: int
    operation: str
    """UNION, INTERSECT or EXCEPT, and perhaps ALL."""
    left: Select
    right: Select


@dataclass(frozen=True)
class Relation:
    """One entry of FROM or WITH."""

    source: TableName | FunctionCall | Changes | Select | Values | SetOperation
    alias: str | None = None
    column_aliases: tuple[str, ...] = ()
    is_materialized: bool = True
    """False for a query of WITH that is to be computed anew for each mention."""


@dataclass(frozen=True)
class Join:
    at: int
    left: Relation | Join
    right: Relation | Join
    kind: str
    """INNER, LEFT, RIGHT, FULL, SEMI, ANTI, ASOF or ASOF LEFT. A cross join is INNER."""
    on: Node | None = None
    using: tuple[Name, ...] = ()
    is_natural: bool = False


@dataclass(frozen=True)
class SelectItem:
    value: Node
    text: str
    alias: str | None = None


@dataclass(frozen=True)
class Bucketing:
    """`GROUP BY([start, end), width, step)`, of which only the width is required."""

    at: int
    width: Node
    step: Node | None = None
    range: tuple[Node, Node] | None = None


@dataclass(frozen=True)
class Fill:
    at: int
    mode: FillMode
    constant: Node | None = None
    """With FillMode.NULL, what stands in for each NULL."""


@dataclass(frozen=True)
class Select:
    at: int
    items: tuple[SelectItem, ...]
    named: tuple[Relation, ...] = ()
    """The WITH clause."""
    distinct: bool = False
    into: TableName | None = None
    source: Relation | Join | None = None
    where: Node | None = None
    bucketing: Bucketing | None = None
    group_by: tuple[SelectItem, ...] = ()
    having: Node | None = None
    fill: Fill | None = None
    windows: Mapping[str, WindowSpec] = field(default_factory=dict)
    qualify: Node | None = None
    order_by: tuple[OrderItem, ...] = ()
    limit: Node | None = None
    offset: Node | None = None
    where_span: tuple[int, int] = (0, 0)
    """Where the WHERE clause starts in the text, and where whatever follows it does."""


# Other statements


@dataclass(frozen=True)
class Option:
    at: int
    name: str
    text: str


@dataclass(frozen=True)
class ColumnDefinition:
    at: int
    name: str
    type: Type
    is_tag: bool
    is_bare_decimal: bool = False
    """Its type was written without digits or a scale."""
    is_nullable: bool | None = None
    """None unless it says NULL or NOT NULL."""
    default: Node | None = None
    is_primary_key: bool = False


@dataclass(frozen=True)
class PrimaryKey:
    at: int
    columns: tuple[Name, ...]


@dataclass(frozen=True)
class CreateDatabase:
    name: str
    if_not_exists: bool
    options: tuple[Option, ...]


@dataclass(frozen=True)
class DropDatabase:
    name: str
    if_exists: bool


@dataclass(frozen=True)
class CreateTable:
    table: TableName
    if_not_exists: bool
    columns: tuple[ColumnDefinition, ...]
    primary_key: PrimaryKey | None
    options: tuple[Option, ...]


@dataclass(frozen=True)
class AddColumn:
    table: TableName
    column: ColumnDefinition


@dataclass(frozen=True)
class DropTable:
    table: TableName
    if_exists: bool


@dataclass(frozen=True)
class Insert:
    table: TableName
    columns: tuple[Name, ...]
    source: Select | Values


@dataclass(frozen=True)
class Delete:
    table: TableName
    where: Node | None


@dataclass(frozen=True)
class Explain:
    query: Select
    analyze: bool


@dataclass(frozen=True)
class SetOptions:
    table: TableName
    options: tuple[Option, ...]


@dataclass(frozen=True)
class Flush:
    table: TableName | None


@dataclass(frozen=True)
class Compact:
    table: TableName | None


@dataclass(frozen=True)
class Kill:
    query_id: str


@dataclass(frozen=True)
class Show:
    what: str
    """DATABASES, TABLES, NODES, QUERIES, USERS, GRANTS, TOKENS or CQS."""


@dataclass(frozen=True)
class Describe:
    table: TableName


@dataclass(frozen=True)
class ShowCreateTable:
    table: TableName


@dataclass(frozen=True)
class RetireNode:
    name: str


@dataclass(frozen=True)
class RemoveNode:
    name: str


@dataclass(frozen=True)
class Set:
    option: Option


@dataclass(frozen=True)
class CreateContinuousQuery:
    name: str
    if_not_exists: bool
    every: Node | None
    boundary: Node | None
    start_offset: Node | None
    end_offset: Node | None
    zone: Option | None
    policy: Policy
    delay: Node | None
    ignore_late_data: bool
    body: Select
    body_text: str


@dataclass(frozen=True)
class DropContinuousQuery:
    name: str
    if_exists: bool


@dataclass(frozen=True)
class RefreshContinuousQuery:
    name: str
    range: tuple[Node, Node] | None


@dataclass(frozen=True)
class CreateDynamicTable:
    name: str
    if_not_exists: bool
    freshness: Node | None
    query: Select
    query_text: str


@dataclass(frozen=True)
class RefreshDynamicTable:
    name: str


@dataclass(frozen=True)
class DropDynamicTable:
    name: str
    if_exists: bool


@dataclass(frozen=True)
class ExplainDynamicTable:
    table: str | CreateDynamicTable


# Users, tokens and grants


@dataclass(frozen=True)
class Password:
    at: int
    given: str | int = field(repr=False)
    """Its text, or the number of the parameter that holds it."""


@dataclass(frozen=True)
class CreateUser:
    name: str
    if_not_exists: bool
    password: Password | None


@dataclass(frozen=True)
class SetPassword:
    user: str
    password: Password


@dataclass(frozen=True)
class DropUser:
    name: str
    if_exists: bool


@dataclass(frozen=True)
class CreateToken:
    user: str
    options: tuple[Option, ...]


@dataclass(frozen=True)
class DropToken:
    id: str = field(repr=False)
    """Or the whole token."""
    if_exists: bool


@dataclass(frozen=True)
class Grant:
    rights: Right
    database: str | None
    """None for `*`."""
    user: str
    is_revoke: bool


@dataclass(frozen=True)
class SetOwner:
    is_dynamic_table: bool
    """Otherwise `name` is a continuous query's."""
    name: str
    user: str


UserStatement: TypeAlias = (
    CreateUser | SetPassword | DropUser | CreateToken | DropToken | Grant | SetOwner
)


Statement: TypeAlias = (
    Select
    | CreateDynamicTable
    | RefreshDynamicTable
    | DropDynamicTable
    | ExplainDynamicTable
    | UserStatement
    | Insert
    | CreateDatabase
    | DropDatabase
    | CreateTable
    | AddColumn
    | DropTable
    | SetOptions
    | Delete
    | Explain
    | Flush
    | Compact
    | Kill
    | Show
    | Describe
    | ShowCreateTable
    | RetireNode
    | RemoveNode
    | Set
    | CreateContinuousQuery
    | DropContinuousQuery
    | RefreshContinuousQuery
)

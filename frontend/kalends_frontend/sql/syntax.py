"""The syntax tree: statements as they were written, before any name is looked up.

`at` is a node's offset in the text, for error messages.
"""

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
    """A timestamp as text, `TIMESTAMP '2024-01-31'`, not yet given a zone and a precision."""

    text: str


Parameter: TypeAlias = bool | int | float | Decimal | str | TimestampText | None
"""The value of a literal, or one that a client gives for a placeholder."""


# Expressions


@dataclass(frozen=True, slots=True)
class Constant:
    """A literal: `1.5`, `'text'`, `TRUE`, `NULL` or `TIMESTAMP '2024-01-31'`."""

    at: int
    value: Parameter


@dataclass(frozen=True, slots=True)
class Placeholder:
    """A parameter, `$1`, whose value the client sends beside the text."""

    at: int
    number: int


@dataclass(frozen=True, slots=True)
class DurationLiteral:
    """A duration: `1h30m`, or `INTERVAL '1 day'`."""

    at: int
    text: str
    is_interval: bool = False
    """The text is that of standard SQL's INTERVAL."""


@dataclass(frozen=True, slots=True)
class Name:
    """The name of a column or an alias: `kwh`, or with a qualifier `m.kwh`."""

    at: int
    name: str
    qualifier: str | None = None


@dataclass(frozen=True, slots=True)
class Star:
    """All the columns: `*` or `m.*` in a select list, or the star of `count(*)`."""

    at: int
    qualifier: str | None = None


@dataclass(frozen=True, slots=True)
class Operation:
    """An operator with its operands: `a + b`, `NOT a`, `a IN (1, 2)`.

    The operator is in lower case. An associative one holds a whole chain, as in `a + b + c`.
    """

    at: int
    operator: str
    operands: tuple[Node, ...]


@dataclass(frozen=True, slots=True)
class Case:
    """A conditional: `CASE WHEN test THEN value ... ELSE otherwise END`."""

    at: int
    branches: tuple[tuple[Node, Node], ...]
    otherwise: Node


@dataclass(frozen=True, slots=True)
class Cast:
    """A conversion: `CAST(x AS type)`, `x::type`, or with `or_null` `TRY_CAST(x AS type)`."""

    at: int
    operand: Node
    type: Type
    or_null: bool = False
    keeps_exact: bool = False
    """Whether the cast is to NUMERIC or DECIMAL without digits, as in `x::numeric`.

    An integer or a DECIMAL then keeps all its digits, and only other values are converted to
    `type`.
    """


@dataclass(frozen=True, slots=True)
class OrderItem:
    """One key of an ORDER BY: `kwh DESC NULLS FIRST`."""

    key: Node
    descending: bool = False
    nulls_first: bool = False


@dataclass(frozen=True, slots=True)
class FrameBound:
    """One end of a window's frame: `3 PRECEDING`, `CURRENT ROW`, `UNBOUNDED FOLLOWING`."""

    side: str
    """The word PRECEDING, FOLLOWING or CURRENT ROW."""
    distance: Node | None = None
    """The distance from the current row, or None for UNBOUNDED and CURRENT ROW."""


@dataclass(frozen=True, slots=True)
class Frame:
    """A window's frame: `ROWS BETWEEN start AND end`."""

    unit: str
    """The word ROWS, RANGE or GROUPS."""
    start: FrameBound
    end: FrameBound


@dataclass(frozen=True, slots=True)
class WindowSpec:
    """What follows OVER: `(base PARTITION BY site ORDER BY time frame)`, with any part left out."""

    base: str | None = None
    """The name of a window in the WINDOW clause that this one extends."""
    partition: tuple[Node, ...] = ()
    order: tuple[OrderItem, ...] = ()
    frame: Frame | None = None


@dataclass(frozen=True, slots=True)
class FunctionCall:
    """A call: `name(DISTINCT arguments) IGNORE NULLS FILTER (WHERE filter) OVER over`."""

    at: int
    name: str
    """The function's name, in lower case."""
    arguments: tuple[Node, ...]
    distinct: bool = False
    ignore_nulls: bool = False
    filter: Node | None = None
    over: WindowSpec | None = None


@dataclass(frozen=True, slots=True)
class Changes:
    """A log in FROM: `changes('table', since => c, mode => 'upsert')` or `adjustments('table')`."""

    at: int
    table: Node
    since: Node | None = None
    mode: Node | None = None
    is_adjustments: bool = False


@dataclass(frozen=True, slots=True)
class Subquery:
    """A query in an expression: `(query)`, `EXISTS (query)` or `x > ANY (query)`."""

    at: int
    query: Select
    is_exists: bool = False
    comparison: tuple[Node, str] | None = None
    """The operand and the operator before ANY. IN is `= ANY`."""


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
"""Any node of the syntax tree that is an expression."""


# Queries


@dataclass(frozen=True)
class TableName:
    """The name of a table: `meter`, or `energy.meter` with its database."""

    at: int
    name: str
    database: str | None = None


@dataclass(frozen=True)
class TableAsOf:
    """A table as it stood earlier: `monthly FOR SYSTEM_TIME AS OF instant`."""

    at: int
    table: TableName
    instant: Node


@dataclass(frozen=True)
class Values:
    """Rows that are written out: `VALUES (1, 'a'), (2, 'b')`."""

    at: int
    rows: tuple[tuple[Node, ...], ...]


@dataclass(frozen=True)
class SetOperation:
    """Two queries combined: `left UNION ALL right`."""

    at: int
    operation: str
    """The word UNION, INTERSECT or EXCEPT, perhaps followed by ALL."""
    left: Select
    right: Select


@dataclass(frozen=True)
class Relation:
    """One entry of FROM, `source AS alias (a, b)`, or of WITH, `alias (a, b) AS (source)`."""

    source: TableName | TableAsOf | FunctionCall | Changes | Select | Values | SetOperation
    alias: str | None = None
    column_aliases: tuple[str, ...] = ()
    is_materialized: bool = True
    """False for a NOT MATERIALIZED query of WITH, which is computed anew for each mention."""


@dataclass(frozen=True)
class Join:
    """A join in FROM: `left LEFT JOIN right ON condition`, or `USING (site)`, or `left, right`."""

    at: int
    left: Relation | Join
    right: Relation | Join
    kind: str
    """One of INNER, LEFT, RIGHT, FULL, SEMI, ANTI, ASOF and ASOF LEFT. A cross join is INNER."""
    on: Node | None = None
    using: tuple[Name, ...] = ()
    is_natural: bool = False


@dataclass(frozen=True)
class SelectItem:
    """One entry of a select list or a GROUP BY: `sum(kwh) AS total`."""

    value: Node
    text: str
    """The expression as written, with single spaces. It names the column if nothing else does."""
    alias: str | None = None


@dataclass(frozen=True)
class Bucketing:
    """Time buckets: `GROUP BY([start, end), width, step)`, of which only the width is required."""

    at: int
    width: Node
    step: Node | None = None
    range: tuple[Node, Node] | None = None


@dataclass(frozen=True)
class Fill:
    """What empty buckets hold: `FILL(NULL)`, `FILL(PREVIOUS)`, `FILL(LINEAR)` or `FILL(0)`."""

    at: int
    mode: FillMode
    constant: Node | None = None
    """The value that stands in for each NULL, if one is given. The mode is then NULL."""


@dataclass(frozen=True)
class Select:
    """A query: `WITH named SELECT items INTO into FROM source WHERE ...`, a field to a clause.

    A set operation or a bare VALUES is the `source` of a `SELECT *`.
    """

    at: int
    items: tuple[SelectItem, ...]
    named: tuple[Relation, ...] = ()
    """The queries of the WITH clause."""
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
    """The offsets at which the WHERE clause starts, and at which whatever follows it does."""


# Other statements


@dataclass(frozen=True)
class Option:
    """One setting, with its value as text: the `ttl = '30d'` of `WITH (ttl = '30d')`."""

    at: int
    name: str
    text: str


@dataclass(frozen=True)
class ColumnDefinition:
    """A column in CREATE TABLE or ADD COLUMN: `site STRING TAG NOT NULL DEFAULT 'a'`."""

    at: int
    name: str
    type: Type
    is_tag: bool
    is_bare_decimal: bool = False
    """The type is a DECIMAL that was written without digits or a scale."""
    is_nullable: bool | None = None
    """True if the column says NULL, False if it says NOT NULL, and otherwise None."""
    default: Node | None = None
    is_primary_key: bool = False


@dataclass(frozen=True)
class PrimaryKey:
    """A table's declared key: `PRIMARY KEY (site, time)`."""

    at: int
    columns: tuple[Name, ...]


@dataclass(frozen=True)
class CreateDatabase:
    """The statement `CREATE DATABASE [IF NOT EXISTS] name [WITH (options)]`."""

    name: str
    if_not_exists: bool
    options: tuple[Option, ...]


@dataclass(frozen=True)
class DropDatabase:
    """The statement `DROP DATABASE [IF EXISTS] name`."""

    name: str
    if_exists: bool


@dataclass(frozen=True)
class CreateTable:
    """The statement `CREATE TABLE [IF NOT EXISTS] table (columns) [WITH (options)]`."""

    table: TableName
    if_not_exists: bool
    columns: tuple[ColumnDefinition, ...]
    primary_key: PrimaryKey | None
    options: tuple[Option, ...]


@dataclass(frozen=True)
class AddColumn:
    """The statement `ALTER TABLE table ADD [COLUMN] column`."""

    table: TableName
    column: ColumnDefinition


@dataclass(frozen=True)
class DropTable:
    """The statement `DROP TABLE [IF EXISTS] table`."""

    table: TableName
    if_exists: bool


@dataclass(frozen=True)
class Insert:
    """The statement `INSERT INTO table [(columns)]`, followed by VALUES or a query."""

    table: TableName
    columns: tuple[Name, ...]
    source: Select | Values


@dataclass(frozen=True)
class Delete:
    """The statement `DELETE FROM table [WHERE condition]`."""

    table: TableName
    where: Node | None


@dataclass(frozen=True)
class Explain:
    """The statement `EXPLAIN [ANALYZE] query`."""

    query: Select
    analyze: bool


@dataclass(frozen=True)
class SetOptions:
    """The statement `ALTER TABLE table SET (options)`."""

    table: TableName
    options: tuple[Option, ...]


@dataclass(frozen=True)
class Flush:
    """The statement `FLUSH [table]`."""

    table: TableName | None


@dataclass(frozen=True)
class Compact:
    """The statement `COMPACT [table]`."""

    table: TableName | None


@dataclass(frozen=True)
class Kill:
    """The statement `KILL QUERY 'query_id'`."""

    query_id: str


@dataclass(frozen=True)
class Show:
    """A statement that lists things, such as `SHOW TABLES`."""

    what: str
    """One of DATABASES, TABLES, DYNAMIC TABLES, CQS, NODES, QUERIES, USERS, GRANTS and TOKENS."""


@dataclass(frozen=True)
class Describe:
    """The statement `DESCRIBE table`."""

    table: TableName


@dataclass(frozen=True)
class ShowCreateTable:
    """The statement `SHOW CREATE TABLE table`."""

    table: TableName


@dataclass(frozen=True)
class RetireNode:
    """The statement `RETIRE NODE name`."""

    name: str


@dataclass(frozen=True)
class RemoveNode:
    """The statement `REMOVE NODE name`."""

    name: str


@dataclass(frozen=True)
class Set:
    """The statement `SET name = value`, or `SET TIME ZONE 'zone'`."""

    option: Option


@dataclass(frozen=True)
class CreateContinuousQuery:
    """The statement that creates a continuous query. Every clause before BEGIN is optional.

    CREATE CONTINUOUS QUERY name
    RESAMPLE EVERY every BOUNDARY boundary RANGE start_offset, end_offset
    TIME ZONE zone TIMEOUT POLICY policy DELAY delay LATE DATA IGNORE CLOSE AFTER close_after
    BEGIN body END
    """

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
    close_after: Node | None
    body: Select
    body_text: str


@dataclass(frozen=True)
class DropContinuousQuery:
    """The statement `DROP CONTINUOUS QUERY [IF EXISTS] name`."""

    name: str
    if_exists: bool


@dataclass(frozen=True)
class RefreshContinuousQuery:
    """The statement `REFRESH CONTINUOUS QUERY name [FROM start TO end]`."""

    name: str
    range: tuple[Node, Node] | None


@dataclass(frozen=True)
class AlterContinuousQuery:
    """The statement `ALTER CONTINUOUS QUERY name FROM start BEGIN body END`."""

    name: str
    start: Node
    body: Select
    body_text: str


@dataclass(frozen=True)
class CloseContinuousQuery:
    """The statement `CLOSE CONTINUOUS QUERY name UNTIL end`."""

    name: str
    end: Node


@dataclass(frozen=True)
class ReopenContinuousQuery:
    """The statement `REOPEN CONTINUOUS QUERY name FROM start`."""

    name: str
    start: Node


@dataclass(frozen=True)
class ExplainContinuousQuery:
    """The statement `EXPLAIN CONTINUOUS QUERY name`."""

    name: str


@dataclass(frozen=True)
class CreateDynamicTable:
    """The statement `CREATE DYNAMIC TABLE [IF NOT EXISTS] name [FRESHNESS duration] AS query`."""

    name: str
    if_not_exists: bool
    freshness: Node | None
    query: Select
    query_text: str


@dataclass(frozen=True)
class RefreshDynamicTable:
    """The statement `REFRESH DYNAMIC TABLE name`."""

    name: str


@dataclass(frozen=True)
class DropDynamicTable:
    """The statement `DROP DYNAMIC TABLE [IF EXISTS] name`."""

    name: str
    if_exists: bool


@dataclass(frozen=True)
class ExplainDynamicTable:
    """The statement `EXPLAIN DYNAMIC TABLE name`, or `EXPLAIN CREATE DYNAMIC TABLE ...`."""

    table: str | CreateDynamicTable


# Users, tokens and grants


@dataclass(frozen=True)
class Password:
    """A user's password: `PASSWORD 'text'` or `PASSWORD $1`."""

    at: int
    given: str | int = field(repr=False)
    """The password's text, or the number of the parameter that holds it."""


@dataclass(frozen=True)
class CreateUser:
    """The statement `CREATE USER [IF NOT EXISTS] name [PASSWORD 'text']`."""

    name: str
    if_not_exists: bool
    password: Password | None


@dataclass(frozen=True)
class SetPassword:
    """The statement `ALTER USER user PASSWORD 'text'`."""

    user: str
    password: Password


@dataclass(frozen=True)
class DropUser:
    """The statement `DROP USER [IF EXISTS] name`."""

    name: str
    if_exists: bool


@dataclass(frozen=True)
class CreateToken:
    """The statement `CREATE TOKEN FOR user [WITH (options)]`."""

    user: str
    options: tuple[Option, ...]


@dataclass(frozen=True)
class DropToken:
    """The statement `DROP TOKEN [IF EXISTS] 'id'`."""

    id: str = field(repr=False)
    """The token's id, or the whole token."""
    if_exists: bool


@dataclass(frozen=True)
class Grant:
    """The statement `GRANT rights ON database TO user`, or `REVOKE rights ON database
    FROM user`.
    """

    rights: Right
    database: str | None
    """The database's name, or None for `*`, which is every database."""
    user: str
    is_revoke: bool


@dataclass(frozen=True)
class SetOwner:
    """The statement `ALTER CQ name OWNER TO user`, or the same with `ALTER DYNAMIC TABLE`."""

    is_dynamic_table: bool
    """True if `name` is a dynamic table's, and False if it is a continuous query's."""
    name: str
    user: str


UserStatement: TypeAlias = (
    CreateUser | SetPassword | DropUser | CreateToken | DropToken | Grant | SetOwner
)
"""Any statement about users, tokens, grants or owners."""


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
    | AlterContinuousQuery
    | CloseContinuousQuery
    | ReopenContinuousQuery
    | ExplainContinuousQuery
)
"""Any statement that `parse` can return."""

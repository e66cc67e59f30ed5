"""The context in which one statement is bound, and what binding it has found out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Protocol

from kalends.errors import LimitError, SemanticError
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_common.calendar import Buckets, Calendar
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.kinds import SourceBinding
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import Type
from kalends_common.catalog.users import NO_RIGHTS, Right
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Expression, Ref, columns_of, conjuncts
from kalends_frontend.plan.nodes import Query, Scan
from kalends_frontend.sql.locations import ErrorLocation
from kalends_frontend.sql.syntax import Parameter, TableName

SYSTEM_SCHEMAS = ("system", "information_schema")

# An alias or a BETWEEN stands for a copy of an expression, and copies can nest.
_MAX_EXPANSION = 20


class VirtualTable(NamedTuple):
    """A table that is computed on the frontend and not stored, such as a system table.

    `types` has each column's type by its name, and `arrays` the columns' values in that order.
    """

    types: dict[str, Type]
    arrays: list[object]


class VirtualTables(Protocol):
    """Supplies system tables, `cq_schedule` and `live`, whose code the binder may not import."""

    def find(self, context: "Context", name: TableName) -> VirtualTable | None:
        """Returns the system table of this name, or None if the name is no system table's."""

    def schedule(self, context: "Context", query: str, first: int, count: int) -> VirtualTable:
        """Returns the rows of `cq_schedule` for the continuous query that is named `query`.

        There is a row for each of `count` occurrences, from the one numbered `first`.
        """

    def live(self, context: "Context", target: Table, rows: Query) -> Query:
        """Returns a query of a target's stored `rows`, and of its windows that are yet to run."""


@dataclass
class ScheduledBody:
    """What the binder notes of a continuous query's body, for its schedule to be applied later."""

    buckets: Buckets
    """Stands in for the buckets of the body's outermost GROUP BY, which the schedule sets."""
    cuts_next_table: bool = True
    """Whether the next table is a source: the body's first, or that of a branch of a UNION."""
    time_columns: list[Ref] = field(default_factory=list)
    """The columns that a SELECT names `time`, inner queries first."""


@dataclass
class Context:
    """Everything that binding one statement needs, and what it has found out so far."""

    text: str
    catalog: Catalog
    database: Database
    calendar: Calendar
    now: int
    """The value of `now()`, in ticks of the database's precision."""
    limits: Limits
    virtual_tables: VirtualTables | None = None
    """The system tables, or None where a statement may read none, as in a derived table."""
    parameters: Sequence[Parameter] = ()
    scheduled: ScheduledBody | None = None
    """Set only while the body of a continuous query is bound."""
    bindings: Mapping[int, SourceBinding] = field(default_factory=dict)
    """For a stored query, the columns of each source that it was bound to, by table id.

    The query sees no other column of those tables, such as one that was added later.
    """
    principal: Principal = ANONYMOUS
    changes_rows: bool = False
    """Whether the statement removes or changes the rows that it matches, as DELETE does.

    If so, `~` takes only a pattern with `^` or `$`.
    """

    warnings: list[str] = field(default_factory=list)
    is_repeatable: bool = True
    """Whether the plan may be cached.

    Binding `now()`, a system table, `cq_schedule` or `changes` sets it to False, since those change
    by themselves.
    """
    scans: list[Scan] = field(default_factory=list, init=False)
    """The scans in the order bound. The first reads the source of a continuous query."""
    _serials: Iterator[int] = field(default_factory=itertools.count, init=False)
    nodes: int = field(default=0, init=False)
    """How many expression nodes have been bound. An alias's nodes count again at each use."""

    def nested(self, **changes: Any) -> "Context":
        """Returns a context for binding a stored query, whose columns get unused names."""
        context = replace(self, is_repeatable=True, **changes)
        context._serials = self._serials
        return context

    def at(self, offset: int) -> ErrorLocation:
        """Returns a context manager that locates errors at this offset in the statement."""
        return ErrorLocation(self.text, offset)

    def new_ref(self, type_: Type) -> Ref:
        """Returns a column whose name is unique in the statement's plan."""
        return Ref(f"c{next(self._serials)}", type_)

    def warn(self, warning: str | None) -> None:
        if warning and warning not in self.warnings:
            self.warnings.append(warning)

    def count_node(self, count: int = 1) -> None:
        """Adds to `nodes`, and raises `LimitError` past about 20 for each character of the text.

        Aliases that use other aliases could otherwise make a short statement expand without bound.
        """
        self.nodes += count
        if self.nodes > _MAX_EXPANSION * len(self.text) + self.limits.max_columns:
            raise LimitError(
                f"With its aliases written out, the statement is over {_MAX_EXPANSION} times as "
                "long. Compute the repeated parts once, in a subquery."
            )

    def count_scans(self, *scans: Scan) -> None:
        """Records scans, and refuses a statement that has too many."""
        self.scans += scans
        what = "The number of tables that the statement reads"
        self.limits.check("max_scans", len(self.scans), what, "Split it with INTO")

    def check_not_on_window(self, condition: Expression) -> None:
        """Refuses a condition that filters a continuous query's source on its time.

        The source may still be joined on its time.
        """
        source = next((scan for scan in self.scans if scan.is_windowed), None)
        if source is None or (time := source.time) is None:
            return
        own = {ref.name for ref in source.outputs}
        for read in map(columns_of, conjuncts(condition)):
            if time.name in read and own.issuperset(read):
                raise SemanticError(
                    "A continuous query cannot filter on its source's time, since its schedule "
                    "sets the window. Use RANGE, or a FILTER on an aggregate."
                )

    def database_of(self, name: TableName, right: Right = NO_RIGHTS) -> Database:
        """Returns the database of a table's name, if the principal has the right on it.

        By default any right will do.
        """
        if name.database is None:
            return self.principal.database(self.catalog, self.database.name, right)
        if name.database.casefold() in SYSTEM_SCHEMAS:
            raise SemanticError(f"The tables in {name.database} can only be read, with SELECT.")
        database = self.principal.database(self.catalog, name.database, right)
        if database.precision is not self.database.precision:
            raise SemanticError(
                f"{names.quote(database.name)} has another precision than the session's database. "
                "Connect to it instead."
            )
        return database

    def find_table(self, name: TableName) -> Table | None:
        with self.at(name.at):
            return self.catalog.find_table(self.database_of(name), name.name)

    def table(self, name: TableName, right: Right = Right.READ) -> Table:
        with self.at(name.at):
            return self.catalog.table(self.database_of(name, right), name.name)

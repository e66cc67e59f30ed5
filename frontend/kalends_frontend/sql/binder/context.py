"""All that one statement is bound in, and what binding it has found out."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

from kalends.errors import LimitError, SemanticError
from kalends_common.access.principal import ANONYMOUS, Principal
from kalends_common.calendar import Buckets, Calendar
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog import names
from kalends_common.catalog.catalog import Catalog, Database
from kalends_common.catalog.kinds import SourceBinding
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import Type
from kalends_common.catalog.users import NO_RIGHTS, Right
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Expression, Ref, columns_of, conjuncts
from kalends_frontend.plan.nodes import Scan
from kalends_frontend.sql.locations import ErrorLocation
from kalends_frontend.sql.syntax import Parameter, TableName

SYSTEM_SCHEMAS = ("system", "information_schema")

# An alias or a BETWEEN stands for a copy of an expression, and copies can nest.
_MAX_EXPANSION = 20


class VirtualTable(NamedTuple):
    """A table that the frontend makes up: its columns' types by name, and their Arrow arrays."""

    types: dict[str, Type]
    arrays: list[object]


class VirtualTables(Protocol):
    def find(self, context: "Context", name: TableName) -> VirtualTable | None: ...

    def schedule(self, context: "Context", query: str, first: int, count: int) -> VirtualTable: ...


@dataclass(frozen=True)
class Occurrences:
    """What a schedule imposes on the body of a continuous query."""

    reach: TimeRange
    """The source is read only here."""
    buckets: Buckets | None
    """In place of those of the body's own GROUP BY. None for even ones from the window's start."""


@dataclass
class Context:
    text: str
    catalog: Catalog
    database: Database
    calendar: Calendar
    now: int
    limits: Limits
    virtual_tables: VirtualTables | None = None
    parameters: Sequence[Parameter] = ()
    occurrences: Occurrences | None = None
    bindings: Mapping[int, SourceBinding] = field(default_factory=dict)
    """What a stored query was bound to, by table id. It sees no other column of those tables."""
    principal: Principal = ANONYMOUS
    changes_rows: bool = False
    """The statement removes or changes the stored rows that its conditions pick."""

    warnings: list[str] = field(default_factory=list)
    is_repeatable: bool = True
    """False once the plan holds something that will not be so next time, such as `now()`."""
    scans: list[Scan] = field(default_factory=list, init=False)
    """In the order bound. The first reads the source of a continuous query."""
    _serials: Iterator[int] = field(default_factory=itertools.count, init=False)
    nodes: int = field(default=0, init=False)
    """How many expressions have been bound, with each copy of one."""

    def at(self, offset: int) -> ErrorLocation:
        return ErrorLocation(self.text, offset)

    def new_ref(self, type_: Type) -> Ref:
        return Ref(f"c{next(self._serials)}", type_)

    def warn(self, warning: str | None) -> None:
        if warning and warning not in self.warnings:
            self.warnings.append(warning)

    def count_node(self, count: int = 1) -> None:
        self.nodes += count
        if self.nodes > _MAX_EXPANSION * len(self.text) + self.limits.max_columns:
            raise LimitError(
                f"With its aliases written out, the statement is over {_MAX_EXPANSION} times as "
                "long. Compute the repeated parts once, in a subquery."
            )

    def count_scans(self, *scans: Scan) -> None:
        self.scans += scans
        what = "The number of tables that the statement reads"
        self.limits.check("max_scans", len(self.scans), what, "Split it with INTO")

    def check_not_on_window(self, condition: Expression) -> None:
        """A continuous query's source may be joined on its time, but not filtered on it."""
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
        """Refuses a principal without this right on it, or by default without any."""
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

"""The columns that a query's FROM makes visible."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_frontend.plan.nodes import OutputColumn
from kalends_frontend.sql.syntax import Name


@dataclass(frozen=True)
class Columns:
    """A list of columns, searchable by name."""

    all: tuple[OutputColumn, ...] = ()

    @cached_property
    def by_name(self) -> dict[str, list[OutputColumn]]:
        found: dict[str, list[OutputColumn]] = {}
        for column in self.all:
            found.setdefault(column.name, []).append(column)
        return found

    def find(self, name: str) -> OutputColumn | None:
        if (found := names.match(name, self.by_name)) is None:
            return None
        first, *others = self.by_name[found]
        if any(other.ref != first.ref for other in others):
            raise SemanticError(
                f"Two columns are named {names.quote(name)}. Put its table's name before it, or "
                "give one an alias."
            )
        return first


@dataclass(frozen=True)
class Scope:
    """The columns that the names in one query can mean."""

    bare: Columns = Columns()
    """The columns that `*` and a name without a table mean. USING makes one column of two."""
    tables: tuple[tuple[str | None, Columns], ...] = ()
    """The name and the columns of each entry of FROM. A subquery without an alias has no name."""
    outer: "Scope | None" = None
    """The scope of the query in whose expression this one stands, if any."""
    default_time: OutputColumn | None = None
    """The column that a bare `time` means even if several tables have one.

    It is None unless `with_default_time` has set it, as for a query with time buckets.
    """

    @classmethod
    def of(
        cls, columns: Sequence[OutputColumn], name: str | None, outer: "Scope | None"
    ) -> "Scope":
        """Returns the scope of a FROM with one entry."""
        listed = Columns(tuple(columns))
        return cls(listed, ((name, listed),), outer)

    @property
    def every(self) -> tuple[OutputColumn, ...]:
        """The columns of `bare` and then those of each of `tables`, so most appear twice."""
        return (*self.bare.all, *(column for _, table in self.tables for column in table.all))

    def find(self, name: Name) -> OutputColumn | None:
        """Looks a name up in this query's own FROM."""
        if name.qualifier is not None:
            table = self._table(name.qualifier)
            return table.find(name.name) if table else None
        if self.default_time is not None and name.name.casefold() == TIME:
            return self.default_time
        return self.bare.find(name.name)

    def find_outside(self, name: Name) -> OutputColumn:
        """Looks a name up in the queries around this one, the nearest first, or refuses it."""
        scope = self.outer
        while scope is not None:
            if (column := scope.find(name)) is not None:
                return column
            scope = scope.outer
        known = self.bare if name.qualifier is None else self._known_table(name.qualifier)
        remedy = "DESCRIBE lists a table's columns; text goes in 'single quotes'."
        remedy = names.suggest(name.name, known.by_name, remedy)
        raise SemanticError(f"There is no column {names.quote(name.name)}. {remedy}")

    def outer_names(self) -> set[str]:
        """Returns the plan's names for the columns of all the queries around this one."""
        outer = self.outer
        return {c.ref.name for c in outer.every} | outer.outer_names() if outer else set()

    def is_outer(self, column: Ref) -> bool:
        """Says whether the column belongs to a query around this one, and so not to this plan."""
        return column.name in self.outer_names()

    def star(self, qualifier: str | None) -> tuple[OutputColumn, ...]:
        """Returns the columns that `*` or `qualifier.*` stands for."""
        if not self.bare.all:
            raise SemanticError("* stands for the columns of a table. Add FROM.")
        return (self.bare if qualifier is None else self._known_table(qualifier)).all

    def with_default_time(self) -> "Scope":
        """Returns the scope in which a bare `time` is that of the first table which has one."""
        return replace(self, default_time=next(iter(self._time_columns(self.bare)), None))

    def time(self, wanted_by: str, beside: Expression | None = None) -> Ref:
        """Returns the `time` column of a table that the expression `beside` reads a column of.

        Failing that, it returns the first `time` in FROM. If there is none, it raises an error that
        names `wanted_by` as what needs one.
        """
        read = columns_of(beside)
        near = (t for _, t in self.tables if any(column.ref.name in read for column in t.all))
        for columns in (*near, self.bare):
            if times := self._time_columns(columns):
                return times[0].ref
        raise SemanticError(
            f"{wanted_by} needs a TIMESTAMP column named time, and FROM gives none. "
            "Select one as time in a subquery."
        )

    def _time_columns(self, columns: Columns) -> list[OutputColumn]:
        return [c for c in columns.all if c.name.casefold() == TIME and c.ref.type == TIMESTAMP]

    def _table(self, qualifier: str) -> Columns | None:
        found = names.match(qualifier, [name for name, _ in self.tables if name is not None])
        tables = [columns for name, columns in self.tables if name is not None and name == found]
        if len(tables) > 1:
            raise SemanticError(
                f"Two tables are named {names.quote(qualifier)}. Give one an alias."
            )
        return tables[0] if tables else None

    def _known_table(self, qualifier: str) -> Columns:
        scope: Scope | None = self
        while scope is not None:
            if (table := scope._table(qualifier)) is not None:
                return table
            scope = scope.outer
        known = [name for name, _ in self.tables if name is not None]
        remedy = names.suggest(qualifier, known, "Name a table that is in FROM.")
        raise SemanticError(f"There is no table or alias {names.quote(qualifier)}. {remedy}")

"""The SELECT of a dynamic table, checked, with the tables that hold its rows and its states."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from kalends.errors import IncompatibleError, SemanticError
from kalends_common.calendar import Calendar, Zone
from kalends_common.catalog import names
from kalends_common.catalog.kinds import DynamicTable, Key, VisibleColumn
from kalends_common.catalog.schema import TIME, Column, Table, default_shard_duration
from kalends_common.catalog.types import DOUBLE
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.dynamic import states
from kalends_frontend.derived.dynamic.layout import Layout
from kalends_frontend.derived.dynamic.shapes import Shape, shape_of
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.row_order import PICKS
from kalends_frontend.plan.safety import is_volatile
from kalends_frontend.sql.binder import Context, bind_select
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.syntax import Select, TableName
from kalends_frontend.sql.upgrading import upgraded

_SHARD_NODES = 1 << 20


@dataclass(frozen=True)
class Body:
    context: Context
    select: Select
    shape: Shape
    sources: tuple[Table, ...]

    @classmethod
    def of(cls, context: Context, select: Select) -> Self:
        # A body is stored as text, and reads only tables.
        context = replace(context, parameters=(), virtual_tables=None)
        # As for INTO, the output then has every group key.
        select = replace(select, into=TableName(select.at, ""))
        query = bind_select(context, select, shares_named=False)
        operators = plans.operators(query.plan)
        is_random = any(is_volatile(each) for op in operators for each in plans.expressions(op))
        sources = tuple({scan.table.id: scan.table for scan in context.scans}.values())
        with context.at(select.at):
            if is_random or not context.is_repeatable:
                raise SemanticError(
                    f"A dynamic table changes only with its sources, so its query cannot use "
                    f"{'random()' if is_random else 'now()'}. Use that when you read the table."
                )
            if any(source.database != context.database.name for source in sources):
                raise SemanticError("A dynamic table reads its own database only. Create it there.")
        shape = shape_of(query)
        if shape.scan is None:
            # Its keys show only with each WITH written out, but it runs with each computed once.
            shape = shape.run_as(bind_select(replace(context), select))
        return cls(context, select, shape, sources)

    @classmethod
    def stored(cls, context: Context, table: Table) -> Self:
        assert table.dynamic is not None
        definition = table.dynamic
        text = upgraded(definition.query, definition.dialect, context.limits)
        select = parse(text, context.limits)
        assert isinstance(select, Select)
        context = replace(
            context,
            text=text,
            calendar=Calendar(Zone.named(definition.zone), context.database.precision),
            bindings={source.table_id: source for source in definition.sources},
        )
        body, part = cls.of(context, select), context.catalog.tables.get(definition.states_id)
        # A table of states that the query has no use for does no harm. It is emptied.
        kept = body.states_layout
        lacks_states = kept is not None and (part is None or part.columns != kept.stored)
        if table.columns != body.layout.stored or lacks_states:
            raise IncompatibleError(
                f"The dynamic table {names.quote(table.name)} was made by a release that stores it "
                "differently. Drop it, and create it again."
            )
        return body

    @property
    def picks_rows(self) -> bool:
        """Whether it has a function whose result depends on how ties are broken."""
        calls: list[plans.AggregateCall] = []
        for operator in plans.operators(self.shape.query.plan):
            if isinstance(operator, plans.Aggregate):
                calls += operator.calls.values()
            elif isinstance(operator, plans.Window):
                calls += (window.call for window in operator.calls.values())
        return any(call.function in PICKS for call in calls)

    @cached_property
    def layout(self) -> Layout:
        shape = self.shape
        values = zip(self._visible, shape.query.columns, strict=True)
        is_grouped = bool(shape.stored_key) and shape.key is Key.GROUPS
        return Layout.of(
            [(column.name, output.ref) for column, output in values],
            shape.stored_key or (),
            shape.clock,
            key_columns=shape.key_columns,
            has_copies=shape.stored_key is not None and not (is_grouped or shape.keeps_every_row),
        )

    @cached_property
    def states(self) -> states.States | None:
        return states.split(self.shape.aggregate) if self.shape.aggregate else None

    @cached_property
    def states_layout(self) -> Layout | None:
        if self.states is None:
            return None
        key = [states.NODE, *self.states.keys]
        return Layout.of([(".", ref) for ref in (*key, *self.states.of_rows)], key, states.NODE)

    def table(self, name: str, query: str) -> Table:
        """The one to create. `query` is the text of the SELECT."""
        context, shape = self.context, self.shape
        duration = default_shard_duration(context.database.precision)
        Table(context.database.name, name, self._visible, duration).check(context.limits)
        places: dict[Ref, str] = {}
        for column, ref in self.layout.columns.items():
            places.setdefault(ref, column.name)
        key = {places[ref] for ref in shape.stored_key or ()}
        shown = zip(self._visible, self.layout.names, strict=True)
        definition = DynamicTable(
            query=query,
            zone=context.calendar.zone.name,
            creator=context.principal.name,
            sources=tuple(source.binding() for source in self.sources),
            columns=tuple(
                VisibleColumn(c.name, stored, c.is_tag, stored in key) for c, stored in shown
            ),
            key=shape.key,
            is_incremental=shape.is_incremental,
            reason=shape.reason,
        )
        return Table(
            context.database.name,
            name,
            self.layout.stored,
            duration,
            kind=definition,
            keeps_every_row=shape.keeps_every_row,
        )

    def states_table(self, name: str) -> Table | None:
        if self.states_layout is None:
            return None
        return Table(self.context.database.name, name, self.states_layout.stored, _SHARD_NODES)

    @cached_property
    def _visible(self) -> tuple[Column, ...]:
        return tuple(
            Column(TIME, output.ref.type)
            if output.name.casefold() == TIME
            else Column(output.name, output.ref.type, output.is_key and output.ref.type != DOUBLE)
            for output in self.shape.query.columns
        )

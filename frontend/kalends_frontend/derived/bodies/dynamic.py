"""The SELECT of a dynamic table, checked, with the tables that hold its rows and its states."""

from dataclasses import dataclass, replace
from functools import cached_property

import pyarrow as pa

from kalends.errors import IncompatibleError, SemanticError
from kalends_common.calendar import Calendar, Zone
from kalends_common.calendar.ranges import ALL_TIME
from kalends_common.catalog import names
from kalends_common.catalog.kinds import DynamicTable, Key, VisibleColumn
from kalends_common.catalog.schema import TIME, Column, Table, default_shard_duration
from kalends_common.catalog.types import DOUBLE
from kalends_common.catalog.versions import ClusterVersion
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.bodies import cache, states
from kalends_frontend.derived.bodies.body import Body, normalised
from kalends_frontend.derived.bodies.keys import of_kind
from kalends_frontend.derived.bodies.layout import Layout
from kalends_frontend.derived.bodies.shapes import Shape, shape_of
from kalends_frontend.derived.reach import dependencies
from kalends_frontend.derived.reach.probes import NearRows
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Scan
from kalends_frontend.plan.row_order import PICKS
from kalends_frontend.plan.safety import is_volatile
from kalends_frontend.sql.binder import Context, bind_select
from kalends_frontend.sql.parser import parse
from kalends_frontend.sql.syntax import Select, TableName
from kalends_frontend.sql.upgrading import upgraded

_SHARD_NODES = 1 << 20


@dataclass(frozen=True, eq=False, kw_only=True)
class DynamicBody(Body):
    """A dynamic table's query, with the way that its rows are stored."""

    shape: Shape
    layout: Layout
    bound_sources: tuple[Table, ...]
    """The tables that the query names, in the order in which the catalog lists them."""

    @property
    def picks_rows(self) -> bool:
        """Whether the query has a function whose result depends on how ties are broken."""
        calls: list[plans.AggregateCall] = []
        for operator in plans.operators(self.plan):
            if isinstance(operator, plans.Aggregate):
                calls += operator.calls.values()
            elif isinstance(operator, plans.Window):
                calls += (window.call for window in operator.calls.values())
        return any(call.function in PICKS for call in calls)

    @cached_property
    def scans_of_matches(self) -> set[Scan]:
        """The scans in which an ASOF JOIN looks for a match. Their rows count even once expired."""
        joins = (op for op in plans.operators(self.plan) if isinstance(op, plans.Join))
        sides = (join.right for join in joins if join.kind in dependencies.ASOF)
        return {scan for side in sides for scan in plans.scans(side)}

    @cached_property
    def grouping_lookups(self) -> list[tuple[Table, list[Column]]]:
        """The lookup tables whose fields narrow what a change to them reaches, with those columns.

        The tags are among the columns too.
        """
        found = []
        for lookup in self.sources:
            scans = self.scans_of(lookup.id)
            wanted = {
                scan.stored[ref].name
                for scan in scans
                for ref in (*of_kind(scan, "tag"), *self._grouping.intersection(scan.outputs))
            }
            columns = [each for each in lookup.columns if each.name in wanted]
            tags = [column for column in columns if column.is_tag]
            if lookup.has_time or not tags:
                continue
            if self._key_columns_known(scans, columns) > self._key_columns_known(scans, tags):
                found.append((lookup, columns))
        return found

    @cached_property
    def states(self) -> states.States | None:
        """The query's aggregate in three steps, or None if it cannot be kept as partial states."""
        return states.split(self.shape.aggregate) if self.shape.aggregate else None

    @cached_property
    def states_layout(self) -> Layout | None:
        if self.states is None:
            return None
        key = [states.NODE, *self.states.keys]
        return Layout.of([(".", ref) for ref in (*key, *self.states.of_rows)], key, states.NODE)

    @cached_property
    def aggregated_rows(self) -> Body:
        """The rows that `states` are made of, picked by their own time and their group's tags."""
        aggregate, scan = self.shape.aggregate, self.shape.scan
        assert aggregate is not None
        assert scan is not None
        keys = {ref: aggregate.keys[ref] for ref in self.tags if aggregate.keys[ref] != ref}
        return Body(
            plan=normalised(plans.Compute(aggregate.input, keys) if keys else aggregate.input),
            columns=(),
            clock=scan.time,
            tags=self.tags,
            calendar=self.calendar,
            limits=self.limits,
        )

    def table(self, context: Context, name: str, query: str) -> Table:
        """Returns the table to create. `query` is the text of the SELECT."""
        shape, visible = self.shape, _visible(self.shape)
        duration = default_shard_duration(context.database.precision)
        Table(context.database.name, name, visible, duration).check(context.limits)
        places: dict[Ref, str] = {}
        for column, ref in self.layout.columns.items():
            places.setdefault(ref, column.name)
        key = {places[ref] for ref in shape.stored_key or ()}
        shown = zip(visible, self.layout.names, strict=True)
        is_narrow = shape.scan is None and self._reaches_little
        definition = DynamicTable(
            query=query,
            zone=self.calendar.zone.name,
            creator=context.principal.name,
            sources=tuple(source.binding() for source in self.bound_sources),
            columns=tuple(
                VisibleColumn(c.name, stored, c.is_tag, stored in key) for c, stored in shown
            ),
            key=shape.key,
            is_incremental=shape.is_incremental or is_narrow,
            reason="a change reaches only rows near it in time" if is_narrow else shape.reason,
        )
        return Table(
            context.database.name,
            name,
            self.layout.stored,
            duration,
            self.shard_key if context.catalog.has_reached(ClusterVersion.DECLARED_KEYS) else (),
            kind=definition,
            keeps_every_row=shape.keeps_every_row,
        )

    def states_table(self, context: Context, table: Table) -> Table | None:
        """Returns the hidden part to create for the table's partial states, if it can have any."""
        # The first release keeps no states of a join, and refuses a table that has a part for them.
        is_upgraded = context.catalog.has_reached(ClusterVersion.DECLARED_KEYS)
        if self.states_layout is None or (len(plans.scans(self.plan)) > 1 and not is_upgraded):
            return None
        stored_as = {
            self.tags[ref]: name
            for ref, name in self.states_layout.tags.items()
            if ref in self.tags
        }
        shard_key = tuple(stored_as[name] for name in table.shard_key)
        return Table(table.database, table.name, self.states_layout.stored, _SHARD_NODES, shard_key)

    def _key_columns_known(self, scans: list[Scan], columns: list[Column]) -> int:
        """Returns how many of the table's tags follow from these columns of a changed row."""
        row = {column.name: pa.nulls(1, column.type.arrow) for column in columns}
        boxes = self.affected(scans, ALL_TIME, row, NearRows())
        return min((len(box.keys.columns) for box in boxes), default=0)

    def _gives_own_rows(self, scan: Scan) -> bool:
        return scan not in self.scans_of_matches

    @property
    def _reaches_little(self) -> bool:
        """Whether a change to any source with a time leaves the rows at other times alone."""
        timed = [source for source in self.sources if source.has_time]
        boxes = [box for source in timed for box in self.sample_reach(source)]
        (all_time,) = ALL_TIME
        edges = (edge for box in boxes for times in box.times for edge in times)
        return bool(timed) and not any(edge in all_time for edge in edges)


def bind(context: Context, select: Select, *, stores_joined_rows: bool) -> DynamicBody:
    """Binds a dynamic table's SELECT. See `shape_of` for `stores_joined_rows`."""
    context = context.nested(parameters=(), virtual_tables=None)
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
    shape = shape_of(query, stores_joined_rows=stores_joined_rows)
    if shape.scan is None:
        # Its keys show only with each WITH written out, but it runs with each computed once.
        shape = shape.run_as(bind_select(context.nested(), select))
    layout = _layout(shape)
    return DynamicBody(
        plan=normalised(shape.query.plan),
        columns=tuple(layout.refs),
        clock=shape.clock,
        tags=layout.tags,
        calendar=context.calendar,
        limits=context.limits,
        shape=shape,
        layout=layout,
        bound_sources=sources,
    )


def stored_select(context: Context, table: Table) -> tuple[Context, Select]:
    """Returns a dynamic table's SELECT, and the context in which it means what it did at CREATE."""
    assert table.dynamic is not None
    definition = table.dynamic
    text = upgraded(definition.query, definition.dialect, context.limits)
    select = parse(text, context.limits)
    assert isinstance(select, Select)
    calendar = Calendar(Zone.named(definition.zone), context.database.precision)
    bindings = {source.table_id: source for source in definition.sources}
    return context.nested(text=text, calendar=calendar, bindings=bindings), select


def stored_body(context: Context, table: Table) -> DynamicBody:
    """Returns the body of a dynamic table that exists."""

    def bind_stored(own: Context) -> DynamicBody:
        assert table.dynamic is not None
        body = bind(*stored_select(own, table), stores_joined_rows=table.keeps_every_row)
        # A table of states that the query has no use for does no harm. It is emptied.
        part, kept = own.catalog.tables.get(table.dynamic.states_id), body.states_layout
        has_other_states = kept is not None and part is not None and part.columns != kept.stored
        if table.columns != body.layout.stored or has_other_states:
            raise IncompatibleError(
                f"The dynamic table {names.quote(table.name)} was made by a release that stores it "
                "differently. Drop it, and create it again."
            )
        return body

    return cache.cached(context, table, bind_stored)


def _layout(shape: Shape) -> Layout:
    values = zip(_visible(shape), shape.query.columns, strict=True)
    is_grouped = bool(shape.stored_key) and shape.key is Key.GROUPS
    return Layout.of(
        [(column.name, output.ref) for column, output in values],
        shape.stored_key or (),
        shape.clock,
        key_columns=shape.key_columns,
        has_copies=shape.stored_key is not None and not (is_grouped or shape.keeps_every_row),
    )


def _visible(shape: Shape) -> tuple[Column, ...]:
    return tuple(
        Column(TIME, output.ref.type)
        if output.name.casefold() == TIME
        else Column(output.name, output.ref.type, output.is_key and output.ref.type != DOUBLE)
        for output in shape.query.columns
    )

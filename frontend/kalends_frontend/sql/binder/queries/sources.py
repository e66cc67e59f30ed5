"""The leaves of FROM: a table, a system table, VALUES, `live` or `cq_schedule`."""

from dataclasses import replace

import pyarrow as pa

from kalends.errors import NotFoundError, SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.schema import WRITE_ORDER
from kalends_common.catalog.types import BOOLEAN, NULL
from kalends_common.plan.expressions import UNTYPED
from kalends_common.plan.fragments import Fragment
from kalends_frontend.plan.nodes import OutputColumn, Query, Scan, Values
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.binder.context import Context, VirtualTable
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.functions.definitions import check_count


def one_row(context: Context) -> Values:
    """Returns the single row that a SELECT without FROM reads."""
    return Values((context.new_ref(BOOLEAN),), pa.table({"": [True]}))


def bind_table(context: Context, name: syntax.TableName) -> Query:
    """Binds a table's name, to a scan of all its columns or to a system table's rows."""
    with context.at(name.at):
        if context.virtual_tables and (virtual := context.virtual_tables.find(context, name)):
            context.is_repeatable = False
            return _values(context, virtual)
    table = context.table(name)
    seen = table.columns_seen_by(context.bindings.get(table.id))
    refs = {column.name: context.new_ref(column.type) for column in seen}
    columns = tuple(
        OutputColumn(column.name, refs[stored], column.is_tag)
        for stored, column in table.visible.items()
        if stored in refs
    )
    # A stored query cannot name a tag that its source gained later, but must break ties by it.
    hidden = [column for column in table.tags if column.name not in refs]
    if table.keeps_every_row and not table.writer:
        hidden.append(WRITE_ORDER)
    unnamed = {column.name: context.new_ref(column.type) for column in hidden}
    refs |= unnamed
    is_windowed = False
    if context.scheduled is not None and context.scheduled.cuts_next_table:
        is_windowed, context.scheduled.cuts_next_table = table.shows_time, False
    scan = Scan(
        table,
        tuple(refs.values()),
        Fragment(columns=tuple(refs)),
        is_windowed=is_windowed,
        unnamed=frozenset(unnamed.values()),
    )
    with context.at(name.at):
        if table.dynamic is not None and not table.dynamic.is_filled:
            raise NotFoundError(
                f"The dynamic table {names.quote(table.name)} is not filled yet. "
                "REFRESH DYNAMIC TABLE waits for that."
            )
        context.count_scans(scan)
    return Query(scan, columns)


def bind_values(context: Context, values: syntax.Values) -> Query:
    """Binds VALUES, and computes its rows at once."""
    binder, width = ExpressionBinder(context), len(values.rows[0])
    with context.at(next((row[0].at for row in values.rows if len(row) != width), values.at)):
        if any(len(row) != width for row in values.rows):
            raise SemanticError(f"The first row of VALUES has {width} values. Give each as many.")
        table = VirtualTable({}, [])
        untyped = set()
        for position, nodes in enumerate(zip(*values.rows, strict=True)):
            written = [binder.bind(node) for node in nodes]
            if all(value.type == NULL for value in written):
                untyped.add(position)
            column = unify(written, context.calendar, "VALUES")
            type_ = table.types[f"col{position}"] = column[0].type
            table.arrays.append(
                pa.array([binder.value_of(v, "VALUES") for v in column], type_.arrow)
            )
    query = _values(context, table)
    columns = (
        replace(c, literal=UNTYPED) if n in untyped else c for n, c in enumerate(query.columns)
    )
    return Query(query.plan, tuple(columns))


def bind_table_function(context: Context, call: syntax.FunctionCall) -> Query:
    """Binds a call in FROM, which can be of `live` or `cq_schedule`."""
    if call.name == "live":
        with context.at(call.at):
            if context.virtual_tables is None:
                raise SemanticError(
                    "A derived table cannot read live(). Read the table itself, or its source."
                )
            check_count(call, 1, 1)
            text = ExpressionBinder(context).text(call.arguments[0], "The table's name")
            name = syntax.TableName(call.at, text)
            context.is_repeatable = False
            return context.virtual_tables.live(
                context, context.table(name), bind_table(context, name)
            )
    with context.at(call.at):
        if call.name != "cq_schedule" or context.virtual_tables is None:
            raise SemanticError(
                f"There is no table function {names.quote(call.name)} here. SQL reads tables and "
                "nothing else; load a file with kalends import."
            )
        check_count(call, 3, 3)
        binder = ExpressionBinder(context)
        query, first, count = call.arguments
        schedule = context.virtual_tables.schedule(
            context,
            binder.text(query, "The query's name"),
            binder.integer(first, "The first occurrence"),
            binder.integer(count, "The count"),
        )
    context.is_repeatable = False
    return _values(context, schedule)


def _values(context: Context, table: VirtualTable) -> Query:
    columns = tuple(
        OutputColumn(name, context.new_ref(type_)) for name, type_ in table.types.items()
    )
    rows = pa.table(table.arrays, names=list(table.types))
    return Query(Values(tuple(column.ref for column in columns), rows), columns)

"""The table function `changes`."""

import pyarrow as pa

from kalends.errors import SemanticError
from kalends_common.catalog.types import STRING
from kalends_frontend.plan.changelog import ChangelogCursor, ChangelogView
from kalends_frontend.plan.nodes import Changes, Output, Query
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.scalars import Scalars


def bind_changes(context: Context, call: syntax.Changes) -> Query:
    scalars = Scalars(context)
    with context.at(call.at):
        if context.virtual_tables is None:
            raise SemanticError("A derived table cannot read a changelog. Read its table instead.")
        name = scalars.text(call.table, "The table's name")
        mode = scalars.text(call.mode, "The mode") if call.mode else ""
        since = scalars.constant(call.since, STRING, "since") if call.since else None
        view = ChangelogView.of(context.table(syntax.TableName(call.at, name)), mode)
        cursor = ChangelogCursor.parse(str(since)) if since else None
    context.is_repeatable = False
    columns = tuple(Output(name, context.new_ref(type_)) for name, type_ in view.types.items())
    none = pa.table({name: pa.nulls(0, type_.arrow) for name, type_ in view.types.items()})
    return Query(Changes(tuple(column.ref for column in columns), none, view, cursor), columns)

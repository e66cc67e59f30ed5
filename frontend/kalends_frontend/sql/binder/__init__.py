"""Gives syntax its meaning: names become columns, and every expression gets a type.

From the top down, `queries` builds a plan from a SELECT, `expressions` binds one expression, and
`functions` one call. They take their operands through `operands`. `arithmetic` and `coercion` work
on what is bound already, `scope` holds the visible columns, and `context` the rest.
"""

from kalends_frontend.sql.binder.context import Context, ScheduledBody, VirtualTable
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries.select import bind_select
from kalends_frontend.sql.binder.scope import Scope

__all__ = ["Context", "ExpressionBinder", "ScheduledBody", "Scope", "VirtualTable", "bind_select"]

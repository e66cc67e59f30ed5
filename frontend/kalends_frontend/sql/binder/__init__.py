"""Gives syntax its meaning: names become columns, and every expression gets a type.

`queries` builds a plan from the clauses of a SELECT, with `relations`, `subqueries`, `grouping`
and `windows`. `scalars` binds one expression, with `comparisons`, `matching`, `arithmetic`,
`functions` and its kin, and `aggregates`. `coercion` says how types meet.
"""

from kalends_frontend.sql.binder.context import Context, Occurrences, VirtualTable
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries.select import bind_select
from kalends_frontend.sql.binder.scope import Scope

__all__ = [
    "Context",
    "ExpressionBinder",
    "Occurrences",
    "Scope",
    "VirtualTable",
    "bind_select",
]

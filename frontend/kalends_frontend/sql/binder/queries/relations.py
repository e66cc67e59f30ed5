"""Binds FROM: its relations, their joins, and set operations."""

from dataclasses import replace
from typing import NamedTuple

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.types import BOOLEAN
from kalends_common.plan.expressions import UNTYPED, Call, Expression, Ref, conjoin
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Join, JoinKind, OutputColumn, Plan, Query
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries import history, sources
from kalends_frontend.sql.binder.queries.asof import bind_asof
from kalends_frontend.sql.binder.queries.environment import QueryEnvironment
from kalends_frontend.sql.binder.queries.subqueries import SubqueryCollector
from kalends_frontend.sql.binder.scope import Columns, Scope

_ASOF = (JoinKind.ASOF, JoinKind.ASOF_LEFT)


class _Using(NamedTuple):
    """What USING or NATURAL makes of a join."""

    condition: Expression | None
    columns: Columns
    """The columns of both sides, with each pair that is compared shown as one."""
    merged: dict[Ref, Expression]
    """For a FULL join, `coalesce(left, right)` of each compared pair, by its new column."""


def bind_from(
    environment: QueryEnvironment, source: syntax.Relation | syntax.Join | None
) -> tuple[Plan, Scope]:
    """Returns the plan of a FROM clause, and the columns that it makes visible."""
    if isinstance(source, syntax.Join):
        left, left_scope = bind_from(environment, source.left)
        right, right_scope = bind_from(environment, source.right)
        with environment.context.at(source.at):
            return _join(environment, source, left, left_scope, right, right_scope)
    if source is None:
        return sources.one_row(environment.context), Scope(outer=environment.outer)
    query, name = _relation(environment, source), source.alias
    if isinstance(source.source, syntax.TableName | syntax.FunctionCall):
        name = name or source.source.name
    elif isinstance(source.source, syntax.TableAsOf):
        name = name or source.source.table.name
    return query.plan, Scope.of(query.columns, name, environment.outer)


def _relation(environment: QueryEnvironment, relation: syntax.Relation) -> Query:
    context = environment.context
    match source := relation.source:
        case syntax.Select():
            query = environment.bind(source)
        case syntax.SetOperation():
            query = _set_operation(environment, source)
        case syntax.Values():
            query = sources.bind_values(context, source)
        case syntax.Changes():
            query = history.bind_changes(context, source)
        case syntax.TableAsOf(at, table):
            if table.database is None and names.match(table.name, environment.named):
                with context.at(at):
                    raise SemanticError("A query of WITH has no history. Put AS OF inside it.")
            query = history.bind_table_as_of(context, source)
        case syntax.FunctionCall():
            query = sources.bind_table_function(context, source)
        case syntax.TableName(_, name, None) if found := names.match(name, environment.named):
            definition = environment.named[found]
            own = replace(definition.environment, depth=environment.depth)
            query = definition.mention(environment, lambda: _relation(own, definition.relation))
        case syntax.TableName():
            query = sources.bind_table(context, source)
    aliases = relation.column_aliases
    if len(aliases) > len(query.columns):
        with context.at(source.at):
            raise SemanticError(f"This has {len(query.columns)} columns. Give it no more names.")
    renamed = (replace(c, name=alias) for c, alias in zip(query.columns, aliases, strict=False))
    return Query(query.plan, (*renamed, *query.columns[len(aliases) :]))


def _set_operation(environment: QueryEnvironment, node: syntax.SetOperation) -> Query:
    context = environment.context
    scans_before = len(context.scans)
    left = environment.bind(node.left)
    has_source = any(scan.is_windowed for scan in context.scans[scans_before:])
    if context.scheduled is not None and has_source and node.operation.startswith("UNION"):
        context.scheduled.cuts_next_table = True
    right = environment.bind(node.right)
    if context.scheduled is not None and has_source:
        context.scheduled.cuts_next_table = False
    with context.at(node.at):
        if len(left.columns) != len(right.columns):
            raise SemanticError(
                f"The sides of {node.operation} have {len(left.columns)} and "
                f"{len(right.columns)} columns. Select as many on each."
            )
        casts: tuple[dict[Ref, Expression], ...] = ({}, {})
        columns, outputs = {}, []
        for a, b in zip(left.columns, right.columns, strict=True):
            sides = [a.literal or a.ref, b.literal or b.ref]
            values = unify(sides, context.calendar, node.operation)
            refs = [
                value if isinstance(value, Ref) else context.new_ref(value.type) for value in values
            ]
            for side, ref, value in zip(casts, refs, values, strict=True):
                if ref != value:
                    side[ref] = value
            literal = UNTYPED if a.literal == b.literal == UNTYPED else None
            outputs.append(
                OutputColumn(a.name, context.new_ref(refs[0].type), a.is_key or b.is_key, literal)
            )
            columns[outputs[-1].ref] = (refs[0], refs[1])
    inputs = plans.Compute(left.plan, casts[0]), plans.Compute(right.plan, casts[1])
    return Query(plans.Combine(*inputs, node.operation, columns), tuple(outputs))


def _join(
    environment: QueryEnvironment,
    node: syntax.Join,
    left: Plan,
    left_scope: Scope,
    right: Plan,
    right_scope: Scope,
) -> tuple[Plan, Scope]:
    context, subqueries = environment.context, SubqueryCollector(environment)
    kind = JoinKind(node.kind)
    both = Columns((*left_scope.bare.all, *right_scope.bare.all))
    scope = Scope(both, (*left_scope.tables, *right_scope.tables), environment.outer)
    merged: dict[Ref, Expression] = {}
    if node.on is not None:
        on: Expression | None
        on = ExpressionBinder(context, scope, subquery=subqueries.collect).cast(node.on, BOOLEAN)
        context.check_not_on_window(on)
    else:
        using = _using(context, node, left_scope.bare, right_scope.bare)
        on, merged = using.condition, using.merged
        scope = replace(scope, bare=using.columns)

    if kind is JoinKind.INNER:
        plan = subqueries.apply(Join(left, right, kind))
        return (plan if on is None else plans.Filter(plan, on)), scope
    left_names, right_names = plans.names_of(left), plans.names_of(right)
    if (read := subqueries.reads()).isdisjoint(right_names):
        left = subqueries.apply(left)
    elif read.isdisjoint(left_names):
        right = subqueries.apply(right)
    else:
        raise SemanticError("A subquery in this ON can read only one side. Move it to WHERE.")
    # Only the planner turns a join round, so that its rules need know of just one direction.
    if kind is JoinKind.RIGHT:
        plan = Join(right, left, JoinKind.LEFT, on)
    else:
        plan = Join(left, right, kind, on)
    if kind in _ASOF:
        plan = bind_asof(context, plan)
    if kind in (JoinKind.SEMI, JoinKind.ANTI):
        return plan, left_scope
    return (plans.Compute(plan, merged) if merged else plan), scope


def _using(context: Context, node: syntax.Join, left: Columns, right: Columns) -> _Using:
    """Binds USING or NATURAL. In an ASOF JOIN, the last pair of columns is the inequality."""
    kind, shared = JoinKind(node.kind), [name.name for name in node.using]
    if node.is_natural:
        shared = [name for name in left.by_name if right.find(name)]
        if not shared:
            raise SemanticError("The sides of this NATURAL JOIN share no column's name. Use ON.")
    tests, merged = [], {}
    shown: dict[OutputColumn, OutputColumn | None] = {}
    for position, name in enumerate(shared, 1):
        a, b = left.find(name), right.find(name)
        if a is None or b is None:
            raise SemanticError(f"Only one side has a column {names.quote(name)}, or none. Use ON.")
        pair = tuple(unify([a.ref, b.ref], context.calendar, "USING"))
        tests.append(
            Call(">=" if kind in _ASOF and position == len(shared) else "=", pair, BOOLEAN)
        )
        shown[b] = None
        shown[a] = replace(a, ref=b.ref) if kind is JoinKind.RIGHT else a
        if kind is JoinKind.FULL:
            ref = context.new_ref(pair[0].type)
            shown[a], merged[ref] = replace(a, ref=ref), Call("coalesce", pair, ref.type)
    columns = (shown.get(column, column) for column in (*left.all, *right.all))
    return _Using(conjoin(tests), Columns(tuple(filter(None, columns))), dict(merged))

"""Binds a SELECT, clause by clause in the order in which they take effect."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TypeAlias

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import BIGINT, BOOLEAN, NULL, STRING, TIMESTAMP
from kalends_common.plan.expressions import Expression, Literal, Ref
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import OutputColumn, Plan, Query, SortKey
from kalends_frontend.plan.row_order import with_ties_broken
from kalends_frontend.plan.safety import may_raise
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries.buckets import bind_buckets
from kalends_frontend.sql.binder.queries.environment import QueryEnvironment
from kalends_frontend.sql.binder.queries.grouping import Grouping
from kalends_frontend.sql.binder.queries.relations import bind_from
from kalends_frontend.sql.binder.queries.subqueries import SubqueryCollector
from kalends_frontend.sql.binder.queries.windows import WindowCollector
from kalends_frontend.sql.syntax import Node, Select

BindWhere: TypeAlias = Callable[[ExpressionBinder, Node], Expression]
"""Binds a WHERE clause. The plan cache gives its own, to turn literals into parameters."""


def _as_written(binder: ExpressionBinder, where: Node) -> Expression:
    return binder.cast(where, BOOLEAN)


def bind_select(
    context: Context,
    select: Select,
    bind_where: BindWhere = _as_written,
    *,
    shares_named: bool = True,
) -> Query:
    """Returns the plan of a query. With INTO, its columns include every group key, selected or not.

    Without `shares_named`, each mention of a WITH query has a plan of its own.
    """

    def bind(environment: QueryEnvironment, each: Select) -> Query:
        return _SelectBinder(environment, each).bind(bind_where)

    return QueryEnvironment(context, bind, shares_named).bind(select)


@dataclass(frozen=True)
class _Item:
    """An entry of the select list, with `*` written out."""

    name: str
    node: Node
    column: Expression | None = None
    """For an entry that came from `*`, its column, since looking up its name could be ambiguous.

    It is None for any other entry.
    """

    def bind(self, binder: ExpressionBinder) -> Expression:
        return self.column or binder.bind(self.node)


class _SelectBinder:
    """Binds the clauses of one SELECT, apart from its WITH."""

    def __init__(self, environment: QueryEnvironment, select: Select) -> None:
        self._context, self._select = environment.context, select
        self._plan, self._scope = bind_from(environment, select.source)
        if select.bucketing is not None:
            self._scope = self._scope.with_default_time()
        self._items = list(self._select_list())
        self._row_subqueries = SubqueryCollector(environment)
        self._group_subqueries = self._row_subqueries.above()
        aliases = {item.alias: item.value for item in select.items if item.alias is not None}
        self._rows = ExpressionBinder(
            self._context, self._scope, aliases, subquery=self._row_subqueries.collect
        )
        self._windows = WindowCollector(select.windows)
        self._computed: dict[Expression, Ref] = {}

    def bind(self, bind_where: BindWhere) -> Query:
        select, context = self._select, self._context

        # WHERE
        where = self._where(bind_where)
        plan = self._row_subqueries.apply(self._plan)
        plan = plan if where is None else plans.Filter(plan, where)

        # GROUP BY and the select list. Binding collects the aggregates, windows and subqueries.
        grouping = self._grouping()
        self._row_subqueries.note_keys()
        groups = replace(self._rows, subquery=self._group_subqueries.collect, row_binder=self._rows)
        selected = replace(groups, aggregate=grouping.collect_filled, window=self._windows.collect)
        values = [item.bind(selected) for item in self._items]

        # QUALIFY, ORDER BY and HAVING, which may collect more of each.
        is_grouped = grouping.is_needed or select.having is not None
        ungrouped = grouping.ungrouped_names() if is_grouped else frozenset()
        selected = replace(selected, ungrouped=ungrouped)
        qualify = selected.cast(select.qualify, BOOLEAN) if select.qualify else None
        order = [self._sort_key(item, selected, values) for item in select.order_by]
        windows = {ref: call for call, ref in self._windows.refs.items()}
        having_subqueries = self._row_subqueries.above()
        before_fill = replace(
            groups,
            ungrouped=ungrouped,
            aggregate=grouping.collect,
            subquery=having_subqueries.collect,
        )
        having = before_fill.cast(select.having, BOOLEAN) if select.having else None

        # All is bound, so the operators can be stacked in the order in which they take effect.
        plan = self._row_subqueries.apply(plan)
        if is_grouped or grouping.is_needed:
            for position, item in enumerate(self._items):
                with context.at(item.node.at):
                    values[position] = grouping.over_groups(values[position])
            with context.at(select.at):
                qualify = qualify and grouping.over_groups(qualify)
                order = [key.map(grouping.over_groups) for key in order]
                windows = {ref: call.map(grouping.over_groups) for ref, call in windows.items()}
                plan = having_subqueries.apply(grouping.aggregate(plan), grouping)
                plan = plans.Filter(plan, grouping.over_groups(having)) if having else plan
                plan = self._group_subqueries.apply(grouping.fill(plan, where), grouping)
        plan = self._group_subqueries.apply(plan)
        if windows:
            calls = {r: replace(w, call=with_ties_broken(w.call, plan)) for r, w in windows.items()}
            plan = plans.Window(plan, calls)
        if qualify is not None:
            plan = plans.Filter(plan, qualify)
        outputs = self._outputs(values, grouping)
        if context.scheduled is not None:
            times = (each.ref for each in outputs if each.name.casefold() == TIME)
            context.scheduled.time_columns += (ref for ref in times if ref.type == TIMESTAMP)
        return self._finish(plan, outputs, order, grouping)

    def _select_list(self) -> Iterator[_Item]:
        for item in self._select.items:
            with self._context.at(item.value.at):
                if not isinstance(item.value, syntax.Star):
                    yield _Item(self._name_of(item), item.value)
                    continue
                for column in self._scope.star(item.value.qualifier):
                    self._context.count_node()
                    yield _Item(column.name, item.value, column.value)

    def _name_of(self, item: syntax.SelectItem) -> str:
        if item.alias is not None:
            return item.alias
        if isinstance(item.value, syntax.Name):
            column = self._scope.find(item.value)
            return column.name if column else item.value.name
        return item.text

    def _where(self, bind_where: BindWhere) -> Expression | None:
        if self._select.where is None:
            return None
        where = bind_where(self._rows, self._select.where)
        with self._context.at(self._select.where.at):
            self._context.check_not_on_window(where)
        return where

    def _grouping(self) -> Grouping:
        select, context, buckets = self._select, self._context, None
        if select.bucketing is not None:
            scheduled = context.scheduled if select.into else None
            with context.at(select.bucketing.at):
                buckets = bind_buckets(self._rows, select.bucketing, scheduled)
        elif select.fill is not None:
            with context.at(select.fill.at):
                raise SemanticError("FILL needs time buckets. Add GROUP BY(1h) or the like.")
        grouping = Grouping(context, self._scope, buckets, select.fill)
        for key in select.group_by:
            with context.at(key.value.at):
                position = self._position(key.value)
                item = _Item(self._name_of(key), key.value)
                item = item if position is None else self._items[position]
                grouping.add_key(item.name, item.bind(self._rows))
        return grouping

    def _position(self, node: Node) -> int | None:
        """Returns the index in the select list that a bare number stands for, or else None."""
        if not (isinstance(node, syntax.Constant) and type(node.value) is int):
            return None
        if not 1 <= node.value <= len(self._items):
            raise SemanticError(
                f"There is no column {node.value}. Use a position from 1 to {len(self._items)}."
            )
        return node.value - 1

    def _sort_key(
        self, item: syntax.OrderItem, binder: ExpressionBinder, values: list[Expression]
    ) -> SortKey:
        with self._context.at(item.key.at):
            position = self._position(item.key)
            if isinstance(item.key, syntax.Name) and item.key.qualifier is None:
                known = [each.name for each in self._items]
                found = names.match(item.key.name, known)
                position = None if found is None else known.index(found)
        value = binder.bind(item.key) if position is None else values[position]
        return SortKey(value, item.descending, item.nulls_first)

    def _outputs(self, values: list[Expression], grouping: Grouping) -> list[OutputColumn]:
        """Returns the result's columns, with the bucket's time and the keys that INTO needs."""
        keys = {column.ref for column in (*self._scope.every, *grouping.keys) if column.is_key}
        refs = [self._column_for(value) for value in values]
        outputs = [
            OutputColumn(item.name, ref, ref in keys, value if isinstance(value, Literal) else None)
            for item, ref, value in zip(self._items, refs, values, strict=True)
        ]
        unselected = [key for key in grouping.keys if key.ref not in refs]
        if self._select.bucketing is not None:
            bucket = grouping.keys[0]
            is_selected = bucket.ref in refs
            unselected = [key for key in unselected if key != bucket]
            # Under another name it cannot be a table's time column.
            is_missing = not is_selected or self._select.into is not None
            if is_missing and all(output.name.casefold() != TIME for output in outputs):
                outputs = [
                    bucket,
                    *(replace(o, is_key=False) if o.ref == bucket.ref else o for o in outputs),
                ]
        return outputs + unselected if self._select.into else outputs

    def _column_for(self, value: Expression) -> Ref:
        """Returns a column for the value: the value itself, or one that `_finish` will compute."""
        value = Literal(None, STRING) if value.type == NULL else value
        if isinstance(value, Ref) and not self._scope.is_outer(value):
            return value
        if value not in self._computed:
            self._computed[value] = self._context.new_ref(value.type)
        return self._computed[value]

    def _finish(
        self, plan: Plan, outputs: list[OutputColumn], order: list[SortKey], grouping: Grouping
    ) -> Query:
        """Adds the select list's computed columns, DISTINCT, ORDER BY and LIMIT to the plan."""
        select, shown = self._select, {output.ref: output.ref for output in outputs}
        order = [key.map(self._column_for) for key in order]
        limit, offset = self._count(select.limit, "LIMIT"), self._count(select.offset, "OFFSET")
        computed = {ref: value for value, ref in self._computed.items()}
        # What may raise is computed only for the rows that LIMIT keeps, however they are found.
        late = {ref: value for ref, value in computed.items() if may_raise(value)}
        if limit is None or select.distinct or any(key.value in late for key in order):
            late = {}
        if early := {ref: value for ref, value in computed.items() if ref not in late}:
            plan = plans.Compute(plan, early)
        if select.distinct:
            if any(key.value not in shown for key in order):
                with self._context.at(select.order_by[0].key.at):
                    raise SemanticError("With DISTINCT, ORDER BY can use only what is selected.")
            plan = plans.Aggregate(plan, shown, {})
        if select.bucketing is not None:
            order += [
                SortKey(k.ref) for k in grouping.keys if k.ref in shown or not select.distinct
            ]
        if order or limit is not None or offset:
            plan = plans.Order(plan, tuple(order), limit, offset or 0)
        if late:
            plan = plans.Order(plans.Compute(plan, late), tuple(order), None, 0)
        return Query(plan, tuple(outputs))

    def _count(self, node: Node | None, clause: str) -> int | None:
        """Returns the number after LIMIT or OFFSET, or None if there is none or it is NULL."""
        if node is None:
            return None
        count = ExpressionBinder(self._context).constant(node, BIGINT, clause)
        if isinstance(count, int) and count < 0:
            with self._context.at(node.at):
                raise SemanticError(f"{clause} cannot be negative. Use 0 or more.")
        return count if isinstance(count, int) else None

"""Binds the subqueries that stand in expressions: `(query)`, EXISTS, IN and ANY."""

from dataclasses import replace

from kalends.errors import SemanticError
from kalends_common.catalog.types import BOOLEAN
from kalends_common.plan.expressions import UNTYPED, Expression, Ref, columns_of
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries.environment import QueryEnvironment
from kalends_frontend.sql.binder.queries.grouping import Grouping


class SubqueryCollector:
    """Binds the subqueries in expressions, and keeps them until `apply` adds them to a plan."""

    def __init__(
        self, environment: QueryEnvironment, below: "SubqueryCollector | None" = None
    ) -> None:
        self._environment, self._below = environment, below
        self.keys: dict[int, Ref] = {}
        """The result of each subquery that is part of a group key, by its offset in the text."""
        self._pending: list[plans.Subquery] = []
        self._results: dict[int, Ref] = {}
        """The result of each pending subquery, by its offset in the text."""

    def above(self) -> "SubqueryCollector":
        """Returns a collector for the expressions after GROUP BY, given this one for those before.

        The new one reuses the result of any subquery that is part of a group key.
        """
        return SubqueryCollector(self._environment, self)

    def note_keys(self) -> None:
        """Notes that the pending subqueries are in GROUP BY, so that groups can read
        their values.
        """
        self.keys = dict(self._results)

    def collect(self, node: syntax.Subquery, binder: ExpressionBinder) -> Expression:
        """Binds a subquery, and returns the expression that reads its result."""
        if self._below is not None and node.at in self._below.keys:
            return self._below.keys[node.at]
        context = binder.context
        query = replace(self._environment, outer=binder.scope).bind(node.query)
        _check_correlation(query.plan)
        if not node.is_exists and len(query.columns) != 1:
            raise SemanticError(f"This subquery has {len(query.columns)} columns. Select one.")
        is_value = not node.is_exists and node.comparison is None
        if is_value and query.columns[0].value == UNTYPED:
            return UNTYPED
        plan = query.plan
        column = None if node.is_exists else query.columns[0].ref
        comparison = None
        if node.comparison is not None and column is not None:
            operand_node, operator = node.comparison
            operand, value = unify(
                [binder.bind(operand_node), query.columns[0].value], binder.calendar, "IN"
            )
            comparison = (operand, operator)
            if value != column:
                column = context.new_ref(value.type)
                plan = plans.Compute(plan, {column: value})
        result = context.new_ref(BOOLEAN if column is None or comparison else column.type)
        # Its input is a stand-in, until `apply` is given the rows.
        self._pending.append(plans.Subquery(plan, plan, result, column, comparison))
        self._results[node.at] = result
        return result

    def reads(self) -> set[str]:
        """Returns the names of the columns that the pending subqueries need from their rows."""
        operands = (each for pending in self._pending for each in plans.expressions(pending))
        inner = (plans.outer_names(pending.query) for pending in self._pending)
        return set(columns_of(*operands)).union(*inner) - {p.result.name for p in self._pending}

    def apply(self, plan: Plan, grouping: Grouping | None = None) -> Plan:
        """Adds a `Subquery` operator to the plan for each pending subquery, and forgets them.

        If the plan's rows are groups, pass their `grouping`. A subquery may then read no column of
        them that is not grouped.
        """
        for pending in self._pending:
            plan = replace(pending, input=plan)
            if grouping is not None:
                grouping.check_grouped(plans.outer_names(pending.query))
                plan = plans.map_expressions(plan, grouping.over_groups)
        self._pending, self._results = [], {}
        return plan


def _check_correlation(plan: Plan) -> None:
    """Refuses a subquery in which a `Bucket` or a `Fill` depends on the outer query's columns.

    Those operators run once, and not again for each outer row.
    """
    for node in plans.operators(plan):
        if isinstance(node, plans.Bucket | plans.Fill) and plans.outer_names(node):
            raise SemanticError(
                "A subquery with FILL or a step cannot read the outer query's columns. "
                "Group it by them, and join it."
            )

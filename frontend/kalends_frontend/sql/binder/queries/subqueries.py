"""Queries inside queries: what they can see, and those that stand in expressions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from kalends.errors import SemanticError
from kalends_common.catalog.types import BOOLEAN
from kalends_common.plan.expressions import UNTYPED, Expression, Ref, columns_of
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, Query
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import unify
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries.environment import WithQuery
from kalends_frontend.sql.binder.queries.grouping import Grouping
from kalends_frontend.sql.binder.scope import Scope


@dataclass(frozen=True)
class QueryEnvironment:
    context: Context
    binder: Callable[["QueryEnvironment", syntax.Select], Query]
    shares_named: bool = True
    """If False, each mention of a WITH query has a plan of its own."""
    named: Mapping[str, WithQuery] = field(default_factory=dict)
    """The queries of WITH clauses."""
    outer: Scope | None = None
    depth: int = 0

    def bind(self, select: syntax.Select) -> Query:
        # A chain of WITH queries nests, though its text does not.
        with self.context.at(select.at):
            what = "The depth of subqueries and WITH queries"
            self.context.limits.check("max_depth", self.depth, what, "Nest less deeply")
        inner, definitions = replace(self, depth=self.depth + 1), []
        for relation in select.named:
            definitions.append(WithQuery(relation, inner))
            inner = replace(inner, named={**inner.named, relation.alias or "": definitions[-1]})
        query = self.binder(inner, select)
        for definition in reversed(definitions):  # A later one may mention an earlier.
            query = replace(query, plan=definition.around(query.plan))
        return query


class SubqueryCollector:
    """Collects those of some expressions, until the rows that they are for are known."""

    def __init__(
        self, surroundings: QueryEnvironment, below: "SubqueryCollector | None" = None
    ) -> None:
        self._surroundings, self._below = surroundings, below
        self.keys: dict[int, Ref] = {}
        """Those that are part of a group key, by their place in the text."""
        self._pending: list[plans.Subquery] = []
        self._results: dict[int, Ref] = {}
        """Of the pending ones, likewise."""

    def above(self) -> "SubqueryCollector":
        """A collector for expressions over groups, where this one's are over their rows."""
        return SubqueryCollector(self._surroundings, self)

    def note_keys(self) -> None:
        """The pending ones are in GROUP BY, so the same ones over groups mean their values."""
        self.keys = dict(self._results)

    def collect(self, node: syntax.Subquery, scalars: ExpressionBinder) -> Expression:
        if self._below is not None and node.at in self._below.keys:
            return self._below.keys[node.at]
        context = scalars.context
        query = replace(self._surroundings, outer=scalars.scope).bind(node.query)
        _check_correlation(query.plan)
        if not node.is_exists and len(query.columns) != 1:
            raise SemanticError(f"This subquery has {len(query.columns)} columns. Select one.")
        is_value = not node.is_exists and node.comparison is None
        if is_value and query.columns[0].value == UNTYPED:
            return UNTYPED
        plan, column = query.plan, None if node.is_exists else query.columns[0].ref
        comparison = None
        if node.comparison is not None and column is not None:
            operand_node, operator = node.comparison
            operand, value = unify(
                [scalars.bind(operand_node), query.columns[0].value], scalars.calendar, "IN"
            )
            comparison = (operand, operator)
            if value != column:
                column = context.new_ref(value.type)
                plan = plans.Compute(plan, {column: value})
        result = context.new_ref(BOOLEAN if column is None or comparison else column.type)
        self._pending.append(plans.Subquery(plan, plan, result, column, comparison))
        self._results[node.at] = result
        return result

    def reads(self) -> set[str]:
        """The columns that the pending ones need from their rows."""
        operands = (each for pending in self._pending for each in plans.expressions(pending))
        inner = (plans.outer_names(pending.query) for pending in self._pending)
        return set(columns_of(*operands)).union(*inner) - {p.result.name for p in self._pending}

    def apply(self, plan: Plan, grouping: Grouping | None = None) -> Plan:
        """Adds a column for each pending one. `grouping` is what made the plan's rows, if any."""
        for pending in self._pending:
            plan = replace(pending, input=plan)
            if grouping is not None:
                grouping.check_grouped(plans.outer_names(pending.query))
                plan = plans.map_expressions(plan, grouping.over_groups)
        self._pending, self._results = [], {}
        return plan


def _check_correlation(plan: Plan) -> None:
    """Buckets and FILL run outside the engine, once and not for each outer row."""
    for node in plans.operators(plan):
        if isinstance(node, plans.Bucket | plans.Fill) and plans.outer_names(node):
            raise SemanticError(
                "A subquery with FILL or a step cannot read the outer query's columns. "
                "Group it by them, and join it."
            )

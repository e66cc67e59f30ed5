"""What a nested query inherits from those around it: their columns, and their WITH queries.

A query of WITH is bound once and computed once, however often it is mentioned.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Mention, NamedQuery, Plan, Query
from kalends_frontend.plan.safety import is_volatile
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.scope import Scope


@dataclass(frozen=True)
class QueryEnvironment:
    """What one query can see of the queries around it."""

    context: Context
    bind_clauses: Callable[[QueryEnvironment, syntax.Select], Query]
    """Binds a SELECT apart from its WITH. It is passed in because its module imports this one."""
    shares_named: bool = True
    """The mentions of a WITH query share one plan. If False, each has its own."""
    named: Mapping[str, WithQuery] = field(default_factory=dict)
    """The queries of the WITH clauses around this one, by name."""
    outer: Scope | None = None
    """The columns of the query in whose expression this one stands, if any."""
    depth: int = 0

    def bind(self, select: syntax.Select) -> Query:
        """Binds a query that stands in this environment, with its own WITH clause."""
        # A chain of WITH queries nests, though its text does not.
        with self.context.at(select.at):
            what = "The depth of subqueries and WITH queries"
            self.context.limits.check("max_depth", self.depth, what, "Nest less deeply")
        inner, definitions = replace(self, depth=self.depth + 1), []
        for relation in select.named:
            definitions.append(WithQuery(relation, inner))
            inner = replace(inner, named={**inner.named, relation.alias or "": definitions[-1]})
        query = self.bind_clauses(inner, select)
        for definition in reversed(definitions):  # A later one may mention an earlier.
            query = replace(query, plan=definition.around(query.plan))
        return query


class WithQuery:
    """One query of a WITH clause, and its mentions: the places in FROM that name it."""

    def __init__(self, relation: syntax.Relation, environment: QueryEnvironment) -> None:
        self.relation, self.environment = relation, environment
        self._query: Query | None = None
        self._mentions: list[Mention] = []
        self._scans: list[plans.Scan] = []
        self._nodes = 0
        self._is_in_expression = False
        """Whether a subquery in an expression, which may run for each row, names this query."""

    def mention(self, mentioned_in: QueryEnvironment, bind: Callable[[], Query]) -> Query:
        """Returns the plan for one more place in FROM that names this query.

        `bind` binds the query's text afresh. It is called once if the mentions share their rows,
        and otherwise for each mention.
        """
        context = mentioned_in.context
        self._is_in_expression |= mentioned_in.outer is not self.environment.outer
        if self._query is None:
            scans_before, nodes_before = len(context.scans), context.nodes
            query = bind()
            self._scans, self._nodes = context.scans[scans_before:], context.nodes - nodes_before
            is_shared = self.environment.shares_named and self.relation.is_materialized
            if not is_shared or _is_only_a_view(query.plan):
                return query
            self._query = query
            outer_names = frozenset(plans.outer_names(query.plan))
            named = NamedQuery(self.relation.alias or "", query.plan, outer_names)
            # The first keeps the query's own columns, so that the query can take its place.
            own = {ref: ref for ref in plans.outputs(query.plan)}
        else:
            named = self._mentions[0].named
            own = {ref: context.new_ref(ref.type) for ref in plans.outputs(named.plan)}
            # Mentions of mentions can double the rows without end, so each counts as a copy.
            context.count_scans(*self._scans)
            context.count_node(self._nodes + len(own))
        self._mentions.append(Mention.of(named, {mine: theirs for theirs, mine in own.items()}))
        columns = (replace(column, ref=own[column.ref]) for column in self._query.columns)
        return Query(self._mentions[-1], tuple(columns))

    def around(self, plan: Plan) -> Plan:
        """Returns `plan`, which holds all this query's mentions, with the query itself added.

        Several mentions get a `With` on top. A lone mention is replaced by the query, unless that
        is volatile and could then run once for each row.
        """
        if not self._mentions:
            return plan
        first, *others = self._mentions
        named = first.named
        if others or (self._is_in_expression and _is_volatile(named.plan)):
            return plans.With(plan, named.plan, named)
        # In its mention's place, it takes conditions and aggregates like any subquery.
        return plans.swapped(plan, first, named.plan)


def _is_volatile(plan: Plan) -> bool:
    return any(is_volatile(each) for op in plans.operators(plan) for each in plans.expressions(op))


def _is_only_a_view(plan: Plan) -> bool:
    """Says whether the plan just filters a table and computes columns, the same each time.

    All scans read one snapshot, so each mention of such a query can have its own scan, and prune by
    its own conditions.
    """
    below = plan
    while isinstance(below, plans.Filter | plans.Compute):
        below = below.input
    return isinstance(below, plans.Scan) and not below.is_windowed and not _is_volatile(plan)

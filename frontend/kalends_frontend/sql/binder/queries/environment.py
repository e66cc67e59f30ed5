"""The queries of WITH. Each is bound once and computed once, however often it is mentioned."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Mention, NamedQuery, Plan, Query
from kalends_frontend.plan.safety import is_volatile
from kalends_frontend.sql import syntax

if TYPE_CHECKING:
    from collections.abc import Callable

    from kalends_frontend.sql.binder.queries.subqueries import QueryEnvironment


class WithQuery:
    """One query of a WITH clause, and the mentions that it has had so far."""

    def __init__(self, relation: syntax.Relation, surroundings: QueryEnvironment) -> None:
        self.relation, self.surroundings = relation, surroundings
        self._query: Query | None = None
        self._mentions: list[Mention] = []
        self._scans: list[plans.Scan] = []
        self._nodes = 0
        self._is_in_expression = False
        """Whether a subquery mentions it that may be run for each row."""

    def mention(self, place: QueryEnvironment, bind: Callable[[], Query]) -> Query:
        """`bind` gives a plan of its own for the query, each time that it is called."""
        context = place.context
        self._is_in_expression |= place.outer is not self.surroundings.outer
        if self._query is None:
            scans_before, nodes_before = len(context.scans), context.nodes
            query = bind()
            self._scans, self._nodes = context.scans[scans_before:], context.nodes - nodes_before
            is_shared = self.surroundings.shares_named and self.relation.is_materialized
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
        """Gives the query to the plan that holds all its mentions."""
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
    """Whether it just picks rows of a table and computes columns for them, the same each time.

    All scans read one snapshot, so each mention can have its own, and prune by its own conditions.
    """
    below = plan
    while isinstance(below, plans.Filter | plans.Compute):
        below = below.input
    return isinstance(below, plans.Scan) and not below.is_windowed and not _is_volatile(plan)

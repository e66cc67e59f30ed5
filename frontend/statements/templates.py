"""A SELECT of one table, planned without its WHERE, for any WHERE that its scan can take whole.

A dashboard asks one question again and again, of other times and series. Such a condition leaves no
operator behind, so the plan above the scan is the same for all of them, and only the condition need
be bound. Planning the whole statement is the plain twin.
"""

import re
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace

from common.fragments import Fragment
from common.types import BOOLEAN
from frontend.planner.fold_constants import fold
from frontend.planner.plan import Filter, Query, Scan, scans, swapped
from frontend.planner.prune_regions import prune_regions
from frontend.planner.push_conditions import push_conditions
from frontend.planner.time_ranges import intersection
from frontend.settings import Switches
from frontend.sql.binder import Context, Scalars, Scope, aliases_of, bind_without_where
from frontend.sql.syntax import Relation, Select, TableName
from frontend.statements import usual_where

_PLACEHOLDER = re.compile(r"\$([0-9]{1,9})")


def shape_of(context: Context, select: Select, switches: Switches) -> Hashable | None:
    """The same for statements that differ only in WHERE. None if the rest may depend on that."""
    reads_a_table = isinstance(select.source, Relation) and isinstance(
        select.source.source, TableName
    )
    # FILL takes its range from WHERE, and other conditions are ordered among those of WHERE.
    is_entangled = select.named or select.fill or select.having or select.qualify
    is_pruned = switches.enable_pruning and switches.enable_expr_rewrites
    if select.where is None or not reads_a_table or is_entangled or not is_pruned:
        return None
    start, stop = select.where_span
    before, after = context.text[:start], context.text[stop:]
    numbers = map(int, _PLACEHOLDER.findall(f"{before} {after}"))
    return before, after, repr([context.parameters[n - 1 : n] for n in numbers])


@dataclass(frozen=True, eq=False)
class Template:
    query: Query
    warnings: tuple[str, ...]
    scope: Scope
    bound: Scan
    planned: Scan
    """What became of `bound` in the query."""

    @classmethod
    def of(
        cls, context: Context, select: Select, optimise: Callable[[Query], Query]
    ) -> "Template | None":
        own = replace(context, warnings=[])
        bound, scope = bind_without_where(own, select)
        if not own.is_repeatable or len(own.scans) != 1:
            return None
        query = optimise(bound)
        planned = scans(query.plan)
        if len(planned) != 1:
            return None
        return cls(query, tuple(own.warnings), scope, own.scans[0], planned[0])

    def completed(self, context: Context, select: Select) -> Query | None:
        """None if some of this WHERE must stay above the scan."""
        if (wanted := self._conditions(context, select)) is None:
            return None
        given = self.planned.fragment
        fragment = replace(
            given,
            time_ranges=intersection(given.time_ranges, wanted.time_ranges),
            series_condition=wanted.series_condition,
            row_condition=wanted.row_condition,
        )
        scan = prune_regions(replace(self.planned, fragment=fragment), context.catalog)
        for warning in self.warnings:
            context.warn(warning)
        return Query(swapped(self.query.plan, self.planned, scan), self.query.columns)

    def _conditions(self, context: Context, select: Select) -> Fragment | None:
        assert select.where is not None
        scalars = Scalars(context, self.scope, aliases_of(select))
        if (usual := usual_where.read(scalars, self.bound, select.where)) is not None:
            return usual
        # A copy counts nodes afresh, so they count once if the whole must be bound after all.
        condition = fold(replace(scalars, context=replace(context)).cast(select.where, BOOLEAN))
        pushed = push_conditions(Filter(self.bound, condition), prune=True)
        return pushed.fragment if isinstance(pushed, Scan) else None

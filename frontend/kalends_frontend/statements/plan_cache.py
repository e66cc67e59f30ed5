"""Caches parsed statements by their text, and plans in which WHERE's literals are parameters.

A dashboard repeats one query with other times and series. So the literals of WHERE become
parameters, and the rest of the text is the cache key. Each WHERE is bound anew, so no check of the
binder is skipped, unless `placeholders` knows what binding would give. A plan is reused only if the
new WHERE has the same shape and types, and the same value for each literal that a planner rule
read. New or cached, the plan then has its literals filled in and its scans pruned by them.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from kalends.errors import Error
from kalends_common.catalog.types import BOOLEAN
from kalends_common.plan.expressions import Expression
from kalends_frontend.execution import Execution, PreparedQuery
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import Bucket, Query, operators
from kalends_frontend.planner.parameters import Arguments, GenericPlan, arguments_for, parameterised
from kalends_frontend.settings import Switches
from kalends_frontend.sql.binder import Context, ExpressionBinder, Scope, bind_select
from kalends_frontend.sql.syntax import Node, Relation, Select, Statement
from kalends_frontend.statements.placeholders import Placeholders

_MAX_ENTRIES = 512
_MAX_CHARACTERS = 8_192
_MAX_BUCKETS = 4_096

_PLACEHOLDER = re.compile(r"\$([0-9]{1,9})")
_LITERAL = re.compile(r"'[^']*'|\b[0-9][0-9.]*")


class _WhereScope(NamedTuple):
    """The columns and aliases that the names in one WHERE can refer to."""

    scope: Scope
    aliases: Mapping[str, Node]


class _Outline(NamedTuple):
    """What a plan's cache key takes from the text of a SELECT."""

    texts: tuple[str, ...]
    """The text around the WHERE clauses, and then the clauses without their literals."""
    numbers: Sequence[int]
    """The numbers of the placeholders outside those clauses."""


@dataclass(frozen=True)
class _Entry:
    """A cached plan, with what is needed to bind another statement's WHERE clauses for it."""

    plan: GenericPlan
    prepared: PreparedQuery
    """The query as it was planned, with its parameters."""
    names: Sequence[_WhereScope]
    conditions: Sequence[Expression]
    """Each WHERE as it was planned, with its parameters."""
    warnings: Sequence[str]
    """The warnings from binding the statement, apart from its WHERE clauses."""
    nodes: int
    """How many expression nodes the statement has outside its WHERE clauses, once expanded.

    They are counted again on each reuse, so that the limit on a statement's size still holds.
    """
    placeholders: Placeholders | None


@dataclass
class _Slot:
    """The place in the cache for the plan with one key."""

    entry: _Entry | None = None


class PlanCache:
    """A frontend's caches of parsed statements and of generic plans. It keeps no results."""

    def __init__(self, parse: Callable[[str], Statement]) -> None:
        self._parse = parse
        self._parse_short = functools.lru_cache(_MAX_ENTRIES)(parse)
        self._outline_short = functools.lru_cache(_MAX_ENTRIES)(self._outline)
        self._slot_for = functools.lru_cache(_MAX_ENTRIES)(lambda *_key: _Slot())

    def statement(self, text: str) -> Statement:
        """Returns the text's syntax tree, from a cache unless the text is past `_MAX_CHARACTERS`.

        `$1` stays a placeholder in the tree, so one tree serves all values of the parameters.
        """
        return self._parse_short(text) if len(text) <= _MAX_CHARACTERS else self._parse(text)

    def plan(self, execution: Execution, context: Context, select: Select) -> PreparedQuery:
        """Returns a SELECT's query, made from a cached plan if that fits its literals.

        The literals of its scans are filled in for `execution` alone.
        """
        slot = self._slot(context, execution.switches)
        entry, arguments = slot.entry, None
        if entry is not None and entry.placeholders is not None:
            arguments = entry.placeholders.arguments(context)
        if entry is None or arguments is None:
            entry, arguments = self._bound(execution, context, select, slot)
        for warning in entry.warnings:
            context.warn(warning)
        for scan, condition in entry.plan.scan_conditions(arguments):
            execution.narrow(scan, condition)
        plan, planned = entry.plan.filled(arguments), entry.prepared.query
        return (
            entry.prepared if plan is planned.plan else PreparedQuery(Query(plan, planned.columns))
        )

    def _bound(
        self, execution: Execution, context: Context, select: Select, slot: _Slot
    ) -> tuple[_Entry, Arguments]:
        """Binds a SELECT's WHERE clauses for the slot's plan, or else plans the SELECT anew."""
        nodes = [each.where for each in _filtered_selects(select) if each.where is not None]
        wheres, entry = _WhereBinder(context, nodes, execution.switches), slot.entry
        arguments = None if entry is None else wheres.arguments_for(entry)
        if entry is None or arguments is None:
            wheres = _WhereBinder(context, nodes, execution.switches)
            entry, arguments = wheres.plan(execution, select)
            if wheres.are_separable and _can_be_kept(context, entry):
                slot.entry = entry
        for warning in wheres.warnings:
            context.warn(warning)
        return entry, arguments

    def _slot(self, context: Context, switches: Switches) -> _Slot:
        """Returns the slot for a statement's plan, which is in no cache if its key is too long.

        The key has all that the plan depends on, except the literals in the WHERE clauses.
        """
        if len(context.text) > _MAX_CHARACTERS:
            return _Slot()
        texts, numbers = self._outline_short(context.text)
        values = ""
        if numbers:  # As text, since 1, 1.0 and True are equal in Python and give different plans.
            values = repr([context.parameters[number - 1 : number] for number in numbers])
        if len(values) > _MAX_CHARACTERS:
            return _Slot()
        # With the principal, since binding is what checks its rights.
        session = context.principal, context.database.id, context.calendar, context.catalog.version
        return self._slot_for(texts, values, session, switches)

    def _outline(self, text: str) -> _Outline:
        select = self.statement(text)
        assert isinstance(select, Select)
        rest, outlines, position = [], [], 0
        for start, stop in (each.where_span for each in _filtered_selects(select)):
            rest.append(text[position:start])
            # This only keeps plans that could never serve each other from displacing each other.
            outlines.append(_LITERAL.sub("?", text[start:stop]))
            position = stop
        rest.append(text[position:])
        return _Outline((*rest, *outlines), [*map(int, _PLACEHOLDER.findall(" ".join(rest)))])


class _WhereBinder:
    """Binds a statement's WHERE clauses apart from the rest of it."""

    def __init__(self, context: Context, nodes: Sequence[Node], switches: Switches) -> None:
        self._context, self._folds = context, switches.enable_expr_rewrites
        self._nodes = nodes
        self.warnings: list[str] = []
        self._own_context = replace(context, warnings=self.warnings)
        """A copy of the statement's context, used only to bind its WHERE clauses.

        So their warnings, or a use of `now()` in them, are not recorded against the cached plan.
        """
        self.are_separable = True
        """Whether every WHERE could be bound apart from its statement.

        One with a subquery cannot.
        """

    def arguments_for(self, entry: _Entry) -> Arguments | None:
        """Binds the WHERE clauses, and returns their literals as arguments for a cached plan.

        Returns None if binding fails, or if the clauses differ from the entry's in shape, in type,
        or in a value that planning read.
        """
        try:
            self._own_context.count_node(entry.nodes)
            return arguments_for(entry.conditions, list(map(self._bind, entry.names, self._nodes)))
        except Error:  # Binding the whole says which mistake comes first.
            return None

    def plan(self, execution: Execution, select: Select) -> tuple[_Entry, Arguments]:
        """Plans a SELECT with parameters in place of the literals in its WHERE clauses.

        Returns the cache entry, and the values that this statement gives those parameters.
        """
        context = self._context
        names: list[_WhereScope] = []
        written: list[Expression] = []
        conditions: list[Expression] = []

        def bind_where(binder: ExpressionBinder, node: Node) -> Expression:
            if not any(node is each for each in self._nodes):
                return binder.cast(node, BOOLEAN)
            own_names = _WhereScope(binder.scope, binder.aliases)
            try:
                written.append(self._bind(own_names, node))
            except Error:
                self.are_separable = False
                return binder.cast(node, BOOLEAN)
            names.append(own_names)
            conditions.append(parameterised(written[-1]))
            return conditions[-1]

        bound = bind_select(context, select, bind_where)
        if self.are_separable:
            self._own_context.count_node(context.nodes)
        query = execution.optimised(bound)
        arguments = arguments_for(conditions, written)
        assert arguments is not None
        placeholders = None
        # An alias may stand for `now()`, and a warning must be given each time.
        if self.are_separable and self._own_context.is_repeatable and not self.warnings:
            placeholders = Placeholders.of(context.text, self._nodes, conditions)
        entry = _Entry(
            GenericPlan(query.plan),
            PreparedQuery(query),
            names,
            conditions,
            tuple(context.warnings),
            context.nodes,
            placeholders,
        )
        return entry, arguments

    def _bind(self, names: _WhereScope, node: Node) -> Expression:
        condition = ExpressionBinder(self._own_context, *names).cast(node, BOOLEAN)
        return fold(condition) if self._folds else condition


def _filtered_selects(select: Select) -> list[Select]:
    """Returns the SELECTs with a WHERE among this one, the subquery in its FROM, and so on.

    The innermost comes first, as it does in the text and for the binder.
    """
    inner = select.source.source if isinstance(select.source, Relation) else None
    found = _filtered_selects(inner) if isinstance(inner, Select) else []
    return found if select.where is None else [*found, select]


def _can_be_kept(context: Context, entry: _Entry) -> bool:
    """Returns whether a plan may be cached.

    It must be repeatable, as one with `now()` outside WHERE is not, and be within the limits above.
    It must also have at most one scan: with more, a plan depends on the tables' sizes.
    """
    buckets = sum(len(op.buckets) for op in operators(entry.plan.plan) if isinstance(op, Bucket))
    is_short = len(context.text) + len(repr(context.parameters)) <= _MAX_CHARACTERS
    return (
        is_short and context.is_repeatable and len(context.scans) <= 1 and buckets <= _MAX_BUCKETS
    )

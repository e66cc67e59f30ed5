"""The group keys and aggregates of one SELECT, and the steps from its rows to its groups."""

from collections.abc import Container

from kalends.errors import SemanticError
from kalends_common.catalog import names
from kalends_common.catalog.schema import TIME
from kalends_common.catalog.types import BIGINT, DOUBLE
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, columns_of, rewrite
from kalends_frontend.plan.folding import fold
from kalends_frontend.plan.nodes import (
    Aggregate,
    AggregateCall,
    Compute,
    Fill,
    FillMode,
    OutputColumn,
    Plan,
)
from kalends_frontend.plan.row_order import with_ties_broken
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.coercion import cast, unify
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.functions import aggregates
from kalends_frontend.sql.binder.queries.buckets import TimeBuckets
from kalends_frontend.sql.binder.scope import Scope


class Grouping:
    """Collects the group keys and aggregates of one SELECT, and makes its `Aggregate`
    and `Fill`.
    """

    def __init__(
        self, context: Context, scope: Scope, buckets: TimeBuckets | None, fill: syntax.Fill | None
    ) -> None:
        self._context, self._scope, self._buckets, self._fill = context, scope, buckets, fill
        self.keys: list[OutputColumn] = []
        """The group keys, with the time bucket first if there is one."""
        self._key_refs: dict[Expression, Ref] = {}
        self._calls: dict[AggregateCall, Ref] = {}
        self._filled: dict[Expression, Ref] = {}
        self._counts: dict[Expression, Ref] = {}
        if buckets is not None:
            self.keys.append(OutputColumn(TIME, buckets.start, is_key=True))
            self._key_refs[buckets.key] = buckets.start

    @property
    def is_needed(self) -> bool:
        """Says whether the query has a group key or an aggregate so far."""
        return bool(self.keys or self._calls)

    def add_key(self, name: str, value: Expression) -> None:
        value = fold(value)
        if self._key_for(value) is None:
            if isinstance(value, Ref) and not self._scope.is_outer(value):
                ref = value
            else:
                ref = self._context.new_ref(value.type)
            self._key_refs[value] = ref
            self.keys.append(OutputColumn(name, ref, is_key=True))

    def ungrouped_names(self) -> frozenset[str]:
        return frozenset(c.name for c in self._scope.every if self._key_for(c.ref) is None)

    def collect(self, call: syntax.FunctionCall, binder: ExpressionBinder) -> Expression:
        """Binds an aggregate as HAVING sees it, before FILL."""
        return aggregates.bind(binder, call, self._emit)

    def collect_filled(self, call: syntax.FunctionCall, binder: ExpressionBinder) -> Expression:
        """Binds an aggregate as the select list sees it, after FILL."""
        value = self.collect(call, binder)
        if self._fill is None:
            return value
        if call.name == "count":
            return Call("coalesce", (self._carry(self._counts, value), Literal(0, BIGINT)), BIGINT)
        if self._fill.mode is FillMode.LINEAR:
            if not value.type.is_numeric:
                raise SemanticError(f"FILL(LINEAR) cannot fill a {value.type}. Use PREVIOUS.")
            value = cast(value, DOUBLE, binder.calendar)
        filled = self._carry(self._filled, value)
        if self._fill.constant is None:
            return filled
        constant = ExpressionBinder(self._context).bind(self._fill.constant)
        both = unify([filled, constant], binder.calendar, "FILL")
        return Call("coalesce", tuple(both), both[0].type)

    def over_groups(self, value: Expression) -> Expression:
        """Rewrites an expression to read groups: each group key in it becomes that key's column.

        It raises if a column is left that is not grouped. Constants are folded first, here and in
        the keys, so `a + 2` matches the key `a + (1 + 1)`.
        """
        value = rewrite(fold(value), self._key_for)
        self.check_grouped(columns_of(value))
        return value

    def check_grouped(self, used: Container[str]) -> None:
        """Raises if `used` names a column of this query's FROM that is not a group key.

        Columns of an outer query are allowed.
        """
        for column in self._scope.every:
            if column.ref.name in used and column.ref not in self._key_refs:
                raise SemanticError(
                    f"{names.quote(column.name)} is neither a group key nor inside an aggregate. "
                    "Add it to GROUP BY, or use an aggregate such as last()."
                )

    def aggregate(self, plan: Plan) -> Plan:
        """Returns the operator that turns the plan's rows into groups."""
        if not self.is_needed:
            self._emit(AggregateCall("count", (), BIGINT))
        keys = {ref: value for value, ref in self._key_refs.items()}
        calls = {ref: with_ties_broken(call, plan) for call, ref in self._calls.items()}
        return Aggregate(self._buckets.apply(plan) if self._buckets else plan, keys, calls)

    def fill(self, plan: Plan, where: Expression | None) -> Plan:
        """Adds the empty buckets to a plan of groups, if the query has FILL."""
        buckets = self._buckets
        if self._fill is None or buckets is None:
            return plan
        carried = {ref: value for value, ref in (*self._filled.items(), *self._counts.items())}
        return Fill(
            Compute(plan, carried),
            buckets.start,
            tuple(key.ref for key in self.keys[1:]),
            tuple(self._filled.values()),
            tuple(self._counts.values()),
            self._fill.mode,
            buckets.to_fill(where),
        )

    def _key_for(self, value: Expression) -> Ref | None:
        if self._buckets is not None and value == self._buckets.time:
            return self._buckets.start
        # A literal stays one: a UDF's constants must not become columns.
        return None if isinstance(value, Literal) else self._key_refs.get(value)

    def _emit(self, call: AggregateCall) -> Ref:
        """Returns the column for an aggregate's result. Equal calls share one."""
        read = set(columns_of(*call.arguments))
        if read and self._scope.outer and read <= self._scope.outer_names():
            raise SemanticError(
                f"This {call.function} reads only columns of the outer query. Compute it there, "
                "in a subquery of FROM."
            )
        if call not in self._calls:
            self._calls[call] = self._context.new_ref(call.type)
        return self._calls[call]

    def _carry(self, carried: dict[Expression, Ref], value: Expression) -> Ref:
        """Returns the column that holds `value` in the `Fill`, adding it to `carried` if new."""
        if value not in carried:
            carried[value] = self._context.new_ref(value.type)
        return carried[value]

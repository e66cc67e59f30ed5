"""Binds what reads a table's past: `changes`, `adjustments` and `FOR SYSTEM_TIME AS OF`.

A table as of an instant is its present rows with the later changes undone. With a key, that is:

    Combine: UNION ALL
      Join: ANTI, on the key
        Scan: the table
        the rows that have been added since, and are still there
      the rows that were there, and have been removed since

So only the changed rows are held in memory, and the table's own rows stream past them.
"""

from collections.abc import Mapping

import pyarrow as pa

from kalends.errors import SemanticError
from kalends_common.catalog import changelog
from kalends_common.catalog.changelog import Op
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref, conjoin
from kalends_common.plan.fragments import Fragment
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.changelog import (
    ChangelogCursor,
    ChangelogMode,
    ChangelogView,
    changelog_of,
    last_commit_ns,
)
from kalends_frontend.plan.nodes import JoinKind, OutputColumn, Plan, Query, Scan
from kalends_frontend.plan.row_order import row_order
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder.context import Context
from kalends_frontend.sql.binder.expressions.binder import ExpressionBinder
from kalends_frontend.sql.binder.queries import sources


def bind_changes(context: Context, call: syntax.Changes) -> Query:
    """Binds `changes(...)` or `adjustments(...)`."""
    binder = ExpressionBinder(context)
    with context.at(call.at):
        _check_may_read_history(context, "adjustments" if call.is_adjustments else "a changelog")
        name = binder.text(call.table, "The table's name")
        mode = binder.text(call.mode, "The mode") if call.mode else ""
        if call.is_adjustments:
            mode = ChangelogMode.ADJUSTMENTS.value
        since = binder.constant(call.since, STRING, "since") if call.since else None
        table = context.table(syntax.TableName(call.at, name))
        view = ChangelogView.of(context.catalog, table, mode)
        cursor = ChangelogCursor.parse(str(since)) if since else None
    context.is_repeatable = False
    columns = tuple(
        OutputColumn(name, context.new_ref(type_)) for name, type_ in view.types.items()
    )
    no_rows = pa.table({name: pa.nulls(0, type_.arrow) for name, type_ in view.types.items()})
    refs = tuple(column.ref for column in columns)
    return Query(plans.Changes(refs, no_rows, view, cursor), columns)


def bind_table_as_of(context: Context, node: syntax.TableAsOf) -> Query:
    """Binds `table FOR SYSTEM_TIME AS OF instant`. From `now()` on, that is the present table."""
    with context.at(node.at):
        _check_may_read_history(context, "a table's past")
        table = context.table(node.table)
        log = changelog_of(context.catalog, table)
    with context.at(node.instant.at):
        instant = ExpressionBinder(context).integer(node.instant, "AS OF", TIMESTAMP)
    present = sources.bind_table(context, node.table)
    context.is_repeatable = False
    if instant >= context.now:
        return present
    scan = present.plan
    assert isinstance(scan, Scan)
    changes = _LaterChanges(context, scan, log, last_commit_ns(instant, context.database.precision))
    plan = changes.undone_by_key() if table.is_keyed else changes.undone_by_value()
    outputs = dict(zip(changes.present, plan.columns, strict=True))
    columns = (OutputColumn(c.name, outputs[c.ref], c.is_key) for c in present.columns)
    return Query(plan, tuple(columns))


def _check_may_read_history(context: Context, what: str) -> None:
    if context.virtual_tables is None:
        raise SemanticError(f"A derived table cannot read {what}. Read the table itself.")


class _LaterChanges:
    """Plans the undoing of the changes that a table's changelog has gained since an instant."""

    def __init__(self, context: Context, scan: Scan, log: Table, after_ns: int) -> None:
        self._context, self._scan, self._log, self._after_ns = context, scan, log, after_ns
        self.present = list(dict.fromkeys([*row_order(scan), *scan.outputs]))
        """The scan's columns, in the order of the result's, so that ties break as in the table."""

    def undone_by_key(self) -> plans.Combine:
        """Returns the earlier rows of a table that has one row for each key."""
        added, added_columns = self._net_rows(">")
        key_names = {column.name for column in self._scan.table.primary_key}
        key = [ref for ref in self.present if self._scan.stored[ref].name in key_names]
        differs = (Call("is distinct from", (ref, added_columns[ref]), BOOLEAN) for ref in key)
        same_key = conjoin(Call("not", (each,), BOOLEAN) for each in differs)
        kept = plans.Exclusion(self._scan, added, JoinKind.ANTI, same_key, copies=added_columns)
        return self._combined(kept, self.present, "UNION ALL", *self._net_rows("<"))

    def undone_by_value(self) -> plans.Combine:
        """Returns the earlier rows of a table that may hold several equal rows."""
        removed = self._rows_with(Op.UPDATE_OLD, Op.DELETE)
        both = self._combined(self._scan, self.present, "UNION ALL", *removed)
        added = self._rows_with(Op.INSERT, Op.UPDATE_NEW)
        return self._combined(both, list(both.columns), "EXCEPT ALL", *added)

    def _net_rows(self, operator: str) -> tuple[Plan, Mapping[Ref, Ref]]:
        """Returns the rows that were added more often (`>`), or less often (`<`), than removed."""
        plan, op, columns = self._changes()
        adds = _is_among(op, Op.INSERT, Op.UPDATE_NEW)
        sign = Call("case", (adds, Literal(1, BIGINT), Literal(-1, BIGINT)), BIGINT)
        net = self._context.new_ref(BIGINT)
        calls = {net: plans.AggregateCall("sum", (sign,), BIGINT)}
        plan = plans.Aggregate(plan, {ref: ref for ref in columns.values()}, calls)
        return plans.Filter(plan, Call(operator, (net, Literal(0, BIGINT)), BOOLEAN)), columns

    def _rows_with(self, *ops: Op) -> tuple[Plan, Mapping[Ref, Ref]]:
        plan, op, columns = self._changes()
        return plans.Filter(plan, _is_among(op, *ops)), columns

    def _changes(self) -> tuple[Plan, Ref, Mapping[Ref, Ref]]:
        """Returns a new scan of the changes, its `op`, and its column for each of the table's."""
        op = self._context.new_ref(BIGINT)
        columns = {ref: self._context.new_ref(ref.type) for ref in self.present}
        read = {changelog.OP: op}
        unlogged: dict[Ref, Expression] = {}
        for ref, copy in columns.items():
            name = changelog.column_for(self._scan.stored[ref].name)
            if name in self._log.by_name:
                read[name] = copy
            else:
                unlogged[copy] = Literal(None, ref.type)
        fragment = Fragment(columns=tuple(read))
        scan = Scan(self._log, tuple(read.values()), fragment, committed_after_ns=self._after_ns)
        return plans.Compute(scan, unlogged) if unlogged else scan, op, columns

    def _combined(
        self,
        left: Plan,
        left_columns: list[Ref],
        operation: str,
        right: Plan,
        right_columns: Mapping[Ref, Ref],
    ) -> plans.Combine:
        pairs = zip(left_columns, right_columns.values(), strict=True)
        columns = {self._context.new_ref(own.type): (own, other) for own, other in pairs}
        return plans.Combine(left, right, operation, columns)


def _is_among(op: Ref, *choices: Op) -> Expression:
    return Call("in", (op, *(Literal(int(choice), BIGINT) for choice in choices)), BOOLEAN)

"""Binds ASOF JOIN so that, of several right rows that are equally near, it always takes the same.

That is the row written last if its table keeps every row, and otherwise the last in `row_order`.
The engine would take any of them, so the inequality also compares the rows' ranks in that order.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from kalends.errors import SemanticError
from kalends_common.calendar import MAX_TICKS
from kalends_common.catalog.schema import WRITE_ORDER
from kalends_common.catalog.types import BIGINT, BOOLEAN
from kalends_common.engine.dialect import MIRRORED
from kalends_common.plan.expressions import (
    Call,
    Expression,
    Literal,
    Ref,
    columns_of,
    conjoin,
    conjuncts,
)
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Join, Plan, SortKey
from kalends_frontend.plan.row_order import row_order
from kalends_frontend.sql.binder.context import Context


class _Comparison(NamedTuple):
    """A test between the sides of a join, turned so that the left side's value comes first."""

    function: str
    left: Expression
    right: Expression


def bind_asof(context: Context, join: Join) -> Join:
    """Checks an ASOF JOIN's condition, and adds a rank to it if two right rows could tie."""
    tests = conjuncts(join.condition)
    comparisons = {test: found for test in tests if (found := _between_sides(test, join))}
    inequalities = [test for test, each in comparisons.items() if each.function not in ("=", "!=")]
    if sum(map(tests.count, inequalities)) != 1:
        raise SemanticError(
            "ASOF JOIN needs exactly one inequality between its sides, such as m.time >= p.time."
        )
    right, written = _with_write_orders(context, join.right)
    order = list(dict.fromkeys([*written, *row_order(join.right)]))
    if {each.right for each in comparisons.values() if each.function != "!="}.issuperset(order):
        return join  # No two rows can tie.
    rank = context.new_ref(BIGINT)
    right = plans.Window(
        right, {rank: plans.row_number([], map(SortKey, order))}, only_breaks_ties=True
    )
    (inequality,) = inequalities
    ranked = _ranked(comparisons[inequality], rank)
    condition = conjoin(ranked if test is inequality else test for test in tests)
    return replace(join, right=right, condition=condition)


def _between_sides(test: Expression, join: Join) -> _Comparison | None:
    if not (isinstance(test, Call) and test.function in MIRRORED):
        return None

    def reads_only(value: Expression, side: Plan) -> bool:
        return bool(columns_of(value)) and plans.names_of(side).issuperset(columns_of(value))

    one, other = test.arguments
    if reads_only(one, join.left) and reads_only(other, join.right):
        return _Comparison(test.function, one, other)
    if reads_only(other, join.left) and reads_only(one, join.right):
        return _Comparison(MIRRORED[test.function], other, one)
    return None


def _ranked(inequality: _Comparison, rank: Ref) -> Expression:
    """Returns an inequality that holds for the same rows, but compares `(value, rank)` pairs.

    Of the right rows that have the same value, the engine then finds the one with the highest
    `rank` nearest.
    """
    function, left, right = inequality
    looks_back = function in (">", ">=")
    left_rank = 0
    if function in (">=", "<="):
        left_rank = MAX_TICKS if looks_back else -MAX_TICKS
    sides = (
        Call("ranked", (left, Literal(left_rank, BIGINT)), left.type),
        Call("ranked", (right, rank if looks_back else Call("-", (rank,), BIGINT)), right.type),
    )
    return Call(function, sides, BOOLEAN)


def _with_write_orders(context: Context, plan: Plan) -> tuple[Plan, list[Ref]]:
    """Returns the plan, and those of its columns that number rows in the order of writing.

    The plan gains such a column for each lookup table without a key, which stores none.
    """
    written = list(_stored_write_orders(plan))
    shown = plans.outputs(plan)
    for scan in plans.scans(plan):
        table = scan.table
        # A lookup table stores no such column, but its one region sends its rows in that order.
        if not (table.is_keyed or table.has_time or table.writer) and scan.outputs[0] in shown:
            written.append(context.new_ref(BIGINT))
            numbered = plans.Window(
                scan, {written[-1]: plans.row_number([], [])}, only_breaks_ties=True
            )
            plan = plans.swapped(plan, scan, numbered)
    return plan, [ref for ref in written if ref in plans.outputs(plan)]


def _stored_write_orders(plan: Plan) -> Iterator[Ref]:
    for node in plans.operators(plan):
        if isinstance(node, plans.Scan) and node.table.keeps_every_row:
            yield from (ref for ref, own in node.stored.items() if own.name == WRITE_ORDER.name)
        elif isinstance(node, plans.Mention):
            theirs = set(_stored_write_orders(node.named.plan))
            yield from (ref for ref, column in node.columns.items() if column in theirs)

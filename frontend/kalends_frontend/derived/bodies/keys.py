"""What can be proved of a plan's rows: which columns tell them apart, and which are clocks."""

from collections.abc import Iterator
from typing import NamedTuple

from kalends_common.calendar import Grid
from kalends_common.catalog.kinds import COPY
from kalends_common.plan.expressions import Call, Expression, Ref, columns_of, conjuncts
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import JoinKind, Plan, Scan
from kalends_frontend.plan.time_calls import grid_of


class Periods(NamedTuple):
    """How a column of time follows from the times of the rows that an output row is made of."""

    is_bucketed: bool = False
    """Whether the column is the start of their bucket. If not, it is their own time."""
    grid: Grid | None = None
    """The grid of the buckets, or None if they are listed one by one, or there are none."""


def of_kind(scan: Scan, *kinds: str) -> list[Ref]:
    """Returns the named columns of a scan that have one of these values of `Column.kind`."""
    named = ((ref, column.name) for ref, column in scan.stored.items() if ref not in scan.unnamed)
    return [ref for ref, name in named if scan.table.by_name[name].kind in kinds]


def key_columns(plan: Plan) -> list[Ref]:
    """Returns the key columns of a plan's tables that reach its output, never NULL."""
    match plan:
        case Scan():
            return of_kind(plan, "key")
        case plans.Join(left, right, JoinKind.INNER):
            return [*key_columns(left), *key_columns(right)]
        case plans.Join(left, _, kind) if kind.follows_left:
            return key_columns(left)
        case plans.Filter() | plans.Compute() | plans.Window() | plans.Order() | plans.Subquery():
            return key_columns(plan.input)
    return []


def unique_key(plan: Plan) -> list[Ref] | None:
    """Returns columns in which no two of a plan's rows agree, or None if none are known.

    The plan's conditions must be in their joins.
    """
    match plan:
        case Scan(table):
            spare = COPY if table.dynamic and table.shows_key else None
            key = of_kind(plan, "tag", "time", "key")
            return (
                [ref for ref in key if plan.stored[ref].name != spare] if table.is_keyed else None
            )
        case plans.Aggregate():
            return list(plan.keys)
        case plans.Fill():
            return [plan.time, *plan.keys]
        case plans.Join(
            left, _, JoinKind.SEMI | JoinKind.ANTI | JoinKind.ASOF | JoinKind.ASOF_LEFT
        ):
            return unique_key(left)
        case plans.Join(left, right, JoinKind.INNER | JoinKind.LEFT):
            own, other, fixed = unique_key(left), unique_key(right), set(_fixed_by_left(plan))
            if own is None or other is None:
                return None
            return [*own, *(ref for ref in other if ref not in fixed)]
        case plans.Filter() | plans.Compute() | plans.Window() | plans.Order() | plans.Subquery():
            return unique_key(plan.input)
    return None


def without_copies(plan: Plan, key: list[Ref]) -> list[Ref]:
    """Returns a key as it was before any source gained a tag, which must not change a layout."""
    scans = (scan for scan in plans.scans(plan) if scan.table.dynamic)
    columns = (each for scan in scans for each in scan.stored.items())
    copies = {ref for ref, column in columns if column.name == COPY}
    return [ref for ref in key if ref not in copies]


def periods_of(plan: Plan, value: Expression) -> Periods | None:
    """Returns how a value follows from a table's time, or None if it does not, or can be NULL."""
    if isinstance(value, Call):
        grid = grid_of(value, value.arguments[0]) if value.arguments else None
        return Periods(True, grid) if grid and _is_clock(plan, value.arguments[0]) else None
    if not isinstance(value, Ref):
        return None
    match plan:
        case Scan():
            return Periods() if value == plan.time else None
        case plans.Combine(left, right, _, columns) if value in columns:
            one, other = map(periods_of, (left, right), columns[value])
            if one is None or other is None:
                return None
            return one if one.grid and other.grid else Periods()
        case plans.Values() | plans.Combine():
            return None
        case plans.Compute(input_, values) | plans.Aggregate(input_, values) if value in values:
            return periods_of(input_, values[value])
        case plans.Bucket(input_, time, start) if value == start:
            return Periods(True) if _is_clock(input_, time) else None
        case plans.Join(left, right, kind):
            found = periods_of(left, value) if kind.follows_left else None
            return found or (periods_of(right, value) if kind is JoinKind.INNER else None)
    return periods_of(plan.input, value)


def _is_clock(plan: Plan, value: Expression) -> bool:
    """Returns whether buckets of a value can key rows. Of other buckets, only an aggregate's."""
    periods = periods_of(plan, value)
    is_aggregated = any(isinstance(each, plans.Aggregate) for each in plans.operators(plan))
    return periods == Periods() or (periods is not None and is_aggregated)


def _fixed_by_left(join: plans.Join) -> Iterator[Expression]:
    left = plans.names_of(join.left)
    for condition in conjuncts(join.condition):
        if isinstance(condition, Call) and condition.function == "=":
            for one, other in (condition.arguments, condition.arguments[::-1]):
                if left.issuperset(columns_of(other)):
                    yield one

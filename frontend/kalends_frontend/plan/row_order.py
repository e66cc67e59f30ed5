"""Puts the rows of a plan in one order, so that a tie always goes to the same row.

The order is that of time and then of the key, and so depends on no region, file or switch.
"""

from dataclasses import replace

from kalends_common.plan.expressions import Ref
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, JoinKind, Plan, Scan
from kalends_frontend.plan.safety import is_volatile

PICKS = {"first": "min", "arg_min": "min", "last": "max", "arg_max": "max"}
"""The aggregates that give one row's value, each with whether it takes the "min" or "max" row."""


def with_ties_broken(call: AggregateCall, rows: Plan) -> AggregateCall:
    """Returns the call with `ties` set from `row_order(rows)`, if it is one of `PICKS`.

    `rows` is the plan that the call aggregates. Any other call is returned as it is.
    """
    if call.function not in PICKS:
        return call
    return replace(call, ties=tuple(ref for ref in row_order(rows) if ref != call.arguments[1]))


def row_order(plan: Plan) -> list[Ref]:
    """Returns columns to sort by, such that two rows which agree in all of them agree in
    everything.
    """
    match plan:
        case Scan():
            return _of_scan(plan)
        case plans.Mention(named=named, columns=columns):
            own = {theirs: ref for ref, theirs in columns.items()}
            return [own[ref] for ref in row_order(named.plan)]
        case plans.Values() | plans.Combine():
            return list(plans.outputs(plan))
        case plans.Aggregate():
            return list(plan.keys)
        case plans.Fill():
            return [plan.time, *plan.keys]
        case plans.Join(left, _, JoinKind.SEMI | JoinKind.ANTI):
            return row_order(left)
        case plans.Join(left, right):
            return [*row_order(left), *row_order(right)]
        case plans.Compute(input_, values):
            return [*row_order(input_), *(ref for ref in values if is_volatile(values[ref]))]
        case plans.Window(input_, calls):
            return [*row_order(input_), *calls]
    return row_order(plan.input)


def _of_scan(scan: Scan) -> list[Ref]:
    table, refs = scan.table, {column.name: ref for ref, column in scan.stored.items()}
    time = [scan.time] if scan.time else []
    key = [column.name for column in (*table.tags, *table.tie_breakers)]
    # The rows of a derived table have no order of writing.
    key_is_unique = (table.is_keyed or table.keeps_every_row) and refs.keys() >= set(key)
    names = key if key_is_unique else refs
    return list(dict.fromkeys([*time, *(refs[name] for name in names)]))

"""An aggregate in three steps: rows to partial states, states to states, and states to results."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from kalends_common.catalog.types import BOOLEAN, TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.plan.nodes import Aggregate, AggregateCall
from kalends_frontend.plan.row_order import PICKS

NODE = Ref("node", TIMESTAMP)
"""The column that numbers a state's slice of time. A later slice has a greater number."""

_MERGES = {"count": "total"} | {each: each for each in ("sum", "min", "max", "bool_and", "bool_or")}


@dataclass(frozen=True)
class States:
    """The calls that make partial states of rows, merge states, and turn states into results."""

    keys: Mapping[Ref, Expression]
    """The group keys, and the argument of each DISTINCT aggregate."""
    of_rows: Mapping[Ref, AggregateCall]
    of_states: Mapping[Ref, AggregateCall]
    results: Mapping[Ref, AggregateCall]
    """The aggregate's own calls, over states."""


def unmergeable(aggregate: Aggregate, time: Ref) -> AggregateCall | None:
    """Returns a call whose result cannot be had from partial states, if there is one."""
    # DISTINCT splits a slice's states, and a tie between those could not be broken as in the rows.
    is_split = any(call.distinct for call in aggregate.calls.values())

    def merges(call: AggregateCall) -> bool:
        if call.function in PICKS and is_split:
            may_tie = any(each not in aggregate.keys.values() for each in call.ties)
            return call.arguments[1] == time and not may_tie and not call.distinct
        if call.distinct:
            return all(isinstance(argument, Literal) for argument in call.arguments[1:])
        if call.function in ("first", "last"):
            return call.arguments[1] == time
        return call.function in _MERGES or call.function in PICKS

    return next((call for call in aggregate.calls.values() if not merges(call)), None)


def split(aggregate: Aggregate) -> States:
    """Splits an aggregate into its three steps. None of its calls may be `unmergeable`."""
    distinct: dict[Expression, Ref] = {}
    for ref, call in aggregate.calls.items():
        if call.distinct:
            distinct.setdefault(call.arguments[0], Ref(f"{ref.name}_key", call.arguments[0].type))
    of_rows, of_states, results = {}, {}, {}
    for ref, call in aggregate.calls.items():
        if call.distinct:
            value, *constants = call.arguments
            results[ref] = replace(call, arguments=(distinct[value], *constants))
            continue
        state = Ref(f"{ref.name}_state", ref.type)
        of_rows[state] = call
        if call.function in _MERGES:
            merge = AggregateCall(_MERGES[call.function], (state,), call.type)
        elif call.function in ("first", "last") and not distinct:
            # A group has one state in each slice, so the slices' order is that of the values.
            merge = replace(call, arguments=(state, NODE), ties=())
        else:
            value, by = call.arguments
            place, pick = Ref(f"{ref.name}_place", by.type), PICKS[call.function]
            is_null = Call("is null", (value,), BOOLEAN)
            counted = Call("case", (is_null, Literal(None, by.type), by), by.type)
            of_rows[place] = AggregateCall(pick, (counted,), by.type)
            of_states[place] = AggregateCall(pick, (place,), by.type)
            # A tie goes by time first, so between slices it goes by their order.
            merge = replace(call, arguments=(state, place), ties=(NODE,))
        of_states[state] = results[ref] = merge
    keys = {**aggregate.keys, **{ref: value for value, ref in distinct.items()}}
    return States(keys, of_rows, of_states, results)

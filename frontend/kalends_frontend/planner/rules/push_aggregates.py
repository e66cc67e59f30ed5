"""Aggregates where the data is, so that only partial states travel.

The scan then returns a state for each slice of time and combination of tags, and the `Aggregate`
above merges those. Whatever lies between, joins too, may read only tags: it then keeps, drops or
repeats a state just as it would each of the rows that the state stands for.
"""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple

from kalends_common.calendar import Grid
from kalends_common.calendar.ranges import TimeRange
from kalends_common.catalog.types import MAX_DIGITS, Kind, decimal
from kalends_common.plan.expressions import Call, Expression, Ref, columns_of, rewrite, walk
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    ListedSlices,
    PartialAggregate,
)
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Aggregate, AggregateCall, Bucket, Compute, Plan, Scan
from kalends_frontend.plan.safety import (
    independent_scans,
    is_volatile,
    may_raise,
    substitute,
    suits_datanode,
)
from kalends_frontend.plan.time_calls import grid_of
from kalends_frontend.plan.time_ranges import intersection

MAX_LISTED_SLICES = 1_000_000

# A partial sum has 38 digits like the whole. With ten to spare, no part overflows on its own.
_MAX_SUMMED_DIGITS = MAX_DIGITS - 10

_FUNCTIONS = {function.value: function for function in AggregateFunction}


def push_aggregates(plan: Plan) -> Plan:
    return plans.bottom_up(plan, lambda op: (isinstance(op, Aggregate) and _pushed(op)) or op)


def _pushed(aggregate: Aggregate) -> Plan | None:
    match aggregate.input:
        case Compute(input_, values) if not any(map(is_volatile, values.values())):
            inlined = plans.map_expressions(aggregate, lambda each: substitute(each, values))
            assert isinstance(inlined, Aggregate)
            aggregate = replace(inlined, input=input_)
    attempts = (_into(aggregate, *found) for found in independent_scans(aggregate.input))
    return next(filter(None, attempts), None)


def _into(aggregate: Aggregate, scan: Scan, path: list[Plan]) -> Plan | None:
    stored, time = scan.stored, scan.time
    nodes = (node for key in aggregate.keys.values() for node in walk(key))
    grids: dict[Expression, Grid] = {node: grid for node in nodes if (grid := grid_of(node, time))}
    listed = [op.buckets for op in path if isinstance(op, Bucket) and op.time == time]
    if len(grids) + len(listed) > 1 or not all(0 < len(b) <= MAX_LISTED_SLICES for b in listed):
        return None
    # A slice's start stands for the times of its rows, since they all fall in the same buckets.
    start = Ref(f"{time.name}_slice", time.type) if time and grids else time if listed else None
    keys = {
        ref: rewrite(key, lambda node: start if node in grids else None)
        for ref, key in aggregate.keys.items()
    }

    varying = {ref.name for ref, each in stored.items() if not scan.table.stored[each.name].is_tag}
    terms = {
        ref: factored(call.arguments[0], varying)
        for ref, call in aggregate.calls.items()
        if call.function == "sum" and call.arguments[0].type.digits <= _MAX_SUMMED_DIGITS
    }
    between = [*keys.values(), *(each for op in path for each in plans.expressions(op))]
    between += [factor for term in terms.values() for factor in term.shared]
    between += [op.time for op in path if isinstance(op, Bucket) and op.time != time]
    read = set(columns_of(*between))
    read.update(*(plans.outer_names(op.query) for op in path if isinstance(op, plans.Subquery)))
    tags = {ref: column.name for ref, column in stored.items() if ref.name in read}
    ties = [each for call in aggregate.calls.values() for each in call.ties]
    tied = columns_of(*ties).keys() - read
    tags |= {ref: column.name for ref, column in stored.items() if ref.name in tied}
    if any(map(is_volatile, (*between, *ties))) or not all(
        scan.table.stored[t].is_tag for t in tags.values()
    ):
        return None

    states: dict[PartialAggregate, tuple[Ref, ...]] = {}

    def state_of(partial: PartialAggregate, name: str) -> tuple[Ref, ...]:
        types = enumerate(partial.state_types)
        return states.setdefault(partial, tuple(Ref(f"{name}_{n}", type_) for n, type_ in types))

    calls = {}
    drops_rows = not all(isinstance(op, Compute) for op in path)
    for ref, call in aggregate.calls.items():
        term = terms.get(ref)
        partial = _partial(replace(call, arguments=(term.varying,)) if term else call, stored, time)
        if partial is None or (drops_rows and any(map(may_raise, call.arguments))):
            return None
        merge = "total" if partial.function is AggregateFunction.COUNT else call.function
        state = state_of(partial, ref.name)
        arguments = (term.product(*state),) if term else state
        calls[ref] = AggregateCall(merge, arguments, call.type, ties=call.ties)
    if not states:
        state_of(PartialAggregate(AggregateFunction.COUNT, None), f"{scan.outputs[0].name}_rows")

    tie_tags = sum(ref.name in tied for ref in tags)
    aggregation = Aggregation(tuple(tags.values()), None, tuple(states), tie_tags)
    summary = replace(
        scan,
        outputs=(
            *([start] if start else []),
            *tags,
            *(r for refs in states.values() for r in refs),
        ),
        fragment=replace(scan.fragment, columns=(), aggregation=aggregation),
        grid=next(iter(grids.values()), None),
    )
    if listed:
        cuts = listed[0].cuts()
        summary = sliced(summary, ListedSlices(cuts[:-1], int(cuts[-1]) - 1))
    return Aggregate(plans.swapped(aggregate.input, scan, summary), keys, calls)


def sliced(scan: Scan, slices: ListedSlices) -> Scan:
    """An aggregating scan, sliced so, of only the rows that the slices reach."""
    fragment = scan.fragment
    assert fragment.aggregation is not None
    reach = (TimeRange(int(slices.starts[0]), slices.last),)
    fragment = replace(
        fragment,
        time_ranges=intersection(fragment.time_ranges, reach),
        aggregation=replace(fragment.aggregation, slices=slices),
    )
    return replace(scan, fragment=fragment, grid=None)


def _partial(
    call: AggregateCall, stored: Mapping[Ref, Ref], time: Ref | None
) -> PartialAggregate | None:
    function = _FUNCTIONS.get(call.function)
    if function is None or call.distinct:
        return None
    if not call.arguments:
        return PartialAggregate(function, None)
    argument, *order = call.arguments
    too_wide = function is AggregateFunction.SUM and argument.type.digits > _MAX_SUMMED_DIGITS
    if too_wide or order not in ([], [time]) or not suits_datanode(argument):
        return None
    if not all(Ref(*column) in stored for column in columns_of(argument).items()):
        return None
    return PartialAggregate(function, substitute(argument, stored))


class Factored(NamedTuple):
    varying: Expression
    shared: tuple[Expression, ...]

    def product(self, partial_sum: Ref) -> Expression:
        """Of a partial sum of `varying`, and the shared factors."""
        if not self.shared:
            return partial_sum
        widened = [
            Call("cast", (each,), decimal(MAX_DIGITS, each.type.scale)) for each in self.shared
        ]
        scale = sum(each.type.scale for each in (partial_sum, *self.shared))
        return Call("*", (partial_sum, *widened), decimal(MAX_DIGITS, scale))


def factored(term: Expression, varying: Collection[str]) -> Factored:
    """`varying` names the columns that differ within a series. One factor alone may read them."""
    match term:
        case Call("*", factors, type_) if type_.kind is Kind.DECIMAL and not may_raise(term):
            own = [each for each in factors if any(name in varying for name in columns_of(each))]
            if len(own) == 1:
                shared = tuple(each for each in factors if each is not own[0])
                return Factored(_unwidened(own[0]), shared)
    return Factored(term, ())


def _unwidened(factor: Expression) -> Expression:
    """A bare column has pre-aggregates."""
    match factor:
        case Call("cast", (operand,), type_) if operand.type.scale == type_.scale:
            if operand.type.is_integer or operand.type.kind is Kind.DECIMAL:
                return operand
    return factor

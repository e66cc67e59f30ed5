"""Aggregates on the datanodes, so that partial states travel in place of rows.

    Aggregate: by month, count(*)           Aggregate: by month, total(n)
      Scan: time                     ->       Scan: n = count(*), by month

The scan then returns a state for each slice of time and combination of tags, and the `Aggregate`
above merges those. Whatever lies between, joins too, may read only tags: it then keeps, drops or
repeats a state just as it would each of the rows that the state stands for.

An exact sum is first rid of the factors that all the rows of a series share, such as a price:

    Aggregate: sum(m.kwh * t.price)         Aggregate: sum(partial * t.price)
      Join: m.site = t.site          ->       Join: m.site = t.site
        Scan: meter m                           Scan: partial = sum(kwh), by site
        Scan: tariffs t                         Scan: tariffs t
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
    FixedSlices,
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
"""The most slices of time that one fragment may list."""

# A partial sum has 38 digits like the whole. With ten to spare, no part overflows on its own.
_MAX_SUMMED_DIGITS = MAX_DIGITS - 10

_FUNCTIONS = {function.value: function for function in AggregateFunction}


class _Factored(NamedTuple):
    """The argument of a sum, split into factors: `m.kwh * t.price`.

    `varying` differs among the rows of a series, as `m.kwh` does. Each of `shared` is the same for
    them all.
    """

    varying: Expression
    shared: tuple[Expression, ...]

    def product(self, partial_sum: Ref) -> Expression:
        """Returns a partial sum of `varying` multiplied by the shared factors."""
        if not self.shared:
            return partial_sum
        widened = [
            Call("cast", (each,), decimal(MAX_DIGITS, each.type.scale)) for each in self.shared
        ]
        scale = sum(each.type.scale for each in (partial_sum, *self.shared))
        return Call("*", (partial_sum, *widened), decimal(MAX_DIGITS, scale))


def push_aggregates(plan: Plan) -> Plan:
    return plans.bottom_up(plan, _pushed)


def _pushed(plan: Plan) -> Plan:
    """Returns an `Aggregate` as a merge of partial states, from the first scan that can make them.

    Any other operator, or one for which no scan can, is returned as it is.
    """
    if not isinstance(plan, Aggregate):
        return plan
    aggregate = plan
    match aggregate.input:
        case Compute(input_, values) if not any(map(is_volatile, values.values())):
            inlined = plans.map_expressions(aggregate, lambda each: substitute(each, values))
            assert isinstance(inlined, Aggregate)
            aggregate = replace(inlined, input=input_)
    for scan, path in independent_scans(aggregate.input):
        if (pushed := _into_scan(aggregate, scan, path)) is not None:
            return pushed
    return plan


def _into_scan(aggregate: Aggregate, scan: Scan, path: list[Plan]) -> Plan | None:
    """Returns the aggregate rewritten to merge partial states that the scan computes.

    Returns None if it needs the scan's rows themselves. `path` holds the operators between the scan
    and the aggregate.
    """
    stored, time = scan.stored, scan.time

    # Time is sliced by one `date_bin` among the keys, or by the listed buckets of one `Bucket`.
    nodes = (node for key in aggregate.keys.values() for node in walk(key))
    grids: dict[Expression, Grid] = {node: own for node in nodes if (own := grid_of(node, time))}
    listed = [op.buckets for op in path if isinstance(op, Bucket) and op.time == time]
    if len(grids) + len(listed) > 1 or not all(0 < len(b) <= MAX_LISTED_SLICES for b in listed):
        return None
    # A slice's start stands for the times of its rows, since they all fall in the same buckets.
    start = None
    if time and grids:
        start = Ref(f"{time.name}_slice", time.type)
    elif listed:
        start = time
    keys = {
        ref: rewrite(key, lambda node: start if node in grids else None)
        for ref, key in aggregate.keys.items()
    }

    # Every other column that is read above the scan must be a tag, by which it then groups.
    varying = {ref.name for ref, each in stored.items() if not scan.table.stored[each.name].is_tag}
    terms = {
        ref: _factored(call.arguments[0], varying)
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
    if any(map(is_volatile, (*between, *ties))) or any(ref.name in varying for ref in tags):
        return None

    # Each call becomes a partial aggregate in the scan, and a call that merges its states.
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
    if not states:  # Only the groups are wanted, but a scan must compute something for each.
        state_of(PartialAggregate(AggregateFunction.COUNT, None), f"{scan.outputs[0].name}_rows")

    outputs = [start] if start else []
    outputs += tags
    outputs += [ref for refs in states.values() for ref in refs]
    tie_tags = [ref for ref in tags if ref.name in tied]
    grid = next(iter(grids.values()), None)
    slices = FixedSlices(grid.origin, grid.width.ticks) if grid and grid.width.is_fixed else None
    aggregation = Aggregation(tuple(tags.values()), slices, tuple(states), len(tie_tags))
    aggregating = replace(
        scan,
        outputs=tuple(outputs),
        fragment=replace(scan.fragment, columns=(), aggregation=aggregation),
        grid=grid,
    )
    if listed:
        cuts = listed[0].cuts()
        aggregating = sliced(aggregating, ListedSlices(cuts[:-1], int(cuts[-1]) - 1))
    return Aggregate(plans.swapped(aggregate.input, scan, aggregating), keys, calls)


def sliced(scan: Scan, slices: ListedSlices) -> Scan:
    """Returns an aggregating scan that is cut into these slices, and reads only the times that they
    cover.
    """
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
    """Returns the call as a datanode computes it, or None if a datanode cannot.

    `stored` is the scan's `Scan.stored`, and `time` its time column, which is the only order that a
    datanode can pick a row by.
    """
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


def _factored(term: Expression, varying: Collection[str]) -> _Factored:
    """Splits a product of decimals, if exactly one factor reads a column that differs within a
    series.

    `varying` names those columns. Any other term is returned whole.
    """
    match term:
        case Call("*", factors, type_) if type_.kind is Kind.DECIMAL and not may_raise(term):
            own = [each for each in factors if any(name in varying for name in columns_of(each))]
            if len(own) == 1:
                shared = tuple(each for each in factors if each is not own[0])
                return _Factored(_unwidened(own[0]), shared)
    return _Factored(term, ())


def _unwidened(factor: Expression) -> Expression:
    """Removes a cast that only adds digits to a factor.

    A datanode can sum a bare column from its pre-aggregates, but not a cast of one.
    """
    match factor:
        case Call("cast", (operand,), type_) if operand.type.scale == type_.scale:
            if operand.type.is_integer or operand.type.kind is Kind.DECIMAL:
                return operand
    return factor

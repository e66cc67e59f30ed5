"""The aggregate functions, over groups of consecutive rows.

`reduce` makes partial states from rows, and `combine` makes fewer states from states. In both,
group `i` is the rows from `bounds[i]` up to `bounds[i + 1]`, and values are in their stored form,
though `reduce` also takes narrower integers.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import OutOfRangeError
from kalends_common.calendar import MIN_TICKS, Ticks
from kalends_common.catalog.types import MAX_DIGITS
from kalends_common.columnar.arrays import wrapped
from kalends_common.kernels import runs as kernels
from kalends_common.plan.fragments import AggregateFunction, PartialAggregate
from kalends_datanode.storage.rows.narrowing import widened
from kalends_datanode.storage.rows.runs import Positions, validity


def reduce(
    aggregate: PartialAggregate, values: pa.Array | None, time: Ticks, bounds: Positions
) -> list[pa.Array]:
    """Returns one aggregate's state columns for groups of rows, in each of which time ascends.

    `values` is None for `count(*)`.
    """
    if values is None or aggregate.function is AggregateFunction.COUNT:
        if values is not None and values.null_count:
            bounds = np.flatnonzero(validity(values)).searchsorted(bounds)
        return [wrapped(bounds[1:] - bounds[:-1])]
    if aggregate.function is not AggregateFunction.SUM:
        values = widened(values)
    timed = aggregate.function in (AggregateFunction.FIRST, AggregateFunction.LAST)
    return _skipping_nulls(aggregate, values, time if timed else None, bounds, in_order=True)


def combine(
    aggregate: PartialAggregate, states: Sequence[pa.Array], bounds: Positions
) -> list[pa.Array]:
    """Combines each group of one aggregate's partial states into a single state."""
    if aggregate.function is AggregateFunction.COUNT:
        return [pa.array(np.add.reduceat(states[0].to_numpy(), bounds[:-1]))]
    time = states[1].fill_null(0).to_numpy() if len(states) > 1 else None
    return _skipping_nulls(aggregate, states[0], time, bounds, in_order=False)


def winners(
    aggregate: PartialAggregate, states: Sequence[pa.Array], ranks: Positions, bounds: Positions
) -> Positions:
    """Returns the position of the state that supplies each group's FIRST or LAST.

    LAST takes the latest state that has a value, and among equals the greatest of `ranks`. FIRST
    takes the earliest, and the least. Group `i` runs from `bounds[i]` up to `bounds[i + 1]`.
    """
    starts, lengths = bounds[:-1], np.diff(bounds)
    time, is_best = states[1].fill_null(0).to_numpy(), np.asarray(states[0].is_valid())
    if aggregate.function is not AggregateFunction.LAST:
        time, ranks = ~time, ~ranks  # This reverses their order, and cannot overflow.
    for key in (time, ranks):
        scores = np.where(is_best, key, MIN_TICKS)
        is_best = is_best & (scores == np.maximum.reduceat(scores, starts).repeat(lengths))
    # In a group without a value, any state will do.
    found = np.maximum.reduceat(np.where(is_best, np.arange(len(time)), 0), starts)
    return np.maximum(found, starts)


def _skipping_nulls(
    aggregate: PartialAggregate,
    values: pa.Array,
    time: Ticks | None,
    bounds: Positions,
    *,
    in_order: bool,
) -> list[pa.Array]:
    if not values.null_count:
        return _states(aggregate, values, time, bounds, in_order)
    groups = len(bounds) - 1
    if values.null_count == len(values):
        types = [type_.arrow for type_ in aggregate.state_types]
        types[0] = types[0] if aggregate.function is AggregateFunction.SUM else values.type
        return [pa.nulls(groups, type_) for type_ in types]
    valid = np.flatnonzero(validity(values))
    bounds = valid.searchsorted(bounds)
    filled = bounds[1:] > bounds[:-1]
    bounds = np.append(bounds[:-1][filled], len(valid))
    time = None if time is None else time[valid]
    states = _states(aggregate, values.drop_null(), time, bounds, in_order)
    places = pa.array(filled.cumsum() - 1, mask=~filled)
    return [state.take(places) for state in states]


def _states(
    aggregate: PartialAggregate,
    values: pa.Array,
    time: Ticks | None,
    bounds: Positions,
    in_order: bool,
) -> list[pa.Array]:
    """Returns one aggregate's state columns, for groups of which none is empty or holds a NULL.

    `time` is needed only for FIRST and LAST. `in_order` says that it ascends within each group.
    """
    starts = bounds[:-1]
    match function := aggregate.function:
        case AggregateFunction.SUM if pa.types.is_floating(values.type):
            with np.errstate(all="ignore"):
                return [wrapped(np.add.reduceat(values.to_numpy(), starts))]
        case AggregateFunction.SUM:
            return [exact_sums(values, bounds, aggregate.state_types[0].arrow)]
        case AggregateFunction.MIN | AggregateFunction.MAX:
            return [_extremes(values, starts, greatest=function is AggregateFunction.MAX)]
        case _:
            assert time is not None
            latest = function is AggregateFunction.LAST
            if in_order:
                rows = bounds[1:] - 1 if latest else starts
                return [values.take(pa.array(rows)), pa.array(time[rows])]
            best = (np.maximum if latest else np.minimum).reduceat(time, starts)
            tied = np.flatnonzero(time == best.repeat(bounds[1:] - starts))
            winners = _extremes(values.take(pa.array(tied)), tied.searchsorted(starts), latest)
            return [winners, pa.array(best)]


def _extremes(values: pa.Array, starts: Positions, greatest: bool) -> pa.Array:
    if pa.types.is_integer(values.type) or pa.types.is_floating(values.type):
        # `maximum` prefers NaN and `fmin` avoids it, which makes NaN the greatest number.
        return wrapped((np.maximum if greatest else np.fmin).reduceat(values.to_numpy(), starts))
    encoded = pc.dictionary_encode(values)
    order = pc.array_sort_indices(encoded.dictionary).to_numpy()
    ranks = np.empty(len(order), np.intp)
    ranks[order] = np.arange(len(order))
    best = (np.maximum if greatest else np.minimum).reduceat(
        ranks[encoded.indices.to_numpy()], starts
    )
    return encoded.dictionary.take(pa.array(order[best]))


def exact_sums(values: pa.Array, bounds: Positions, type_: pa.DataType) -> pa.Array:
    """Sums integers or decimals exactly, from each bound to the next, into the decimal `type_`.

    `values` has no NULL, and has the scale of `type_`.
    """
    width = values.type.byte_width
    data = np.frombuffer(values.buffers()[1], np.uint8, width * len(values), width * values.offset)
    is_signed = not pa.types.is_unsigned_integer(values.type)
    if (words := kernels.exact_sums(data, width, is_signed, bounds)) is None:
        raise OutOfRangeError(
            f"A sum has more than {MAX_DIGITS} digits. CAST its argument to DOUBLE."
        )
    return pa.Array.from_buffers(type_, len(bounds) - 1, [None, pa.py_buffer(words)])

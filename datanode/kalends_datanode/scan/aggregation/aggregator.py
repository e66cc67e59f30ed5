"""Partial states for a fragment's groups, combined across runs and regions before they are sent.

States wait in memory up to `MAX_BUFFERED_BYTES`. If they fill over half of that even once combined,
they are sent early, and then a group may come more than once.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar import Ticks
from kalends_common.catalog.schema import Table
from kalends_common.catalog.types import Kind
from kalends_common.columnar.arrays import wrapped
from kalends_common.columnar.grouping import (
    Numbered,
    are_distinct,
    ascending,
    number_distinct,
    numbered,
    packed,
    rises,
)
from kalends_common.plan.expressions import Expression
from kalends_common.plan.fragments import AggregateFunction, Aggregation, PartialAggregate
from kalends_datanode.scan.aggregation import reductions
from kalends_datanode.scan.aggregation.slices import SlicedRun, cut
from kalends_datanode.scan.evaluation import Evaluator
from kalends_datanode.storage.rows.runs import (
    Positions,
    SeriesIds,
    SortedRun,
    from_stored,
    group_bounds,
)

MAX_BUFFERED_BYTES = 32 << 20

_BATCH_BYTES = 4 << 20
_BUFFER_SIZE = pa.Array.get_total_buffer_size
_REGION_SHIFT = 32
_SERIES_MASK = (1 << _REGION_SHIFT) - 1
_DENSE_SHARE = 8
"""With a state for one in this many series, marking series in an array beats hashing them."""


@dataclass(frozen=True, eq=False)
class PartialStates:
    """Partial aggregate states, each for some rows of one series in one slice of time."""

    series: SeriesIds
    starts: Ticks | None
    """The start of each state's slice, or None if the aggregation has no slices."""
    columns: list[pa.Array]
    """The state columns of every aggregate, in the aggregation's order."""


def reduce(aggregation: Aggregation, run: SortedRun, evaluator: Evaluator) -> PartialStates:
    """Aggregates a run into one state for each of its chunks in each slice."""
    return reduce_sliced(aggregation, cut(run, aggregation.slices), evaluator)


def reduce_sliced(
    aggregation: Aggregation, sliced: SlicedRun, evaluator: Evaluator
) -> PartialStates:
    """Aggregates a run that is already cut into slices, into one state for each chunk."""
    run = sliced.run
    # Each argument is evaluated once, however many functions take it.
    by_argument: dict[Expression | None, list[int]] = {}
    for position, aggregate in enumerate(aggregation.aggregates):
        by_argument.setdefault(aggregate.argument, []).append(position)
    states: list[list[pa.Array]] = [[] for _ in aggregation.aggregates]
    for argument, positions in by_argument.items():
        values = None if argument is None else evaluator.stored(argument, run)
        for at in positions:
            states[at] = reductions.reduce(aggregation.aggregates[at], values, run.time, run.bounds)
    return PartialStates(
        run.series, sliced.starts, [column for state in states for column in state]
    )


class Aggregator:
    """Buffers one scan's partial states, and combines those of one group into output batches.

    In place of its tags, a buffered state has an *owner*: one int64 that names a region and a
    series in it.
    """

    def __init__(
        self, aggregation: Aggregation, schema: pa.Schema, table: Table, max_bytes: int
    ) -> None:
        """The buffer holds `max_bytes`, or `MAX_BUFFERED_BYTES` if that is less."""
        self._max_bytes = min(max_bytes, MAX_BUFFERED_BYTES)
        self._aggregation = aggregation
        self._is_by_series = table.tag_names.issubset(aggregation.group_tags)
        """Whether each series is a group of its own, so that no tags need be compared."""
        self._schema = schema
        self._key_count = 1 if aggregation.slices is None else 2
        self._regions: dict[Evaluator, int] = {}
        self._buffered: list[list[pa.Array]] = []
        """Lists of columns: the owners, then the slices' starts if any, and then the states."""
        self._buffered_bytes = 0

    def add(self, states: PartialStates, evaluator: Evaluator) -> Iterator[pa.RecordBatch]:
        """Buffers partial states from the region that `evaluator` reads.

        A buffer over its limit is combined. If that leaves it over half full, it is
        emptied and yielded as batches.
        """
        region = self._regions.setdefault(evaluator, len(self._regions))
        keys = [wrapped(states.series + np.int64(region << _REGION_SHIFT))]
        if states.starts is not None:
            keys.append(wrapped(states.starts))
        self._buffer([*keys, *states.columns])
        if self._buffered_bytes > self._max_bytes:
            self._buffer(self._combined(self._take()))
            if self._buffered_bytes > self._max_bytes // 2:
                yield from self._batches(self._take())

    def finish(self) -> Iterator[pa.RecordBatch]:
        """Yields the combined states that are still buffered."""
        if self._buffered and self._schema:
            yield from self._batches(self._combined(self._take()))

    def _buffer(self, columns: list[pa.Array]) -> None:
        self._buffered.append(columns)
        self._buffered_bytes += sum(map(_BUFFER_SIZE, columns))

    def _take(self) -> list[pa.Array]:
        buffered, self._buffered, self._buffered_bytes = self._buffered, [], 0
        if len(buffered) == 1:
            return buffered[0]
        return [pa.concat_arrays(parts) for parts in zip(*buffered, strict=True)]

    def _combined(self, columns: list[pa.Array]) -> list[pa.Array]:
        owners, *starts = columns[: self._key_count]
        if len(owners) == 1 or (starts and rises(starts[0])):
            return columns
        keys = [numbered(each.dictionary_encode()) for each in starts]
        if self._aggregation.group_tags and self._is_by_series:
            keys.append(self._numbered(owners))
        elif self._aggregation.group_tags:
            tags, places = self._tags(owners, self._aggregation.group_tags)
            numbers, examples = number_distinct(tags.columns, len(tags))
            keys.append(Numbered(numbers.take(places), len(examples)))
        groups = packed(keys, len(owners))
        if are_distinct(groups):
            return columns
        order = ascending(groups)
        bounds = group_bounds(groups.numbers.take(order))
        if self._aggregation.tie_tags:
            ordered = pa.array(order)
            return self._tie_candidates([each.take(ordered) for each in columns], bounds)
        firsts, ordered = pa.array(order.take(bounds[:-1])), pa.array(order)
        combined = [key.take(firsts) for key in (owners, *starts)]
        for aggregate in self._aggregation.aggregates:
            states = columns[len(combined) : len(combined) + len(aggregate.state_types)]
            combined += reductions.combine(
                aggregate, [each.take(ordered) for each in states], bounds
            )
        return combined

    def _tie_candidates(self, columns: list[pa.Array], bounds: Positions) -> list[pa.Array]:
        """Keeps the states of each group that win a FIRST or LAST, so the frontend can break ties.

        `columns` are sorted by group, and `bounds` has each group's start. One kept state of each
        group also carries the group's combined states of the other aggregates.
        """
        aggregation, rest = self._aggregation, iter(columns[self._key_count :])
        states = {each: [next(rest) for _ in each.state_types] for each in aggregation.aggregates}
        ranks = self._ranks(columns[0])
        found = [
            reductions.winners(a, own, ranks, bounds)
            for a, own in states.items()
            if _is_first_or_last(a)
        ]
        kept = np.unique(np.concatenate(found))
        rows, groups = pa.array(kept), found[0].searchsorted(kept).clip(max=len(found[0]) - 1)
        carried = pa.array(groups, mask=found[0][groups] != kept)
        result = [key.take(rows) for key in columns[: self._key_count]]
        for aggregate, own in states.items():
            if _is_first_or_last(aggregate):
                result += [each.take(rows) for each in own]
            else:
                state = reductions.combine(aggregate, own, bounds)[0].take(carried)
                result.append(
                    state.fill_null(0) if aggregate.function is AggregateFunction.COUNT else state
                )
        return result

    def _ranks(self, owners: pa.Array) -> Positions:
        """Returns each state's place in the order of the tags that break ties, with NULL last."""
        names = self._aggregation.tags[len(self._aggregation.group_tags) :]
        tags, places = self._tags(owners, names)
        # A name that starts with a dot would be read as a path, so the columns go by position.
        order = pc.sort_indices(tags, [(position, "ascending") for position in range(len(names))])
        return np.argsort(order.to_numpy()).take(places)

    def _tags(self, owners: pa.Array, names: Sequence[str]) -> tuple[pa.RecordBatch, Positions]:
        """Returns the named tags of the distinct owners, and each state's row among them."""
        distinct, places = self._distinct(owners)
        series, regions = distinct.astype(np.int32), distinct >> _REGION_SHIFT
        evaluators = list(self._regions)
        shares = [
            evaluators[regions[low]].tags(names, series[low:high])
            for low, high in pairwise(group_bounds(regions))
        ]
        return pa.concat_batches(shares), places

    def _distinct(self, owners: pa.Array) -> tuple[np.ndarray, Positions]:
        """Returns the distinct owners in ascending order, and each state's place among them."""
        numbers, span = self._numbered(owners)
        if span > _DENSE_SHARE * len(owners):
            encoded = owners.dictionary_encode()
            distinct, places = np.unique(encoded.dictionary.to_numpy(), return_inverse=True)
            return distinct, places.take(encoded.indices.to_numpy())
        is_present = np.zeros(span, np.bool_)
        is_present[numbers] = True
        regions, series = np.divmod(np.flatnonzero(is_present), span // len(self._regions))
        return regions << _REGION_SHIFT | series, (is_present.cumsum() - 1).take(numbers)

    def _numbered(self, owners: pa.Array) -> Numbered:
        """Numbers the owners in their order, giving each region as many numbers as any needs."""
        values = owners.to_numpy()
        numbers = values & _SERIES_MASK
        per_region = int(numbers.max(initial=0)) + 1
        numbers += (values >> _REGION_SHIFT) * per_region
        return Numbered(numbers, per_region * len(self._regions))

    def _batches(self, columns: list[pa.Array]) -> Iterator[pa.RecordBatch]:
        owners, *rest = columns
        starts, states = rest[: self._key_count - 1], rest[self._key_count - 1 :]
        row_bytes = sum(map(_BUFFER_SIZE, columns)) // len(owners)
        tags = None
        if self._aggregation.tags:
            tags, places = self._tags(owners, self._aggregation.tags)
            row_bytes += max(evaluator.max_tag_bytes for evaluator in self._regions)
        for place, type_ in enumerate(self._aggregation.state_types):
            if type_.kind is Kind.DECIMAL and states[place].type != type_.arrow:
                states[place] = from_stored(states[place], type_.arrow)
        batch_rows = max(1, _BATCH_BYTES // row_bytes)
        for start in range(0, len(owners), batch_rows):
            rows, found = slice(start, start + batch_rows), [*starts, *states]
            if len(owners) > batch_rows:
                found = [each[rows] for each in found]
            if tags is not None:
                found[len(starts) : len(starts)] = tags.take(wrapped(places[rows])).columns
            yield pa.RecordBatch.from_arrays(found, schema=self._schema)


def _is_first_or_last(aggregate: PartialAggregate) -> bool:
    return aggregate.function in (AggregateFunction.FIRST, AggregateFunction.LAST)

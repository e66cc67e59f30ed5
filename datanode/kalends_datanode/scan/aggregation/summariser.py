"""Partial states for whole segments, from their pre-aggregates and without reading a row."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import pyarrow as pa

from kalends_common.calendar import Ticks
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import DOUBLE
from kalends_common.columnar.arrays import wrapped
from kalends_common.columnar.decimals import decimals
from kalends_common.kernels.runs import slice_starts
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import AggregateFunction, Aggregation, PartialAggregate
from kalends_datanode.scan.aggregation import reductions
from kalends_datanode.scan.aggregation.aggregator import PartialStates
from kalends_datanode.scan.aggregation.slices import Slices, check_starts, slicer_of
from kalends_datanode.scan.reading.selections import Selection
from kalends_datanode.storage.rows.runs import group_bounds
from kalends_datanode.storage.rows.summaries import FieldSummary, Values

_MAX_DENSE_SPAN = 1.25
"""A selection is dense if its rows with the gaps between are under this multiple of its rows.

A dense one is read whole unless pre-aggregates answer for at least half of its rows.
"""

_VALUE = {
    AggregateFunction.SUM: "total",
    AggregateFunction.MIN: "least",
    AggregateFunction.MAX: "greatest",
    AggregateFunction.FIRST: "first",
    AggregateFunction.LAST: "last",
}


class Summariser:
    """Answers one aggregation from pre-aggregates, for the segments that allow it."""

    def __init__(self, aggregation: Aggregation, table: Table) -> None:
        self._aggregation = aggregation
        self._table = table
        self._names = [_column_of(each) for each in aggregation.aggregates]
        self._fields = [table.by_name[name] for name in {*self._names} - {TIME}]
        self._summed = {
            _column_of(each)
            for each in aggregation.aggregates
            if each.function is AggregateFunction.SUM
        }

    @staticmethod
    def suits(aggregation: Aggregation, table: Table) -> bool:
        """Says whether each aggregate takes `*`, a bare field or time, and none is `sum(time)`."""
        return all(
            each.argument is None
            or (isinstance(each.argument, Ref) and not table.by_name[each.argument.name].is_tag)
            for each in aggregation.aggregates
        ) and not any(
            each.function is AggregateFunction.SUM and _column_of(each) == TIME
            for each in aggregation.aggregates
        )

    def split(self, selection: Selection) -> tuple[Selection | None, Selection]:
        """Splits a selection into segments that pre-aggregates answer for, and those to read.

        The first is None if pre-aggregates are missing, or would save too little.
        """
        whole = selection.intact()
        if (slices := self._aggregation.slices) is not None:
            _, in_one_slice = slice_starts(selection.first, selection.last, slicer_of(slices))
            whole &= in_one_slice
        lengths = selection.lengths
        # Picking the other rows out of their row groups costs more than a few segments save.
        rows = lengths.sum()
        if lengths[whole].sum() < rows / 2 and _span(selection) < _MAX_DENSE_SPAN * rows:
            return None, selection
        if not whole.any():
            return None, selection
        for field in self._fields:
            if (summary := selection.source.summary(field)) is None:
                return None, selection
            if field.name in self._summed:
                whole &= selection.pick(summary.has_total)
        return selection.where(whole), selection.where(~whole)

    def states(self, selections: Sequence[Selection]) -> PartialStates:
        """Returns the partial states of selections that `split` found need not be read."""
        aggregation = self._aggregation
        series = np.concatenate([each.series for each in selections])
        starts = None
        if (slices := aggregation.slices) is not None:
            starts = np.concatenate([_starts(slices, each) for each in selections])
        bounds = group_bounds(series) if starts is None else group_bounds(series, starts)
        is_combined = 2 * len(bounds) <= len(series)
        summaries = {
            field.name: [each.source.summary(field) for each in selections]
            for field in self._fields
        }

        @cache
        def gather(name: str, part: str) -> Values:
            if name == TIME:
                found = [_of_time(each, part) for each in selections]
            else:
                pairs = zip(summaries[name], selections, strict=True)
                found = [_of_field(summary, each, part) for summary, each in pairs]
            return found[0] if len(found) == 1 else np.concatenate(found)

        states = []
        for aggregate, name in zip(aggregation.aggregates, self._names, strict=True):
            count = gather(name, "count")
            if aggregate.function is AggregateFunction.COUNT:
                states.append([wrapped(count)])
                continue
            part = _VALUE[aggregate.function]
            # Combining makes sums of integers wide enough, and there are then fewer to widen.
            values = gather(name, part)
            columns = [wrapped(values) if is_combined else _typed(aggregate, values)]
            if len(aggregate.state_types) > 1:
                columns.append(wrapped(gather(name, f"{part}_time")))
            if np.count_nonzero(count) < len(count):
                places = pa.array(np.arange(len(count)), mask=count == 0)
                columns = [column.take(places) for column in columns]
            states.append(columns)

        if is_combined:
            pairs = zip(aggregation.aggregates, states, strict=True)
            states = [reductions.combine(aggregate, each, bounds) for aggregate, each in pairs]
            series = series[bounds[:-1]]
            if starts is not None:
                starts = starts[bounds[:-1]]
        return PartialStates(series, starts, [column for each in states for column in each])


def _column_of(aggregate: PartialAggregate) -> str:
    """Returns the column that an aggregate takes. Time is never NULL, so `count(*)` counts that."""
    return aggregate.argument.name if isinstance(aggregate.argument, Ref) else TIME


def _starts(slices: Slices, selection: Selection) -> Ticks:
    slicer, first = slicer_of(slices), selection.first
    starts, _ = slice_starts(first, first, slicer)
    check_starts(slicer)
    return starts


def _span(selection: Selection) -> int:
    bounds = selection.segments.bounds
    return int(bounds[selection.kept[-1] + 1] - bounds[selection.kept[0]])


def _of_time(selection: Selection, part: str) -> Values:
    if part == "count":
        return selection.lengths
    return selection.first if part in ("least", "first", "first_time") else selection.last


def _of_field(summary: FieldSummary | None, selection: Selection, part: str) -> Values:
    return selection.pick(getattr(summary, part))


def _typed(aggregate: PartialAggregate, values: Values) -> pa.Array:
    type_ = aggregate.state_types[0]
    if aggregate.function is not AggregateFunction.SUM or type_ == DOUBLE:
        return wrapped(values)
    return decimals(values.view(np.int64), values.view(np.int64) >> 63, type_.arrow)

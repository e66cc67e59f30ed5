"""Reads part of a source at a checkpoint, in pieces that fit in memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, hull
from kalends_common.catalog.schema import TIME, Table
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.plan.expressions import Ref
from kalends_common.plan.fragments import (
    AggregateFunction,
    Aggregation,
    FixedSlices,
    Fragment,
    Head,
    HeadOrder,
    PartialAggregate,
)
from kalends_frontend.derived.dynamic.dirt import Keys
from kalends_frontend.derived.dynamic.periods import Binned, Periods
from kalends_frontend.derived.dynamic.shapes import Shape
from kalends_frontend.execution import Execution
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import OutputColumn, Plan, Query, Scan

_TIME = Ref(TIME, TIMESTAMP)
_EXTENT = {
    Ref("rows", BIGINT): PartialAggregate(AggregateFunction.COUNT, None),
    Ref("first", TIMESTAMP): PartialAggregate(AggregateFunction.MIN, _TIME),
    Ref("last", TIMESTAMP): PartialAggregate(AggregateFunction.MAX, _TIME),
}
_MAX_UNCOUNTED_PERIODS = 16
_MAX_CUTS = 64


@dataclass(frozen=True)
class Piece:
    times: Ranges
    span: TimeRange | None
    """It holds every row at those times. None if there is no row."""


@dataclass(frozen=True)
class Source:
    execution: Execution
    shape: Shape

    @property
    def scan(self) -> Scan:
        assert self.shape.scan is not None
        return self.shape.scan

    def restricted(self, plan: Plan, times: Ranges, keys: Keys) -> Plan:
        """The plan over only those rows of the source."""
        rows: Plan = replace(self.scan, fragment=replace(self.scan.fragment, time_ranges=(*times,)))
        if condition := keys.condition(self.shape.series_keys):
            rows = plans.Filter(rows, condition)
        return plans.swapped(plan, self.scan, rows)

    def pieces(self, times: Ranges, periods: Periods, max_rows: int) -> Iterator[Piece]:
        """In order, and cut only between periods, so a piece of one period may have more rows."""
        is_small = self.execution.sizes.rows[self.scan.table.id] <= max_rows
        # Buckets are listed over a piece's span, so for them a tight one is worth a count.
        is_small &= not isinstance(periods, Binned)
        if is_small or sum(map(periods.count, times)) <= _MAX_UNCOUNTED_PERIODS:
            yield Piece(times, hull(times))
            return
        found = self._states(times, None)
        if not (rows := pc.sum(found["rows"]).as_py()):
            yield Piece(times, None)
            return
        first, last = pc.min(found["first"]).as_py(), pc.max(found["last"]).as_py()
        count = min(2 * rows // max_rows, _MAX_CUTS) if rows > max_rows else 0
        places = (first + (last - first) * n // count for n in range(1, count))
        cuts = {periods.start_of(place) for place in (*places, last)} if count else ()
        if not (edges := sorted(cut for cut in cuts if cut > first)):
            yield Piece(times, TimeRange(first, last))
            return
        for start, end in pairwise([MIN_TICKS, *edges, MAX_TICKS + 1]):
            if part := clip(times, TimeRange(start, end - 1)):
                yield from self.pieces(part, periods, max_rows)

    def fullest(self, within: TimeRange, width: int) -> tuple[TimeRange, int]:
        """Of the slices of that width, the one with most rows, and their number."""
        found = self._states([within], FixedSlices(0, width))
        if not len(found):
            return within, 0
        starts, slices = np.unique(found[TIME].to_numpy(), return_inverse=True)
        counts = np.bincount(slices, found["rows"].to_numpy())
        start = int(starts[counts.argmax()])
        return TimeRange(start, min(start + width - 1, MAX_TICKS)), int(counts.max())

    def _states(self, times: Ranges, slices: FixedSlices | None) -> pa.Table:
        fragment = Fragment((*times,), aggregation=Aggregation((), slices, (*_EXTENT.values(),)))
        outputs = [_TIME, *_EXTENT] if slices else list(_EXTENT)
        return read(self.execution, self.scan.table, fragment, outputs)


def compute(execution: Execution, plan: Plan, columns: Sequence[Ref]) -> pa.Table:
    return execution.table(execution.plan(Query(plan, tuple(OutputColumn("", r) for r in columns))))


def read(execution: Execution, table: Table, fragment: Fragment, refs: Sequence[Ref]) -> pa.Table:
    return execution.gather(execution.scanner.open(Scan(table, tuple(refs), fragment)), refs)


def earliest_time(execution: Execution, table: Table) -> int:
    """The last instant there is, if it has no row."""
    fragment = Fragment(columns=(TIME,), head=Head(1, HeadOrder.EARLIEST))
    times = read(execution, table, fragment, [_TIME])[TIME]
    return int(pc.min(times).as_py()) if len(times) else MAX_TICKS

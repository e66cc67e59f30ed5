"""Computes a box of a derived table in pieces, each of which fits in memory.

A box is cut by time, and if one period still has too many rows, by its keys. Sizes are estimates,
so a piece that proves too large is cut again.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import pyarrow as pa

from kalends.errors import LimitError
from kalends_common import memory
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, clip, contain, hull
from kalends_common.catalog.kinds import PartRole
from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import Ref
from kalends_frontend.derived.bodies.body import Body, Box
from kalends_frontend.derived.engine import key_lists
from kalends_frontend.derived.engine.extents import Extent, extent_of
from kalends_frontend.derived.engine.key_lists import KeyedRows
from kalends_frontend.derived.engine.sources import Sources
from kalends_frontend.derived.engine.step import Step
from kalends_frontend.derived.reach.probes import OwnTimes
from kalends_frontend.derived.reach.scopes import Keys, is_within
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan

_SOURCE_ROWS_PER_ROW = 16
"""A piece reads at most about so many source rows for each row that it may give."""
_MAX_PERIODS_TOGETHER = 8
"""A piece of some keys has up to so many periods, since a key costs far more than a row.

With more, it would have fewer keys, and the sources' files would be read for more pieces.
"""
_MAX_CUTS = 64


class CutNeededError(Exception):
    """A piece must be cut before each of some times, and its parts computed apart."""

    def __init__(self, edges: Sequence[int]) -> None:
        super().__init__()
        self.edges = edges


@dataclass(frozen=True)
class Pieces:
    """Cuts boxes of one body into pieces, and computes them."""

    step: Step
    body: Body
    sources: Sources
    """The rows by which keys are listed. They may be more than any one piece is computed from."""
    stored_times: Callable[[Ranges], Ranges] = lambda times: times
    """Gives the times at which the table stores the rows that have these on the body's clock."""
    period_start: Callable[[int], int] | None = None
    """Gives the latest place, up to an instant, at which to cut. The default is the body's."""

    @cached_property
    def max_rows(self) -> int:
        """About the most rows that one piece gives."""
        return key_lists.max_rows_at_once(self.body.limits, self.step.table)

    def computed(self, box: Box, plan_for: Callable[[Box], Plan]) -> Iterator[tuple[Box, pa.Table]]:
        """Yields pieces that together are the box, each with its rows.

        `plan_for` restricts the body to a piece. It may raise `CutNeededError`.
        """
        for planned in self._of(box):
            pending = [planned]
            while pending:
                piece = pending.pop()
                try:
                    rows = self.rows(piece, plan_for(piece))
                except CutNeededError as cut:
                    pending += (
                        Box(part, piece.keys) for part in reversed(_parts(piece.times, cut.edges))
                    )
                except LimitError:
                    if not (halves := self._halves(piece)):
                        raise
                    pending += reversed(halves)
                else:
                    yield piece, rows
                    memory.keep_within(self.body.limits.memory_bytes)

    def _of(self, box: Box) -> Iterator[Box]:
        """Yields pieces that share no row, and together are the box."""
        series = self._series(box)
        if series <= self.max_rows or not self.body.tags:
            yield from (Box(times, box.keys) for times in self.by_time(box.times, series))
            return
        size = max(1, self.max_rows // self._periods_together(box.times))
        all_times = list(self.by_time(box.times, size))
        for keys in self._by_keys(box, size):
            yield from (Box(times, keys) for times in all_times)

    def _periods_together(self, times: Ranges) -> int:
        """Returns how many periods a piece should have, if it cannot have every key."""
        if not times or self._start(hull(times).last) <= hull(times).first:
            return 1
        extent = self._extent(times)
        periods = self._periods_in(extent.span) if extent else 1
        rows_of_a_series = extent.rows // self._all_series if extent else 1
        return max(1, min(periods, rows_of_a_series, _MAX_PERIODS_TOGETHER))

    def _periods_in(self, span: TimeRange) -> int:
        return (span.last - span.first) // self.body.period_ticks + 1

    def count(self, box: Box) -> float:
        """Returns about how many pieces a box has."""
        series = self._series(box)
        if self._fits_uncounted(box.times, series) or not (extent := self._extent(box.times)):
            return 1
        return self._load(extent, series)

    def _halves(self, box: Box) -> list[Box]:
        """Cuts a piece that has proved too large. It gives none if the piece cannot be cut."""
        extent = self._extent(box.times)
        if extent and len(parts := self._cut(box.times, extent, 2)) > 1:
            return [Box(times, box.keys) for times in parts]
        if not self.body.tags or box.keys.count == 1:
            return []
        halves = [Box(box.times, keys) for keys in self._by_keys(box, -(-self._series(box) // 2))]
        return halves if len(halves) > 1 else []

    def by_time(self, times: Ranges, series: int) -> Iterator[Ranges]:
        """Yields the times in parts, in order, each small enough for so many series."""
        if self._fits_uncounted(times, series) or not (extent := self._extent(times)):
            yield times
            return
        load = self._load(extent, series)
        parts = self._cut(times, extent, min(int(load) + 1, _MAX_CUTS)) if load > 1 else [times]
        if len(parts) == 1:
            yield times
            return
        for part in parts:
            yield from self.by_time(part, series)

    def rows(self, piece: Box, plan: Plan) -> pa.Table:
        """Runs a piece's restricted plan, and returns the body's rows that are in the piece."""
        body, demand = self.body, self.body.demand_for(piece)
        clock = body.clock if demand.bounds else None
        if clock is not None and not body.timeline.is_time(clock):  # Its scans were read whole.
            plan = plans.Filter(plan, is_within(clock, [hull(piece.times)]))
        keys = Keys(demand.values)

        def inside(batch: pa.RecordBatch) -> pa.RecordBatch:
            if clock is not None:
                batch = (
                    batch.filter(batch[clock.name].is_valid())
                    if batch[clock.name].null_count
                    else batch
                )
                batch = batch.filter(contain(piece.times, batch[clock.name].to_numpy()))
            tags = [batch[ref.name] for ref in keys.columns if isinstance(ref, Ref)]
            return batch.filter(keys.contain(tags)) if tags else batch

        # Each test of the keys costs as much as they are many, so it is made on as many rows.
        batches = _joined(self.step.stream(plan, body.columns), keys.count or 0)
        return self.step.gather(map(inside, batches), body.columns)

    @cached_property
    def _largest(self) -> Table | None:
        """The source with a time that has the most rows, or None if none has a time."""
        timed = (source for source in self.body.sources if source.shows_time)
        return max(timed, key=lambda source: self.step.sizes.rows[source.id], default=None)

    @property
    def _all_series(self) -> int:
        sizes = self.step.sizes.series
        return max(1, *(sizes[table.id] for table in (*self.body.sources, self.step.table)))

    def _series(self, box: Box) -> int:
        """Returns about how many series a box has."""
        return box.keys.count or self._all_series

    def _load(self, extent: Extent, series: int) -> float:
        """Returns how many times as large as a piece the rows of so many series are."""
        rows = extent.rows * min(1.0, series / self._all_series)
        periods = self._periods_in(extent.span)
        return max(min(rows, series * periods), rows / _SOURCE_ROWS_PER_ROW) / self.max_rows

    def _fits_uncounted(self, times: Ranges, series: int) -> bool:
        """Returns whether some times are small enough, or are one period, whatever they hold."""
        if self._largest is None or self.body.clock is None or not times:
            return True
        span = hull(times)
        most = Extent(self.step.sizes.rows[self._largest.id], span)
        return self._load(most, series) <= 1 or self._start(span.last) <= span.first

    def _extent(self, times: Ranges) -> Extent | None:
        """Returns how many rows of the largest source these times need, and their span."""
        if self._largest is None or self.body.clock is None:
            return None
        read = self.body.reads(times, OwnTimes())[self._largest.id]
        if (found := extent_of(self.step, self._largest, read)) is None:
            return None
        reached = self.body.own_reach(self._largest.id, [found.span])
        within = clip(times, hull(reached)) if reached else []
        return Extent(found.rows, hull(within)) if within else None

    def _cut(self, times: Ranges, extent: Extent, count: int) -> list[Ranges]:
        """Cuts times into about so many parts that are equally long within the extent."""
        first, last = extent.span
        if first == MIN_TICKS and last == MAX_TICKS:  # Nothing ties the rows to the clock.
            return [times]
        places = (first + (last - first + 1) * n // count for n in range(1, count))
        edges = sorted({edge for edge in map(self._start, places) if edge > first})
        edges = edges or [edge for edge in [self._start(last)] if edge > first]
        return _parts(times, edges)

    def _start(self, instant: int) -> int:
        return (self.period_start or self.body.period_start)(instant)

    def _by_keys(self, box: Box, size: int) -> Iterator[Keys]:
        """Yields the keys of a box in order, so many at a time.

        If the box has every key, they are those that the body gives, and those that are stored.
        """
        if box.keys.columns:
            return key_lists.split(box.keys, size)
        step, tags = self.step, self.body.tags
        rows = _source_of_keys(self.body.plan, tags)
        computed = self.sources.runnable(rows, self.body.demand_for(box), list(tags))
        sides = [KeyedRows(computed, list(tags))]
        # A closed window may have reported a key that it does not store.
        for table in (step.table, step.catalog.part(step.table, PartRole.RESTATED_ROWS)):
            if table is not None and step.sizes.rows[table.id]:
                sides.append(key_lists.stored(table, tags.values(), self.stored_times(box.times)))
        names = [Ref(name, ref.type) for ref, name in tags.items()]
        return key_lists.found_in(step, sides, names, size)


def _source_of_keys(plan: Plan, tags: Collection[Ref]) -> Plan:
    """Returns a plan with all the keys of this one, from below its last conditions and groups.

    Keys are listed from every version of a lookup's rows, so a sum that HAVING tests may be wrong
    there. And a group for each key and bucket would take far more memory than the keys alone.
    """
    while isinstance(plan, plans.Filter | plans.Compute):
        if not set(plans.outputs(plan.input)).issuperset(tags):
            break
        plan = plan.input
    if isinstance(plan, plans.Aggregate) and all(plan.keys.get(tag) == tag for tag in tags):
        return plan.input
    return plan


def _joined(batches: Iterable[pa.RecordBatch], min_rows: int) -> Iterator[pa.RecordBatch]:
    """Joins neighbouring batches until they have so many rows."""
    held: list[pa.RecordBatch] = []
    for batch in batches:
        held.append(batch)
        if sum(map(len, held)) >= min_rows:
            yield held[0] if len(held) == 1 else pa.concat_batches(held)
            held = []
    if held:
        yield pa.concat_batches(held)


def _parts(times: Ranges, edges: Sequence[int]) -> list[Ranges]:
    """Cuts times before each of some ascending edges."""
    bounds = pairwise([MIN_TICKS, *edges, MAX_TICKS + 1])
    return [part for start, end in bounds if (part := clip(times, TimeRange(start, end - 1)))]

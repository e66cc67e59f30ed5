"""Answers, from a step's snapshot, what reach must know of the rows of a body's sources."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import TypeAlias

import numpy as np
import pyarrow as pa

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, hull
from kalends_common.columnar.grouping import number_distinct
from kalends_common.derived.journals import CountedRanges
from kalends_common.plan.expressions import TRUE, Expression, Ref, columns_of
from kalends_frontend.derived.bodies.body import Body
from kalends_frontend.derived.engine import extents
from kalends_frontend.derived.engine.expired_rows import ExpiredRows
from kalends_frontend.derived.engine.neighbours import Found, Search, group_keys
from kalends_frontend.derived.engine.step import Step
from kalends_frontend.derived.reach import backward
from kalends_frontend.derived.reach.clocks import Clock, times_on
from kalends_frontend.derived.reach.dependencies import Neighbours, Side
from kalends_frontend.derived.reach.probes import Lookers, Probes
from kalends_frontend.derived.reach.scopes import Demand, Keys
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, Scan
from kalends_frontend.planner.rules.prune_columns import prune_columns

LookupRows: TypeAlias = Callable[[Scan, Demand], Plan | None]
"""Gives the rows to use in place of a lookup table's scan, or None to read the table."""

_SMALL_HISTORY_DIVISOR = 16
"""Up to `slice_rows` divided by this, reading a whole history costs less than a search in it."""
_MAX_NEIGHBOUR_RANGES = 32


class RowsLostError(Exception):
    """Some of the wanted rows need a row that has expired, and is not held."""

    def __init__(self, *, affects_all: bool) -> None:
        super().__init__()
        self.affects_all = affects_all
        """Whether all the later rows need it too."""


class Sources(Probes):
    """The rows of one body's sources, as a step's snapshot has them.

    With `checks_losses`, restricting a plan raises `RowsLostError` if expiry would make it wrong.
    """

    def __init__(
        self,
        step: Step,
        body: Body,
        expired: ExpiredRows,
        lookups: LookupRows | None = None,
        *,
        checks_losses: bool = False,
    ) -> None:
        super().__init__()
        self._step, self._body, self._expired, self._lookups = step, body, expired, lookups
        self._checks_losses = checks_losses

    def scanned(self, scan: Scan, demand: Demand) -> Plan:
        rows: Plan | None = None
        if not scan.table.shows_time and self._lookups is not None:
            rows = self._lookups(scan, demand)
        if rows is None:
            times = None if scan.time is None else times_on(Clock(scan.time), demand.bounds)
            times = ALL_TIME if times is None else times
            if demand.with_expired and scan.table.shows_time:
                self._check_held(scan, demand, times)
                rows = self._expired.including(scan, times)
            else:
                rows = replace(scan, fragment=replace(scan.fragment, time_ranges=tuple(times)))
        condition = demand.condition(plans.names_of(scan))
        return rows if condition is None else plans.Filter(rows, condition)

    def needed(
        self, neighbours: Neighbours, side: Side, demand: Demand, own: TimeRange, lookers: Lookers
    ) -> Ranges:
        beyond = side.beyond(own)
        if not (beyond and self._can_search(neighbours)) or plans.outer_names(lookers.rows):
            return beyond
        scans = self._scans_in(neighbours.rows)
        lossy = []
        if self._checks_losses and side is Side.EARLIER:
            lossy = [scan for scan in scans if self._expired.last_rows(scan, ALL_TIME)]
        if not lossy and self._is_small(scans, demand):
            return beyond
        search = self._search(neighbours, side, own)
        keys = group_keys(lookers.partition or (TRUE,))
        rows = self.runnable(lookers.rows, lookers.demand, list(keys.values()))
        wanted = self._step.read(plans.Aggregate(rows, keys, {}), list(keys))
        partitions = Keys.distinct(dict(zip(search.partition, wanted, strict=True)))
        found = search.of(partitions, demand)
        for scan in lossy:
            self._check_found(scan, search, demand, partitions, found)
        if not len(found.times):
            return []
        return CountedRanges.of_rows(found.times, _MAX_NEIGHBOUR_RANGES).ranges

    def reached(
        self, neighbours: Neighbours, side: Side, keys: Keys, changed: TimeRange, *, to_end: bool
    ) -> TimeRange:
        everything = hull([changed, *side.beyond(changed)])
        search = self._search(replace(neighbours, includes_own_time=False), side, changed)
        known = (keys if neighbours.partition else Keys({TRUE: pa.array([True])})).columns
        is_known = all(value in known for value in search.partition)
        if everything == changed or not self._can_search(neighbours) or (to_end and not is_known):
            return everything
        demand = Demand(values=keys.columns)
        if is_known:
            found = search.of(Keys({value: known[value] for value in search.partition}), demand)
            times = found.farthest if to_end else found.times
        else:
            times = search.of_all(demand)
        if not len(times):
            return changed
        return hull([changed, TimeRange(int(times.min()), int(times.max()))])

    def lookup(
        self, rows: Plan, demand: Demand, values: Sequence[Expression]
    ) -> list[pa.Array] | None:
        if plans.outer_names(rows):
            return None
        return self._step.read(self.runnable(rows, demand, list(values)), values)

    def is_settled(self, rows: Plan, demand: Demand) -> bool:
        if self._lookups is None:
            return True
        row_by_row = (plans.Scan, plans.Filter, plans.Compute)
        if not all(isinstance(node, row_by_row) for node in plans.operators(rows)):
            demand = Demand()
        return all(self._lookups(scan, demand) is None for scan in plans.scans(rows))

    def unexpired(self, clock: Clock) -> Ranges:
        for scan in self._body.scans:
            if scan.time == clock.root:
                journals = self._step.journals_of(scan.table.id)
                first = max((each.hidden_before for each in journals), default=MIN_TICKS)
                return Clock(clock.root).converted([TimeRange(first, MAX_TICKS)], clock)
        return ALL_TIME

    def extent(self) -> TimeRange | None:
        timed = (source for source in self._body.sources if source.shows_time)
        spans = [found.span for source in timed if (found := extents.extent_of(self._step, source))]
        return hull(spans) if spans else None

    def runnable(self, rows: Plan, demand: Demand, values: list[Expression]) -> Plan:
        """Returns a plan that can be run alone, for some values of a part of the body's plan."""
        inside = set(plans.operators(rows))
        for node in reversed(list(plans.operators(self._body.plan))):
            if isinstance(node, plans.With) and node not in inside:
                rows = plans.With(rows, node.query, node.named)
        needed = set(columns_of(*values, *demand.values))
        needed |= {scan.time.name for scan in plans.scans(rows) if scan.time}
        unchecked, body = copy(self), self._body
        unchecked._checks_losses = False
        return backward.restricted(
            prune_columns(rows, needed), demand, body.timeline, unchecked, body.limits
        )

    def _search(self, neighbours: Neighbours, side: Side, own: TimeRange) -> Search:
        clock = self._body.timeline.clock(neighbours.time)
        return Search(self._step, self.runnable, neighbours, clock, side, own)

    def _can_search(self, neighbours: Neighbours) -> bool:
        return neighbours.count is not None and not plans.outer_names(neighbours.rows)

    def _scans_in(self, rows: Plan) -> list[Scan]:
        """Returns the scans with a time that a part of the body's plan reads, by mentions too."""
        has_mention = any(isinstance(node, plans.Mention) for node in plans.operators(rows))
        scans = self._body.scans if has_mention else plans.scans(rows)
        return [scan for scan in scans if scan.table.shows_time]

    def _is_small(self, scans: Sequence[Scan], demand: Demand) -> bool:
        """Returns whether the wanted series have few rows in all."""
        sizes, rows = self._step.sizes, 0.0
        for scan in scans:
            table = scan.table
            listed = [demand.values.get(tag) for tag in _tags_of(scan)]
            share = 1.0
            if listed and all(each is not None for each in listed):
                count = max(len(each) for each in listed if each is not None)
                share = min(1.0, count / max(1, sizes.series[table.id]))
            rows += share * sizes.rows[table.id]
        return rows <= self._body.limits.slice_rows // _SMALL_HISTORY_DIVISOR

    def _check_held(self, scan: Scan, demand: Demand, times: Ranges) -> None:
        """Raises if every row at these times is wanted, and some of them may be gone."""
        if not (self._checks_losses and times):
            return
        if demand.is_checked and times[0].first > MIN_TICKS:
            return
        may_lack = self._expired.last_rows(scan, times) is not None
        lost = self._expired.losses(scan, demand, []) if may_lack else None
        if lost and times[0].first <= lost[0][0].as_py():
            raise RowsLostError(affects_all=times[0].first == MIN_TICKS)

    def _check_found(
        self, scan: Scan, search: Search, demand: Demand, partitions: Keys, found: Found
    ) -> None:
        """Raises if a partition's neighbours may be among the rows that a scan's table has lost."""
        tags = [tag for tag in _tags_of(scan) if tag in partitions.columns]
        if (losses := self._expired.losses(scan, demand, tags)) is None:
            return
        *lost_keys, lost_times = losses
        count = partitions.count or 0
        pairs = zip(tags, lost_keys, strict=True)
        both = [pa.concat_arrays([partitions.columns[tag], values]) for tag, values in pairs]
        numbers, examples = number_distinct(both, count + len(lost_times))
        latest = np.full(len(examples), MIN_TICKS, np.int64)
        latest[numbers[count:]] = lost_times.to_numpy()
        latest = latest[numbers[:count]]
        has_lost = latest > MIN_TICKS
        if not has_lost.any():
            return
        if search.clock.steps:
            last = int(latest.max())
            on_clock = Clock(search.clock.root).converted([TimeRange(last, last)], search.clock)
            latest = np.full(count, hull(on_clock).last if on_clock else last)
        # The copied row stands for itself, and for a bucket of which only the last value counts.
        aggregates = (
            op for op in plans.operators(search.neighbours.rows) if isinstance(op, plans.Aggregate)
        )
        copy_suffices = all(c.function == "last" for op in aggregates for c in op.calls.values())
        is_short = found.farthest < latest if copy_suffices else found.farthest <= latest
        if (has_lost & is_short).any():
            raise RowsLostError(affects_all=False)


def _tags_of(scan: Scan) -> list[Ref]:
    return [ref for ref, each in scan.stored.items() if scan.table.stored[each.name].is_tag]

"""Finds the times of the rows next to a range, in each partition: the previous reading, say.

Most partitions have one close by, so the search begins there. It goes further only for those that
have none, which keeps a run's cost apart from the length of the history.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Ticks
from kalends_common.calendar.ranges import TimeRange, clip, hull
from kalends_common.catalog.types import BIGINT, TIMESTAMP
from kalends_common.columnar.grouping import number_distinct
from kalends_common.plan.expressions import TRUE, Expression, Ref
from kalends_frontend.derived.engine.step import Step
from kalends_frontend.derived.reach.clocks import Clock
from kalends_frontend.derived.reach.dependencies import Neighbours, Side
from kalends_frontend.derived.reach.scopes import Demand, Keys, is_within
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import AggregateCall, Plan, SortKey

_FEW_PARTITIONS = 64
"""For up to so many partitions, one search of all time costs less than several of a part."""
_LEAST_SECOND_LOOK_S = 3_600
_SECOND_LOOK_FACTOR = 32
_TIME, _PLACE = Ref("neighbour_time", TIMESTAMP), Ref("neighbour_place", BIGINT)

Runnable = Callable[[Plan, Demand, list[Expression]], Plan]
"""Gives a plan that can be run alone, for some values of the wanted rows of a part of a body."""


class Found(NamedTuple):
    """The neighbours of some partitions."""

    times: Ticks
    """The time of every neighbour that was found."""
    farthest: Ticks
    """The time of each partition's farthest neighbour, or the end of time if it has too few."""


@dataclass(frozen=True)
class Search:
    """A search for the neighbours of a range, on one side of it."""

    step: Step
    runnable: Runnable
    neighbours: Neighbours
    clock: Clock
    """The clock of the neighbours' time."""
    side: Side
    own: TimeRange

    @property
    def partition(self) -> tuple[Expression, ...]:
        """The expressions that tell partitions apart. A constant stands in if there are none."""
        return self.neighbours.partition or (TRUE,)

    def of_all(self, demand: Demand) -> Ticks:
        """Returns the times of the neighbours in every partition that a demand allows."""
        _, times = self._nearest(demand, self._all_beyond)
        return times

    def of(self, partitions: Keys, demand: Demand) -> Found:
        """Returns the neighbours in some partitions, whose columns are those of `partition`."""
        columns, count = list(partitions.columns.values()), partitions.count or 0
        end = MIN_TICKS if self.side is Side.EARLIER else MAX_TICKS
        farthest, missing = np.full(count, end, np.int64), np.arange(count)
        found = [np.empty(0, np.int64)]
        for within in self._ranges(is_few=count <= _FEW_PARTITIONS):
            if not len(missing):
                break
            sought = [values.take(missing) for values in columns]
            values = dict(zip(self.partition, sought, strict=True))
            if len(missing) > _FEW_PARTITIONS and len(missing) == count:
                values = {}  # Listing them all would narrow nothing.
            keys, times = self._nearest(replace(demand, values=values or demand.values), within)
            both = [pa.concat_arrays(pair) for pair in zip(sought, keys, strict=True)]
            # The sought partitions are distinct and come first, so each is numbered by its place.
            owners = number_distinct(both, len(both[0]))[0][len(missing) :]
            times, owners = times[owners < len(missing)], owners[owners < len(missing)]
            found.append(times)
            has_enough = np.bincount(owners, minlength=len(missing)) >= (self.neighbours.count or 0)
            extremes = np.full(len(missing), -1 - end, np.int64)
            (np.minimum if self.side is Side.EARLIER else np.maximum).at(extremes, owners, times)
            farthest[missing[has_enough]] = extremes[has_enough]
            missing = missing[~has_enough]
        return Found(np.concatenate(found), farthest)

    @property
    def _all_beyond(self) -> TimeRange:
        beyond = self.side.beyond(self.own)
        if self.neighbours.includes_own_time or not beyond:
            edge = self.own.first if self.side is Side.EARLIER else self.own.last
            beyond.append(TimeRange(edge, edge))
        return hull(beyond)

    def _ranges(self, *, is_few: bool) -> list[TimeRange]:
        """Returns the ranges to search, each of which holds the one before."""
        everything = self._all_beyond
        rows_own = self.clock.converted([self.own], Clock(self.clock.root))
        if is_few or not rows_own:
            return [everything]
        first, last = hull(rows_own)
        near = (last - first + 1) * 9 // 8  # The period before may be a little longer.
        per_second = self.step.context.database.precision.ticks_per_second
        further = max(near, _LEAST_SECOND_LOOK_S * per_second) * _SECOND_LOOK_FACTOR
        looks = (clip([everything], self.side.widened(self.own, each)) for each in (near, further))
        return list(dict.fromkeys([*(look[0] for look in looks if look), everything]))

    def _nearest(self, demand: Demand, within: TimeRange) -> tuple[list[pa.Array], Ticks]:
        """Returns each partition's nearest distinct times in a range."""
        time, is_earlier = self.neighbours.time, self.side is Side.EARLIER
        demand = replace(demand, bounds=[*demand.bounds, (self.clock, [within])], with_expired=True)
        rows = self.runnable(self.neighbours.rows, demand, [*self.partition, time])
        rows = plans.Filter(rows, is_within(time, [within]))
        keys = group_keys(self.partition)
        if self.neighbours.count == 1:
            nearest = AggregateCall("max" if is_earlier else "min", (time,), TIMESTAMP)
            plan: Plan = plans.Aggregate(rows, keys, {_TIME: nearest})
        else:
            order = (SortKey(_TIME, descending=is_earlier),)
            distinct = plans.Aggregate(rows, {**keys, _TIME: time}, {})
            plan = plans.first_of_each(distinct, keys, order, _PLACE, self.neighbours.count or 0)
        *partitions, times = self.step.read(plan, [*keys, _TIME])
        return partitions, times.to_numpy()


def group_keys(values: tuple[Expression, ...]) -> dict[Ref, Expression]:
    """Returns the keys of an `Aggregate` that groups by these values, in their order."""
    return {Ref(f"partition{position}", value.type): value for position, value in enumerate(values)}

"""The questions about rows that a plan alone cannot answer, and answers that need no data.

The engine asks its snapshot. `EXPLAIN`, and whatever must be known before anything is read, asks
one of the classes here.
"""

from collections.abc import Sequence
from typing import NamedTuple

import pyarrow as pa

from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, hull
from kalends_common.plan.expressions import Expression
from kalends_frontend.derived.reach.clocks import Clock
from kalends_frontend.derived.reach.dependencies import Neighbours, Side
from kalends_frontend.derived.reach.scopes import Demand, Keys
from kalends_frontend.plan.nodes import Plan, Scan


class Lookers(NamedTuple):
    """The rows that look for neighbours, with their own expressions for the partition."""

    rows: Plan
    demand: Demand
    partition: tuple[Expression, ...]


class Probes:
    """Answers that hold whatever the rows are, and so assume the worst."""

    looks_around = True
    """Whether a row's neighbours count. If not, a row depends only on rows of its own times."""

    def __init__(self) -> None:
        self.demands: dict[Scan, Demand] = {}
        """What has been asked of each scan."""

    def scanned(self, scan: Scan, demand: Demand) -> Plan:
        """Returns a plan with the outputs of a scan, which meets a demand on it."""
        self.demands[scan] = demand
        return scan

    def needed(
        self, neighbours: Neighbours, side: Side, demand: Demand, own: TimeRange, lookers: Lookers
    ) -> Ranges:
        """Returns times that hold the neighbours, on one side, of the rows in the range `own`.

        `demand` says which partitions of the neighbours matter, and has no bounds on their time.
        """
        return side.beyond(own) if self.looks_around else []

    def reached(
        self, neighbours: Neighbours, side: Side, keys: Keys, changed: TimeRange, *, to_end: bool
    ) -> TimeRange:
        """Widens a range of changed rows on one side, through the nearest rows of their partitions.

        `keys` has the changed partitions. With `to_end`, the range has no end on that side if one
        of them has no such row.
        """
        return hull([changed, *side.beyond(changed)]) if self.looks_around else changed

    def lookup(
        self, rows: Plan, demand: Demand, values: Sequence[Expression]
    ) -> list[pa.Array] | None:
        """Returns some values of the wanted rows of a lookup table's plan, or None if unknown."""
        return None

    def is_settled(self, rows: Plan, demand: Demand) -> bool:
        """Returns whether every window has the wanted rows of a lookup's plan as they are today."""
        return True

    def unexpired(self, clock: Clock) -> Ranges:
        """Returns the times on a clock at which rows have not expired."""
        return ALL_TIME

    def extent(self) -> TimeRange | None:
        """Returns a range with the time of every source row, or None if none is known of."""
        return None


class OwnTimes(Probes):
    """Answers that leave neighbours out, to tell which rows belong to a window or a bucket."""

    looks_around = False


class NearRows(Probes):
    """Answers as if a row's nearest neighbours were at its own time, and every lookup had a row.

    What is then still unbounded is so for any data.
    """

    def needed(
        self, neighbours: Neighbours, side: Side, demand: Demand, own: TimeRange, lookers: Lookers
    ) -> Ranges:
        return side.beyond(own) if neighbours.count is None else []

    def reached(
        self, neighbours: Neighbours, side: Side, keys: Keys, changed: TimeRange, *, to_end: bool
    ) -> TimeRange:
        if neighbours.count is None:
            return super().reached(neighbours, side, keys, changed, to_end=to_end)
        return changed

    def lookup(self, rows: Plan, demand: Demand, values: Sequence[Expression]) -> list[pa.Array]:
        return [pa.nulls(1, value.type.arrow) for value in values]

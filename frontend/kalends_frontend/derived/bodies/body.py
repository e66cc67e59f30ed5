"""What the engine knows of a derived table's query: a plan, and how its rows are addressed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import pyarrow as pa

from kalends_common.calendar import MIN_TICKS, Calendar
from kalends_common.calendar.ranges import ALL_TIME, Ranges, TimeRange, union
from kalends_common.catalog.schema import Table
from kalends_common.limits import Limits
from kalends_common.plan.expressions import Expression, Ref, columns_of
from kalends_frontend.derived.reach import backward, forward
from kalends_frontend.derived.reach.clocks import Binning, Clock, Timeline, times_on
from kalends_frontend.derived.reach.probes import NearRows, OwnTimes, Probes
from kalends_frontend.derived.reach.scopes import Demand, Keys, Scope
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan, Scan
from kalends_frontend.plan.safety import substitute
from kalends_frontend.planner.rules.fold_constants import fold_constants
from kalends_frontend.planner.rules.push_conditions import push_conditions

_SAMPLE_DAYS = 800
_DAY_S = 86_400


@dataclass(frozen=True, eq=False)
class Box:
    """A part of a derived table: the rows of some keys at some times.

    The keys' columns are named as the table's tags are.
    """

    times: Ranges = ALL_TIME
    keys: Keys = field(default_factory=Keys)

    @property
    def series(self) -> dict[str, pa.Array]:
        """The keys, as the scope of a commit lists them."""
        return {ref.name: each for ref, each in self.keys.columns.items() if isinstance(ref, Ref)}


@dataclass(frozen=True, eq=False, kw_only=True)
class Body:
    """A plan, with the columns by which a `Box` picks some of its rows."""

    plan: Plan
    """The plan, as `normalised` leaves it."""
    columns: tuple[Ref, ...]
    """The outputs that are needed to store a row, `clock` and `tags` among them."""
    clock: Ref | None
    """The output that a box's times bound, or None if every box has all times."""
    tags: Mapping[Ref, str]
    """The outputs that are stored unchanged as tags, each with its tag's name."""
    calendar: Calendar
    limits: Limits

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self.plan)

    @cached_property
    def scans(self) -> list[Scan]:
        return plans.scans(self.plan)

    @cached_property
    def sources(self) -> list[Table]:
        """The tables that the plan reads, with a continuous query's source first."""
        scans = sorted(self.scans, key=lambda scan: not scan.is_windowed)
        return list({scan.table.id: scan.table for scan in scans}.values())

    @cached_property
    def period_ticks(self) -> int:
        """About the least time between two rows of one key."""
        steps = () if self.clock is None else self.timeline.clock(self.clock).steps
        if steps and isinstance(steps[-1], Binning):
            return steps[-1].grid.width.least_ticks(self.calendar.precision)
        return 1

    def period_start(self, instant: int) -> int:
        """Returns the latest time, up to the instant, that `clock` can have."""
        steps = () if self.clock is None else self.timeline.clock(self.clock).steps
        if steps and isinstance(steps[-1], Binning):
            return steps[-1].start_of(instant)
        return instant

    def demand_for(self, box: Box) -> Demand:
        """Returns the demand for the rows in a box."""
        values: dict[Expression, pa.Array] = {
            ref: found
            for ref, name in self.tags.items()
            if (found := box.keys.columns.get(Ref(name, ref.type))) is not None
        }
        if self.clock is None or tuple(box.times) == ALL_TIME:
            return Demand(values=values)
        return Demand([(self.timeline.clock(self.clock), box.times)], values)

    def restricted(self, box: Box, probes: Probes) -> Plan:
        """Returns a plan that gives the rows in a box, and perhaps wrong ones outside it."""
        return backward.restricted(
            self.plan, self.demand_for(box), self.timeline, probes, self.limits
        )

    def affected(
        self,
        scans: Iterable[Scan],
        times: Ranges,
        series: Mapping[str, pa.Array] | None,
        probes: Probes,
    ) -> list[Box]:
        """Returns boxes with every row that a change to some scans' table can alter.

        The change is to the rows at `times` of the given `series`, or of any if that is None.
        """
        changed = {scan: _scope_of(scan, times, series) for scan in scans}
        names = {Ref(name, ref.type): ref for ref, name in self.tags.items()}
        clock = None if self.clock is None else self.timeline.clock(self.clock)
        boxes = []
        for scope in forward.affected(self.plan, changed, self.timeline, probes, self._grouping):
            reached = None if clock is None else times_on(clock, scope.bounds)
            keys = scope.keys.projected(dict(names.items()))
            boxes.append(Box(ALL_TIME if reached is None else reached, keys))
        return [box for box in boxes if box.times]

    def scans_of(self, table_id: int) -> list[Scan]:
        return [scan for scan in self.scans if scan.table.id == table_id]

    def reads(self, times: Ranges, probes: Probes) -> dict[int, Ranges]:
        """Returns the times that the rows at these times need of each table with a time, by its id.

        `probes` must be of a kind that reads no data.
        """
        found: dict[int, Ranges] = {}
        for scan, demand in self.demands(Box(times), probes).items():
            if scan.table.shows_time and scan.time is not None:
                read = times_on(Clock(scan.time), demand.bounds)
                earlier = found.get(scan.table.id, [])
                found[scan.table.id] = union([*earlier, *(ALL_TIME if read is None else read)])
        return found

    def own_reach(self, table_id: int, times: Ranges) -> Ranges:
        """Returns the times of the rows that a table's rows at these times are part of."""
        boxes = self.affected(self.scans_of(table_id), times, None, OwnTimes())
        return union(each for box in boxes for each in box.times)

    @cached_property
    def looks_back_at(self) -> list[Table]:
        """The sources whose expired rows may be needed, however late the rows that are computed."""
        demands = self.demands(Box([self.sample_times]), Probes())
        found = {
            scan.table.id: scan.table for scan in demands if self._looks_back(scan, demands[scan])
        }
        return list(found.values())

    @cached_property
    def only_looks_back_at(self) -> set[int]:
        """The ids of those of `looks_back_at` that give no rows of their own, such as prices.

        Their ttl leaves a row as it is only if that row needs more than has been copied.
        """
        own = {scan.table.id for scan in self.scans if self._gives_own_rows(scan)}
        return {table.id for table in self.looks_back_at} - own

    @cached_property
    def shard_key(self) -> tuple[str, ...]:
        """The tags that hold the shard key of the first source with a time, or () if none do."""
        source = next((scan for scan in self.scans if scan.table.shows_time), None)
        if source is None or source.table.home_region is not None:
            return ()
        # Each tag is given a value of its own, to see at which of the source's columns it arrives.
        marks = {name: pa.array([None], ref.type.arrow) for ref, name in self.tags.items()}
        keys = Keys({Ref(name, ref.type): marks[name] for ref, name in self.tags.items()})
        arrived = self.demands(Box(keys=keys), Probes())[source].values
        stored_as = {
            column.name: name
            for ref, column in source.stored.items()
            for name, mark in marks.items()
            if arrived.get(ref) is mark
        }
        key = source.table.shard_key or [tag.name for tag in source.table.tags]
        return tuple(stored_as[tag] for tag in key) if stored_as.keys() >= set(key) else ()

    @property
    def sample_times(self) -> TimeRange:
        """Some times that stand for any, when the plan is examined without data."""
        return TimeRange(0, _SAMPLE_DAYS * _DAY_S * self.calendar.precision.ticks_per_second)

    def sample_reach(self, table: Table, probes: Probes | None = None) -> list[Box]:
        """Returns what a change to one series of a source can alter, over `sample_times`."""
        series = {tag.name: pa.nulls(1, tag.type.arrow) for tag in table.tags}
        scans = self.scans_of(table.id)
        return self.affected(scans, [self.sample_times], series, probes or NearRows())

    def _gives_own_rows(self, scan: Scan) -> bool:
        return scan.is_windowed

    def _looks_back(self, scan: Scan, demand: Demand) -> bool:
        return scan.table.shows_time and demand.with_expired

    def demands(self, box: Box, probes: Probes) -> dict[Scan, Demand]:
        """Returns what a box needs of each scan. `probes` must be of a kind that reads no data."""
        backward.restricted(self.plan, self.demand_for(box), self.timeline, probes, limits=None)
        return probes.demands

    @cached_property
    def _grouping(self) -> frozenset[Ref]:
        """The columns by which rows are stored, grouped or joined."""
        values: list[Expression | None] = [*self.tags]
        for operator in plans.operators(self.plan):
            match operator:
                case plans.Aggregate(keys=keys):
                    values += keys.values()
                case plans.Window(calls=calls):
                    values += (each for call in calls.values() for each in call.partition)
                case plans.Join(condition=condition):
                    values.append(condition)
                case plans.Compute(values=computed):
                    values += (computed[ref] for ref in self.tags if ref in computed)
        return frozenset(Ref(name, type_) for name, type_ in columns_of(*values).items())


def normalised(plan: Plan) -> Plan:
    """Returns a plan whose joins hold their conditions, and whose scans hold none.

    Reach can then be read off each join, and any scan can be replaced by other rows.
    """

    def without_condition(node: Plan) -> Plan:
        if not isinstance(node, Scan) or (condition := node.fragment.row_condition) is None:
            return node
        scan = replace(node, fragment=replace(node.fragment, row_condition=None, is_plain=False))
        return plans.Filter(scan, substitute(condition, {c: r for r, c in node.stored.items()}))

    return plans.bottom_up(push_conditions(fold_constants(plan), prune=False), without_condition)


def is_unbounded_below(times: Ranges | None) -> bool:
    """Returns whether some times, where None stands for all, reach back without end."""
    return times is None or (bool(times) and times[0].first == MIN_TICKS)


def _scope_of(scan: Scan, times: Ranges, series: Mapping[str, pa.Array] | None) -> Scope:
    bounds = [] if scan.time is None else [(Clock(scan.time), times)]
    if series is None:
        return Scope(bounds)
    tags = {ref: series[each.name] for ref, each in scan.stored.items() if each.name in series}
    return Scope(bounds, Keys(dict(tags.items())))

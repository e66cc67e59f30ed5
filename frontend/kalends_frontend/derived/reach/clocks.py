"""Relates the columns of time in a plan, so that bounds on one give bounds on another.

A **clock** is a root, such as a table's `time`, and the steps that lead from it to a column:

    date_bin(1mo, time - 15m)    ->    time, then a shift of -15m, then monthly buckets

Every conversion may give too many times, and never too few.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Protocol, TypeAlias

import numpy as np

from kalends.errors import OutOfRangeError
from kalends_common.calendar import (
    MAX_TICKS,
    MIN_TICKS,
    Buckets,
    Calendar,
    Duration,
    Grid,
    Precision,
    Zone,
    truncate,
)
from kalends_common.calendar.ranges import Ranges, TimeRange, intersect, union
from kalends_common.catalog.types import TIMESTAMP
from kalends_common.plan.expressions import Call, Expression, Literal, Ref
from kalends_frontend.derived.reach.windows import InBuckets, InWindows, Windows, saturated
from kalends_frontend.plan import nodes as plans
from kalends_frontend.plan.nodes import Plan
from kalends_frontend.plan.time_calls import grid_of

_HOUR_S = 3_600
_DAY_S = 24 * _HOUR_S
_MOST_CLAMPED_DAYS = 4
"""More than the days by which adding months can fall short, as from January 31 to February 28."""


class Step(Protocol):
    """A function from times to times, known well enough to bound its results and its arguments."""

    def image(self, times: TimeRange, /) -> TimeRange | None:
        """Returns a range with every result for these arguments, or None if there is none."""

    def preimage(self, times: TimeRange, /) -> TimeRange | None:
        """Returns a range with every argument that has one of these results, or None."""


@dataclass(frozen=True)
class Shift:
    """A step whose result lies from `least` to `most` ticks after its argument."""

    least: int
    most: int

    def image(self, times: TimeRange) -> TimeRange:
        return TimeRange(_moved(times.first, self.least), _moved(times.last, self.most))

    def preimage(self, times: TimeRange) -> TimeRange:
        return Shift(-self.most, -self.least).image(times)


@dataclass(frozen=True)
class CalendarShift:
    """A step that adds months or calendar days, which keeps times only roughly in order."""

    calendar: Calendar
    duration: Duration

    def image(self, times: TimeRange) -> TimeRange:
        is_instant = times.first == times.last
        return self._applied(times, self.duration, slack_days=0 if is_instant else 1)

    def preimage(self, times: TimeRange) -> TimeRange:
        slack_days = _MOST_CLAMPED_DAYS if self.duration.months else 1
        return self._applied(times, -self.duration, slack_days)

    def _applied(self, times: TimeRange, duration: Duration, slack_days: int) -> TimeRange:
        slack = slack_days * _DAY_S * self.calendar.precision.ticks_per_second
        first, last = (
            edge
            if edge in (MIN_TICKS, MAX_TICKS)
            else saturated(self.calendar.move(edge, duration.months, duration.days))
            for edge in times
        )
        return Shift(duration.ticks - slack, duration.ticks + slack).image(TimeRange(first, last))


@dataclass(frozen=True)
class Binning:
    """A step to the start of a grid's bucket."""

    grid: Grid

    def image(self, times: TimeRange) -> TimeRange:
        first = self.start_of(times.first)
        if times.last == MAX_TICKS:
            return TimeRange(first, MAX_TICKS)
        return TimeRange(first, first if times.last == times.first else self.start_of(times.last))

    def preimage(self, times: TimeRange) -> TimeRange | None:
        first = MIN_TICKS if times.first == MIN_TICKS else self._last_of(times.first - 1) + 1
        return TimeRange(first, self._last_of(times.last)) if first <= times.last else None

    def start_of(self, instant: int) -> int:
        if instant <= MIN_TICKS:
            return MIN_TICKS
        if self.grid.width.is_fixed:
            return max(instant - (instant - self.grid.origin) % self.grid.width.ticks, MIN_TICKS)
        try:
            return self.grid.edge(self.grid.index_of(instant))
        except OutOfRangeError:
            return MIN_TICKS

    def _last_of(self, instant: int) -> int:
        if instant >= MAX_TICKS:
            return MAX_TICKS
        if self.grid.width.is_fixed:
            return min(
                instant + (self.grid.origin - 1 - instant) % self.grid.width.ticks, MAX_TICKS
            )
        try:
            return self.grid.edge(self.grid.index_of(instant) + 1) - 1
        except OutOfRangeError:
            return MAX_TICKS


@dataclass(frozen=True)
class Truncation:
    """A step of `date_trunc` to a local hour or less, whose buckets need not form a grid."""

    calendar: Calendar
    unit: str

    def image(self, times: TimeRange) -> TimeRange:
        return TimeRange(self._floor(times.first), self._floor(times.last))

    def preimage(self, times: TimeRange) -> TimeRange:
        if times.last == MAX_TICKS or self._floor(times.last + 1) > times.last:
            return times
        longest = 2 * _HOUR_S * self.calendar.precision.ticks_per_second
        return Shift(0, longest).image(times)

    def _floor(self, instant: int) -> int:
        with suppress(OutOfRangeError):
            if MIN_TICKS < instant < MAX_TICKS:
                return int(truncate(self.calendar, self.unit, np.array([instant]))[0])
        return MIN_TICKS if instant < 0 else instant


@dataclass(frozen=True)
class Listing:
    """A step to the start of each listed bucket that holds a time."""

    buckets: Buckets

    def image(self, times: TimeRange) -> TimeRange | None:
        return self._run(times, self.buckets.ends - 1, self.buckets.starts)

    def preimage(self, times: TimeRange) -> TimeRange | None:
        return self._run(times, self.buckets.starts, self.buckets.ends - 1)

    def _run(self, times: TimeRange, met_by: np.ndarray, ending_at: np.ndarray) -> TimeRange | None:
        """Returns the range from the first bucket whose `met_by` is not before the times, through
        the `ending_at` of the last bucket that does not start after them.
        """
        starts = self.buckets.starts
        first, last = met_by.searchsorted(times.first), starts.searchsorted(times.last, "right") - 1
        return TimeRange(int(starts[first]), int(ending_at[last])) if first <= last else None


@dataclass(frozen=True)
class WithinWindow:
    """A step to some earlier or equal time in the same window, such as its bucket's start."""

    windows: Windows

    def image(self, times: TimeRange) -> TimeRange | None:
        spans = self.windows.spans(self.windows.holding([times]))
        return TimeRange(spans[0].first, times.last) if spans else None

    def preimage(self, times: TimeRange) -> TimeRange | None:
        spans = self.windows.spans(self.windows.holding([times]))
        return TimeRange(times.first, spans[0].last) if spans else None


@dataclass(frozen=True)
class Clock:
    """A time that each row has: `root`, with each of `steps` applied in turn."""

    root: Expression
    steps: tuple[Step, ...] = ()

    def then(self, step: Step) -> "Clock":
        return Clock(self.root, (*self.steps, step))

    def converted(self, times: Ranges, other: "Clock") -> Ranges:
        """Returns the times on another clock of the same root, for rows that have these on this."""
        shared = 0
        for own_step, other_step in zip(self.steps, other.steps, strict=False):
            if own_step != other_step:
                break
            shared += 1
        for step in reversed(self.steps[shared:]):
            times = union(filter(None, map(step.preimage, times)))
        for step in other.steps[shared:]:
            times = union(filter(None, map(step.image, times)))
        return times


Bounds: TypeAlias = Sequence[tuple[Clock, Ranges]]
"""Conditions that some rows all meet: each says at which times they lie on one clock."""


def times_on(clock: Clock, bounds: Bounds) -> Ranges | None:
    """Returns the times on a clock that the bounds allow, or None if none of them bears on it."""
    known = [own.converted(times, clock) for own, times in bounds if own.root == clock.root]
    return reduce(intersect, known) if known else None


class Timeline:
    """The clock of each column of time in one plan."""

    def __init__(self, plan: Plan | None = None) -> None:
        self._clocks: dict[Ref, Clock] = {}
        self._row_times: set[Expression] = set()
        if plan is not None:
            self.learn(plan)

    def clock(self, value: Expression) -> Clock:
        """Returns the clock of an expression. One that follows no rule is its own root."""
        if isinstance(value, Ref):
            return self._clocks.get(value) or Clock(value)
        if isinstance(value, Call) and (step := _step_of(value)):
            return self.clock(value.arguments[0]).then(step)
        return Clock(value)

    def is_time(self, value: Expression) -> bool:
        """Returns whether a value follows from the `time` of a table's rows."""
        return self.clock(value).root in self._row_times

    def learn(self, plan: Plan) -> None:
        """Records the columns of a plan, each after those that it is computed from."""
        inputs = list(plans.inputs(plan).values())
        for input_ in reversed(inputs) if isinstance(plan, plans.With) else inputs:
            self.learn(input_)
        match plan:
            case plans.Scan() if plan.time is not None:
                self._row_times.add(plan.time)
            case plans.Compute(_, values) | plans.Aggregate(_, values):
                for ref, value in values.items():
                    if ref.type == TIMESTAMP and ref != value:
                        self._clocks[ref] = self.clock(value)
            case InWindows():
                self._clocks[plan.start] = self.clock(plan.source_time).then(plan.windows)
            case InBuckets():
                self._clocks[plan.start] = self.clock(plan.time).then(WithinWindow(plan.windows))
            case plans.Bucket():
                self._clocks[plan.start] = self.clock(plan.time).then(Listing(plan.buckets))
            case plans.Combine(columns=columns):
                self._row_times.update(r for r in columns if all(map(self.is_time, columns[r])))
            case plans.Mention(columns=columns):
                self._learn_mention(columns)

    def _learn_mention(self, columns: Mapping[Ref, Ref]) -> None:
        """Gives a mention's columns the steps that its query's have, from roots of its own.

        A mention that shows some of the query's own columns keeps their roots.
        """
        shared = (self.clock(own).root for own, theirs in columns.items() if own == theirs)
        roots: dict[Expression, Expression] = {root: root for root in shared}
        for own, theirs in columns.items():
            if own.type == TIMESTAMP and own != theirs:
                clock = self.clock(theirs)
                root = roots.setdefault(clock.root, Ref(f"{own.name}_root", TIMESTAMP))
                self._clocks[own] = Clock(root, clock.steps)
                if self.is_time(theirs):
                    self._row_times.add(root)


def _step_of(call: Call) -> Step | None:
    """Returns the step from a call's first argument to its result, if there is a rule for it."""
    match call:
        case Call("date_bin", (instant, *_)) if grid := grid_of(call, instant):
            return Binning(grid)
        case Call("date_trunc", (_, Literal(str(unit)), *_)):
            return Truncation(calendar_of(call), unit)
        case Call("apply") if (duration := duration_of(call)) is not None:
            if duration.is_fixed:
                return Shift(duration.ticks, duration.ticks)
            return CalendarShift(calendar_of(call), duration)
        case Call("date_bin_by_row" | "date_bin_last_by_row") if width := duration_of(call):
            longest = width.most_ticks(calendar_of(call).precision)
            return Shift(-longest, 0) if call.function == "date_bin_by_row" else Shift(0, longest)
    return None


def calendar_of(call: Call) -> Calendar:
    """Returns the calendar of a call of a time UDF, which its last two arguments name."""
    zone, precision = (each.value for each in call.arguments[-2:] if isinstance(each, Literal))
    return Calendar(Zone.named(str(zone)), Precision(precision))


def duration_of(call: Call) -> Duration | None:
    """Returns the duration that a time UDF takes before its calendar, if that is a constant."""
    match call.arguments[-5:-2]:
        case (Literal(int(months)), Literal(int(days)), Literal(int(ticks))):
            return Duration(months, days, ticks)
    return None


def _moved(instant: int, ticks: int) -> int:
    """Adds ticks to an instant. The two ends of time stand for no bound, and stay."""
    return instant if instant in (MIN_TICKS, MAX_TICKS) else saturated(instant + ticks)

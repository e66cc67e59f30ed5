"""Says in words how far a change to each source of a continuous query reaches, and what is read."""

from collections.abc import Iterator
from typing import NamedTuple

from kalends_common.calendar import MAX_TICKS, MIN_TICKS, Duration
from kalends_common.calendar.ranges import Ranges, TimeRange, union
from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import columns_of
from kalends_frontend.derived.bodies.body import Body, Box
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.reach.dependencies import Neighbours, Side
from kalends_frontend.derived.reach.probes import Lookers, NearRows, Probes
from kalends_frontend.derived.reach.scopes import Demand, Keys

_SAMPLED_WINDOWS = 12
"""A margin is stated as a figure only if so many windows in a row agree on it."""


def reach_of(body: ContinuousBody) -> Iterator[str]:
    """Yields lines that say what a change to each source reaches, and what a repair reads."""
    keys = _keys(body.sample_reach(body.sources[0]))
    for source in body.sources:
        if source.shows_time:
            yield f"a change to {source.name} reaches: {_reached(body, source)}"
    for source in body.sources:
        yield f"a repair reads of {source.name}: {_read(body, source, keys)}"


def needs_all_history(body: Body, source: Table) -> bool:
    """Returns whether a row needs more of a source's past than the last row of each series."""
    probes = _LastRowOfEachSeries(body)
    return _ends(body.reads([body.sample_times], probes).get(source.id, []))[0]


class _LastRowOfEachSeries(NearRows):
    """Answers as if only one earlier row could be found, and only in a partition by tags."""

    def __init__(self, body: Body) -> None:
        super().__init__()
        scans = (scan for scan in body.scans if scan.table.shows_time)
        columns = (
            (ref, scan.table.stored[c.name]) for scan in scans for ref, c in scan.stored.items()
        )
        self._fields = {ref.name for ref, column in columns if column.kind in ("field", "key")}

    def needed(
        self, neighbours: Neighbours, side: Side, demand: Demand, own: TimeRange, lookers: Lookers
    ) -> Ranges:
        is_by_series = self._fields.isdisjoint(columns_of(*neighbours.partition))
        return [] if neighbours.count == 1 and is_by_series else side.beyond(own)


def _reached(body: ContinuousBody, source: Table) -> str:
    near, far = body.sample_reach(source), body.sample_reach(source, Probes())
    always, at_most = (_ends(union(t for box in each for t in box.times)) for each in (near, far))
    if all(always):
        windows = "every window"
    else:
        parts = ["the window of its bucket's end" if body.is_anchored else "its own window"]
        wordings = (
            ("every earlier one", "earlier ones back to the row before it"),
            ("every later one", "later ones up to the row after it"),
        )
        margins = zip(*(_windows_around(body, source, n) for n in _samples(body)), strict=True)
        for is_always, is_possible, (everything, nearest), counts, side in zip(
            always, at_most, wordings, map(set, margins), ("earlier", "later"), strict=True
        ):
            if is_possible:
                parts.append(everything if is_always else nearest)
            elif counts != {0} and not body.is_anchored:
                parts.append(_some_windows(counts, side))
        windows = " and ".join(parts)
    tags = ", ".join(Box(keys=_keys(near)).series)
    return f"{windows}, for {f'its own {tags}' if tags else 'every group'}"


def _read(body: ContinuousBody, source: Table, keys: Keys) -> str:
    demands = body.demands(Box([body.sample_times], keys), NearRows())
    scans = body.scans_of(source.id)
    is_narrowed = all(demands[scan].condition(ref.name for ref in scan.outputs) for scan in scans)
    series = "the series that it needs" if is_narrowed else "every series"
    if not source.shows_time:
        return f"the rows that the window was first computed with, for {series}"
    times = [body.sample_times]
    always, at_most = (_ends(body.reads(times, each)[source.id]) for each in (NearRows(), Probes()))
    if all(always):
        return f"all times, for {series}"
    parts = ["the buckets that end in the window" if body.is_anchored else "the window"]
    wordings = (
        ("all earlier rows", "the rows just before it"),
        ("all later rows", "the rows just after it"),
    )
    margins = zip(*(_ticks_around(body, source, n) for n in _samples(body)), strict=True)
    for is_always, is_possible, (everything, nearest), ticks, side in zip(
        always, at_most, wordings, map(set, margins), ("before", "after"), strict=True
    ):
        if is_possible:
            parts.append(everything if is_always else nearest)
        elif ticks != {0} and not body.is_anchored:
            fixed = Duration(ticks=max(ticks)).format(body.calendar.precision)
            parts.append(f"{f'up to {fixed}' if len(ticks) == 1 else 'some time'} {side} it")
    return f"{' and '.join(parts)}, for {series}"


class _Margins(NamedTuple):
    """How far some ranges go past others, at each end."""

    before: int
    after: int

    @classmethod
    def of(cls, ranges: Ranges, own: Ranges) -> "_Margins":
        if not (ranges and own):
            return cls(0, 0)
        return cls(max(0, own[0].first - ranges[0].first), max(0, ranges[-1].last - own[-1].last))


def _samples(body: ContinuousBody) -> Iterator[Ranges]:
    """Yields some occurrences in a row, one at a time."""
    first = body.windows.schedule.last_due(body.sample_times.last)
    return ([TimeRange(index, index)] for index in range(first, first + _SAMPLED_WINDOWS))


def _windows_around(body: ContinuousBody, source: Table, occurrence: Ranges) -> _Margins:
    """Returns how many other windows a change within one reaches, whatever the rows are."""
    times = body.windows.spans(occurrence)
    boxes = body.affected(body.scans_of(source.id), times, None, NearRows())
    reached = body.occurrences_of(union(each for box in boxes for each in box.times))
    return _Margins.of(reached, body.windows.holding(times))


def _ticks_around(body: ContinuousBody, source: Table, occurrence: Ranges) -> _Margins:
    """Returns how far outside a window its rows need a source, whatever the rows are."""
    read = body.reads(body.all_times_of(occurrence), NearRows())[source.id]
    return _Margins.of(read, body.windows.spans(occurrence))


def _some_windows(counts: set[int], side: str) -> str:
    if max(counts) == 1:
        return f"one {side} window"
    return f"up to {max(counts):,} {side} ones" if len(counts) == 1 else f"some {side} ones"


def _keys(boxes: list[Box]) -> Keys:
    return Keys.union([box.keys for box in boxes]) if boxes else Keys()


def _ends(times: Ranges) -> tuple[bool, bool]:
    """Returns whether some times have no first one, and whether they have no last."""
    return bool(times) and times[0].first == MIN_TICKS, bool(times) and times[-1].last == MAX_TICKS

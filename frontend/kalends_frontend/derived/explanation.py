"""Says in words how far a change to each source of a continuous query reaches, and what is read."""

from collections.abc import Iterator

from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.calendar.ranges import Ranges, TimeRange, union
from kalends_common.catalog.schema import Table
from kalends_common.plan.expressions import columns_of
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.bodies.continuous import ContinuousBody
from kalends_frontend.derived.reach.dependencies import Neighbours, Side
from kalends_frontend.derived.reach.probes import Lookers, NearRows, Probes
from kalends_frontend.derived.reach.scopes import Demand, Keys


def reach_of(body: ContinuousBody) -> Iterator[str]:
    """Yields lines that say what a change to each source reaches, and what a repair reads."""
    keys = _keys(body.sample_reach(body.sources[0]))
    for source in body.sources:
        if source.shows_time:
            yield f"a change to {source.name} reaches: {_reached(body, source)}"
    for source in body.sources:
        yield f"a repair reads of {source.name}: {_read(body, source, keys)}"


def needs_all_history(body: ContinuousBody, source: Table) -> bool:
    """Returns whether a window needs more of a source's past than the last row of each series."""
    probes = _LastRowOfEachSeries(body)
    return _ends(body.reads([body.sample_times], probes).get(source.id, []))[0]


class _LastRowOfEachSeries(NearRows):
    """Answers as if only one earlier row could be found, and only in a partition by tags."""

    def __init__(self, body: ContinuousBody) -> None:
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
        for is_always, is_possible, (everything, nearest) in zip(
            always, at_most, wordings, strict=True
        ):
            if is_possible:
                parts.append(everything if is_always else nearest)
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
    for is_always, is_possible, (everything, nearest) in zip(
        always, at_most, wordings, strict=True
    ):
        if is_possible:
            parts.append(everything if is_always else nearest)
    return f"{' and '.join(parts)}, for {series}"


def _keys(boxes: list[Box]) -> Keys:
    return Keys.union([box.keys for box in boxes]) if boxes else Keys()


def _ends(times: Ranges) -> tuple[bool, bool]:
    """Returns whether some times have no first one, and whether they have no last."""
    return bool(times) and times[0].first == MIN_TICKS, bool(times) and times[-1].last == MAX_TICKS

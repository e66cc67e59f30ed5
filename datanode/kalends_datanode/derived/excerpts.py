"""Turns the boxes of a table's journal into the changes that a reader is told of.

A change is some series by some ranges of time. Merging changes keeps all their ranges apart, so
what it loses is which of the series changed in which range.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import pairwise
from operator import attrgetter
from typing import NamedTuple, Self

import numpy as np

from kalends.v1.derived_pb2 import CountedRanges, ReadJournalsRequest, ReadJournalsResponse
from kalends_common.calendar import MAX_TICKS, MIN_TICKS
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import encode_columns
from kalends_common.limits import MIB
from kalends_datanode.storage.rows import series_sets
from kalends_datanode.storage.rows.runs import SeriesIds
from kalends_datanode.storage.rows.series_sets import ANY_SERIES, SeriesSet
from kalends_datanode.storage.table.boxes import Box
from kalends_datanode.storage.table.journal import series_if_few
from kalends_datanode.storage.table.snapshots import TableSnapshot

DEFAULT_MAX_CHANGES = 128
MAX_WATERMARKS = 64
"""The most changes, beyond those asked for, that are kept apart for their `expired_before`."""

MAX_CHANGE_SERIES = 100_000
"""The most series that one change lists. With more, it stands for every series."""
MAX_LISTED_SERIES = 250_000
MAX_LISTED_BYTES = 32 * MIB
"""The most series, and bytes of their text tags, that the changes of one journal list together."""

_FEW_SERIES = 1_024
"""Changes with up to this many series are listed first, and then the others, earliest first."""

_MAX_SERIES_OF_ALL_CHANGES = 4_096
_FIRST = attrgetter("first")
_INT64_MODULUS = 1 << 64


class _Change(NamedTuple):
    """Some boxes that a reader is told of as one."""

    boxes: list[Box]
    """The boxes in order of their first time."""
    series: SeriesSet
    watermark: int
    """The boxes' `expired_before` if it may matter to their rows, and otherwise MIN_TICKS."""

    @classmethod
    def union(cls, changes: Sequence[Self]) -> Self:
        if len(changes) == 1:
            return changes[0]
        boxes = sorted((box for each in changes for box in each.boxes), key=_FIRST)
        series = series_sets.union(each.series for each in changes)
        return cls(boxes, series, min(each.watermark for each in changes))

    @property
    def first(self) -> int:
        return self.boxes[0].first

    @property
    def offset(self) -> int:
        return max(box.offset for box in self.boxes)


def read_journal(
    snapshot: TableSnapshot,
    table: Table,
    request: ReadJournalsRequest,
    part: ReadJournalsRequest.Part,
) -> ReadJournalsResponse.Journal:
    """Answers one part of a request from the snapshot of its table."""
    found = ReadJournalsResponse.Journal(
        offset=snapshot.offset,
        changed_offset=snapshot.journal.changed_offset,
        expired_before=_if_set(snapshot.hidden_before),
        purged_before=_if_set(snapshot.purged_before),
        reopened_offset=snapshot.reopened_offset,
        lost_before=_if_set(snapshot.lost_before),
    )
    if not part.HasField("since") or part.since >= found.changed_offset:
        return found
    whole = snapshot.journal.boxes()
    boxes, latest = list(whole.since(part.since)), int(whole.lasts.max())
    with_series = request.with_series and bool(table.tags)
    by_change = with_series and request.series_by_change
    changes = [
        _Change([box], box.series if by_change else ANY_SERIES, _watermark(box, latest))
        for box in boxes
    ]
    changes = sorted(_merge(changes, request.max_changes), key=lambda change: change.offset)
    for change in changes:
        expired_before = _if_set(min(box.expired_before for box in change.boxes))
        message = found.changes.add(offset=change.offset, expired_before=expired_before)
        _add_times(change.boxes, message.times)
    ids = None
    if by_change:
        ids = _list_series(changes, found.changes, snapshot.series.max_bytes)
    elif with_series:  # A frontend of the first release asks for those of all changes together.
        ids = series_if_few((box.series for box in boxes), _MAX_SERIES_OF_ALL_CHANGES)
    if ids is not None:
        tags = {tag.name: snapshot.series.tag(tag.name, tag.type, ids) for tag in table.tags}
        found.series = encode_columns(tags)
    return found


def _watermark(box: Box, latest: int) -> int:
    """Returns a box's `expired_before` if it begins nearer to that than to the `latest` time."""
    is_near = box.first - box.expired_before < latest - box.first
    return box.expired_before if is_near else MIN_TICKS


def _merge(changes: list[_Change], max_changes: int) -> list[_Change]:
    """Merges changes of one box each, until about `max_changes` are left.

    If that is 0, those of different records stay apart as long as they are few.
    """
    if not max_changes:
        changes = _merge_equal(changes, lambda change: (change.offset, change.series))
        if len(changes) <= DEFAULT_MAX_CHANGES:
            return changes
    max_changes = max_changes or DEFAULT_MAX_CHANGES
    if max_changes == 1:
        changes = _merge_equal(changes, lambda _: None)
    changes = _merge_equal(changes, lambda change: change.series)
    changes = _merge_equal(changes, lambda change: frozenset(_ranges(change)))
    return _merge_nearest(changes, max_changes) if len(changes) > max_changes else changes


def _merge_equal(changes: Iterable[_Change], key: Callable[[_Change], Hashable]) -> list[_Change]:
    groups: dict[Hashable, list[_Change]] = defaultdict(list)
    for change in changes:
        groups[change.watermark, key(change)].append(change)
    return [_Change.union(group) for group in groups.values()]


def _merge_nearest(changes: list[_Change], count: int) -> list[_Change]:
    """Puts changes in order of time, and merges all but the neighbours that are most unlike."""
    changes = sorted(changes, key=lambda change: (change.watermark, change.first))
    lasts = [max(box.last for box in change.boxes) for change in changes]
    sizes = [math.log2(_count(change.series)) for change in changes]
    watermark_steps: dict[int, float] = {}
    losses: dict[int, float] = {}
    for at, (before, change) in enumerate(pairwise(changes), start=1):
        if before.watermark != change.watermark:
            watermark_steps[at] = change.watermark - before.watermark
        else:
            distance = change.first - before.first + abs(lasts[at] - lasts[at - 1])
            losses[at] = distance * (1 + abs(sizes[at] - sizes[at - 1]))
    cuts = sorted([*_greatest(watermark_steps, MAX_WATERMARKS), *_greatest(losses, count - 1)])
    return [_Change.union(changes[start:stop]) for start, stop in pairwise([0, *cuts, None])]


def _greatest(values: dict[int, float], count: int) -> list[int]:
    """Returns the keys of the `count` greatest values."""
    return sorted(values, key=values.__getitem__, reverse=True)[:count]


def _list_series(
    changes: Sequence[_Change], messages: Sequence[ReadJournalsResponse.Change], tag_bytes: int
) -> SeriesIds | None:
    """Returns the series to list, and tells each change's message which of them are its own."""
    room = min(MAX_LISTED_SERIES, MAX_LISTED_BYTES // max(tag_bytes, 1))
    counts = {change.series: _count(change.series) for change in changes}
    starts: dict[SeriesSet, int] = {}
    listed = 0
    for change in sorted(changes, key=lambda each: (counts[each.series] > _FEW_SERIES, each.first)):
        fits = counts[change.series] <= min(MAX_CHANGE_SERIES, room - listed)
        if fits and change.series not in starts:
            starts[change.series] = listed
            listed += counts[change.series]
    for change, message in zip(changes, messages, strict=True):
        message.series_count = counts[change.series] if change.series in starts else 0
        message.series_start = starts.get(change.series, 0)
    return np.concatenate([series_sets.decode(each) for each in starts]) if starts else None


def _count(series: SeriesSet) -> int:
    """Returns the size of a set, which for `ANY_SERIES` is more than a change can list."""
    return MAX_CHANGE_SERIES + 1 if series == ANY_SERIES else series_sets.count(series)


def _ranges(change: _Change) -> Iterable[tuple[int, int]]:
    return ((box.first, box.last) for box in change.boxes)


def _add_times(boxes: Iterable[Box], message: CountedRanges) -> None:
    """Fills a message with the ranges of boxes in order of time, joining those that overlap.

    Most changes have a box or two, for which this is several times as fast as arrays are.
    """
    edges: list[int] = []
    rows: list[int] = []
    for box in boxes:
        if edges and box.first <= edges[-1]:
            edges[-1] = max(edges[-1], box.last)
            rows[-1] += box.rows
        else:
            edges += box.first, box.last
            rows.append(box.rows)
    steps = [edge - before for before, edge in pairwise([0, *edges])]
    message.steps.extend([step if step <= MAX_TICKS else step - _INT64_MODULUS for step in steps])
    message.rows.extend(rows)


def _if_set(ticks: int) -> int | None:
    return ticks if ticks > MIN_TICKS else None

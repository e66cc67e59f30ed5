"""Boxes, which cover changed rows in a journal. A box is some series by one range of time.

Every row is counted in exactly one box. The rows of a record are covered by few boxes, which keep a
late row apart from the series that were on time. An ordinary batch takes one.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from kalends.v1.storage_pb2 import JournalBoxes
from kalends_common.calendar import MIN_TICKS, Precision, Ticks
from kalends_common.calendar.ranges import Ranges
from kalends_common.columnar.arrays import Mask
from kalends_common.kernels import numbers as kernel
from kalends_datanode.storage.rows import series_sets
from kalends_datanode.storage.rows.runs import Positions, SeriesIds, group_bounds
from kalends_datanode.storage.rows.series_sets import SeriesSet

MAX_RANGES = 1_024
"""The most ranges of time into which the rows of one record are cut."""

EXACT_INSTANTS = 32
"""A record with up to this many rows has a box for each time."""

_SPLIT_RANGES = 8
"""Among more ranges, only those with one in this many of a record's rows are split by series."""

_MINUTES_PER_DAY = 1_440
_STEP_TOLERANCE = 8
"""Two gaps are the same step of a regular series if they differ by at most one part in this."""

_DENSE_IDS_PER_ROW = 32


class Box(NamedTuple):
    """Some series by one range of time. `JournalBoxes` in storage.proto describes the fields."""

    series: SeriesSet
    first: int
    last: int
    rows: int
    offset: int = 0
    expired_before: int = MIN_TICKS


class _Extents(NamedTuple):
    """The first and last time, and the number of rows, of each of some series."""

    series: SeriesIds
    firsts: Ticks
    lasts: Ticks
    rows: Positions


_NUMBERS = len(Box._fields) - 1


@dataclass(frozen=True, eq=False, slots=True)
class Boxes:
    """Some boxes, kept by column."""

    series: NDArray[np.object_]
    """The `SeriesSet` of each box."""
    numbers: NDArray[np.int64]
    """A row for each box, with the other fields of `Box` in order."""

    @classmethod
    def of(cls, boxes: Sequence[Box]) -> Self:
        numbers = np.array([box[1:] for box in boxes], np.int64).reshape(-1, _NUMBERS)
        return cls(np.array([box.series for box in boxes], object), numbers)

    @classmethod
    def concatenate(cls, parts: Sequence["Boxes"]) -> "Boxes":
        if len(parts) <= 1:
            return parts[0] if parts else cls.of([])
        series = np.concatenate([part.series for part in parts])
        return cls(series, np.concatenate([part.numbers for part in parts]))

    def __len__(self) -> int:
        return len(self.series)

    def __iter__(self) -> Iterator[Box]:
        return map(Box, self.series.tolist(), *self.numbers.T.tolist())

    @property
    def firsts(self) -> Ticks:
        return self.numbers[:, 0]

    @property
    def lasts(self) -> Ticks:
        return self.numbers[:, 1]

    @property
    def rows(self) -> NDArray[np.int64]:
        return self.numbers[:, 2]

    @property
    def offsets(self) -> NDArray[np.int64]:
        return self.numbers[:, 3]

    @property
    def expired_before(self) -> Ticks:
        return self.numbers[:, 4]

    @property
    def series_bytes(self) -> int:
        """The size of the distinct sets of series."""
        return sum(map(len, set(self.series.tolist())))

    def take(self, positions: Positions | Mask | slice) -> "Boxes":
        return Boxes(self.series[positions], self.numbers[positions])

    def since(self, offset: int) -> "Boxes":
        """Of boxes in order of offset, returns those with a change made after a log offset."""
        return self.take(slice(int(self.offsets.searchsorted(offset, side="right")), None))

    def logged(self, offset: int, expired_before: int) -> "Boxes":
        """Returns these boxes as those of the record at `offset`, logged under a watermark."""
        logged = Boxes(self.series, self.numbers.copy())
        logged.offsets[:], logged.expired_before[:] = offset, expired_before
        return logged

    def merged(self, starts: Positions) -> "Boxes":
        """Makes one box of those from each of `starts` up to the next. The first must be 0."""
        stops = np.append(starts[1:], len(self))
        series = self.series[starts]
        for each in np.flatnonzero(stops - starts > 1).tolist():
            series[each] = series_sets.union(self.series[starts[each] : stops[each]].tolist())
        columns = [
            np.minimum.reduceat(self.firsts, starts),
            np.maximum.reduceat(self.lasts, starts),
            np.add.reduceat(self.rows, starts),
            np.maximum.reduceat(self.offsets, starts),
            np.minimum.reduceat(self.expired_before, starts),
        ]
        return Boxes(series, np.stack(columns, axis=1))

    def to_proto(self) -> JournalBoxes:
        sets: dict[SeriesSet, int] = {}
        places = [sets.setdefault(each, len(sets)) for each in self.series.tolist()]
        return JournalBoxes(
            series_sets=list(sets),
            series=places,
            first_steps=np.diff(self.firsts, prepend=0).tolist(),
            lengths=(self.lasts - self.firsts).tolist(),
            rows=self.rows.tolist(),
            offset_steps=np.diff(self.offsets, prepend=0).tolist(),
            expired_before_steps=np.diff(self.expired_before, prepend=0).tolist(),
        )

    @classmethod
    def from_proto(cls, message: JournalBoxes) -> Self:
        firsts = np.array(message.first_steps, np.int64).cumsum()
        columns = [
            firsts,
            firsts + np.array(message.lengths, np.int64),
            np.array(message.rows, np.int64),
            np.array(message.offset_steps, np.int64).cumsum(),
            np.array(message.expired_before_steps, np.int64).cumsum(),
        ]
        sets = np.array(list(message.series_sets), object)
        return cls(sets[np.array(message.series, np.intp)], np.stack(columns, axis=1))


def ticks_per_minute(precision: Precision) -> int:
    return 60 * precision.ticks_per_second


def cover_deletion(series: SeriesIds | None, ranges: Ranges) -> Boxes:
    """Covers the deleted times of some series, or of all if that is None. No rows are counted."""
    deleted = series_sets.encode(series)
    return Boxes.of([Box(deleted, first, last, rows=0) for first, last in ranges])


def cover_rows(
    series: SeriesIds, time: Ticks, precision: Precision, exact_before: int = MIN_TICKS
) -> Boxes:
    """Covers one or more written rows, given each row's series and time.

    If one is earlier than `exact_before`, each of up to `MAX_RANGES` times has a box. A reader can
    then count the rows on each side of any window's edge.
    """
    first, last = kernel.bounds(time)
    minute = ticks_per_minute(precision)
    if first == last or (len(time) > EXACT_INSTANTS and first // minute == last // minute):
        return Boxes.of([Box(series_sets.encode(series), first, last, len(time))])

    is_sorted = not (time[1:] < time[:-1]).any()
    ascending = time if is_sorted else np.sort(time)
    bounds = group_bounds(ascending)
    if len(time) > EXACT_INSTANTS and (first >= exact_before or len(bounds) - 1 > MAX_RANGES):
        bounds = _range_bounds(ascending, bounds, minute)
    if len(bounds) > 2 and not is_sorted:
        series, time = series[time.argsort()], ascending
    firsts, lasts = ascending[bounds[:-1]].tolist(), ascending[bounds[1:] - 1].tolist()
    boxes: list[Box] = []
    for (start, stop), first, last in zip(pairwise(bounds.tolist()), firsts, lasts, strict=True):
        ids = series[start:stop]
        whole = Box(series_sets.encode(ids), first, last, len(ids))
        may_split = len(firsts) <= _SPLIT_RANGES or _SPLIT_RANGES * len(ids) >= len(series)
        if may_split and not _is_filled(whole, ids, time[start:stop], minute):
            boxes += _split_by_series(whole, ids, time[start:stop], minute)
        else:
            boxes.append(whole)
    return Boxes.of(boxes)


def _range_bounds(time: Ticks, bounds: Positions, minute: int) -> Positions:
    """Given the `group_bounds` of ascending times, returns those of fewer ranges that cover them.

    Readings that follow each other closely or regularly share a range. A stray one has its own.
    """
    instants = time if len(bounds) > len(time) else time[bounds[:-1]]
    gaps = (instants[1:] - instants[:-1]).view(np.uint64)
    is_cut = gaps > minute
    widest = int(gaps.max())
    if widest > minute and len(instants) > EXACT_INSTANTS:
        narrowest = int(gaps.min())
        longest_step = _MINUTES_PER_DAY * minute
        if widest <= min(longest_step, narrowest + narrowest // _STEP_TOLERANCE):
            return bounds[[0, -1]]
        shorter, longer = np.minimum(gaps[1:], gaps[:-1]), np.maximum(gaps[1:], gaps[:-1])
        is_step = (longer - shorter <= shorter // _STEP_TOLERANCE) & (longer <= longest_step)
        starts_three = is_step[1:] & is_step[:-1]
        for shift in range(3):
            is_cut[shift : shift + len(starts_three)] &= ~starts_three
    cuts = is_cut.nonzero()[0]
    if len(cuts) >= MAX_RANGES:
        # Among so many, only a gap that stands out is worth a box.
        cuts = cuts[gaps[cuts] // 2 > np.partition(gaps[cuts], -MAX_RANGES)[-MAX_RANGES]]
    return bounds.take(np.concatenate([[0], cuts + 1, [-1]]))


def _is_filled(whole: Box, series: SeriesIds, time: Ticks, minute: int) -> bool:
    """Says, if that is quick to see, that each series has rows in a box's first and last minute."""
    if whole.first // minute == whole.last // minute:
        return True
    count = series_sets.count(whole.series)
    return count == 1 or (
        time[count - 1] // minute == whole.first // minute == time[:count].max() // minute
        and time[-count:].min() // minute == whole.last // minute
        and series_sets.encode(series[:count])
        == series_sets.encode(series[-count:])
        == whole.series
    )


def _split_by_series(whole: Box, series: SeriesIds, time: Ticks, minute: int) -> list[Box]:
    """Splits the box of some rows, so that one series' backlog does not widen the others' times.

    Series stay together if their first rows are as many minutes from the end of the box, within a
    factor of two, and so are their last rows.
    """
    extents = _extents(whole, series, time)
    if int(extents.firsts.max()) == whole.first and int(extents.lasts.min()) == whole.last:
        return [whole]

    def scale(times: Ticks) -> NDArray[np.int32]:
        """Returns the number of bits in each time's distance from the end, in minutes."""
        return np.frexp(whole.last // minute - times // minute)[1]

    kinds = scale(extents.firsts) * np.iinfo(np.int64).bits + scale(extents.lasts)
    found = np.bincount(kinds).nonzero()[0]
    if len(found) == 1:
        return [whole]
    boxes = []
    for kind in found:
        own = (kinds == kind).nonzero()[0]
        first, last = int(extents.firsts[own].min()), int(extents.lasts[own].max())
        rows = int(extents.rows[own].sum())
        boxes.append(Box(series_sets.encode(extents.series[own]), first, last, rows))
    return boxes


def _extents(whole: Box, series: SeriesIds, time: Ticks) -> _Extents:
    """Finds the first and last time of each series among the rows of a box, without sorting."""
    bounds = group_bounds(series)
    if len(bounds) - 1 == series_sets.count(whole.series):  # Each series' rows are together.
        starts = bounds[:-1]
        firsts, lasts = np.minimum.reduceat(time, starts), np.maximum.reduceat(time, starts)
        return _Extents(series[starts], firsts, lasts, bounds[1:] - starts)
    ids = series_sets.decode(whole.series)
    if ids[-1] - ids[0] + 1 == len(ids):
        places = np.subtract(series, ids[0], dtype=np.intp)
    elif ids[-1] - ids[0] < _DENSE_IDS_PER_ROW * len(series):
        place_by_id = np.empty(ids[-1] - ids[0] + 1, np.intp)
        place_by_id[ids - ids[0]] = np.arange(len(ids))
        places = place_by_id.take(series - ids[0])
    else:
        places = ids.searchsorted(series)
    firsts, lasts = np.full(len(ids), whole.last), np.full(len(ids), whole.first)
    np.minimum.at(firsts, places, time)
    np.maximum.at(lasts, places, time)
    return _Extents(ids, firsts, lasts, np.bincount(places))

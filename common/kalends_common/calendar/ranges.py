"""Sets of instants, held as ascending disjoint ranges, and maps from such ranges to values."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from operator import itemgetter
from typing import Generic, NamedTuple, Self, TypeAlias, TypeVar

import numpy as np

from kalends.v1 import fragment_pb2
from kalends_common.calendar.ticks import MAX_TICKS, MIN_TICKS, Ticks
from kalends_common.columnar.arrays import Mask


class TimeRange(NamedTuple):
    """A range of instants. Both ends are included, so it can hold the last instant there is."""

    first: int
    last: int

    def to_proto(self) -> fragment_pb2.TimeRange:
        return fragment_pb2.TimeRange(first=self.first, last=self.last)

    @classmethod
    def from_proto(cls, message: fragment_pb2.TimeRange) -> Self:
        return cls(message.first, message.last)


ALL_TIME = (TimeRange(MIN_TICKS, MAX_TICKS),)

Ranges: TypeAlias = Sequence[TimeRange]
"""A set of instants, as ranges that ascend and do not overlap."""

_Value = TypeVar("_Value")
_FIRST, _LAST = itemgetter(0), itemgetter(1)


def hull(ranges: Iterable[TimeRange]) -> TimeRange:
    """Returns the smallest range that covers all the ranges. There must be at least one."""
    firsts, lasts = zip(*ranges, strict=True)
    return TimeRange(min(firsts), max(lasts))


def joined(ranges: Ranges) -> list[TimeRange]:
    """Returns the same instants, with adjacent ranges merged."""
    result: list[TimeRange] = []
    for each in ranges:
        if result and result[-1].last + 1 == each.first:
            result[-1] = TimeRange(result[-1].first, each.last)
        else:
            result.append(each)
    return result


def union(ranges: Iterable[TimeRange]) -> list[TimeRange]:
    """Returns the instants of ranges that come in any order and may overlap, as `Ranges`."""
    result: list[TimeRange] = []
    for each in sorted(ranges):
        if result and each.first <= result[-1].last + 1:
            result[-1] = TimeRange(result[-1].first, max(result[-1].last, each.last))
        else:
            result.append(each)
    return result


def clip(ranges: Ranges, bounds: TimeRange) -> list[TimeRange]:
    """Returns the parts of the ranges that lie within `bounds`."""
    if bounds.last < bounds.first:
        return []
    start, stop = _touching(ranges, bounds)
    parts = list(ranges[start:stop])
    if parts and parts[0].first < bounds.first:
        parts[0] = TimeRange(bounds.first, parts[0].last)
    if parts and parts[-1].last > bounds.last:
        parts[-1] = TimeRange(parts[-1].first, bounds.last)
    return parts


def intersect(one: Ranges, other: Ranges) -> list[TimeRange]:
    """Returns the instants that are in both sets of ranges."""
    fewer, more = sorted((one, other), key=len)
    return [part for each in fewer for part in clip(more, each)]


def meets(ranges: Ranges, bounds: TimeRange) -> bool:
    """Returns whether any of the ranges shares an instant with `bounds`."""
    start, stop = _touching(ranges, bounds)
    return start < stop


def subtract(ranges: Ranges, holes: Ranges) -> list[TimeRange]:
    """Returns the parts of the ranges that lie in none of the holes."""
    if not holes:
        return list(ranges)
    result = []
    for each in ranges:
        first = each.first
        for hole in clip(holes, each):
            if first < hole.first:
                result.append(TimeRange(first, hole.first - 1))
            first = hole.last + 1
        if first <= each.last:
            result.append(TimeRange(first, each.last))
    return result


def touch(ranges: Ranges, firsts: Ticks, lasts: Ticks) -> Mask:
    """Returns, for each `i`, whether `firsts[i]` through `lasts[i]` overlaps any of `ranges`."""
    if len(ranges) == 1:
        return (lasts >= ranges[0].first) & (firsts <= ranges[0].last)
    edges = _edges(ranges)
    begun = np.searchsorted(edges[:, 0], lasts, side="right")
    touching: Mask = begun > np.searchsorted(edges[:, 1], firsts)
    return touching


def enclose(ranges: Ranges, firsts: Ticks, lasts: Ticks) -> Mask:
    """Returns, for each `i`, whether `firsts[i]` through `lasts[i]` lies within one of `ranges`."""
    if len(ranges) == 1:
        return (firsts >= ranges[0].first) & (lasts <= ranges[0].last)
    edges = _edges(ranges)
    begun = np.searchsorted(edges[:, 0], firsts, side="right")
    enclosed: Mask = begun > np.searchsorted(edges[:, 1], lasts)
    return enclosed


def contain(ranges: Ranges, times: Ticks) -> Mask:
    """Returns, for each time, whether it is in one of the ranges."""
    return touch(ranges, times, times)


@dataclass(frozen=True)
class RangeMap(Generic[_Value]):
    """An immutable map from some ascending, disjoint time ranges to a value for each."""

    ranges: tuple[TimeRange, ...] = ()
    values: tuple[_Value, ...] = ()

    @classmethod
    def of(cls, entries: Iterable[tuple[TimeRange, _Value]]) -> "RangeMap[_Value]":
        """Makes a map from disjoint entries in any order."""
        ordered = sorted(entries, key=_FIRST)
        return cls(tuple(map(_FIRST, ordered)), tuple(map(_LAST, ordered)))

    def __len__(self) -> int:
        return len(self.ranges)

    def __iter__(self) -> Iterator[tuple[TimeRange, _Value]]:
        return zip(self.ranges, self.values, strict=True)

    def over(self, bounds: TimeRange) -> Iterator[tuple[TimeRange, _Value]]:
        """Returns the entries that share an instant with `bounds`."""
        start, stop = _touching(self.ranges, bounds)
        return zip(self.ranges[start:stop], self.values[start:stop], strict=True)

    def with_value(self, ranges: Ranges, value: _Value) -> "RangeMap[_Value]":
        """Returns a copy in which `ranges` map to `value`, in place of whatever was there."""
        if not ranges:
            return self
        bounds = hull(ranges)
        start, stop = _touching(self.ranges, bounds)
        left = [(rest, old) for each, old in self.over(bounds) for rest in subtract([each], ranges)]
        middle = RangeMap.of([*left, *((each, value) for each in ranges)])
        return RangeMap(
            self.ranges[:start] + middle.ranges + self.ranges[stop:],
            self.values[:start] + middle.values + self.values[stop:],
        )


def _edges(ranges: Ranges) -> Ticks:
    """Returns the first and the last instant of each range, as the rows of a matrix."""
    return np.fromiter(chain.from_iterable(ranges), np.int64, 2 * len(ranges)).reshape(-1, 2)


def _touching(ranges: Ranges, bounds: TimeRange) -> tuple[int, int]:
    """Returns the start and stop of the slice of `ranges` that overlaps `bounds`."""
    start = bisect_left(ranges, bounds.first, key=_LAST)
    return start, bisect_right(ranges, bounds.last, key=_FIRST)

"""Keeps boxes that await computing apart, so that one key's change moves no other key's rows."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from kalends_common.calendar.ranges import Ranges, TimeRange, union
from kalends_frontend.derived.bodies.body import Box
from kalends_frontend.derived.reach.scopes import Keys
from kalends_frontend.derived.reach.windows import count_of

MAX_KEYS = 500_000
"""The most keys that a box lists. One with more stands for every key."""

_MAX_GROWTH = 8


def disjoint(boxes: Iterable[Box], max_boxes: int) -> list[Box]:
    """Returns boxes that cover the same rows and share no time, in order of their first times.

    Past `max_boxes`, neighbours in that order are merged, and so cover other rows too.
    """
    by_times: dict[tuple[TimeRange, ...], list[Keys]] = defaultdict(list)
    for box in boxes:
        if box.times:
            by_times[tuple(box.times)].append(box.keys)
    merged = [Box(times, _all_of(keys)) for times, keys in by_times.items()]
    if len(merged) > 1:
        merged = _cut_at_edges(merged)
    if len(merged) <= max_boxes:
        return merged
    size = -(-len(merged) // max_boxes)
    return [joined(merged[first : first + size]) for first in range(0, len(merged), size)]


def joined(boxes: Sequence[Box]) -> Box:
    """Returns one box that covers them all."""
    times = union(each for box in boxes for each in box.times)
    return Box(times, _all_of([box.keys for box in boxes]))


def adds_little(whole: Box, boxes: Sequence[Box]) -> bool:
    """Returns whether `whole`, which is the boxes `joined`, has at most a few times their rows.

    A key may have one row in each range of time, or one at each instant, so both are tried.
    """
    if any(box.keys.columns.keys() != whole.keys.columns.keys() for box in boxes):
        return False

    def rows(box: Box, per_key: Callable[[Ranges], int]) -> int:
        return (box.keys.count or 1) * per_key(box.times)

    return all(
        rows(whole, per_key) <= _MAX_GROWTH * sum(rows(box, per_key) for box in boxes)
        for per_key in (len, count_of)
    )


def _cut_at_edges(boxes: Sequence[Box]) -> list[Box]:
    """Returns a box for each set of these that overlap, with the times at which they do."""
    toggles: dict[int, set[int]] = defaultdict(set)
    for number, box in enumerate(boxes):
        for first, last in union(box.times):
            toggles[first].add(number)
            toggles[last + 1].add(number)
    times_of: dict[frozenset[int], list[TimeRange]] = defaultdict(list)
    keyless = frozenset(number for number, box in enumerate(boxes) if not box.keys.columns)
    covering: frozenset[int] = frozenset()
    start = 0
    for edge in sorted(toggles):
        if covering:
            # Wherever one box has every key, the others add nothing.
            times_of[keyless if covering & keyless else covering].append(TimeRange(start, edge - 1))
        covering, start = covering ^ toggles[edge], edge
    return [
        Box(union(times), _all_of([boxes[number].keys for number in sorted(numbers)]))
        for numbers, times in times_of.items()
    ]


def _all_of(sets: Sequence[Keys]) -> Keys:
    keys = Keys.union(sets)
    return keys if (keys.count or 0) <= MAX_KEYS else Keys()

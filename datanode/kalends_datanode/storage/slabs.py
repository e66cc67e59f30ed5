"""Cuts time where the set of sources changes, so that only those in one slab can share a key."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import pairwise

from kalends_common.plan.fragments import TimeRange


def slabs(times: Sequence[TimeRange], shard_duration: int) -> Iterator[tuple[TimeRange, list[int]]]:
    """Ascending ranges of whole shards, each with the positions in `times` that reach into it."""
    toggles: defaultdict[int, set[int]] = defaultdict(set)
    for position, (first, last) in enumerate(times):
        toggles[first // shard_duration].add(position)
        toggles[last // shard_duration + 1].add(position)
    inside: set[int] = set()
    for start, stop in pairwise(sorted(toggles)):
        inside ^= toggles[start]
        if inside:
            yield TimeRange(start * shard_duration, stop * shard_duration - 1), sorted(inside)

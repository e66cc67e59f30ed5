"""The distinct series of some lines, and their tags by column."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from kalends_common.columnar.arrays import Positions, spans

_Value = TypeVar("_Value", bound=Hashable)


class SeriesKey(NamedTuple):
    """A parsed `measurement,tag=value,...`, the part of a line that names its series."""

    measurement: str
    names: bytes
    """The tags' names, without escapes. Each ends with a newline, which no name can hold."""
    values: bytes
    """The tags' values, in the same form as `names`."""


class TagValues(NamedTuple):
    """The values that some series have for one tag."""

    series: Positions
    """The series that have the tag, in ascending order. One that repeats the tag is here twice."""
    texts: pa.BinaryArray


class SeriesKeys(tuple[SeriesKey, ...]):
    """A tuple of distinct series keys.

    Its properties are cached, since many requests may bring the same keys and share one tuple.
    """

    @cached_property
    def measurements(self) -> dict[str, tuple[Positions, "SeriesKeys"]]:
        """For each measurement, the positions of its keys, and those keys."""
        found = _positions_by_value([key.measurement for key in self])
        return {name: (positions, self.take(positions)) for name, positions in found.items()}

    @cached_property
    def tags(self) -> dict[str, TagValues]:
        """The values of each tag, in the order of the tags' names."""
        data = np.frombuffer(b"".join([key.values for key in self]), np.uint8)
        ends = np.flatnonzero(data == ord("\n"))
        starts = np.append(0, ends + 1)
        counts = np.empty(len(self), np.intp)
        found: dict[str, list[tuple[Positions, int]]] = defaultdict(list)
        for names, series in _positions_by_value([key.names for key in self]).items():
            counts[series] = names.count(b"\n")
            for place, name in enumerate(names.decode().split("\n")[:-1]):
                found[name].append((series, place))
        firsts = counts.cumsum() - counts
        tags = {}
        for name, places in sorted(found.items()):
            series = np.concatenate([own for own, _ in places])
            which = np.concatenate([firsts[own] + place for own, place in places])
            if len(places) > 1:
                series, which = np.sort(series, kind="stable"), np.sort(which, kind="stable")
            tags[name] = TagValues(series, spans(data, starts[which], ends[which]))
        return tags

    @cached_property
    def tag_count(self) -> int:
        """How many distinct tag names the keys have."""
        layouts = {key.names for key in self}
        return len({name for names in layouts for name in names.split(b"\n")} - {b""})

    @cached_property
    def are_alike(self) -> bool:
        """Whether all the keys name the same tags in the same order.

        If not, two keys may be one series, as `m,a=1,b=2` and `m,b=2,a=1` are.
        """
        return len({key.names for key in self}) <= 1

    def take(self, positions: Positions) -> "SeriesKeys":
        return SeriesKeys(map(self.__getitem__, positions.tolist()))


def _positions_by_value(values: Sequence[_Value]) -> dict[_Value, Positions]:
    if values and values.count(values[0]) == len(values):
        return {values[0]: np.arange(len(values))}
    found: dict[_Value, list[int]] = defaultdict(list)
    for position, value in enumerate(values):
        found[value].append(position)
    return {value: np.array(positions) for value, positions in found.items()}

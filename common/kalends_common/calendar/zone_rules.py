"""A zone's offset from UTC at any second, and the way back from a wall clock to an instant.

Everything is in whole seconds, which leaves int64 a thousandfold headroom at every precision.
Resolving follows `java.time`'s `atZone`. Both of its cases, the earlier instant in an overlap and
later by the length of a gap, come to one rule: keep the old offset until the wall clock has passed
both of its readings at the transition.
"""

from bisect import bisect_right

import numpy as np

from kalends_common.calendar.gregorian import CYCLE_SECONDS
from kalends_common.calendar.ticks import Mask, Ticks


class _Steps:
    """A step function: `values[i]` holds up to `bounds[i]`, and the last cycle repeats for ever."""

    def __init__(self, bounds: list[int], values: list[int], cycle_start: int | None) -> None:
        self._bounds, self._values, self._cycle_start = bounds, values, cycle_start
        self._bound_column = np.array(bounds, np.int64)
        self._value_column = np.array(values, np.int64)

    def at(self, second: int) -> int:
        start = self._cycle_start
        if start is not None and second >= start + CYCLE_SECONDS:
            second = start + (second - start) % CYCLE_SECONDS
        return self._values[bisect_right(self._bounds, second)]

    def throughout(self, first: int, last: int) -> int | None:
        if self._cycle_start is not None and last >= self._cycle_start + CYCLE_SECONDS:
            return None
        step = bisect_right(self._bounds, first)
        return self._values[step] if step == bisect_right(self._bounds, last) else None

    def at_each(self, seconds: Ticks) -> Ticks:
        if not self._bounds or not seconds.size:
            return np.full(seconds.shape, self._values[0], np.int64)
        start, latest = self._cycle_start, int(seconds.max())
        if start is not None and latest >= start + CYCLE_SECONDS:
            seconds = np.where(seconds < start, seconds, start + (seconds - start) % CYCLE_SECONDS)
            latest = int(seconds.max())
        # A column seldom spans more than a few transitions, so only those are searched.
        low = bisect_right(self._bounds, int(seconds.min()))
        high = bisect_right(self._bounds, latest)
        if low == high:
            return np.full(seconds.shape, self._values[low], np.int64)
        steps = np.searchsorted(self._bound_column[low:high], seconds, side="right")
        return self._value_column[low:][steps]


class ZoneRules:
    """`offsets[i]` holds until `transitions[i]`; the 400 years from `cycle_start` repeat.

    `seasonal_shift` is how far the clocks move each year under the rule now in force.
    """

    def __init__(
        self,
        transitions: list[int],
        offsets: list[int],
        cycle_start: int | None = None,
        seasonal_shift: int = 0,
    ) -> None:
        self.seasonal_shift = seasonal_shift
        self.is_utc = not any(offsets)
        readings = [
            (second + before, second + after)
            for second, before, after in zip(transitions, offsets, offsets[1:], strict=False)
        ]
        self._by_instant = _Steps(transitions, offsets, cycle_start)
        self._old_by_local = _Steps([max(pair) for pair in readings], offsets, cycle_start)
        self._new_by_local = _Steps([min(pair) for pair in readings], offsets, cycle_start)

    def offset_at(self, second: int) -> int:
        return self._by_instant.at(second)

    def steady_offset(self, first: int, last: int) -> int | None:
        """The offset from one second through another. None if it may change between them."""
        return self._by_instant.throughout(first, last)

    def offsets_at(self, seconds: Ticks) -> Ticks:
        return self._by_instant.at_each(seconds)

    def resolve(self, local: int) -> int:
        return local - self._old_by_local.at(local)

    def resolve_each(self, local: Ticks, *, later: bool = False) -> Ticks:
        offsets = self._old_by_local.at_each(local)
        if later:
            offsets = np.minimum(offsets, self._new_by_local.at_each(local))
        return local - offsets

    def classify(self, local: Ticks) -> tuple[Mask, Mask]:
        """Which wall-clock seconds never happened, and which happened twice."""
        old, new = self._old_by_local.at_each(local), self._new_by_local.at_each(local)
        return new > old, new < old

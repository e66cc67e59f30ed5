"""The source offsets at which each window of a derived table was read.

They stop a slow old run from undoing a newer one. Past a budget the earliest windows are made one,
with the latest of their offsets: that can refuse a run that it need not, but never admits one that
it should refuse, and a run that reads its source again always passes.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from common.ranges import RangeMap, Ranges, hull

MAX_WINDOWS = 1_024

Offsets: TypeAlias = Mapping[int, int]
"""By region id."""


@dataclass(frozen=True)
class Provenance:
    token: int = 0
    """What an earlier writer read says nothing about its successor's source."""
    windows: RangeMap[Offsets] = field(default_factory=RangeMap)

    def supersedes(self, token: int, windows: Ranges, offsets: Offsets) -> bool:
        return token == self.token and any(
            held.get(region, 0) > offset
            for window in windows
            for _, held in self.windows.over(window)
            for region, offset in offsets.items()
        )

    def after(self, token: int, windows: Ranges, offsets: Offsets) -> "Provenance":
        before: RangeMap[Offsets] = self.windows if token == self.token else RangeMap()
        painted = before.painted(windows, offsets)
        if len(painted) > MAX_WINDOWS:
            count = len(painted) - MAX_WINDOWS // 2
            latest: dict[int, int] = {}
            for held in painted.values[:count]:
                latest |= {region: max(at, latest.get(region, 0)) for region, at in held.items()}
            painted = painted.painted([hull(painted.ranges[:count])], latest)
        return Provenance(token, painted)

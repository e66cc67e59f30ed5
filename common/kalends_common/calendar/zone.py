"""Time zones: finding one by name, and converting between its wall clock and UTC.

The rules come from the pinned `tzdata` package's TZif files (RFC 8536), and never from the host's.
A user's text only selects from the list of zones; it is never a path. A file lists past transitions
and ends in a POSIX rule for the future. That rule is unrolled over one whole 400-year cycle, after
which it repeats exactly.

Everything is in whole seconds, which leaves int64 a thousandfold headroom at every precision.
Resolving a wall-clock time follows `java.time`'s `atZone`. Both of its cases, the earlier instant
in an overlap and later by the length of a gap, come to one rule: keep the old offset until the wall
clock has passed both of its readings at the transition.
"""

import re
import struct
from bisect import bisect_right
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cache, lru_cache
from importlib import import_module
from importlib.resources import files

import numpy as np

from kalends.errors import InternalError, SemanticError
from kalends_common.calendar.gregorian import (
    CYCLE_SECONDS,
    CYCLE_YEARS,
    EPOCH_WEEKDAY,
    SECONDS_PER_DAY,
    first_day,
    month_of,
)
from kalends_common.calendar.ticks import Ticks
from kalends_common.columnar.arrays import Mask

_HEADER = struct.Struct(">4s16x6L")
_TIME_TYPE = struct.Struct(">l2x")

_ABBREVIATION = r"(?:<[^>]+>|[A-Za-z]+)"
_CLOCK = r"[+-]?[0-9:]+"
_CHANGE = rf"M[0-9.]+(?:/{_CLOCK})?"
_FOOTER = re.compile(
    rf"{_ABBREVIATION}({_CLOCK})(?:{_ABBREVIATION}({_CLOCK})?,({_CHANGE}),({_CHANGE}))?"
)

_OFFSET = re.compile(r"([+-])([0-9]{1,2})(?::?([0-5][0-9]))?")
_MAX_OFFSET_MINUTES = 18 * 60
_MAX_NAME_LENGTH = 64


class _Steps:
    """A step function of seconds: `values[i]` holds until just before `bounds[i]`.

    If there is a `cycle_start`, the 400 years that begin there repeat for ever.
    """

    def __init__(self, bounds: list[int], values: list[int], cycle_start: int | None) -> None:
        self._bounds, self._values, self._cycle_start = bounds, values, cycle_start
        self._bound_column = np.array(bounds, np.int64)
        self._value_column = np.array(values, np.int64)

    def at(self, second: int) -> int:
        start = self._cycle_start
        if start is not None and second >= start + CYCLE_SECONDS:
            second = start + (second - start) % CYCLE_SECONDS
        return self._values[bisect_right(self._bounds, second)]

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
    """A zone's offset from UTC at every second, and the way back from its wall clock.

    `offsets[i]` holds until `transitions[i]`, and the 400 years from `cycle_start` repeat.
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
        """Returns the seconds by which the wall clock is ahead of UTC at an instant."""
        return self._by_instant.at(second)

    def offsets_at(self, seconds: Ticks) -> Ticks:
        return self._by_instant.at_each(seconds)

    def resolve(self, local: int) -> int:
        """Returns the second since the epoch at which the wall clock shows `local`."""
        return local - self._old_by_local.at(local)

    def resolve_each(self, local: Ticks, *, later: bool = False) -> Ticks:
        """Does `resolve` for a column of wall-clock seconds.

        A time that happened twice is the first of the two, unless `later`.
        """
        offsets = self._old_by_local.at_each(local)
        if later:
            offsets = np.minimum(offsets, self._new_by_local.at_each(local))
        return local - offsets

    def classify(self, local: Ticks) -> tuple[Mask, Mask]:
        """Returns masks of the wall-clock seconds that never happened, and that happened twice."""
        old, new = self._old_by_local.at_each(local), self._new_by_local.at_each(local)
        return new > old, new < old


def tzdata_version() -> str:
    """Returns the IANA release that the rules come from, such as `2026f`."""
    return str(import_module("tzdata").IANA_VERSION)


@cache
def zone_names() -> dict[str, str]:
    """Returns every zone's name, by its lower-case spelling."""
    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    # Factory is the database's placeholder for a machine whose zone was never set.
    return {name.lower(): name for name in names if name != "Factory"}


@cache
def load_rules(name: str) -> ZoneRules:
    """Reads the TZif file of a zone that `zone_names` lists."""
    data = files("tzdata").joinpath(f"zoneinfo/{name}").read_bytes()
    # The first block has 32-bit times, for old readers. The second says it all again in 64 bits.
    _, ut_flags, std_flags, leaps, count, types, letters = _HEADER.unpack_from(data)
    at = _HEADER.size + 5 * count + _TIME_TYPE.size * types + letters + 8 * leaps
    at += std_flags + ut_flags
    *_, count, types, _ = _HEADER.unpack_from(data, at)
    at += _HEADER.size
    transitions = list(struct.unpack_from(f">{count}q", data, at))
    type_after = data[at + 8 * count : at + 9 * count]
    at += 9 * count
    type_offsets = [o for (o,) in _TIME_TYPE.iter_unpack(data[at : at + _TIME_TYPE.size * types])]
    offsets = [type_offsets[index] for index in (0, *type_after)]
    return _with_footer(name, transitions, offsets, data.rsplit(b"\n", 2)[1].decode("ascii"))


def _with_footer(name: str, transitions: list[int], offsets: list[int], footer: str) -> ZoneRules:
    """Returns a zone's rules: the listed transitions, and then those that `footer` implies.

    `footer` is the POSIX rule that ends a TZif file, such as `CET-1CEST,M3.5.0,M10.5.0/3`.
    """
    match = _FOOTER.fullmatch(footer)
    if not match:
        raise InternalError(
            f"Zone {name} of tzdata {tzdata_version()} ends in a rule that cannot be read, "
            f"{footer!r}. Install the tzdata version that this release pins."
        )
    standard_text, summer_text, begins, ends = match.groups()
    if not begins:
        return ZoneRules(transitions, offsets)
    # POSIX counts offsets westward.
    standard = -_clock_seconds(standard_text)
    summer = -_clock_seconds(summer_text) if summer_text else standard + 3_600
    last = transitions[-1]
    last_year = month_of(last // SECONDS_PER_DAY) // 12
    # A spare year on each side of the cycle keeps its seams away from the ends of the table.
    years = range(last_year, last_year + CYCLE_YEARS + 3)
    changes = [(local - standard, summer) for local in _local_times(begins, years)]
    changes += [(local - summer, standard) for local in _local_times(ends, years)]
    future = sorted(change for change in changes if change[0] > last)
    return ZoneRules(
        transitions + [second for second, _ in future],
        offsets + [offset for _, offset in future],
        cycle_start=first_day(12 * (last_year + 2)) * SECONDS_PER_DAY,
        seasonal_shift=abs(summer - standard),
    )


def _local_times(change: str, years: range) -> list[int]:
    """Returns the wall-clock second at which `Mmonth.week.weekday[/time]` falls in each year.

    Years count from 1970, and week 5 is the last of its month.
    """
    date, _, clock = change[1:].partition("/")
    month, week, weekday = map(int, date.split("."))
    time = _clock_seconds(clock or "2")
    times = []
    for year in years:
        index = 12 * year + month - 1
        week_start = min(first_day(index) + 7 * (week - 1), first_day(index + 1) - 7)
        day = week_start + (weekday - EPOCH_WEEKDAY - week_start) % 7
        times.append(day * SECONDS_PER_DAY + time)
    return times


def _clock_seconds(clock: str) -> int:
    parts = zip(clock.lstrip("+-").split(":"), (3_600, 60, 1), strict=False)
    seconds = sum(int(part) * unit for part, unit in parts)
    return -seconds if clock.startswith("-") else seconds


@dataclass(frozen=True)
class Zone:
    """A time zone under its canonical name, which Arrow accepts as a timestamp's `tz`."""

    name: str
    rules: ZoneRules = field(compare=False, repr=False)

    @staticmethod
    def named(text: str) -> "Zone":
        """Finds a zone by its IANA name in any case, `UTC`, `Z`, or an offset like `+05:30`."""
        return _lookup(text.strip())

    @property
    def is_utc(self) -> bool:
        """True if the offset is zero at all times, as for `Etc/UTC` and unlike for London."""
        return self.rules.is_utc


UTC = Zone("UTC", ZoneRules([], [0]))


@lru_cache(maxsize=1_024)
def _lookup(text: str) -> Zone:
    key = text.lower()
    if key in ("utc", "z"):
        return UTC
    if match := _OFFSET.fullmatch(key):
        return _at_offset(match[1], int(match[2]), int(match[3] or 0))
    if name := zone_names().get(key):
        return Zone(name, load_rules(name))
    nearest = _nearest(key[:_MAX_NAME_LENGTH])
    raise SemanticError(
        f"Unknown time zone {text[:_MAX_NAME_LENGTH]!r}. "
        + (f"Did you mean '{nearest}'? " if nearest else "")
        + "Use an IANA name such as 'America/New_York', or an offset such as '+05:30'."
    )


def _at_offset(sign: str, hours: int, minutes: int) -> Zone:
    name = f"{sign}{hours:02}:{minutes:02}"
    total = 60 * hours + minutes
    if total > _MAX_OFFSET_MINUTES:
        raise SemanticError(f"Time zone {name} is too far from UTC. Use -18:00 to +18:00.")
    if not total:
        return UTC
    return Zone(name, ZoneRules([], [60 * (-total if sign == "-" else total)]))


def _nearest(key: str) -> str | None:
    """Returns the zone's name that an unknown one was most likely meant to be, if any."""
    # People often give the city alone.
    spellings = {full.rpartition("/")[2]: name for full, name in zone_names().items()}
    spellings |= zone_names()
    matches = get_close_matches(key, spellings, n=1)
    return spellings[matches[0]] if matches else None

"""Reads the pinned `tzdata` package's TZif files (RFC 8536), and never the host's.

A file lists past transitions and ends in a POSIX rule for the future. The rule is unrolled over one
whole 400-year cycle, after which it repeats exactly.
"""

import re
import struct
from functools import cache
from importlib import import_module
from importlib.resources import files

from kalends.errors import InternalError
from kalends_common.calendar.gregorian import (
    CYCLE_YEARS,
    EPOCH_WEEKDAY,
    SECONDS_PER_DAY,
    first_day,
    month_of,
)
from kalends_common.calendar.zone_rules import ZoneRules

_HEADER = struct.Struct(">4s16x6L")
_TIME_TYPE = struct.Struct(">l2x")

_ABBREVIATION = r"(?:<[^>]+>|[A-Za-z]+)"
_CLOCK = r"[+-]?[0-9:]+"
_CHANGE = rf"M[0-9.]+(?:/{_CLOCK})?"
_FOOTER = re.compile(
    rf"{_ABBREVIATION}({_CLOCK})(?:{_ABBREVIATION}({_CLOCK})?,({_CHANGE}),({_CHANGE}))?"
)


def tzdata_version() -> str:
    """The IANA release that the rules come from, such as `2026f`."""
    return str(import_module("tzdata").IANA_VERSION)


@cache
def zone_names() -> dict[str, str]:
    """Every zone's name, by its lower-case spelling."""
    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    # Factory is the database's placeholder for a machine whose zone was never set.
    return {name.lower(): name for name in names if name != "Factory"}


@cache
def load_rules(name: str) -> ZoneRules:
    """The rules of a zone that `zone_names` lists."""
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
    """When `Mmonth.week.weekday[/time]` falls in each year since 1970. Week 5 is the last."""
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

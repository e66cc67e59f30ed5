"""Time zones by name. A user's text only selects from the list of zones; it is never a path."""

import re
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import lru_cache

from kalends.errors import SemanticError
from kalends_common.calendar.tzif import load_rules, zone_names
from kalends_common.calendar.zone_rules import ZoneRules

_OFFSET = re.compile(r"([+-])([0-9]{1,2})(?::?([0-5][0-9]))?")
_MAX_OFFSET_MINUTES = 18 * 60
_MAX_NAME_LENGTH = 64


@dataclass(frozen=True)
class Zone:
    """A zone under its canonical name, which Arrow accepts as a timestamp's `tz`."""

    name: str
    rules: ZoneRules = field(compare=False, repr=False)

    @staticmethod
    def named(text: str) -> "Zone":
        """An IANA name in any letter case, `UTC`, `Z`, or an offset such as `+05:30`."""
        return _lookup(text.strip())

    @property
    def is_utc(self) -> bool:
        """Whether the offset is zero at all times, as for `Etc/UTC` and unlike for London."""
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
    # People often give the city alone.
    spellings = {full.rpartition("/")[2]: name for full, name in zone_names().items()}
    spellings |= zone_names()
    matches = get_close_matches(key, spellings, n=1)
    return spellings[matches[0]] if matches else None

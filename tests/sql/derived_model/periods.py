"""The model's own calendar: when it plays, and where windows and buckets begin. Times are in s."""

import calendar
from bisect import bisect_right
from datetime import UTC, datetime, timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

HOUR_S = 3_600
DAY_S = 24 * HOUR_S

NOW_S = int(datetime(2024, 4, 20, 14, 5, tzinfo=UTC).timestamp())
"""The server's clock when it first starts. Each of `ZONES` changed its own in the weeks before."""
QUIET_S = 5 * HOUR_S
"""No window ends and no row lies within so long after the time of day of `NOW_S`.

So nothing falls due or expires by itself in a run, and a seed means the same on any day.
"""
FIRST_ROW_S, LAST_ROW_S = NOW_S - 85 * DAY_S, NOW_S + 6 * DAY_S
EARLIEST_S, LATEST_S = NOW_S - 240 * DAY_S, NOW_S + 200 * DAY_S
"""No body moves a row's time beyond these."""

ZONES = ("Europe/Berlin", "America/Havana", "Australia/Lord_Howe", "UTC")


class Width(NamedTuple):
    """A duration of one unit: `mo`, `cd` or `h`."""

    count: int
    unit: str

    def __str__(self):
        return f"{self.count}{self.unit}"

    def times(self, factor):
        return Width(self.count * factor, self.unit)

    @property
    def most_s(self):
        return self.count * {"mo": 31 * DAY_S + HOUR_S, "cd": 25 * HOUR_S, "h": HOUR_S}[self.unit]


def literal(at_s):
    """Returns an instant as SQL."""
    return f"'{datetime.fromtimestamp(at_s, UTC):%Y-%m-%dT%H:%M:%SZ}'"


def local(text, zone):
    """Returns the time that a zone's wall clock shows as this text."""
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo(zone))


class Edges:
    """The starts of the buckets of one width and origin, from `EARLIEST_S` to `LATEST_S`."""

    def __init__(self, origin, width):
        steps = 3 * (LATEST_S - EARLIEST_S) // width.most_s
        edges = (_moved(origin, width.times(n)) for n in range(-steps // 3, steps // 3))
        self.starts = [edge for edge in edges if EARLIEST_S <= edge <= LATEST_S]

    def index_of(self, at_s):
        """Returns the number of the bucket that holds an instant."""
        return bisect_right(self.starts, at_s) - 1


def _moved(origin, width):
    if width.unit == "h":
        return int(origin.timestamp()) + width.count * HOUR_S
    if width.unit == "cd":
        return int((origin + timedelta(days=width.count)).timestamp())
    year, month = divmod(origin.year * 12 + origin.month - 1 + width.count, 12)
    day = min(origin.day, calendar.monthrange(year, month + 1)[1])
    return int(origin.replace(year=year, month=month + 1, day=day).timestamp())

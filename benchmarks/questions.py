"""What can be asked, in no engine's language. Each engine spells a question as suits it best.

The tables are `cpu`, by `hostname`; `readings` of `kwh` and perhaps `kvarh`, by `meter`; `meters`,
which gives each a `tariff` and a `price`; and `daily`, a stored rollup of `readings`. Every range
leaves out its end.
"""

from bisect import bisect_right
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Literal
from zoneinfo import ZoneInfo

KWH_SCALE = 3
PRICE_SCALE = 4


@dataclass(frozen=True)
class Downsample:
    """Asks for an aggregate of each field, in buckets aligned to the epoch."""

    function: Literal["avg", "max", "sum of squares"]
    fields: tuple[str, ...]
    start_s: int
    end_s: int
    bucket_s: int
    hosts: tuple[str, ...] = ()
    """These hosts are read as one group. If there are none, every host is a group of its own."""


@dataclass(frozen=True)
class LastBuckets:
    """Asks for a field's maximum over all hosts, in each of the last buckets before `end_s`."""

    field: str
    end_s: int
    bucket_s: int
    count: int


@dataclass(frozen=True)
class Exceeding:
    """Asks for the rows in which the first field is above a threshold."""

    fields: tuple[str, ...]
    threshold: int
    start_s: int
    end_s: int
    hosts: tuple[str, ...] = ()
    """Only these hosts are read, or every host if there are none."""


@dataclass(frozen=True)
class LastPoint:
    """Asks for each host's latest row."""

    fields: tuple[str, ...]
    now_s: int
    """An engine that can only look back from an instant is given this one."""


@dataclass(frozen=True)
class Calendar:
    """The local days or months of a year."""

    unit: Literal["day", "month"]
    year: int
    zone: str

    def edges_s(self) -> list[int]:
        """Returns the instants that bound the days or months, by `zoneinfo` and no engine."""
        first = datetime(self.year, 1, 1, tzinfo=ZoneInfo(self.zone))
        length = (first.replace(year=self.year + 1) - first).days
        days = (first + timedelta(days=n) for n in range(length + 1))
        return [int(day.timestamp()) for day in days if self.unit == "day" or day.day == 1]

    def around(self, time_s: int) -> tuple[int, int]:
        edges_s = self.edges_s()
        after = bisect_right(edges_s, time_s)
        return edges_s[after - 1], edges_s[after]


@dataclass(frozen=True)
class LocalSums:
    """Asks for each meter's sum of a field in each local day or month."""

    calendar: Calendar
    field: str = "kwh"
    is_sparse: bool = False
    """If True, some meters lack the field, and the answer has no row for them."""


@dataclass(frozen=True)
class Costs:
    """Asks for each tariff's sum of `kwh` times its meters' prices, in each local day or month."""

    calendar: Calendar


@dataclass(frozen=True)
class Repair:
    """Stores a late reading, brings `daily` up to date, and reads the row that it changed."""

    calendar: Calendar
    meter: str
    time_s: int
    kwh: str


Question = Downsample | LastBuckets | Exceeding | LastPoint | LocalSums | Costs | Repair


def is_grouped(question: Question) -> bool:
    """Returns whether the rows of a question's answer name a host, a meter or a tariff."""
    if isinstance(question, Downsample):
        return not question.hosts
    return not isinstance(question, LastBuckets)

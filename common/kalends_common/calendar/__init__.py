"""All calendar arithmetic, so that buckets, date functions and schedules agree to the tick.

Nothing here reads a clock, the host's zone or the host's zone files. An instant is an int, a column
is an int64 array without NULLs, and a result outside int64 is an error, never a wrapped value.

From the bottom up: `ticks` and `gregorian` count; `tzif`, `zone_rules` and `zone` know offsets;
`calendar` applies a `duration`; a `progression` applies its multiples, and `grid`, `buckets` and
`schedule` are three views of that. The other modules turn instants into text and fields, and back.
"""

from kalends_common.calendar.buckets import Buckets, Grid
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration, parse_duration, parse_interval, unit_name
from kalends_common.calendar.functions import (
    count_units,
    elapsed_units,
    extract,
    truncate,
    truncation_width,
)
from kalends_common.calendar.literals import has_offset
from kalends_common.calendar.patterns import is_java_pattern, parse_pattern
from kalends_common.calendar.percent_pattern import strftime, to_date
from kalends_common.calendar.schedule import Schedule
from kalends_common.calendar.ticks import MAX_TICKS, MIN_TICKS, Precision, Ticks
from kalends_common.calendar.zone import UTC, Zone, tzdata_version

__all__ = [
    "MAX_TICKS",
    "MIN_TICKS",
    "UTC",
    "Buckets",
    "Calendar",
    "Duration",
    "Grid",
    "Precision",
    "Schedule",
    "Ticks",
    "Zone",
    "count_units",
    "elapsed_units",
    "extract",
    "has_offset",
    "is_java_pattern",
    "parse_duration",
    "parse_interval",
    "parse_pattern",
    "strftime",
    "to_date",
    "truncate",
    "truncation_width",
    "tzdata_version",
    "unit_name",
]

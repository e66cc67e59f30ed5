"""All calendar arithmetic, so that buckets, date functions and schedules agree to the tick.

Nothing here reads a clock, the host's zone or the host's zone files. An instant is an int, a column
is an int64 array without NULLs, and a result outside int64 is an error, never a wrapped value.

From the bottom up: `ticks` and `gregorian` count; `tzif`, `zone_rules` and `zone` know offsets;
`calendar` applies a `duration`; a `progression` applies its multiples, and `grid`, `buckets` and
`schedule` are three views of that. The other modules turn instants into text and fields, and back.
"""

from kalends_common.calendar.buckets import Buckets
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration
from kalends_common.calendar.duration_parsing import parse_duration, parse_interval
from kalends_common.calendar.fields import extract
from kalends_common.calendar.grid import Grid
from kalends_common.calendar.patterns import is_java_pattern, parse_pattern
from kalends_common.calendar.percent_pattern import strftime, to_date
from kalends_common.calendar.schedule import Schedule
from kalends_common.calendar.ticks import MAX_TICKS, MIN_TICKS, Precision, Ticks
from kalends_common.calendar.timestamp_parsing import has_offset
from kalends_common.calendar.tzif import tzdata_version
from kalends_common.calendar.unit_names import unit_name
from kalends_common.calendar.units import count_units, elapsed_units, truncate, truncation_width
from kalends_common.calendar.zone import UTC, Zone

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

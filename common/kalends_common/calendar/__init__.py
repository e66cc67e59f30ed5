"""All calendar arithmetic, so that buckets, date functions and schedules agree to the tick.

Nothing here reads a clock, the host's zone or the host's zone files. An instant is an int, a column
is an int64 array without NULLs, and a result outside int64 is an error, never a wrapped value.

    ticks, gregorian         count ticks, days and months
    ranges                   sets of instants
    zone, duration           time zones, and lengths of time such as `1mo3d`
    captures, literals       read and write timestamps as text
    calendar                 applies a duration to an instant, in a zone
    buckets, schedule        the multiples of a duration: buckets, and a continuous query's windows
    functions                `extract`, `date_trunc` and `date_diff`
    patterns, sql_patterns   read and write times by a pattern such as `yyyy-MM-dd`
"""

from kalends_common.calendar.buckets import Buckets, Grid
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration, parse_duration, parse_interval, unit_name
from kalends_common.calendar.functions import (
    count_units,
    elapsed_units,
    extract,
    to_date,
    truncate,
    truncation_width,
)
from kalends_common.calendar.literals import has_offset
from kalends_common.calendar.schedule import Schedule
from kalends_common.calendar.sql_patterns import is_java_pattern, parse_pattern, strftime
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

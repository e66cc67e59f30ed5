"""Gives the session's zone to datetimes without one, where sending them bare would move them.

Neither Arrow nor a timestamp literal carries `fold`, and in a column that also has datetimes with
a zone, Arrow takes the others for UTC.
"""

from collections.abc import Callable, Sequence
from datetime import datetime, tzinfo
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa


def zone_of(instants: pa.TimestampType) -> tzinfo:
    if instants.tz[0] not in "+-":
        return ZoneInfo(instants.tz)
    offset = datetime.strptime(instants.tz, "%z").tzinfo
    assert offset is not None
    return offset


def in_parameters(values: Sequence[object], zone: Callable[[], tzinfo]) -> list[object]:
    """`zone` asks a frontend, so it is called only when it is needed."""
    return [
        value.replace(tzinfo=zone())
        if isinstance(value, datetime) and value.fold and value.tzinfo is None
        else value
        for value in values
    ]


def in_columns(data: Any, zone: Callable[[], tzinfo]) -> Any:
    """Anything but a dict of columns is left as it is."""
    if not isinstance(data, dict):
        return data
    return {name: _in_column(values, zone) for name, values in data.items()}


def _in_column(values: Any, zone: Callable[[], tzinfo]) -> Any:
    if not isinstance(values, list | tuple):
        return values
    if not isinstance(next((value for value in values if value is not None), None), datetime):
        return values
    times = [value for value in values if isinstance(value, datetime)]
    folds = [time.fold for time in times if time.tzinfo is None]
    if not folds or (len(folds) == len(times) and not any(folds)):
        return values
    local = zone()
    return [
        value.replace(tzinfo=local) if isinstance(value, datetime) and not value.tzinfo else value
        for value in values
    ]

"""Turns Python values into the parameters, settings and columns of a request.

A datetime without a zone is local to the session's zone, and is usually sent as it is. Two kinds
are given that zone first, since sending them bare would move them: one with `fold` set, which
neither Arrow nor a literal carries, and one in a column that also has datetimes with a zone, which
Arrow would take for UTC.
"""

from collections.abc import Callable, Mapping, Sequence
from datetime import date, datetime, tzinfo
from decimal import Decimal
from numbers import Integral, Real
from typing import Any
from zoneinfo import ZoneInfo

import pyarrow as pa

from kalends.errors import DataError
from kalends.v1.database_pb2 import Parameter


def parameter(value: object) -> Parameter:
    """Returns a Python value as the message for one `$n` of a statement."""
    match value:
        case None:
            return Parameter()
        case bool():
            return Parameter(boolean=value)
        case Integral() if -(2**63) <= int(value) < 2**63:
            return Parameter(integer=int(value))
        case Integral() | Decimal():
            return Parameter(decimal=str(value))
        case Real():
            return Parameter(real=float(value))
        case str():
            return Parameter(text=value)
        case date():
            return Parameter(timestamp=value.isoformat())
    if getattr(value, "dtype", None) == "bool" and not getattr(value, "shape", None):
        return Parameter(boolean=bool(value))  # NumPy's boolean, which no standard type covers.
    raise DataError(
        f"A parameter cannot be of the type {type(value).__name__}. "
        "Use None, bool, int, float, Decimal, str, date or datetime."
    )


def settings_as_text(settings: Mapping[str, object]) -> dict[str, str]:
    """Returns the settings that are not None, each spelled as a request carries it."""
    return {name: str(value) for name, value in settings.items() if value is not None}


def zone_of(instants: pa.TimestampType) -> tzinfo:
    """Returns the zone of an Arrow timestamp type: a name, or an offset such as `+01:00`."""
    if instants.tz[0] not in "+-":
        return ZoneInfo(instants.tz)
    offset = datetime.strptime(instants.tz, "%z").tzinfo
    assert offset is not None
    return offset


def localize_parameters(values: Sequence[object], zone: Callable[[], tzinfo]) -> list[object]:
    """Gives the session's zone to each datetime that has `fold` set and no zone.

    `zone` asks a frontend, so it is called only when it is needed.
    """
    return [
        value.replace(tzinfo=zone())
        if isinstance(value, datetime) and value.fold and value.tzinfo is None
        else value
        for value in values
    ]


def localize_columns(data: Any, zone: Callable[[], tzinfo]) -> Any:
    """Gives the session's zone to the datetimes without one, in each column that needs it.

    `data` is a dict of columns; data of any other kind is returned as it is. A column needs the
    zone if such a datetime has `fold` set, which Arrow drops, or if the column also has datetimes
    with a zone, beside which Arrow takes the others for UTC.
    """
    if not isinstance(data, dict):
        return data
    return {name: _localize_column(values, zone) for name, values in data.items()}


def _localize_column(values: Any, zone: Callable[[], tzinfo]) -> Any:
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

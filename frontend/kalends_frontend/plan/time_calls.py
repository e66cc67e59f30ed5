"""Builds calls of the engine's time UDFs, and reads a grid of buckets back from a `date_bin`
call.
"""

from typing import Any

from kalends_common.calendar import Calendar, Duration, Grid, Precision, Zone
from kalends_common.catalog.types import BIGINT, STRING, TIMESTAMP, Type
from kalends_common.plan.expressions import Call, Expression, Literal


def time_call(function: str, calendar: Calendar, type_: Type, *arguments: Expression) -> Call:
    """Returns a call of a time UDF, with the calendar's zone and precision as its last two
    arguments.
    """
    zone, precision = calendar.zone.name, calendar.precision.value
    return Call(function, (*arguments, Literal(zone, STRING), Literal(precision, STRING)), type_)


def parts_of(duration: Duration) -> tuple[Literal, ...]:
    """Returns a duration as the three arguments that a UDF takes for one: months, days and
    ticks.
    """
    return tuple(Literal(part, BIGINT) for part in (duration.months, duration.days, duration.ticks))


def date_bin(grid: Grid, instant: Expression) -> Call:
    """Returns a call that gives the start of the grid's bucket that holds the instant."""
    origin = Literal(grid.origin, TIMESTAMP)
    return time_call("date_bin", grid.calendar, TIMESTAMP, instant, origin, *parts_of(grid.width))


def grid_of(expression: Expression, instant: Expression | None) -> Grid | None:
    """Returns the grid if the expression is a `date_bin` of that instant, and otherwise None."""
    match expression:
        case Call("date_bin", (binned, *constants)) if binned == instant:
            values: list[Any] = [each.value for each in constants if isinstance(each, Literal)]
            origin, months, days, ticks, zone, precision = values
            calendar = Calendar(Zone.named(zone), Precision(precision))
            return Grid(calendar, origin, Duration(months, days, ticks))
    return None

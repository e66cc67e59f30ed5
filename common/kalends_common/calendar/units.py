"""The functions that take a unit by name: `date_trunc` and `date_diff`."""

import numpy as np

from kalends.errors import OutOfRangeError, SemanticError
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.duration import Duration
from kalends_common.calendar.fields import Fields
from kalends_common.calendar.grid import Grid
from kalends_common.calendar.ticks import (
    MAX_TICKS,
    Mask,
    Precision,
    Ticks,
    checked_sum,
    divide,
    wide_sum,
)
from kalends_common.calendar.unit_names import UNIT_DAYS, UNIT_MONTHS, UNIT_NANOS, unit_name

_WIDTHS = {unit: Duration(months=UNIT_MONTHS[unit]) for unit in ("year", "quarter", "month")}
_WIDTHS |= {unit: Duration(days=days) for unit, days in UNIT_DAYS.items()}


def truncation_width(unit: str) -> Duration | None:
    """The width for which `date_bin` is `date_trunc`; only a day and coarser units have one."""
    return _WIDTHS.get(unit_name(unit))


def truncate(calendar: Calendar, unit: str, instants: Ticks) -> Ticks:
    """`date_trunc`. Below a day it keeps the instant's offset, so a repeated hour stays two."""
    if width := truncation_width(unit):
        return Grid(calendar, calendar.default_origin(width), width).floor(instants)
    nanos = UNIT_NANOS.get(unit_name(unit))
    if nanos is None:
        raise SemanticError(
            f"date_trunc has no unit {unit!r}. Use one of {', '.join([*_WIDTHS, *UNIT_NANOS])}."
        )
    per_second = calendar.precision.ticks_per_second
    length = max(1, nanos // calendar.precision.nanos_per_tick)
    offsets = calendar.zone.rules.offsets_at(instants // per_second)
    _, past = divide(divide(instants, length)[1] + offsets * per_second, length)
    return checked_sum((instants, 1), (past, -1))


def count_units(calendar: Calendar, unit: str, starts: Ticks, ends: Ticks) -> Ticks:
    """`date_diff`: the most units that lead from each start toward its end without passing it."""
    width = truncation_width(unit)
    if width is None:
        return elapsed_units(calendar.precision, unit, starts, ends)
    signs = np.where(ends < starts, -1, 1)

    def passes(counts: Ticks) -> Mask:
        steps = signs * counts
        terms = calendar.reach_column(starts, steps * width.months, steps * width.days)
        reached, excess = wide_sum(*terms)
        is_beyond = np.where(signs < 0, reached < ends, reached > ends)
        return is_beyond if excess is None else is_beyond | (excess != 0)

    # The local dates give a guess that is a step or two from the answer.
    first, last = Fields(calendar, starts), Fields(calendar, ends)
    apart = last.months - first.months if width.months else last.days - first.days
    counts: Ticks = np.abs(apart) // (width.months or width.days)
    while (too_many := passes(counts)).any():
        counts -= too_many
    while (too_few := ~passes(counts + 1)).any():
        counts += too_few
    return signs * counts


def elapsed_units(precision: Precision, unit: str, start: int | Ticks, end: int | Ticks) -> Ticks:
    """The whole fixed units from `start` to `end`, rounded toward zero."""
    name = unit_name(unit)
    if name not in UNIT_NANOS:
        raise SemanticError(
            f"date_diff has no unit {unit!r}. Use one of {', '.join([*_WIDTHS, *UNIT_NANOS])}."
        )
    starts, ends = (np.atleast_1d(np.asarray(side, np.int64)) for side in (start, end))
    # Unsigned, because the distance between two instants can exceed int64.
    distances = (np.maximum(starts, ends) - np.minimum(starts, ends)).view(np.uint64)
    ticks_per_unit = max(1, UNIT_NANOS[name] // precision.nanos_per_tick)
    units_per_tick = max(1, precision.nanos_per_tick // UNIT_NANOS[name])
    counts = distances // np.uint64(ticks_per_unit)
    backward = ends < starts
    if (counts > (np.uint64(MAX_TICKS) + backward) // np.uint64(units_per_tick)).any():
        raise OutOfRangeError(
            f"The number of {name}s between the two times does not fit in 64 bits. "
            "Use a coarser unit."
        )
    units = counts.view(np.int64) * units_per_tick
    return np.where(backward, -units, units)

"""Writes instants by a pattern of `%` specifiers, with DuckDB's meanings: `strftime`."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import SemanticError
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.functions import Fields
from kalends_common.calendar.gregorian import MONTH_NAMES, WEEKDAY_NAMES
from kalends_common.calendar.literals import (
    render_clocks,
    render_dates,
    render_each_distinct,
    render_numbers,
    render_offset,
)
from kalends_common.calendar.ticks import Ticks

_SPECIFIER = re.compile(r"(%-?.?)", re.DOTALL)

# Each number's padded width. A dash, as in %-d, drops the padding.
_NUMBERS: dict[str, tuple[int, Callable[[Fields], Ticks]]] = {
    "y": (2, lambda f: abs(f["year"]) % 100),
    "m": (2, lambda f: f["month"]),
    "d": (2, lambda f: f["day"]),
    "j": (3, lambda f: f["doy"]),
    "H": (2, lambda f: f["hour"]),
    "I": (2, lambda f: (f["hour"] + 11) % 12 + 1),
    "M": (2, lambda f: f["minute"]),
    "S": (2, lambda f: f["second"]),
    "g": (3, lambda f: f.nanos // 10**6),
    "f": (6, lambda f: f.nanos // 10**3),
    "n": (9, lambda f: f.nanos),
    "w": (1, lambda f: f["dow"]),
    "u": (1, lambda f: f["isodow"]),
    "U": (2, lambda f: (f["doy"] + 6 - f["dow"]) // 7),
    "W": (2, lambda f: (f["doy"] + 7 - f["isodow"]) // 7),
    "V": (2, lambda f: f["week"]),
}
_TEXTS: dict[str, Callable[[Fields], pa.StringArray | str]] = {
    "Y": lambda f: _years(f["year"]),
    "G": lambda f: _years(f["isoyear"]),
    "B": lambda f: _names(MONTH_NAMES, f["month"] - 1),
    "b": lambda f: _names(MONTH_NAMES, f["month"] - 1, 3),
    "h": lambda f: _names(MONTH_NAMES, f["month"] - 1, 3),
    "A": lambda f: _names(WEEKDAY_NAMES, f["dow"]),
    "a": lambda f: _names(WEEKDAY_NAMES, f["dow"], 3),
    "p": lambda f: _names(("AM", "PM"), f["hour"] // 12),
    "c": lambda f: pc.binary_join_element_wise(render_dates(f.days), render_clocks(f.times), " "),
    "x": lambda f: render_dates(f.days),
    "X": lambda f: render_clocks(f.times),
    "T": lambda f: render_clocks(f.times),
    "z": lambda f: render_each_distinct(f.offsets, lambda o: render_offset(o).removesuffix(":00")),
    "Z": lambda f: f.calendar.zone.name,
    "%": lambda _: "%",
}


def to_date(calendar: Calendar, instants: Ticks) -> pa.StringArray:
    """The local date, as `yyyy-MM-dd`."""
    return render_dates(Fields(calendar, instants).days)


def strftime(calendar: Calendar, instants: Ticks, pattern: str) -> pa.StringArray:
    fields = Fields(calendar, instants)
    pieces = [
        _render(fields, piece) if piece.startswith("%") else piece
        for piece in _SPECIFIER.split(pattern)
        if piece
    ]
    # The empty column gives the result its length when every piece is a constant.
    return pc.binary_join_element_wise(pa.repeat("", len(instants)), *pieces, "")


def _render(fields: Fields, specifier: str) -> pa.StringArray | str:
    letter = specifier[1:]
    if letter in _TEXTS:
        return _TEXTS[letter](fields)
    if number := _NUMBERS.get(letter.removeprefix("-")):
        width, values_of = number
        return render_numbers(values_of(fields), 1 if letter.startswith("-") else width)
    known = " ".join(f"%{letter}" for letter in sorted([*_NUMBERS, *_TEXTS], key=str.lower))
    raise SemanticError(f"strftime has no specifier {specifier!r}. Use one of {known}.")


def _names(names: Sequence[str], indexes: Ticks, letters: int | None = None) -> pa.StringArray:
    return pa.array([name[:letters] for name in names]).take(indexes)


def _years(years: Ticks) -> pa.StringArray:
    return pc.if_else(years < 0, pa.array(years).cast(pa.string()), render_numbers(years, 4))

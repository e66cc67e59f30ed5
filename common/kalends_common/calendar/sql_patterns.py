"""The date patterns of SQL: Java's and PostgreSQL's for `to_timestamp`, and those of `strftime`.

    Java          yyyy-MM-dd HH:mm:ss
    PostgreSQL    YYYY-MM-DD HH24:MI:SS
    strftime      %Y-%m-%d %H:%M:%S

Each dialect is a table for the translator in `patterns`. When a time is read, a field that the
pattern lacks is that of 1970-01-01 00:00, and a time without an offset is local.
"""

import re
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends.errors import DataError, SemanticError
from kalends_common.calendar.calendar import Calendar
from kalends_common.calendar.captures import SHORT_MONTHS, Captures, first_failure
from kalends_common.calendar.functions import Fields
from kalends_common.calendar.gregorian import EPOCH_YEAR, MONTH_NAMES, WEEKDAY_NAMES
from kalends_common.calendar.literals import (
    quoted,
    render_clocks,
    render_dates,
    render_each_distinct,
    render_numbers,
    render_offset,
    too_fine,
)
from kalends_common.calendar.patterns import DatePattern, Dialect, Element, Part, Writer
from kalends_common.calendar.ticks import Ticks, out_of_range

_MAX_PATTERN_LENGTH = 1_000
_JAVA_QUOTATION = re.compile(r"'[^']*'")
_ONLY_IN_POSTGRES = re.compile(r"YY|DD|(?i:HH24|HH12|MI)")


def parse_pattern(
    calendar: Calendar, texts: pa.StringArray, pattern: str, *, java_only: bool = False
) -> pa.Int64Array:
    """Reads texts by a Java or PostgreSQL pattern, as `to_timestamp` does.

    NULL stays NULL. The first text that does not match is an error.
    """
    if len(pattern) > _MAX_PATTERN_LENGTH:
        raise SemanticError(
            f"The pattern {quoted(pattern)} is too long. "
            f"Use at most {_MAX_PATTERN_LENGTH:,} characters."
        )
    chosen = DatePattern.parse(pattern, _JAVA) if java_only else _java_or_postgres(pattern)
    # PostgreSQL lets a text go on past the end of its template.
    ignored = r"(?s:\D.*)?" if chosen.dialect is _POSTGRES else ""
    captures = Captures(texts, f"^{chosen.expression()}{ignored}$")
    parsed = captures.read(calendar.zone, calendar.precision, _years(captures), _hours(captures))
    failed = parsed.failed
    row = first_failure(texts, failed)
    if row is None:
        return pa.array(parsed.instants, mask=failed)
    text = texts[row].as_py()
    if parsed.unreadable[row]:
        raise DataError(
            f"Cannot read {quoted(text)} as a time of the pattern {pattern!r}. "
            "Correct the value or the pattern."
        )
    if parsed.too_fine[row]:
        raise too_fine(text, calendar.precision)
    raise out_of_range(quoted(text))


def is_java_pattern(pattern: str) -> bool:
    """Returns whether `to_timestamp` accepts the pattern, and reads it as Java's."""
    with suppress(SemanticError):
        return _java_or_postgres(pattern).dialect is _JAVA
    return False


def strftime(calendar: Calendar, instants: Ticks, pattern: str) -> pa.StringArray:
    """Writes instants by a pattern of `%` specifiers, which mean what they do in DuckDB."""
    return DatePattern.parse(pattern, _STRFTIME).write(Fields(calendar, instants))


def _java_or_postgres(pattern: str) -> DatePattern:
    """Parses a pattern as Java's if it looks like Java's and is valid so, else as PostgreSQL's.

    If neither works, the error is that of the notation which the pattern looks like.
    """
    if not _looks_like_java(pattern):
        return DatePattern.parse(pattern, _POSTGRES)
    try:
        return DatePattern.parse(pattern, _JAVA)
    except SemanticError:
        with suppress(SemanticError):
            return DatePattern.parse(pattern, _POSTGRES)
        raise


def _looks_like_java(pattern: str) -> bool:
    """Returns whether a pattern should be tried as Java's before PostgreSQL's.

    It should not if it has a field that only PostgreSQL has, such as `HH24`. Nor should it if its
    one `mm`, which is Java's minute, must mean the month, as in `yyyy-mm-dd`.
    """
    letters = _JAVA_QUOTATION.sub("", pattern)
    has_hour = "h" in letters.lower()
    lacks_only_month = "y" in letters and "d" in letters and "M" not in letters
    means_month = len(re.findall("m+", letters)) == 1 and (lacks_only_month or not has_hour)
    return not (means_month or _ONLY_IN_POSTGRES.search(letters))


def _years(captures: Captures) -> Ticks:
    if "short_year" in captures:  # Java's, from 2000 to 2099
        return 2000 + captures.number("short_year")
    if "year_near_2020" in captures:  # PostgreSQL's, from 1970 to 2069
        return 1970 + (captures.number("year_near_2020") - 70) % 100
    return captures.number("year", EPOCH_YEAR)


def _hours(captures: Captures) -> Ticks:
    if "hour" in captures:
        return captures.number("hour")
    return captures.number("clock_hour") % 12 + np.where(captures.equals("afternoon", ""), 0, 12)


# The elements that Java and PostgreSQL share. A number may lack its leading zero.

_YEAR = Element(Part.YEAR, r"(?P<year>\d{4})")
_MONTH_NAME = Element(Part.MONTH, f"(?P<month_name>(?i:{'|'.join(MONTH_NAMES)}))")
_SHORT_MONTH_NAME = Element(Part.MONTH, f"(?P<month_name>(?i:{'|'.join(SHORT_MONTHS)}))")
_MONTH = Element(Part.MONTH, r"(?P<month>\d\d?)")
_DAY = Element(Part.DAY, r"(?P<day>\d\d?)")
_HOUR = Element(Part.HOUR, r"(?P<hour>\d\d?)")
_CLOCK_HOUR = Element(Part.HOUR, r"(?P<clock_hour>1[0-2]|0?[1-9])")
_MINUTE = Element(Part.MINUTE, r"(?P<minute>\d\d?)")
_SECOND = Element(Part.SECOND, r"(?P<second>\d\d?)")
_FRACTIONS = {n: Element(Part.FRACTION, rf"(?P<fraction>\d{{1,{n}}})") for n in range(1, 10)}
_OFFSET_MINUTES = r"(?P<offset_minute>[0-5]\d)"


# Java: a field is a run of one letter, and other letters go in single quotes.

_JAVA_OFFSET_HOURS = r"(?P<offset_sign>[+-])(?P<offset_hour>[01]\d|2[0-3])"
_JAVA_FIELDS = {
    "yyyy": _YEAR,
    "yy": Element(Part.YEAR, r"(?P<short_year>\d\d)"),
    "MMMM": _MONTH_NAME,
    "MMM": _SHORT_MONTH_NAME,
    "MM": Element(Part.MONTH, r"(?P<month>\d\d)"),
    "M": _MONTH,
    "dd": Element(Part.DAY, r"(?P<day>\d\d)"),
    "d": _DAY,
    "HH": Element(Part.HOUR, r"(?P<hour>\d\d)"),
    "H": _HOUR,
    "hh": Element(Part.HOUR, r"(?P<clock_hour>0[1-9]|1[0-2])"),
    "h": _CLOCK_HOUR,
    "a": Element(Part.MERIDIEM, r"(?:(?i:am)|(?P<afternoon>(?i:pm)))"),
    "mm": Element(Part.MINUTE, r"(?P<minute>\d\d)"),
    "m": _MINUTE,
    "ss": Element(Part.SECOND, r"(?P<second>\d\d)"),
    "s": _SECOND,
    "X": Element(Part.OFFSET, f"(?P<offset>Z|{_JAVA_OFFSET_HOURS}{_OFFSET_MINUTES}?)"),
    "XX": Element(Part.OFFSET, f"(?P<offset>Z|{_JAVA_OFFSET_HOURS}{_OFFSET_MINUTES})"),
    "XXX": Element(Part.OFFSET, f"(?P<offset>Z|{_JAVA_OFFSET_HOURS}:{_OFFSET_MINUTES})"),
    "Z": Element(Part.OFFSET, f"(?P<offset>{_JAVA_OFFSET_HOURS}{_OFFSET_MINUTES})"),
}
_JAVA = Dialect(
    token=re.compile(
        r"(?P<text>''|[^A-Za-z'])|'(?P<quoted>(?:[^']|'')+)'|(?P<letter>[A-Za-z])(?P=letter)*|'"
    ),
    elements=_JAVA_FIELDS | {"S" * digits: element for digits, element in _FRACTIONS.items()},
    unescape=lambda text: text.replace("''", "'"),
    unknown_message=(
        f"The pattern {{pattern!r}} has the unknown field {{token}}. Use {', '.join(_JAVA_FIELDS)} "
        "or S to SSSSSSSSS, and put other letters in single quotes."
    ),
    token_messages={"'": "The pattern {pattern!r} has an open quote. Close it with '."},
    repeated_message=(
        "The pattern {pattern!r} gives the {part} twice. Give each field once; "
        "MM is the month and mm the minute."
    ),
    incomplete_message="The pattern {pattern!r} has no field. Use one like 'yyyy-MM-dd'.",
)


# PostgreSQL: a field is a keyword in any letter case, and other text goes in double quotes. It is
# as lenient as PostgreSQL: any separator stands for any other, and blanks may precede a field.

_POSTGRES_OFFSET_HOURS = r"(?P<offset_sign>[+-])(?P<offset_hour>1[0-5]|0?\d)"
_POSTGRES_OFFSET = Element(
    Part.OFFSET, f"(?P<offset>(?i:Z|UTC|GMT)|{_POSTGRES_OFFSET_HOURS}(?::?{_OFFSET_MINUTES})?)"
)
_POSTGRES_MERIDIEM = Element(Part.MERIDIEM, r"(?i:a\.?m\.?|(?P<afternoon>p\.?m\.?))")
_POSTGRES_FIELDS = {
    "YYYY": _YEAR,
    "YY": Element(Part.YEAR, r"(?P<year_near_2020>\d\d)"),
    "MONTH": _MONTH_NAME,
    "MON": _SHORT_MONTH_NAME,
    "MM": _MONTH,
    "DD": _DAY,
    "DAY": Element(Part.WEEKDAY, f"(?i:{'|'.join(WEEKDAY_NAMES)})"),
    "DY": Element(Part.WEEKDAY, f"(?i:{'|'.join(name[:3] for name in WEEKDAY_NAMES)})"),
    "HH24": replace(_HOUR, twelve_hour_expression=_CLOCK_HOUR.expression),
    "HH12": _CLOCK_HOUR,
    "HH": _CLOCK_HOUR,
    **dict.fromkeys(("AM", "PM", "A.M.", "P.M."), _POSTGRES_MERIDIEM),
    "MI": _MINUTE,
    "SS": _SECOND,
    "MS": _FRACTIONS[3],
    "US": _FRACTIONS[6],
    **{f"FF{digits}": element for digits, element in _FRACTIONS.items()},
    "TZH": Element(Part.OFFSET, f"(?P<offset>{_POSTGRES_OFFSET_HOURS})"),
    "TZM": Element(Part.OFFSET_MINUTES, _OFFSET_MINUTES),
    "OF": _POSTGRES_OFFSET,
    "TZ": _POSTGRES_OFFSET,
}
# The first three are unknown fields, which would otherwise pass for a keyword and a remainder.
_LONGEST_FIRST = ["DDD", "SSSS", "YYY(?!Y)"]
_LONGEST_FIRST += map(re.escape, sorted(_POSTGRES_FIELDS, key=len, reverse=True))


def _postgres_elements() -> dict[str, Element]:
    """Lists the separators, and each keyword alone and with `TH`: `DDth` reads `21st`."""
    # As few separators as will do, so that an offset keeps its sign; but no number is cut in two.
    elements = {" ": Element(expression=r"(?:\b|[^\pL\pN]+?)")}
    for keyword, field in _POSTGRES_FIELDS.items():
        for suffix, ordinal in (("", ""), ("+TH", "(?i:st|nd|rd|th)")):
            twelve_hour = field.twelve_hour_expression or field.expression
            elements[keyword + suffix] = Element(
                field.part, rf"\s*{field.expression}{ordinal}", rf"\s*{twelve_hour}{ordinal}"
            )
    return elements


def _postgres_spelling(token: re.Match[str], earlier: Collection[Part]) -> str:
    if token["separators"]:
        return " "
    return (token["keyword"] or "").upper() + ("+TH" if token["ordinal"] else "")


_POSTGRES = Dialect(
    token=re.compile(
        rf'"(?P<quoted>[^"]*)"|(?:FM)?(?P<keyword>{"|".join(_LONGEST_FIRST)})(?P<ordinal>TH)?'
        r'|(?P<separators>(?:[^\w"]|_)+)|\w+|"',
        re.IGNORECASE,
    ),
    elements=_postgres_elements(),
    spelling=_postgres_spelling,
    required=frozenset({Part.YEAR}),
    may_end_after_date=True,
    unknown_message=(
        "The pattern {pattern!r} is read as PostgreSQL's, and has the unknown field {token}. "
        f"Use {', '.join(_POSTGRES_FIELDS)}, and put other text in double quotes."
    ),
    repeated_message=(
        "The pattern {pattern!r} is read as PostgreSQL's, and gives the {part} twice. "
        "Give each field once; MM is the month and MI the minute."
    ),
    incomplete_message=(
        "The pattern {pattern!r} is read as PostgreSQL's, and has no year. Add YYYY, or "
        "write a Java pattern, in which mm needs an hour."
    ),
)


# strftime: a field is `%` and a letter. A dash, as in `%-d`, drops a number's padding.

_STRFTIME_NUMBERS: dict[str, tuple[int, Callable[[Fields], Ticks]]] = {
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
"""For each letter that writes a number: its padded width, and its values."""

_STRFTIME_TEXTS: dict[str, Writer] = {
    "Y": lambda f: _write_years(f["year"]),
    "G": lambda f: _write_years(f["isoyear"]),
    "B": lambda f: _write_names(MONTH_NAMES, f["month"] - 1),
    "b": lambda f: _write_names(MONTH_NAMES, f["month"] - 1, letters=3),
    "h": lambda f: _write_names(MONTH_NAMES, f["month"] - 1, letters=3),
    "A": lambda f: _write_names(WEEKDAY_NAMES, f["dow"]),
    "a": lambda f: _write_names(WEEKDAY_NAMES, f["dow"], letters=3),
    "p": lambda f: _write_names(("AM", "PM"), f["hour"] // 12),
    "c": lambda f: pc.binary_join_element_wise(render_dates(f.days), render_clocks(f.times), " "),
    "x": lambda f: render_dates(f.days),
    "X": lambda f: render_clocks(f.times),
    "T": lambda f: render_clocks(f.times),
    "z": lambda f: render_each_distinct(f.offsets, lambda o: render_offset(o).removesuffix(":00")),
    "Z": lambda f: f.calendar.zone.name,
    "%": lambda _: "%",
}


def _write_names(
    names: Sequence[str], indexes: Ticks, letters: int | None = None
) -> pa.StringArray:
    return pa.array([name[:letters] for name in names]).take(indexes)


def _write_years(years: Ticks) -> pa.StringArray:
    return pc.if_else(years < 0, pa.array(years).cast(pa.string()), render_numbers(years, 4))


def _number(values_of: Callable[[Fields], Ticks], width: int) -> Element:
    return Element(write=lambda fields: render_numbers(values_of(fields), width))


def _strftime_elements() -> dict[str, Element]:
    elements = {f"%{letter}": Element(write=write) for letter, write in _STRFTIME_TEXTS.items()}
    for letter, (width, values_of) in _STRFTIME_NUMBERS.items():
        elements[f"%{letter}"] = _number(values_of, width)
        elements[f"%-{letter}"] = _number(values_of, 1)
    return elements


_STRFTIME_LETTERS = sorted([*_STRFTIME_NUMBERS, *_STRFTIME_TEXTS], key=str.lower)
_STRFTIME = Dialect(
    token=re.compile(r"%-?.?|(?P<text>[^%]+)", re.DOTALL),
    elements=_strftime_elements(),
    unknown_message=(
        "strftime has no specifier {token!r}. "
        f"Use one of {' '.join('%' + letter for letter in _STRFTIME_LETTERS)}."
    ),
)

"""Turns a Java date pattern such as `yyyy-MM-dd HH:mm:ss` into a regular expression."""

import re

from kalends.errors import SemanticError
from kalends_common.calendar.captures import MONTH_NAME, SHORT_MONTH_NAME, exactly

_TOKEN = re.compile(r"''|'(?:[^']|'')+'|([A-Za-z])\1*|.", re.DOTALL)

_HOURS = r"(?P<offset_sign>[+-])(?P<offset_hour>[01]\d|2[0-3])"
_MINUTES = r"(?P<offset_minute>[0-5]\d)"

# What each run of letters sets, and the expression that reads it.
_LETTERS = {
    "yyyy": ("year", r"(?P<year>\d{4})"),
    "yy": ("year", r"(?P<short_year>\d\d)"),
    "MMMM": ("month", MONTH_NAME),
    "MMM": ("month", SHORT_MONTH_NAME),
    "MM": ("month", r"(?P<month>\d\d)"),
    "M": ("month", r"(?P<month>\d\d?)"),
    "dd": ("day", r"(?P<day>\d\d)"),
    "d": ("day", r"(?P<day>\d\d?)"),
    "HH": ("hour", r"(?P<hour>\d\d)"),
    "H": ("hour", r"(?P<hour>\d\d?)"),
    "hh": ("hour", r"(?P<clock_hour>0[1-9]|1[0-2])"),
    "h": ("hour", r"(?P<clock_hour>1[0-2]|0?[1-9])"),
    "a": ("half of the day", r"(?:(?i:am)|(?P<afternoon>(?i:pm)))"),
    "mm": ("minute", r"(?P<minute>\d\d)"),
    "m": ("minute", r"(?P<minute>\d\d?)"),
    "ss": ("second", r"(?P<second>\d\d)"),
    "s": ("second", r"(?P<second>\d\d?)"),
    "X": ("offset", f"(?P<offset>Z|{_HOURS}{_MINUTES}?)"),
    "XX": ("offset", f"(?P<offset>Z|{_HOURS}{_MINUTES})"),
    "XXX": ("offset", f"(?P<offset>Z|{_HOURS}:{_MINUTES})"),
    "Z": ("offset", f"(?P<offset>{_HOURS}{_MINUTES})"),
}
_FRACTIONS = {"S" * n: ("fraction", rf"(?P<fraction>\d{{1,{n}}})") for n in range(1, 10)}


def java_expression(pattern: str) -> str:
    expression, seen = "", set[str]()
    for token in _TOKEN.finditer(pattern):
        text = token[0]
        if text == "'":
            raise SemanticError(f"The pattern {pattern!r} has an open quote. Close it with '.")
        if not token[1]:
            literal = (text[1:-1] if len(text) > 2 else text).replace("''", "'")
            expression += exactly(literal)
            continue
        known = _LETTERS.get(text) or _FRACTIONS.get(text)
        if not known:
            raise SemanticError(
                f"The pattern {pattern!r} has the unknown field {text}. Use {', '.join(_LETTERS)} "
                "or S to SSSSSSSSS, and put other letters in single quotes."
            )
        field, group = known
        if field in seen:
            raise SemanticError(
                f"The pattern {pattern!r} gives the {field} twice. Give each field once; "
                "MM is the month and mm the minute."
            )
        seen.add(field)
        expression += group
    if not seen:
        raise SemanticError(f"The pattern {pattern!r} has no field. Use one like 'yyyy-MM-dd'.")
    return f"^{expression}$"

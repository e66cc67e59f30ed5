"""Reads `--time-format`: a word, or a pattern in the manner of `strftime` or of Java."""

import re
from dataclasses import dataclass
from typing import Self

from kalends.errors import SemanticError
from kalends_cli.importing.literals import dates
from kalends_cli.importing.literals.dates import DateOrder

_MAX_LENGTH = 200
_PERCENT_TOKEN = re.compile(r"%[-:]?.|.", re.DOTALL)
_LETTER_TOKEN = re.compile(r"'[^']*'|([A-Za-z])\1*|.", re.DOTALL)
_SHORTHANDS = {"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"}

# The part that each field gives, the expression that reads it, and its spellings.
_FIELDS = [
    ("year", r"(?P<year>\d{4})", "%Y yyyy YYYY"),
    ("year", r"(?P<year>\d\d)", "%y yy YY"),
    ("month", dates.MONTH, "%m %-m MM M"),
    ("month", dates.MONTH_NAME, "%b %B MMM MMMM"),
    ("day", dates.DAY, "%d %-d %e dd d DD D"),
    ("weekday", dates.WEEKDAY, "%a %A E EEE EEEE"),
    ("hour", dates.HOUR, "%H %-H %I %-I HH H hh h"),
    ("minute", dates.MINUTE, "%M mm"),
    ("second", dates.SECOND, "%S ss"),
    ("fraction", dates.FRACTION, "%f " + " ".join("S" * n for n in range(1, 10))),
    ("half of the day", dates.HALF, "%p a A"),
    ("offset", dates.OFFSET, "%z %:z X XX XXX Z"),
]
_BY_SPELLING = {each: (part, read) for part, read, all_ in _FIELDS for each in all_.split()}
_ORDERS = {"day": DateOrder.DAY_FIRST, "month": DateOrder.MONTH_FIRST, "year": DateOrder.YEAR_FIRST}
_REMEDY = (
    "Give a pattern such as '%d/%m/%Y %H:%M' or 'dd/MM/yyyy HH:mm', or one of day-first, "
    "month-first, year-first and excel."
)


@dataclass(frozen=True)
class TimeFormat:
    order: DateOrder | None = None
    pattern: str | None = None
    """An expression with the groups of `dates`."""
    is_serial: bool = False
    """Whether numbers count days, as in a spreadsheet."""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        if text is None or text.lower() == "excel":
            return cls(is_serial=text is not None)
        if order := next((order for order in DateOrder if order.word == text.lower()), None):
            return cls(order)
        parts, pattern = _translated(text)
        if not {"year", "month"} <= set(parts):
            raise SemanticError(f"--time-format {text!r} lacks the year or the month. {_REMEDY}")
        first = next(part for part in parts if part in _ORDERS)
        has_clock = {"hour", "minute", "second", "fraction", "half of the day", "offset"} & {*parts}
        return cls(_ORDERS[first], pattern if has_clock else pattern + dates.AND_CLOCK)


def _translated(text: str) -> tuple[list[str], str]:
    if len(text) > _MAX_LENGTH:
        raise SemanticError(f"--time-format is longer than {_MAX_LENGTH} characters. {_REMEDY}")
    has_percent = "%" in text
    spelled = re.sub(r"%.", lambda found: _SHORTHANDS.get(found[0], found[0]), text)
    parts: list[str] = []
    pattern = ""
    for match in (_PERCENT_TOKEN if has_percent else _LETTER_TOKEN).finditer(spelled):
        token = match[0]
        if not (token.startswith("%") if has_percent else match[1] and token != "T"):
            literal = token[1:-1] if len(token) > 1 else token
            pattern += "".join(rf"\x{{{ord(character):x}}}" for character in literal)
            continue
        if token in ("m", "mm") and "hour" not in parts:
            token = "MM"  # as a spreadsheet takes dd/mm/yyyy
        if token not in _BY_SPELLING:
            raise SemanticError(f"--time-format has the unknown field {token!r}. {_REMEDY}")
        part, expression = _BY_SPELLING[token]
        if part in parts:
            raise SemanticError(f"--time-format {text!r} gives the {part} twice. {_REMEDY}")
        parts.append(part)
        pattern += expression
    return parts, pattern

"""Reads `--time-format`: a word like `day-first`, or a pattern like `%d/%m/%Y` or `dd/MM/yyyy`.

`kalends_common.calendar.patterns` parses both kinds of pattern. They are more forgiving than SQL's
patterns, since each field is matched as it is in a file that comes with no pattern.
"""

import re
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Self

from kalends.errors import SemanticError
from kalends_cli.importing.literals import dates
from kalends_cli.importing.literals.dates import DateOrder
from kalends_common.calendar.patterns import DATE_PARTS, DatePattern, Dialect, Element, Part

_MAX_LENGTH = 200
_REMEDY = (
    "Give a pattern such as '%d/%m/%Y %H:%M' or 'dd/MM/yyyy HH:mm', or one of day-first, "
    "month-first, year-first and excel."
)

_FIELDS = {
    "%Y yyyy YYYY": Element(Part.YEAR, r"(?P<year>\d{4})"),
    "%y yy YY": Element(Part.YEAR, r"(?P<year>\d\d)"),
    "%m %-m MM M": Element(Part.MONTH, dates.MONTH),
    "%b %B MMM MMMM": Element(Part.MONTH, dates.MONTH_NAME),
    "%d %-d %e dd d DD D": Element(Part.DAY, dates.DAY),
    "%a %A E EEE EEEE": Element(Part.WEEKDAY, dates.WEEKDAY),
    "%H %-H %I %-I HH H hh h": Element(Part.HOUR, dates.HOUR),
    "%M mm": Element(Part.MINUTE, dates.MINUTE),
    "%S ss": Element(Part.SECOND, dates.SECOND),
    "%f " + " ".join("S" * n for n in range(1, 10)): Element(Part.FRACTION, dates.FRACTION),
    "%p a A": Element(Part.MERIDIEM, dates.AM_PM),
    "%z %:z X XX XXX Z": Element(Part.OFFSET, dates.OFFSET),
}
"""The fields of a pattern. Each key lists one field's spellings, with spaces between them."""

_ORDER_BY_FIRST_PART = {
    Part.DAY: DateOrder.DAY_FIRST,
    Part.MONTH: DateOrder.MONTH_FIRST,
    Part.YEAR: DateOrder.YEAR_FIRST,
}


def _letter_spelling(token: re.Match[str], earlier: Collection[Part]) -> str:
    """Returns the spelling by which to look up a token of a pattern like `dd/mm/yyyy`.

    `earlier` has the parts that precede the token. If the hour is not among them, `m` and `mm` mean
    the month, as in a spreadsheet, and become `MM`.
    """
    if token[0] in ("m", "mm") and Part.HOUR not in earlier:
        return "MM"
    return token[0]


_PERCENT = Dialect(
    token=re.compile(r"(?P<text>[^%])|%[-:]?.?", re.DOTALL),
    elements={each: field for spellings, field in _FIELDS.items() for each in spellings.split()},
    shorthands={"%F": "%Y-%m-%d", "%T": "%H:%M:%S", "%R": "%H:%M", "%D": "%m/%d/%y"},
    required=frozenset({Part.YEAR, Part.MONTH}),
    unknown_message="--time-format has the unknown field {token!r}. " + _REMEDY,
    repeated_message="--time-format {pattern!r} gives the {part} twice. " + _REMEDY,
    incomplete_message="--time-format {pattern!r} lacks the year or the month. " + _REMEDY,
)
_LETTERS = replace(
    _PERCENT,
    # The T of ISO 8601 needs no quotes.
    token=re.compile(
        r"'(?P<quoted>[^']*)'|(?P<text>T(?!T)|[^A-Za-z])|(?P<letter>[A-Za-z])(?P=letter)*"
    ),
    spelling=_letter_spelling,
)


@dataclass(frozen=True)
class TimeFormat:
    """What `--time-format` says about the times in a file. By default it says nothing."""

    order: DateOrder | None = None
    """The order of the numbers in a date such as 01/02/03."""
    pattern: str | None = None
    """The regular expression that reads a time, with the named groups of `dates`."""
    is_serial: bool = False
    """Whether numbers are a spreadsheet's serial dates, which count days."""

    @classmethod
    def parse(cls, text: str | None) -> Self:
        """Reads the flag's value, which is None if the flag was not given."""
        if text is None:
            return cls()
        if text.lower() == "excel":
            return cls(is_serial=True)
        for order in DateOrder:
            if order.word == text.lower():
                return cls(order)
        if len(text) > _MAX_LENGTH:
            raise SemanticError(f"--time-format is longer than {_MAX_LENGTH} characters. {_REMEDY}")
        pattern = DatePattern.parse(text, _PERCENT if "%" in text else _LETTERS)
        first = next(part for part in pattern.parts if part in DATE_PARTS)
        expression = pattern.expression()
        if set(pattern.parts) <= {*DATE_PARTS, Part.WEEKDAY}:
            expression += dates.AND_TIME_OF_DAY  # A time of day may follow, in any usual spelling.
        return cls(_ORDER_BY_FIRST_PART[first], expression)

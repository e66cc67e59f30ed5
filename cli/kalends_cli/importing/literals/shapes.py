"""Tells what a cell looks like by its text alone: a date, a number, a boolean, or plain text."""

import enum
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import numpy as np
import pyarrow as pa

from kalends_cli.importing.cells import matches, text_matches
from kalends_cli.importing.literals import dates, numerals
from kalends_cli.importing.literals.numerals import NumberForm
from kalends_common.columnar.arrays import Positions, mask_of

UNIT_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
"""The digits of a second's fraction that each unit counts: a second is `10**3` of `ms`."""
LIKELY_SECONDS = (300_000_000, 4_200_000_000)
"""The seconds since 1970 in which a file's times are expected to lie: from 1979 to 2103."""
COMPACT_DATE = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])([0-2]\d|3[01])(([01]\d|2[0-3])([0-5]\d){0,2})?"
)
"""Matches a date and time that is all digits, from `20240131` to `20240131233000`."""

_LIKELY_SERIALS = (18_264, 73_051)  # 1950 to 2100
_OCTET = r"(?:25[0-5]|2[0-4]\d|1?\d?\d)"
_SYMBOLS = r"[-+\p{Sc}\pZ%]*"
_ANY_TIME = r"\d\d?:\d\d[^a-z]*(?:[a-z.]{1,5}[^a-z]*){0,2}"
"""Matches a time of day loosely, even with a suffix that cannot be read, as in `23:30 CET`.

Such a cell is then reported as a bad time, and does not make its column text.
"""
_NO_VALUE = r"n/?a|n\.a\.|null|none|missing|no data|\\N|-+|\?|#[a-z/0]+[!?]?"


class CellShape(enum.Enum):
    """What a cell looks like. A cell has the first shape whose expression it matches."""

    CODE = r"0\d+"
    """Digits with a leading zero, such as `00421`, which would be lost in a number."""
    DATE_TIME = rf"(?:{dates.ANY_DATE})[t,_\pZ][-at\pZ]*{_ANY_TIME}|\d{{8}}t\d{{4}}[-+\dz]*"
    NEUTRAL = rf"{_NO_VALUE}|{_OCTET}(?:\.{_OCTET}){{3}}"
    """A cell that says nothing of its column's type: a word for no value, or an IP address."""
    NUMBER = numerals.NUMBER
    DATE = dates.ANY_DATE
    TIME_OF_DAY = dates.TIME_OF_DAY
    AM_PM = dates.AM_PM
    BOOLEAN = r"true|false"
    AMOUNT = rf"{_SYMBOLS}(?:{numerals.NUMBER}){_SYMBOLS}"
    """A number with a currency or a per cent sign, such as `€1.50`."""
    MEASURE = r"[-+]?\d[\d.,]*\pZ?[a-z°µ][a-z/²³]{0,6}3?"
    """A number with a unit, such as `12 kWh`."""
    TEXT = r"(?s:.*)"

    def fits(self, text: str) -> bool:
        """Returns whether the text matches this shape, even if it matches an earlier one too."""
        return text_matches(text, self.value)


NUMBERS = (CellShape.CODE, CellShape.NUMBER)
DATES = (CellShape.DATE, CellShape.DATE_TIME)

_Kind = TypeVar("_Kind", CellShape, NumberForm)


def classify(kinds: Iterable[_Kind], texts: pa.StringArray) -> Iterator[tuple[_Kind, Positions]]:
    """Yields each `CellShape` or `NumberForm` of `kinds` with the positions of its texts.

    A text belongs to the first kind whose regular expression it matches, and NULL to none. The
    expression is the kind's value, or `kinds[kind]` if `kinds` is a mapping.
    """
    positions = np.flatnonzero(mask_of(texts.is_valid()))
    texts = texts.drop_null()
    for kind in kinds:
        if not len(texts):
            return
        expression = kinds[kind] if isinstance(kinds, Mapping) else kind.value
        fits = mask_of(matches(texts, expression))
        if fits.any():
            yield kind, positions[fits]
            texts, positions = texts.filter(~fits), positions[~fits]


def likely_unit(text: str) -> str | None:
    """Returns the unit in which a number is a likely time since 1970, as `ms` for 1700000000000.

    Returns None if there is no such unit, or if the digits may be a date such as `2024013123`.
    """
    low, high = LIKELY_SECONDS
    number = number_or_zero(text)
    units = [unit for unit, digits in UNIT_DIGITS.items() if low <= number / 10**digits <= high]
    return units[0] if units and not COMPACT_DATE.fullmatch(text) else None


def is_likely_serial(text: str) -> bool:
    """Returns whether a number is a likely serial date, which is a spreadsheet's count of days."""
    return _LIKELY_SERIALS[0] <= number_or_zero(text) <= _LIKELY_SERIALS[1]


def number_or_zero(text: str) -> float:
    """Reads a number with a decimal point or comma, and returns 0 for any other text."""
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return 0

"""Reads numbers as people write them, such as `1.234,5`, `1 234.5`, `(12.50)` and `12.50-`."""

import enum

import pyarrow as pa
import pyarrow.compute as pc

from kalends_cli.importing.cells import matches
from kalends_common.columnar.arrays import null_unless

_SPACER = r"['\x{2019}\pZ]"
_SPACED = rf"\d+|[1-9]\d{{0,2}}(?:{_SPACER}\d{{3}})+"
_BY_COMMAS = r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"  # the second as in India
_BY_POINTS = r"[1-9]\d{0,2}(?:\.\d{3})+"
_EXPONENT = r"(?:e[+-]?\d+)?"
_PLAIN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"


class DecimalMark(enum.Enum):
    """The character that stands before a fraction. The other of the two separates thousands."""

    POINT = "point"
    COMMA = "comma"


def _signed(digits: str) -> str:
    """Returns a regular expression that matches the one in `digits`, with or without a sign.

    A sign may be written as in `-1`, `(1)` or `1-`.
    """
    return rf"[-+\x{{2212}}]?(?:{digits})|\((?:{digits})\)|(?:{digits})-"


class NumberForm(enum.Enum):
    """How a number is written. A number has the first form whose expression it matches."""

    DIGITS = r"0|-?[1-9]\d{0,17}"
    """A whole number written just as a BIGINT is, such as `-1234`."""
    WHOLE = _signed(_SPACED)
    POINT_OR_GROUP = _signed(r"[1-9]\d{0,2}\.\d{3}")
    """A number such as `1.234`, whose point may be a decimal mark or separate thousands."""
    COMMA_OR_GROUP = _signed(r"[1-9]\d{0,2},\d{3}")
    POINT = _signed(rf"(?:(?:{_SPACED}|{_BY_COMMAS})\.\d*|\.\d+){_EXPONENT}")
    COMMA = _signed(rf"(?:{_SPACED}|{_BY_POINTS})?,\d+{_EXPONENT}")
    GROUPED_BY_COMMAS = _signed(_BY_COMMAS)
    GROUPED_BY_POINTS = _signed(_BY_POINTS)
    FLOAT = _signed(r"\d+e[+-]?\d+|nan|inf|infinity")


SIMPLE_NUMBER = r"-?(?:0|[1-9]\d*)(?:[.,]\d+)?"
SIMPLE_FORMS = {
    NumberForm.DIGITS: NumberForm.DIGITS.value,
    NumberForm.WHOLE: r"-?\d+",
    NumberForm.POINT_OR_GROUP: r"-?[1-9]\d{0,2}\.\d{3}",
    NumberForm.COMMA_OR_GROUP: r"-?[1-9]\d{0,2},\d{3}",
    NumberForm.POINT: r"-?\d+\.\d+",
    NumberForm.COMMA: r"-?\d+,\d+",
}
"""Shorter expressions for the forms, which are enough for texts that match `SIMPLE_NUMBER`.

The full ones are slow to compile, and Arrow compiles them for each column of each block.
"""

NUMBER = "|".join(form.value for form in NumberForm)
DECISIVE_FORMS = {
    DecimalMark.POINT: (NumberForm.POINT, NumberForm.GROUPED_BY_COMMAS),
    DecimalMark.COMMA: (NumberForm.COMMA, NumberForm.GROUPED_BY_POINTS),
}
"""For each decimal mark, the forms that prove it, as `1,5` proves the comma."""
AMBIGUOUS_FORMS = {
    DecimalMark.POINT: NumberForm.POINT_OR_GROUP,
    DecimalMark.COMMA: NumberForm.COMMA_OR_GROUP,
}
"""For each decimal mark, the form in which it may also separate thousands: `1.234` or `1,234`."""


def plain(texts: pa.StringArray, mark: DecimalMark) -> pa.StringArray:
    """Respells each number like `-1234.5`, with NULL for a text that is no number by `mark`."""
    if mark is DecimalMark.POINT and not matches(texts, _PLAIN).false_count:
        return texts
    if mark is DecimalMark.COMMA and not matches(texts, r"-?\d+(?:,\d+)?").false_count:
        return pc.replace_substring(texts, ",", ".")
    forms = (NumberForm.WHOLE, NumberForm.FLOAT, *AMBIGUOUS_FORMS.values(), *DECISIVE_FORMS[mark])
    texts = null_unless(texts, matches(texts, "|".join(form.value for form in forms)))
    separator = "," if mark is DecimalMark.POINT else "."
    texts = _replaced(texts, rf"{_SPACER}|[{separator})]", "")
    texts = _replaced(texts, r"^[(\x{2212}]", "-")
    return pc.replace_substring(_replaced(texts, r"^(.*)-$", r"-\1"), ",", ".")


def _replaced(texts: pa.StringArray, expression: str, replacement: str) -> pa.StringArray:
    """Replaces matches of an expression, but looks for one first, which is many times faster."""
    is_needed = pc.match_substring_regex(texts, expression).true_count
    return pc.replace_substring_regex(texts, expression, replacement) if is_needed else texts

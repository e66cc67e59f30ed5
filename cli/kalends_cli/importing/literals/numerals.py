"""Numbers as people write them: with a decimal comma, separators of thousands, or brackets."""

import enum

import pyarrow as pa
import pyarrow.compute as pc

from kalends_cli.importing.cells import matches
from kalends_frontend.ingest.values.numbers import null_unless

_SPACER = r"['\x{2019}\pZ]"
_SPACED = rf"\d+|[1-9]\d{{0,2}}(?:{_SPACER}\d{{3}})+"
_BY_COMMAS = r"[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3}"  # the second as in India
_BY_POINTS = r"[1-9]\d{0,2}(?:\.\d{3})+"
_EXPONENT = r"(?:e[+-]?\d+)?"
_PLAIN = rf"[+-]?(?:\d+\.?\d*|\.\d+){_EXPONENT}"


class DecimalMark(enum.Enum):
    """What stands before a fraction. The other of the two separates thousands."""

    POINT = "point"
    COMMA = "comma"


def _signed(digits: str) -> str:
    return rf"[-+\x{{2212}}]?(?:{digits})|\((?:{digits})\)|(?:{digits})-"


class NumberForm(enum.Enum):
    """A number has the first form whose expression it matches."""

    DIGITS = r"0|-?[1-9]\d{0,17}"
    """Just as a BIGINT is written."""
    WHOLE = _signed(_SPACED)
    POINT_OR_GROUP = _signed(r"[1-9]\d{0,2}\.\d{3}")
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
"""Enough for simple numbers. The full ones are slow to compile, for each column of each block."""

NUMBER = "|".join(form.value for form in NumberForm)
PROOFS = {
    DecimalMark.POINT: (NumberForm.POINT, NumberForm.GROUPED_BY_COMMAS),
    DecimalMark.COMMA: (NumberForm.COMMA, NumberForm.GROUPED_BY_POINTS),
}
DOUBTS = {
    DecimalMark.POINT: NumberForm.POINT_OR_GROUP,
    DecimalMark.COMMA: NumberForm.COMMA_OR_GROUP,
}
"""For each mark, the form that has a fraction by it, and is a whole number by the other."""


def plain(texts: pa.StringArray, mark: DecimalMark) -> pa.StringArray:
    """Each like -1234.5, or NULL if it is no number by this mark."""
    if mark is DecimalMark.POINT and not matches(texts, _PLAIN).false_count:
        return texts
    if mark is DecimalMark.COMMA and not matches(texts, r"-?\d+(?:,\d+)?").false_count:
        return pc.replace_substring(texts, ",", ".")
    forms = (NumberForm.WHOLE, NumberForm.FLOAT, *DOUBTS.values(), *PROOFS[mark])
    texts = null_unless(texts, matches(texts, "|".join(form.value for form in forms)))
    separator = "," if mark is DecimalMark.POINT else "."
    texts = _replaced(texts, rf"{_SPACER}|[{separator})]", "")
    texts = _replaced(texts, r"^[(\x{2212}]", "-")
    return pc.replace_substring(_replaced(texts, r"^(.*)-$", r"-\1"), ",", ".")


def _replaced(texts: pa.StringArray, expression: str, replacement: str) -> pa.StringArray:
    """Looking is many times faster than replacing."""
    is_needed = pc.match_substring_regex(texts, expression).true_count
    return pc.replace_substring_regex(texts, expression, replacement) if is_needed else texts

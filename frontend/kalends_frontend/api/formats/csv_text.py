"""Writes strings as CSV cells that no spreadsheet runs as formulas, and that an import reads back.

For example, `=1+1` is written as `'=1+1`, and the string `1.50` as `"1.50"`.
"""

import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.changelog import OP
from kalends_common.columnar.arrays import binary_buffers, bytes_of
from kalends_common.columnar.text_columns import with_nulls_of
from kalends_common.kernels.row_text import Texts

_NOTHING, _QUOTE, _APOSTROPHE = map(pa.scalar, ("", '"', "'"))

_FORMULA_SIGN = r"[-=+@\x{ff0d}\x{ff1d}\x{ff0b}\x{ff20}]"
# Text that looks escaped already is escaped again, so that taking one apostrophe off is exact.
_FORMULA_FIRST = rf"^'*(?:[\t\r]|[\x00- \x85\pZ]*{_FORMULA_SIGN})"
# A spreadsheet that expects semicolons does not see our quotes, and starts a cell at these.
_CELL_BREAK, _FORMULA_INSIDE = r"([;\n])", rf"""('*[ "]*{_FORMULA_SIGN})"""
_ANY_FORMULA = f"{_FORMULA_FIRST}|{_CELL_BREAK}{_FORMULA_INSIDE}"
_DIGITS = r"(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?"
_NUMBER = rf"^'*[+-]?{_DIGITS}$"
_OPERATION = r"^(?:\+I|-U|\+U|-D)$"

_FRACTION = r"(?:\d+\.\d*|\.\d+)(?:[eE][+-]?\d+)?|\d+[eE][+-]?\d+"

NUMBER_LIKE = rf"^(?:\+\d+|[+-]?(?:{_FRACTION}))$"
"""A pattern for text such as `+49301234` or `1.50`, which would change if read as a number."""

# Beside what CSV requires, whatever an import would otherwise trim, compose or take for a number.
_QUOTED_IN_ASCII = rf'^$|[",\t\r\n\x00]|^[\x00- ]|[\x00- ]$|{NUMBER_LIKE}'
_QUOTED = rf"{_QUOTED_IN_ASCII}|^[\pZ\x85]|[\pZ\x85]$|\pM"


def spelled(texts: pa.StringArray, name: str = "", *, escape_formulas: bool) -> pa.StringArray:
    """Returns strings as CSV cells, quoted where needed.

    A NULL stays NULL, and an empty string becomes `""`. With `escape_formulas`, an apostrophe goes
    before what a spreadsheet would run. `name` is the column's name, which matters only if it is
    `op`: there, a changelog's `+I`, `-U`, `+U` and `-D` get no apostrophe.
    """
    if texts.null_count == len(texts) or _are_words(texts):
        return texts
    texts = _escaped(texts, name) if escape_formulas else texts
    special = needs_quotes(texts)
    if not special.true_count:
        return texts
    doubled = pc.replace_substring(texts, '"', '""')
    return pc.if_else(
        special, pc.binary_join_element_wise(_QUOTE, doubled, _QUOTE, _NOTHING), texts
    )


def header(names: list[str], *, escape_formulas: bool) -> str:
    """Returns the line of column names, with its newline."""
    cells = spelled(pa.array(names, pa.string()), escape_formulas=escape_formulas)
    return ",".join(cells.to_pylist()) + "\n"


def needs_quotes(texts: pa.StringArray) -> pa.BooleanArray:
    """Returns which strings need quotes in CSV to be read back unchanged.

    Examples are `a,b`, `1.50`, an empty string, and one with a space at either end. An array that
    is all ASCII is tested with a simpler pattern, as the Unicode one is slow to compile.
    """
    is_ascii = bytes_of(texts).max(initial=0) < 128
    return pc.match_substring_regex(texts, _QUOTED_IN_ASCII if is_ascii else _QUOTED)


def unescaped(texts: pa.StringArray) -> pa.StringArray:
    """Takes off the apostrophes that `spelled` adds, and no others."""
    if not pc.match_substring(texts, "'").true_count:
        return texts
    texts = pc.replace_substring_regex(texts, f"{_CELL_BREAK}'{_FORMULA_INSIDE}", r"\1\2")
    is_escaped = pc.and_(pc.starts_with(texts, "'"), _begins_a_formula(texts))
    return pc.if_else(is_escaped, pc.utf8_slice_codeunits(texts, 1), texts)


def _are_words(texts: pa.StringArray) -> bool:
    """Tells, far sooner than the patterns could, that none of them matches any of the strings."""
    return with_nulls_of(texts, Texts(*binary_buffers(texts))).are_words()


def _escaped(texts: pa.StringArray, name: str) -> pa.StringArray:
    """Puts an apostrophe before whatever a spreadsheet would run as a formula.

    If the column's `name` is `op`, a changelog's `+I`, `-U`, `+U` and `-D` are left as they are.
    """
    if not pc.match_substring_regex(texts, _ANY_FORMULA).true_count:
        return texts
    is_formula = _begins_a_formula(texts)
    if name == OP:
        is_formula = pc.and_not(is_formula, pc.match_substring_regex(texts, _OPERATION))
    texts = pc.if_else(is_formula, pc.binary_join_element_wise(_APOSTROPHE, texts, _NOTHING), texts)
    return pc.replace_substring_regex(texts, _CELL_BREAK + _FORMULA_INSIDE, r"\1'\2")


def _begins_a_formula(texts: pa.StringArray) -> pa.BooleanArray:
    return pc.and_not(
        pc.match_substring_regex(texts, _FORMULA_FIRST), pc.match_substring_regex(texts, _NUMBER)
    )

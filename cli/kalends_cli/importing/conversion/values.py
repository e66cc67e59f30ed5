"""Converts cells to values of any type but TIMESTAMP, by the frontend's own rules."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kalends_cli.importing.inference.notation import Notation
from kalends_cli.importing.inference.profile import ColumnProfile
from kalends_cli.importing.literals import numerals
from kalends_cli.importing.literals.numerals import DecimalMark
from kalends_cli.importing.literals.shapes import CellShape
from kalends_common.calendar import Calendar
from kalends_common.catalog.schema import Column
from kalends_common.catalog.types import STRING
from kalends_common.columnar.arrays import null_unless
from kalends_common.limits import Limits
from kalends_frontend.public.values import Converted, convert, misfit_message, refuse_rounded

_MAX_BYTES = Limits().max_string_bytes
_RETYPE = "or give the column another type (a new one takes it from --types)."


class ValueReader:
    """Converts the cells of one column that is not a TIMESTAMP."""

    def __init__(
        self, calendar: Calendar, profile: ColumnProfile, notation: Notation, column: Column
    ) -> None:
        self._calendar, self._column, self._type = calendar, column, column.type
        self._mark = notation.mark(profile) if column.type.is_numeric else DecimalMark.POINT

    @property
    def remarks(self) -> Iterator[str]:
        """What the summary says about how the column was read."""
        if self._mark is DecimalMark.COMMA:
            yield "decimal comma"

    def read(self, values: pa.Array) -> Converted:
        """Converts values to the column's type. A value that does not fit becomes NULL."""
        if self._type == STRING:
            texts = values.cast(pa.string())
            return Converted(null_unless(texts, pc.less_equal(pc.binary_length(texts), _MAX_BYTES)))
        if self._type.is_numeric and values.type == pa.string():
            values = numerals.plain(values, self._mark)
        converted = convert(values, self._type, self._calendar)
        return refuse_rounded(self._column, converted)

    def problem(self, text: str) -> str:
        """Says why a text could not be read, in words that follow the text in a sentence."""
        if self._type == STRING:
            return f"is longer than {_MAX_BYTES:,} bytes. Shorten it."
        if CellShape.NEUTRAL.fits(text):
            return f"is not a {self._type}. If it stands for no value, give it in --null."
        if self._type.is_numeric and CellShape.NUMBER.fits(text):
            if numerals.plain(pa.array([text]), self._mark).null_count:
                return (
                    f"is not a number with a decimal {self._mark.value}, as the column is read. "
                    "Correct it, or choose with --decimal."
                )
            if self._column.refuses_rounding:
                return misfit_message(self._column, self._calendar)
            return f"does not fit a {self._type}. Correct it, {_RETYPE}"
        if self._type.is_numeric and (CellShape.AMOUNT.fits(text) or CellShape.MEASURE.fits(text)):
            return f"has a symbol or a unit beside its number. Remove that, {_RETYPE}"
        return f"is not a {self._type}. Correct it, leave the cell empty, {_RETYPE}"

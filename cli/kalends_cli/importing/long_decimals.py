"""Notices a column of Kalends' own CSV that was a DECIMAL, and that a DOUBLE would round."""

from dataclasses import dataclass, field
from decimal import Decimal

import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog import types

_DIGITS_OF_EVERY_DOUBLE = 15


@dataclass
class LongDecimals:
    _scales: set[int] = field(default_factory=set)
    _would_round: bool = False

    def add(self, numbers: pa.StringArray) -> None:
        if len(self._scales) > 1:
            return
        lengths, points = pc.binary_length(numbers), pc.find_substring(numbers, ".")
        scales = pc.if_else(pc.less(points, 0), 0, pc.subtract(pc.subtract(lengths, points), 1))
        self._scales.update(scales.unique().to_pylist())
        if len(self._scales) == 1 and not self._would_round:
            long = numbers.filter(pc.greater(lengths, _DIGITS_OF_EVERY_DOUBLE + 1))
            plain = long.filter(pc.match_substring_regex(long, r"^-?\d+\.\d+$")).to_pylist()
            self._would_round = any(Decimal(repr(float(text))) != Decimal(text) for text in plain)

    @property
    def type(self) -> types.Type | None:
        """Kalends writes every value of a DECIMAL with as many digits after the point."""
        if self._would_round and len(self._scales) == 1 and max(self._scales) <= types.MAX_DIGITS:
            return types.decimal(types.MAX_DIGITS, max(self._scales))
        return None

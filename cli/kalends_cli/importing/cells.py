"""One column of a block of rows. It holds each value once, so that each is read only once."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.columnar.arrays import Mask, mask_of

Lines = NDArray[np.int64]


class ColumnCells(NamedTuple):
    values: pa.Array
    """NULL for an empty cell."""
    positions: NDArray[np.int32]
    """For each row, that of its value."""
    lines: Lines
    """For each row, the line on which it begins."""
    exact: pa.StringArray | None = None
    """For each value, the text that it stands for in a STRING column; NULL if that is the value."""

    @classmethod
    def of(cls, column: pa.Array, lines: Lines) -> Self:
        is_encoded = pa.types.is_dictionary(column.type)
        encoded = column if is_encoded else column.dictionary_encode("encode")
        return cls(encoded.dictionary, encoded.indices.to_numpy(), lines)

    def encoded(self) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(self.positions, self.values, safe=False)

    def as_text(self) -> "ColumnCells":
        if self.exact is None:
            return self
        return ColumnCells(pc.coalesce(self.exact, self.values), self.positions, self.lines)

    def keep(self, rows: Mask) -> "ColumnCells":
        return self._replace(positions=self.positions[rows], lines=self.lines[rows])

    def where(self, holds: pa.BooleanArray) -> Mask:
        """The rows of the values that something `holds` for."""
        return mask_of(holds)[self.positions]

    def text(self, row: int) -> str:
        return str(self.values.take(self.positions[row : row + 1]).cast(pa.string())[0].as_py())

    def joined(self, other: "ColumnCells") -> "ColumnCells":
        """Each row's two texts with a space between them; empty if either is."""
        pairs = self.positions.astype(np.int64) * len(other.values) + other.positions
        distinct, positions, *_ = ColumnCells.of(pa.array(pairs), self.lines)
        own, others = np.divmod(distinct.to_numpy(), len(other.values))
        parts = (self.values.take(own), other.values.take(others))
        texts = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), " ")
        return ColumnCells(texts, positions, self.lines)


def matches(texts: pa.StringArray, expression: str) -> pa.BooleanArray:
    """Which of the texts an RE2 expression matches whole, in any letter case."""
    return pc.match_substring_regex(texts, f"(?i)^(?:{expression})$")


class LineSet:
    def __init__(self) -> None:
        self._bytes = np.zeros(0, np.uint8)

    def __len__(self) -> int:
        return int(np.bitwise_count(self._bytes).sum())

    def add(self, lines: Lines) -> None:
        self._reach(lines)
        np.bitwise_or.at(self._bytes, lines >> 3, (1 << (lines & 7)).astype(np.uint8))

    def holds(self, lines: Lines) -> Mask:
        self._reach(lines)
        return np.asarray(self._bytes[lines >> 3] >> (lines & 7) & 1, np.bool_)

    def _reach(self, lines: Lines) -> None:
        if (size := int(lines.max(initial=0)) // 8 + 1) > len(self._bytes):
            self._bytes = np.pad(self._bytes, (0, size + size // 4 - len(self._bytes)))

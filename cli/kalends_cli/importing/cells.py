"""One column of a block of rows. It holds each value once, so that each is read only once."""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.columnar.arrays import Mask, mask_of

Lines = NDArray[np.int64]


class Cells(NamedTuple):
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

    def as_text(self) -> "Cells":
        if self.exact is None:
            return self
        return Cells(pc.coalesce(self.exact, self.values), self.positions, self.lines)

    def keep(self, rows: Mask) -> "Cells":
        return self._replace(positions=self.positions[rows], lines=self.lines[rows])

    def where(self, holds: pa.BooleanArray) -> Mask:
        """The rows of the values that something `holds` for."""
        return mask_of(holds)[self.positions]

    def text(self, row: int) -> str:
        return str(self.values.take(self.positions[row : row + 1]).cast(pa.string())[0].as_py())

    def joined(self, other: "Cells") -> "Cells":
        """Each row's two texts with a space between them; empty if either is."""
        pairs = self.positions.astype(np.int64) * len(other.values) + other.positions
        distinct, positions, *_ = Cells.of(pa.array(pairs), self.lines)
        own, others = np.divmod(distinct.to_numpy(), len(other.values))
        parts = (self.values.take(own), other.values.take(others))
        texts = pc.binary_join_element_wise(*(part.cast(pa.string()) for part in parts), " ")
        return Cells(texts, positions, self.lines)


def matches(texts: pa.StringArray, expression: str) -> pa.BooleanArray:
    """Which of the texts an RE2 expression matches whole, in any letter case."""
    return pc.match_substring_regex(texts, f"(?i)^(?:{expression})$")

"""The cells of a file, one column of one block at a time, and the numbers of their lines.

Lines are counted from 1. In a Parquet file, a row's number serves as its line.
"""

from typing import NamedTuple, Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.columnar.arrays import Mask, mask_of

Lines = NDArray[np.int64]
"""An array of line numbers."""


class ColumnCells(NamedTuple):
    """One column of a block of rows, dictionary-encoded so that each value is parsed only once."""

    values: pa.Array
    """The dictionary of values, in which NULL stands for an empty cell."""
    positions: NDArray[np.int32]
    """For each row, the position of its value in `values`."""
    lines: Lines
    """For each row, the line on which the row begins."""
    exact: pa.StringArray | None = None
    """For each value, the untrimmed text that a STRING column stores for it.

    Only CSV that Kalends wrote has such texts. An entry is NULL where the value itself is stored.
    """

    @classmethod
    def of(cls, column: pa.Array, lines: Lines) -> Self:
        """Wraps an array that has one value for each row, and encodes it unless it is encoded."""
        is_encoded = pa.types.is_dictionary(column.type)
        encoded = column if is_encoded else column.dictionary_encode("encode")
        return cls(encoded.dictionary, encoded.indices.to_numpy(), lines)

    def encoded(self) -> pa.DictionaryArray:
        return pa.DictionaryArray.from_arrays(self.positions, self.values, safe=False)

    def as_text(self) -> "ColumnCells":
        """Returns the cells as a STRING column stores them, with the `exact` texts in place."""
        if self.exact is None:
            return self
        return ColumnCells(pc.coalesce(self.exact, self.values), self.positions, self.lines)

    def keep(self, rows: Mask) -> "ColumnCells":
        """Returns the cells of some rows. The dictionary stays whole."""
        return self._replace(positions=self.positions[rows], lines=self.lines[rows])

    def where(self, holds: pa.BooleanArray) -> Mask:
        """Returns a mask of the rows, given in `holds` one boolean for each entry of `values`."""
        return mask_of(holds)[self.positions]

    def text(self, row: int) -> str:
        """Returns one row's value as text, for a message."""
        return str(self.values.take(self.positions[row : row + 1]).cast(pa.string())[0].as_py())

    def joined(self, other: "ColumnCells") -> "ColumnCells":
        """Returns each row's cell, a space, and its cell in `other`, as in `2024-01-31 23:30`.

        The result is empty in a row where either cell is.
        """
        pair_codes = self.positions.astype(np.int64) * len(other.values) + other.positions
        pairs = ColumnCells.of(pa.array(pair_codes), self.lines)
        own, others = np.divmod(pairs.values.to_numpy(), len(other.values))
        left = self.values.take(own).cast(pa.string())
        right = other.values.take(others).cast(pa.string())
        texts = pc.binary_join_element_wise(left, right, " ")
        return ColumnCells(texts, pairs.positions, self.lines)


class LineSet:
    """A set of line numbers, stored as a bitmap with one bit for each line of the file."""

    def __init__(self) -> None:
        self._bytes = np.zeros(0, np.uint8)

    def __len__(self) -> int:
        return int(np.bitwise_count(self._bytes).sum())

    def add(self, lines: Lines) -> None:
        self._grow_to_fit(lines)
        np.bitwise_or.at(self._bytes, lines >> 3, (1 << (lines & 7)).astype(np.uint8))

    def holds(self, lines: Lines) -> Mask:
        """Returns which of the lines are in the set."""
        self._grow_to_fit(lines)
        return np.asarray(self._bytes[lines >> 3] >> (lines & 7) & 1, np.bool_)

    def _grow_to_fit(self, lines: Lines) -> None:
        size = int(lines.max(initial=0)) // 8 + 1
        if size > len(self._bytes):
            self._bytes = np.pad(self._bytes, (0, size + size // 4 - len(self._bytes)))


def matches(texts: pa.StringArray, expression: str) -> pa.BooleanArray:
    """Returns which of the texts an RE2 expression matches whole, in any letter case."""
    return pc.match_substring_regex(texts, f"(?i)^(?:{expression})$")


def text_matches(text: str, expression: str) -> bool:
    """Returns whether an RE2 expression matches one text whole, in any letter case."""
    return bool(matches(pa.array([text]), expression)[0].as_py())

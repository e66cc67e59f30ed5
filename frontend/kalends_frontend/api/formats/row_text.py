"""Joins columns of text into the text of rows, with a single Arrow `take`.

For example, the parts `"["`, a column of `1` and `2`, and `"],"` give `[1],[2],`. This costs a
third of what Arrow's own join does for each piece, and a value that many rows share is formatted
only once.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.columnar.arrays import bytes_of

ROWS_PER_SHARED_TEXT = 4
"""The fewest rows for each distinct text, on average, at which dictionary encoding pays."""


class TextColumn(NamedTuple):
    """A piece of text for each row, perhaps dictionary-encoded. No text is NULL."""

    texts: pa.StringArray
    indices: NDArray[np.integer] | None = None
    """Each row's position in `texts`, or None if `texts` has one text for each row."""


RowPart: TypeAlias = TextColumn | str
"""A part of every row's text: a column, or a `str` that is the same in every row."""


def join_rows(parts: Iterable[RowPart], rows: int) -> memoryview:
    """Returns the text of `rows` rows, end to end. A row is its text from each part, in order."""
    columns = _merge_constants(parts, rows)
    indices, base = np.empty((rows, len(columns)), np.int32), 0
    for slots, column in zip(indices.T, columns, strict=True):
        if column.indices is None:
            slots[:] = np.arange(base, base + rows, dtype=np.int32)
        else:
            slots[:] = column.indices + base
        base += len(column.texts)
    text = pa.concat_arrays([column.texts for column in columns]).take(pa.array(indices.ravel()))
    return bytes_of(text).data


def _merge_constants(parts: Iterable[RowPart], rows: int) -> list[TextColumn]:
    """Returns the parts as columns, for `rows` rows.

    To save a column, a `str` is joined onto the texts of the column beside it, if that column has
    at most one text for every `ROWS_PER_SHARED_TEXT` rows.
    """
    columns: list[TextColumn] = []
    pending = ""

    def is_shared(column: TextColumn) -> bool:
        return len(column.texts) * ROWS_PER_SHARED_TEXT <= rows

    def append(constant: str) -> None:
        if columns and is_shared(columns[-1]):
            columns[-1] = columns[-1]._replace(texts=_joined(columns[-1].texts, constant))
        else:
            columns.append(TextColumn(pa.array([constant]), np.zeros(rows, np.int32)))

    for part in parts:
        if isinstance(part, str):
            pending += part
            continue
        if pending and is_shared(part):
            columns.append(part._replace(texts=_joined(pending, part.texts)))
        else:
            if pending:
                append(pending)
            columns.append(part)
        pending = ""
    if pending:
        append(pending)
    return columns


def _joined(first: pa.StringArray | str, second: pa.StringArray | str) -> pa.StringArray:
    pieces = (
        pa.scalar(each, pa.string()) if isinstance(each, str) else each
        for each in (first, second, "")
    )
    return pc.binary_join_element_wise(*pieces)

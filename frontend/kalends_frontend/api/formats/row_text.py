"""The text of many rows, copied together by one `take` from the texts that their cells share.

That costs a third of what Arrow's own join does for each piece, and a value that many rows have is
spelled only once.
"""

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.columnar.arrays import bytes_of

ROWS_PER_SHARED_TEXT = 4
"""Texts that fewer rows share than this cost more to prepare than they save."""


class TextColumn(NamedTuple):
    """A piece of text for each row. None is NULL."""

    texts: pa.StringArray
    picks: NDArray[np.integer] | None = None
    """Which of the texts each row has. None if there is one for each."""


RowPart: TypeAlias = TextColumn | str
"""A `str` is the same in every row."""


def join_rows(parts: Iterable[RowPart], rows: int) -> memoryview:
    """Each row in turn, as its piece of each part in turn."""
    strands = _strands(parts, rows)
    picks, base = np.empty((rows, len(strands)), np.int32), 0
    for column, (texts, own) in zip(picks.T, strands, strict=True):
        column[:] = np.arange(base, base + rows, dtype=np.int32) if own is None else own + base
        base += len(texts)
    woven = pa.concat_arrays([strand.texts for strand in strands]).take(pa.array(picks.ravel()))
    return bytes_of(woven).data


def _strands(parts: Iterable[RowPart], rows: int) -> list[TextColumn]:
    """Constant text joins a neighbour that has few texts, and otherwise stands alone."""
    strands: list[TextColumn] = []
    between = ""

    def is_shared(strand: TextColumn) -> bool:
        return len(strand.texts) * ROWS_PER_SHARED_TEXT <= rows

    def append(constant: str) -> None:
        if strands and is_shared(strands[-1]):
            strands[-1] = strands[-1]._replace(texts=_joined(strands[-1].texts, constant))
        else:
            strands.append(TextColumn(pa.array([constant]), np.zeros(rows, np.int32)))

    for part in parts:
        if isinstance(part, str):
            between += part
            continue
        if between and is_shared(part):
            strands.append(part._replace(texts=_joined(between, part.texts)))
        else:
            if between:
                append(between)
            strands.append(part)
        between = ""
    if between:
        append(between)
    return strands


def _joined(first: pa.StringArray | str, second: pa.StringArray | str) -> pa.StringArray:
    pieces = (
        pa.scalar(each, pa.string()) if isinstance(each, str) else each
        for each in (first, second, "")
    )
    return pc.binary_join_element_wise(*pieces)

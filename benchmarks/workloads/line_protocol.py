"""Spells readings as requests of line protocol, a column at a time."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

LINES_PER_REQUEST = 10_000


class Field(NamedTuple):
    """One field's values, each as a code into a list of spellings."""

    codes: NDArray[np.integer[Any]]
    """The codes are indexed by time, then series."""
    spellings: Sequence[str]
    """This is the text in line protocol of each code."""
    only: NDArray[np.bool_] | None = None
    """If only some series have the field, this says which. All have a line's first field."""


def head(table: str, tags: Mapping[str, str]) -> str:
    return ",".join([table, *(f"{tag}={value}" for tag, value in tags.items())])


def requests(
    series: Sequence[str],
    times_s: NDArray[np.int64],
    fields: Mapping[str, Field],
    order: NDArray[np.int64] | None = None,
) -> Iterator[bytes]:
    """Yields bodies with a line for each time and each series, given as `table,tag=value,...`.

    `order` picks the lines and their order, by their positions in time order.
    """
    heads = pa.array(series)
    tails = pa.array([f" {time_s * 10**9}\n" for time_s in times_s.tolist()])
    cells = [
        _cells(f"{',' if n else ' '}{name}=", field)
        for n, (name, field) in enumerate(fields.items())
    ]
    if order is None:
        order = np.arange(len(series) * len(times_s))
    for start in range(0, len(order), LINES_PER_REQUEST):
        rows = order[start : start + LINES_PER_REQUEST]
        lines = pc.binary_join_element_wise(
            heads.take(rows % len(series)),
            *(texts.take(codes[rows]) for texts, codes in cells),
            tails.take(rows // len(series)),
            "",
        )
        body = pc.binary_join(pa.ListArray.from_arrays([0, len(lines)], lines), "")
        yield body[0].as_buffer().to_pybytes()


def _cells(prefix: str, field: Field) -> tuple[pa.StringArray, NDArray[np.integer[Any]]]:
    """Returns the texts that a field adds to lines, and each line's position in them."""
    texts = pa.array([*(prefix + text for text in field.spellings), ""])
    if field.only is None:
        return texts, field.codes.ravel()
    return texts, np.where(field.only, field.codes, np.int32(len(texts) - 1)).ravel()

"""Lines of line protocol, cut into their parts and held by column."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, STRING, UBIGINT
from kalends_common.columnar.arrays import Positions
from kalends_common.kernels.lines import FLOAT, QUOTED, SIGNED, TAGGED, TRUTH, UNSIGNED

_Key = TypeVar("_Key")

MAX_REPORTED_LINES = 20

FIELD_TYPES = {
    FLOAT: DOUBLE,
    TRUTH: BOOLEAN,
    SIGNED: BIGINT,
    UNSIGNED: UBIGINT,
    QUOTED: STRING,
    TAGGED: STRING,
}
"""The type of each kind of value: `1.5`, `true`, `1i`, `1u`, `"text"`, and a tag's."""


class FieldKey(NamedTuple):
    """A field's name and the way that its value is written.

    `v=1` and `v=1i` have different keys.
    """

    name: str
    kind: int
    """A key of `FIELD_TYPES`."""


@dataclass(eq=False)
class Values:
    """The values that some lines give for one tag, one field or the time."""

    positions: Positions
    """Each value's series if it is a tag's, and else its row, in ascending order.

    A series or a row that gives the value twice is here twice.
    """
    make_texts: Callable[[], pa.BinaryArray]
    """This is called only if the texts turn out to be needed."""
    numbers: pa.Array | None = None
    """The values in the type of their kind, or None if they must be read from their texts."""
    is_dense: bool = False
    """If this is true, the positions are 0, 1, 2 and so on."""
    is_short: bool = False
    """If this is true, each text is a number of up to 15 characters, without an exponent."""

    def __len__(self) -> int:
        return len(self.positions)

    @cached_property
    def texts(self) -> pa.BinaryArray:
        """The text of each value, without quotes, escapes, `i` or `u`."""
        return self.make_texts()


NO_VALUES = Values(np.empty(0, np.intp), lambda: pa.array([], pa.binary()), pa.array([], "int64"))


@dataclass(frozen=True, eq=False)
class Points:
    """The lines of one measurement, in the order written. A *row* is a position among them."""

    lines: Positions
    """Each row's line number."""
    series: NDArray[np.int32]
    """Each row's series, as a number below `series_count`."""
    series_count: int
    are_alike: bool
    """If this is true, all the series name the same tags in the same order.

    Otherwise two may be one series, as `m,a=1,b=2` and `m,b=2,a=1` are.
    """
    tags: dict[str, Values]
    times: Values
    fields: dict[FieldKey, Values]

    @property
    def cell_count(self) -> int:
        """The number of lines times the number of columns: the time, and every tag and field."""
        return len(self.lines) * (1 + len(self.tags) + len(self.fields))

    def merged(self, other: "Points") -> "Points":
        """Joins the lines of two measurements that go to one table, in the order written."""
        lines = np.concatenate([self.lines, other.lines])
        order = lines.argsort()
        rows = np.split(order.argsort(), [len(self.lines)])
        count = self.series_count + other.series_count
        series = np.split(np.arange(count), [self.series_count])
        return Points(
            lines[order],
            np.concatenate([self.series, other.series + self.series_count])[order],
            count,
            False,
            _merged_by_key([self.tags, other.tags], series),
            _merged([self.times, other.times], rows),
            _merged_by_key([self.fields, other.fields], rows),
        )


def _merged_by_key(
    parts: Sequence[dict[_Key, Values]], moves: Sequence[Positions]
) -> dict[_Key, Values]:
    keys = dict.fromkeys(key for part in parts for key in part)
    return {key: _merged([part.get(key, NO_VALUES) for part in parts], moves) for key in keys}


def _merged(parts: Sequence[Values], moves: Sequence[Positions]) -> Values:
    """Joins values. For each part, `moves` has the new position of each old one."""
    positions = np.concatenate(
        [move[part.positions] for part, move in zip(parts, moves, strict=True)]
    )
    order = positions.argsort(kind="stable")
    texts = pa.concat_arrays([part.texts for part in parts]).take(order)
    return Values(positions[order], lambda: texts)


@dataclass
class RefusedLines:
    """How many of a request's lines are bad, with the line number and cause of the first few."""

    count: int = 0
    first: list[tuple[int, str]] = field(default_factory=list)

    def add(self, count: int, examples: Sequence[tuple[int, str]]) -> None:
        """Counts `count` more bad lines, of which `examples` are the first, in order."""
        self.count += count
        if examples and (len(self.first) < MAX_REPORTED_LINES or examples[0] < self.first[-1]):
            self.first = list(heapq.merge(self.first, examples))[:MAX_REPORTED_LINES]

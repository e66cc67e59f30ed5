"""Lines of line protocol, cut into their parts and held by column. Values are still text."""

import heapq
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from kalends_common.catalog.types import BIGINT, BOOLEAN, DOUBLE, STRING, UBIGINT
from kalends_common.columnar.arrays import Positions
from kalends_frontend.ingest.lines.series_keys import SeriesKey, SeriesKeys

MAX_REPORTED_LINES = 20

FIELD_TYPES = (DOUBLE, BOOLEAN, BIGINT, UBIGINT, STRING, STRING)
FLOAT, TRUTH, SIGNED, UNSIGNED, QUOTED, TAGGED = range(len(FIELD_TYPES))
"""The ways to write a value: `1.5`, `true`, `1i`, `1u`, `"text"`, and as a tag.

`TAGGED` also covers a key column that a line writes among its tags.
"""
_SUFFIXES = {ord("i"): SIGNED, ord("u"): UNSIGNED} | dict.fromkeys(b"tTfFeE", TRUTH)
KINDS_BY_LAST_BYTE = bytes(_SUFFIXES.get(byte, FLOAT) for byte in range(256))
"""The kind of an unquoted value, indexed by its last byte: `i` gives `SIGNED`."""


class FieldKey(NamedTuple):
    """A field's name and the way that its value is written.

    `v=1` and `v=1i` have different keys.
    """

    name: str
    kind: int
    """One of `FLOAT` to `TAGGED`, which is also a position in `FIELD_TYPES`."""


class FieldValues:
    """The values that some lines give for one field, as text and perhaps already parsed."""

    def __init__(
        self,
        lines: Positions,
        texts: pa.BinaryArray | Callable[[], pa.BinaryArray],
        values: pa.Array | None = None,
    ) -> None:
        """Takes each value's line number and text, and the parsed `values` if there are any yet.

        `texts` may be a function, which is called only if the texts turn out to be needed.
        """
        self.lines = lines
        """Each value's line number, in ascending order.

        A line that repeats the field is here twice.
        """
        self.values = values
        self._texts = texts

    @cached_property
    def texts(self) -> pa.BinaryArray:
        """The text of each value, without quotes, escapes, `i` or `u`."""
        return self._texts() if callable(self._texts) else self._texts


@dataclass(frozen=True, eq=False)
class Points:
    """The lines of one measurement, in the order written."""

    lines: Positions
    keys: SeriesKeys
    series: Positions
    """Each line's series, as a position in `keys`."""
    times: pa.BinaryArray
    """The text of each line's time, which is empty if the line has none."""
    fields: dict[FieldKey, FieldValues]

    @property
    def cell_count(self) -> int:
        """The number of lines times the number of columns: the time, and every tag and field."""
        return len(self.lines) * (1 + self.keys.tag_count + len(self.fields))

    @staticmethod
    def merged(parts: Sequence["Points"]) -> "Points":
        """Joins parts of one measurement into one, in the order of their lines."""
        if len(parts) == 1:
            return parts[0]
        numbers: dict[SeriesKey, int] = {}
        series = [
            np.array([numbers.setdefault(key, len(numbers)) for key in part.keys])[part.series]
            for part in parts
        ]
        fields: dict[FieldKey, list[FieldValues]] = {}
        for part in parts:
            for key, field_values in part.fields.items():
                fields.setdefault(key, []).append(field_values)
        times, order = _in_order([FieldValues(part.lines, part.times) for part in parts])
        return Points(
            times.lines,
            SeriesKeys(numbers),
            np.concatenate(series)[order],
            times.texts,
            {key: _in_order(field_values)[0] for key, field_values in fields.items()},
        )


def _in_order(parts: Sequence[FieldValues]) -> tuple[FieldValues, Positions | slice]:
    """Joins the parts in the order of their lines, and also returns the permutation that did so."""
    lines = np.concatenate([part.lines for part in parts])
    is_ordered = (lines[1:] >= lines[:-1]).all()
    order = slice(None) if is_ordered else np.argsort(lines, kind="stable")

    def joined(arrays: Sequence[pa.Array]) -> pa.Array:
        return pa.concat_arrays(arrays) if is_ordered else pa.concat_arrays(arrays).take(order)

    values = [part.values for part in parts if part.values is not None]
    whole = joined(values) if len(values) == len(parts) else None
    return FieldValues(lines[order], lambda: joined([part.texts for part in parts]), whole), order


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

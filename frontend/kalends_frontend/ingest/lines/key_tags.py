"""Takes the tags that name key columns out of series keys, before those are parsed.

With `id` as a key column, `usage,id=e17,site=a` becomes `usage,site=a` and the value `e17`. Such a
tag differs on every line, so each line would otherwise be parsed and cached as a series of its own.
Leaving one in, as the exact parser does, gives the same rows more slowly.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import Positions, bytes_of, mask_of, offsets_of, spans
from kalends_frontend.ingest.lines.points import TAGGED, FieldKey, FieldValues, Points

_COMMA, _EQUALS, _BACKSLASH = b",=\\"
_NOTHING = pa.scalar(b"")


class ExtractedTag(NamedTuple):
    """The values of one tag that were taken out of some lines' series keys."""

    name: str
    lines: Positions
    texts: pa.BinaryArray


class _Matches(NamedTuple):
    """Where one tag occurs in an array of series keys.

    `rows` are the series keys that have it. `starts` and `ends` bound each `,name=value` in the
    bytes of the whole array.
    """

    rows: Positions
    starts: Positions
    ends: Positions


class KeyTags:
    """The key columns of each measurement, prepared for finding them among the tags of lines."""

    def __init__(self, keys: Mapping[str, Collection[str]]) -> None:
        """Takes, by measurement, the names of the key columns of its table."""
        measurements: dict[str, list[bytes]] = defaultdict(list)
        for measurement, names in keys.items():
            for name in names:
                measurements[name].append(_escaped(measurement, " ,"))
        self.keys = keys
        self._labels = {name: b",%b=" % _escaped(name, " ,=") for name in measurements}
        self._measurements = {name: pa.array(own) for name, own in measurements.items()}

    def extract(self, series_keys: pa.BinaryArray) -> tuple[pa.BinaryArray, list[ExtractedTag]]:
        """Returns the series keys without the tags that name key columns, and those tags' values.

        In each `ExtractedTag`, `lines` are positions in `series_keys`, not line numbers.
        """
        extracted = []
        for name in self._labels:
            rows, starts, ends = self._find(series_keys, name)
            if not len(rows):
                continue
            text, edges = bytes_of(series_keys), _edges(series_keys)
            texts = spans(text, starts + len(self._labels[name]), ends)
            if _BACKSLASH in bytes_of(texts):
                texts = pc.replace_substring_regex(texts, r"\\([ ,=])", r"\1")
            extracted.append(ExtractedTag(name, rows, texts))
            cuts, rests = edges[1:].copy(), edges[1:].copy()
            cuts[rows], rests[rows] = starts, ends
            before, after = spans(text, edges[:-1], cuts), spans(text, rests, edges[1:])
            series_keys = pc.binary_join_element_wise(before, after, _NOTHING)
        return series_keys, extracted

    def _find(self, series_keys: pa.BinaryArray, name: str) -> _Matches:
        """Finds the first `,name=value` in each series key whose table has `name` as a key column.

        A series key is passed over if that value is empty or has an unescaped `=`.
        """
        text, edges, label = bytes_of(series_keys), _edges(series_keys), self._labels[name]
        commas = np.flatnonzero(text == _COMMA)
        commas = commas[text[commas - 1] != _BACKSLASH]
        found = np.flatnonzero(commas + len(label) < len(text))
        for offset, byte in enumerate(label[1:], 1):
            found = found[text[commas[found] + offset] == byte]
        rows = np.searchsorted(edges, commas[found], side="right") - 1
        is_first = np.diff(rows, prepend=-1) > 0
        rows, found = rows[is_first], found[is_first]
        starts = commas[found]
        ends = np.minimum(np.append(commas, len(text))[found + 1], edges[rows + 1])
        if not len(rows):
            return _Matches(rows, starts, ends)

        measurements = spans(text, edges[rows], commas[np.searchsorted(commas, edges[rows])])
        fits = mask_of(pc.is_in(measurements, self._measurements[name]))
        fits &= starts + len(label) < ends
        rows, starts, ends = rows[fits], starts[fits], ends[fits]
        values = spans(text, starts + len(label), ends)
        if _EQUALS in bytes_of(values):
            fits = ~mask_of(pc.match_substring_regex(values, r"(?:^|[^\\])="))
            return _Matches(rows[fits], starts[fits], ends[fits])
        return _Matches(rows, starts, ends)


NO_KEY_TAGS = KeyTags({})


def of(tables: Iterable[Table]) -> KeyTags:
    """Returns a `KeyTags` for the key columns of these tables.

    It is cached, so tables with the same names and key columns usually give the same object.
    """
    keys = ((table.name, tuple(c.name for c in table.keys)) for table in tables if table.keys)
    return _cached(tuple(keys))


@lru_cache(maxsize=64)
def _cached(keys: tuple[tuple[str, tuple[str, ...]], ...]) -> KeyTags:
    return KeyTags(dict(keys))


def attach(
    extracted: Sequence[ExtractedTag], lines: Positions, points: Mapping[str, Points]
) -> None:
    """Adds the tags that `KeyTags.extract` took out to the `fields` of the points, in place.

    `lines` has the line number of each series key that `extract` was given.
    """
    for name, rows, texts in extracted:
        numbers = lines[rows]
        for own in points.values():
            if np.array_equal(numbers, own.lines):
                own.fields[FieldKey(name, TAGGED)] = FieldValues(own.lines, texts)
            elif (is_own := np.isin(numbers, own.lines)).any():
                own.fields[FieldKey(name, TAGGED)] = FieldValues(
                    numbers[is_own], texts.filter(is_own)
                )


def _edges(series_keys: pa.BinaryArray) -> Positions:
    offsets = offsets_of(series_keys).astype(np.intp)
    edges: Positions = offsets - offsets[0]
    return edges


def _escaped(name: str, delimiters: str) -> bytes:
    return re.sub(f"[{delimiters}]", r"\\\g<0>", name).encode()

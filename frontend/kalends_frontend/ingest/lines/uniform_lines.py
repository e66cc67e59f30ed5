"""Cuts lines that repeat a layout, as a collector's do, for a fraction of what `fast_lines` takes.

Lines are *uniform* if all have a time or none has, those of each measurement give the same fields
of the same types in the same order, no field has an escape, and no string has a delimiter. The
first line of a measurement then says what lies around every equals sign, so only those are searched
for, and the rest is compared. Uniform lines are cut exactly as `exact_lines` would cut them.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.caches import Memo, SizedCache
from kalends_common.columnar.arrays import Bytes, Positions, bytes_of, grouped, offsets_of, spans
from kalends_common.limits import KIB, MIB, Limits
from kalends_frontend.ingest.lines import short_integers
from kalends_frontend.ingest.lines.exact_lines import Fault, field_name
from kalends_frontend.ingest.lines.key_tags import NO_KEY_TAGS, KeyTags, attach
from kalends_frontend.ingest.lines.points import (
    KINDS_BY_LAST_BYTE,
    QUOTED,
    SIGNED,
    UNSIGNED,
    FieldKey,
    FieldValues,
    Points,
)
from kalends_frontend.ingest.lines.series_keys import SeriesKey, SeriesKeys

_SPACE, _EQUALS, _QUOTE, _BACKSLASH, _HASH = b' ="\\#'
_BLANKS = (b"  \n", b"  \r\n", b" \n", b" \r\n")
"""The spaces and control characters that a line may have."""

# Most bodies that are not uniform show it this early.
_SAMPLE_BYTES = 8 * KIB
# A search's mask stays in the processor's cache.
_SEARCH_BYTES = 256 * KIB
_MAX_REMEMBERED_BYTES = 32 * MIB
_BYTES_PER_TAG = 1 * KIB


class _Lines(NamedTuple):
    """Where each line's parts are. One without a time has an empty one."""

    starts: Positions
    key_ends: Positions
    field_ends: Positions
    time_starts: Positions
    ends: Positions


class UniformLines:
    """A collector sends the same series each time, so it remembers the sets that it has seen."""

    def __init__(self, keys: Memo[SeriesKey | Fault], limits: Limits, min_lines: int) -> None:
        """It need not take fewer than `min_lines` for each measurement."""
        self._keys = keys
        self._limits = limits
        self._min_lines = min_lines
        self._sets: SizedCache[tuple[pa.BinaryArray, SeriesKeys]] = SizedCache(
            _MAX_REMEMBERED_BYTES
        )

    def cut(
        self, data: Bytes, first_line: int, key_tags: KeyTags = NO_KEY_TAGS
    ) -> dict[str, Points] | None:
        """Every line's point, or None to leave them all. `data` ends with a newline."""
        sample = data[: data[:_SAMPLE_BYTES].tobytes().rfind(b"\n") + 1]
        if (len(sample) and _find_lines(sample) is None) or (lines := _find_lines(data)) is None:
            return None
        spelled, lifted = key_tags.extract(spans(data, lines.starts, lines.key_ends))
        if (numbered := self._number(spelled)) is None:
            return None
        points, all_numbers = {}, np.arange(first_line, first_line + len(lines.starts))
        for name, rows, keys, series in _by_measurement(*numbered):
            own = _Lines(*(positions[rows] for positions in lines))
            numbers = all_numbers[rows]
            texts = spans(data, own.key_ends, own.field_ends)
            if (cells := _cut_fields(texts, numbers, self._limits.max_columns)) is None:
                return None
            times = spans(data, own.time_starts, own.ends)
            points[name] = Points(numbers, keys, series, times, cells)
        attach(lifted, all_numbers, points)
        # A remembered set may have been seen in another order.
        return dict(sorted(points.items(), key=lambda item: item[1].lines[0]))

    def _number(self, spelled: pa.BinaryArray) -> tuple[SeriesKeys, Positions] | None:
        """The distinct keys and each line's position among them, if all are good and worth it."""
        encoded = pc.dictionary_encode(spelled)
        distinct, series = encoded.dictionary, encoded.indices.to_numpy()
        sign = (len(distinct), *pc.min_max(distinct).as_py().values())
        if known := self._sets.get(sign):
            if known[0].equals(distinct):
                return known[1], series.astype(np.intp)
            if not (positions := pc.index_in(distinct, known[0])).null_count:
                return known[1], positions.to_numpy().astype(np.intp).take(series)
        parsed = self._keys.each(distinct.to_pylist())
        keys = SeriesKeys([key for key in parsed if isinstance(key, SeriesKey)])
        measurements = {key.measurement for key in keys}
        if len(keys) < len(parsed) or len(series) < self._min_lines * len(measurements):
            return None
        self._sets.keep(sign, (distinct, keys), _size_bytes(distinct, keys))
        return keys, series.astype(np.intp)


def _size_bytes(spelled: pa.BinaryArray, keys: SeriesKeys) -> int:
    """Roughly what a set holds: its keys as spelled, as parsed and by column."""
    tags = sum(own.tag_count + 1 for _, own in keys.measurements.values())
    return 4 * int(spelled.nbytes) + 256 * len(keys) + _BYTES_PER_TAG * tags


def _by_measurement(
    keys: SeriesKeys, series: Positions
) -> Iterator[tuple[str, Positions | slice, SeriesKeys, Positions]]:
    """Each one's name, lines and keys, and the position of each of those lines in those keys."""
    if len(keys.measurements) == 1:
        ((name, (_, own)),) = keys.measurements.items()
        yield name, slice(None), own, series
        return
    numbers, places = np.empty((2, len(keys)), np.intp)
    for number, (positions, _) in enumerate(keys.measurements.values()):
        numbers[positions], places[positions] = number, np.arange(len(positions))
    by_number = dict(grouped(numbers.take(series)))
    for number, (name, (_, own)) in enumerate(keys.measurements.items()):
        yield name, by_number[number], own, places.take(series[by_number[number]])


def _find_lines(data: Bytes) -> _Lines | None:
    positions, found = _find_blanks(data)
    blanks = found[: found.index(b"\n") + 1]
    if blanks not in _BLANKS or found != blanks * (len(found) // len(blanks)):
        return None
    by_blank = np.ascontiguousarray(positions.reshape(-1, len(blanks)).T)
    spaces, newlines = blanks.count(b" "), by_blank[-1]
    starts, key_ends, ends = np.append(0, newlines[:-1] + 1), by_blank[0], by_blank[spaces]
    if (
        (newlines - ends > 1).any()
        or _HASH in data.take(starts)
        or _BACKSLASH in data.take(key_ends - 1)
    ):
        return None
    return _Lines(starts, key_ends, by_blank[1], by_blank[1] + (spaces - 1), ends)


def _find_blanks(data: Bytes) -> tuple[Positions, bytes]:
    """Where the spaces and control characters are, and which they are."""
    positions, found = [], []
    for start in range(0, len(data), _SEARCH_BYTES):
        piece = data[start : start + _SEARCH_BYTES]
        own = (piece <= _SPACE).nonzero()[0]
        found.append(piece.take(own).tobytes())
        positions.append(own + start)
    return np.concatenate(positions), b"".join(found)


def _cut_fields(
    rows: pa.BinaryArray, lines: Positions, max_fields: int
) -> dict[FieldKey, FieldValues] | None:
    """Each of `rows` is a line's fields, with the space before them."""
    text, edges, first = bytes_of(rows), offsets_of(rows), rows[0].as_py()
    spellings = [field.partition(b"=")[0] for field in first[1:].split(b",", max_fields)]
    equals = np.flatnonzero(text == _EQUALS)
    if len(spellings) > max_fields or len(equals) != len(rows) * len(spellings):
        return None
    # A label is what comes between two values. These arrays are by field, and then by row.
    labels = [(b",%b=" if n else b" %b=") % spelled for n, spelled in enumerate(spellings)]
    starts = np.add(equals.reshape(len(rows), -1).T, 1, order="C")
    label_starts = starts - np.array([[len(label)] for label in labels])
    if (label_starts[0] != edges[:-1]).any():
        return None
    all_ends = [*label_starts[1:], edges[1:].astype(np.intp)]
    if any((ends <= own).any() for own, ends in zip(starts, all_ends, strict=True)):
        return None

    fields = {}
    for n, spelled in enumerate(spellings):
        name = field_name(spelled)
        if isinstance(name, Fault) or _BACKSLASH in spelled:
            return None
        if not _is_at_each(labels[n], text, label_starts[n]):
            return None
        if (found := _cut_values(text, lines, starts[n], all_ends[n])) is None:
            return None
        kind, cells = found
        fields[FieldKey(name, kind)] = cells
    return fields if len(fields) == len(spellings) else None


def _cut_values(
    text: Bytes, lines: Positions, starts: Positions, ends: Positions
) -> tuple[int, FieldValues] | None:
    """The one kind of a field's values, and those values."""
    lasts = ends - 1
    endings = text.take(lasts).tobytes()
    if text[starts[0]] == _QUOTE:
        is_opened = (text.take(starts) == _QUOTE) & (starts < lasts)
        if endings != b'"' * len(lines) or not is_opened.all():
            return None
        kind, starts, ends = QUOTED, starts + 1, lasts
    else:
        kinds = endings.translate(KINDS_BY_LAST_BYTE)
        if kinds != kinds[:1] * len(lines):
            return None
        kind = kinds[0]
        ends = lasts if kind in (SIGNED, UNSIGNED) else ends
    if kind == SIGNED and (values := short_integers.read(text, starts, ends)) is not None:
        return kind, FieldValues(lines, partial(spans, text, starts, ends), pa.array(values))
    texts = spans(text, starts, ends)
    joined = bytes_of(texts).tobytes()
    return None if any(byte in joined for byte in b',"\\') else (kind, FieldValues(lines, texts))


def _is_at_each(label: bytes, text: Bytes, starts: Positions) -> bool:
    windows: Bytes = np.ndarray(len(text) - len(label) + 1, f"V{len(label)}", text, strides=(1,))
    return windows[starts].tobytes() == label * len(starts)

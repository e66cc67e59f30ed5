"""Cuts many lines of line protocol at once, by finding every delimiter with array kernels.

A line that fits is cut exactly as `exact_lines` would cut it. Any other, good or bad, is left to
that parser, and costs the lines around it nothing.
"""

from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from kalends_common.caches import Memo
from kalends_common.columnar.arrays import Bytes, Mask, Positions, bytes_of, offsets_of, runs, spans
from kalends_common.limits import Limits
from kalends_frontend.ingest.lines.exact_lines import Fault, check_tables, field_name
from kalends_frontend.ingest.lines.key_tags import NO_KEY_TAGS, KeyTags, attach
from kalends_frontend.ingest.lines.points import (
    FIELD_TYPES,
    KINDS_BY_LAST_BYTE,
    QUOTED,
    SIGNED,
    UNSIGNED,
    FieldKey,
    FieldValues,
    Points,
)
from kalends_frontend.ingest.lines.series_keys import SeriesKey, SeriesKeys

_NEWLINE, _RETURN, _SPACE, _COMMA, _EQUALS, _QUOTE, _BACKSLASH, _HASH = b'\n\r ,="\\#'

_NO_KEY = SeriesKey("", b"", b"")
_KINDS = np.frombuffer(KINDS_BY_LAST_BYTE, np.uint8)


class _Fields(NamedTuple):
    """Every field of the lines that are cut, in order. Each is `text[start:end]`."""

    row: Positions
    start: Positions
    equals: Positions
    end: Positions


class FastLines:
    """A *row* is a line that has a series key and something after it."""

    def __init__(
        self,
        data: Bytes,
        keys: Memo[SeriesKey | Fault],
        limits: Limits,
        key_tags: KeyTags = NO_KEY_TAGS,
    ) -> None:
        """`data` ends with a newline."""
        self._limits = limits
        low = np.flatnonzero(data <= _SPACE)
        found = data[low]
        newlines, spaces = low[found == _NEWLINE], low[found == _SPACE]
        self.line_starts = np.concatenate(([0], newlines[:-1] + 1))
        ends = newlines.copy()
        ends[data[newlines - 1] == _RETURN] -= 1
        self._is_odd = ends > self.line_starts
        if (is_comment := data[self.line_starts] == _HASH).any():
            returns = low[(found == _RETURN) & (data[np.minimum(low + 1, low[-1])] != _NEWLINE)]
            is_comment[np.searchsorted(newlines, returns)] = False
            self._is_odd &= ~is_comment

        spaces = np.append(spaces[data[spaces - 1] != _BACKSLASH], len(data))
        lines = np.flatnonzero(self._is_odd)
        starts, ends = self.line_starts[lines], ends[lines]
        key_ends = spaces[np.searchsorted(spaces, starts)]
        is_row = (key_ends < ends) & (data[starts] > _SPACE) & (data[ends - 1] > _SPACE)
        is_row &= data[starts] != _HASH
        self._lines, starts, key_ends, ends = (a[is_row] for a in (lines, starts, key_ends, ends))
        if not len(self._lines):
            return

        spelled, self._lifted = key_tags.extract(spans(data, starts, key_ends))
        series = pc.dictionary_encode(spelled)
        self._series = series.indices.to_numpy()
        parsed = keys.each(series.dictionary.to_pylist())
        self._keys = SeriesKeys([key if isinstance(key, SeriesKey) else _NO_KEY for key in parsed])
        self._fits = np.array([key is not _NO_KEY for key in self._keys])[self._series]

        # Series keys are half of the bytes, and need not be searched again. Each row keeps the
        # byte that ends it, where the end of its last field can be marked.
        tails = spans(data, key_ends + 1, ends + 1)
        self._text, self._edges = bytes_of(tails), offsets_of(tails).astype(np.intp)
        self._cut_tails(limits.max_columns)
        self._is_odd[self._lines[self._fits]] = False

    @property
    def odd_lines(self) -> Positions:
        """The lines that do not fit, counted from 0. Empty ones and comments are left out."""
        return np.flatnonzero(self._is_odd)

    def points(self, first_line: int, skipped: Mask) -> dict[str, Points]:
        """Of the lines that fit and are not `skipped`, numbered from `first_line`."""
        if not len(self._lines):
            return {}
        kept = self._fits & ~skipped[self._lines]
        key_measurements = [key.measurement for key in self._keys]
        names = list(dict.fromkeys(key_measurements))
        measurements = np.zeros(len(kept), np.intp)
        if len(names) > 1:
            numbers = {name: number for number, name in enumerate(names)}
            measurements = np.array([numbers[name] for name in key_measurements])[self._series]
            check_tables(len(np.unique(measurements[kept])), self._limits)
        lines = self._lines + first_line
        fields = self._cells(lines, measurements, kept)

        rows = np.flatnonzero(kept)
        rows = rows[np.argsort(measurements[rows], kind="stable")]
        time_ends = self._edges[1:] - 1
        times = spans(self._text, np.minimum(self._field_ends + 1, time_ends), time_ends, rows)
        points = {}
        for first, end in runs(measurements[rows]):
            own, number = rows[first:end], measurements[rows[first]]
            keys, series = self._keys, self._series[own].astype(np.intp)
            if len(own) < len(kept):
                used, series = np.unique(series, return_inverse=True)
                keys = keys.take(used)
            points[names[number]] = Points(
                lines[own], keys, series, times[first:end], fields[number]
            )
        attach(self._lifted, lines, points)
        return points

    def _cut_tails(self, max_fields: int) -> None:
        bare, quotes = self._without_escapes_and_strings()
        spaces = np.flatnonzero(bare == _SPACE)
        self._fits &= self._count_by_row(spaces) <= 1
        spaces = np.append(spaces, len(bare))
        first_spaces = spaces[np.searchsorted(spaces, self._edges[:-1])]
        self._field_ends = np.minimum(first_spaces, self._edges[1:] - 1)

        is_end = bare == _COMMA
        is_end[self._field_ends] = True
        ends, equals = np.flatnonzero(is_end), np.flatnonzero(bare == _EQUALS)
        counts, equal_counts = self._count_by_row(ends), self._count_by_row(equals)
        last = np.cumsum(counts) - 1
        self._fits &= (counts == equal_counts) & (ends[last] == self._field_ends)
        self._fits &= counts <= max_fields
        starts = np.empty_like(ends)
        starts[1:] = ends[:-1] + 1
        starts[last - counts + 1] = self._edges[:-1]
        rows = np.repeat(np.arange(len(counts)), counts)
        if not self._fits.all():
            equals = equals[np.repeat(self._fits, equal_counts)]
            rows, starts, ends = (a[self._fits[rows]] for a in (rows, starts, ends))
        fields = _Fields(rows, starts, equals, ends)
        if (disordered := (equals <= starts) | (ends <= equals + 1)).any():
            self._fits[rows[disordered]] = False
            fields = _Fields(*(a[self._fits[rows]] for a in fields))
        self._fields = fields

        self._kinds = _KINDS[self._text[fields.end - 1]]
        if len(quotes):
            # Quotes were paired blindly. That was right only where each pair is a whole value.
            is_quote = np.zeros(len(bare), np.bool_)
            is_quote[quotes] = True
            quoted = is_quote[fields.equals + 1] & is_quote[fields.end - 1]
            self._kinds[quoted] = QUOTED
            strings = np.bincount(fields.row[quoted], minlength=len(counts))
            self._fits &= 2 * strings == self._count_by_row(quotes)

        names = pc.dictionary_encode(spans(self._text, fields.start, fields.equals))
        self._name_numbers = names.indices.to_numpy()
        self._names = [field_name(spelled) for spelled in names.dictionary.to_pylist()]
        if (is_bad := np.array([isinstance(name, Fault) for name in self._names])).any():
            self._fits[fields.row[is_bad[self._name_numbers]]] = False

    def _without_escapes_and_strings(self) -> tuple[Bytes, Positions]:
        """The text with only real delimiters left as such, and where its real quotes are."""
        bare = self._text
        if len(backslashes := np.flatnonzero(bare == _BACKSLASH)):
            bare = bare.copy()
            bare[backslashes + 1] = 0
            # Whether a quote after several backslashes is escaped depends on how many there are.
            doubtful = (self._text[backslashes + 1] == _QUOTE) & (bare[backslashes] == 0)
            self._fits &= self._count_by_row(backslashes[doubtful]) == 0
        if len(quotes := np.flatnonzero(bare == _QUOTE)):
            counts = self._count_by_row(quotes)
            self._fits &= counts % 2 == 0
            quotes = quotes[np.repeat(counts % 2 == 0, counts)]
            lengths = np.diff(quotes, prepend=0, append=len(bare))
            bare = bare * np.repeat(np.arange(len(lengths)) % 2 == 0, lengths)
        return bare, quotes

    def _count_by_row(self, positions: Positions) -> Positions:
        return np.diff(np.searchsorted(positions, self._edges))

    def _cells(
        self, lines: Positions, measurements: Positions, kept: Mask
    ) -> dict[int, dict[FieldKey, FieldValues]]:
        """The values of each field of each measurement, brought together by one stable sort."""
        fields, kinds = self._fields, self._kinds
        # A name has only one spelling, since a delimiter within it must be escaped.
        per_measurement = len(self._names) * len(FIELD_TYPES)
        columns = self._name_numbers * np.int32(len(FIELD_TYPES)) + kinds
        if measurements.any():
            columns = columns + (measurements * per_measurement)[fields.row]
        columns = columns.astype(np.min_scalar_type(columns.max(initial=0)))
        order = np.argsort(columns, kind="stable")
        if not kept.all():
            order = order[kept[fields.row[order]]]
        is_quoted = kinds == QUOTED
        is_trimmed = is_quoted | (kinds == SIGNED) | (kinds == UNSIGNED)
        prefix_bytes, suffix_bytes = is_quoted.view(np.uint8), is_trimmed.view(np.uint8)
        texts = spans(
            self._text, fields.equals + 1 + prefix_bytes, fields.end - suffix_bytes, order
        )
        lines, columns = lines[fields.row[order]], columns[order]

        found: dict[int, dict[FieldKey, FieldValues]] = {}
        for first, end in runs(columns):
            measurement, column = divmod(int(columns[first]), per_measurement)
            number, kind = divmod(column, len(FIELD_TYPES))
            name, values = self._names[number], texts[first:end]
            assert not isinstance(name, Fault)
            if kind == QUOTED and _BACKSLASH in bytes_of(values):
                values = pc.replace_substring_regex(values, r'\\(["\\])', r"\1")
            found.setdefault(measurement, {})[FieldKey(name, kind)] = FieldValues(
                lines[first:end], values
            )
        return found

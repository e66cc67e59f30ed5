"""Cuts a whole request into points, each line by the quickest parser that can take it.

`uniform_lines` takes a long stretch whole or not at all. Failing that, `fast_lines` takes most
lines of each block, and `exact_lines` the rest.
"""

import codecs
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from kalends.errors import DataError
from kalends_common.caches import Memo
from kalends_common.limits import KIB, MIB, Limits
from kalends_frontend.ingest.lines.exact_lines import (
    ExactLines,
    Fault,
    check_cells,
    check_tables,
    series_key,
)
from kalends_frontend.ingest.lines.fast_lines import FastLines
from kalends_frontend.ingest.lines.key_tags import NO_KEY_TAGS, KeyTags
from kalends_frontend.ingest.lines.points import Points, RefusedLines
from kalends_frontend.ingest.lines.series_keys import SeriesKey
from kalends_frontend.ingest.lines.uniform_lines import UniformLines

PointsByMeasurement = dict[str, list[Points]]
"""Each measurement's lines, in parts that `Points.merged` joins."""

# Below this, setting up array kernels costs more than it saves.
_MIN_FAST_BYTES = 2 * KIB
# For each measurement, on average: `uniform_lines` makes calls for each field of each.
_MIN_UNIFORM_LINES = 200
# Small enough that a node's allocator keeps a block's temporary arrays for the next.
_BLOCK_BYTES = 4 * MIB
# Uniform lines need far fewer such arrays, and what is cut whole need not be joined again.
_BLOCKS_PER_STRETCH = 2


class _ParsedBlock(NamedTuple):
    """The lines of a block that `fast_lines` took, and where the next block starts."""

    points: dict[str, Points]
    next_offset: int
    next_line: int


class LineParser:
    """A parser of line protocol, which caches the series keys that it has parsed
    across requests.
    """

    def __init__(
        self,
        limits: Limits,
        min_fast_bytes: int = _MIN_FAST_BYTES,
        block_bytes: int = _BLOCK_BYTES,
        min_uniform_lines: int = _MIN_UNIFORM_LINES,
    ) -> None:
        self._limits = limits
        self._min_fast_bytes = max(min_fast_bytes, 1)
        self._block_bytes = block_bytes
        self._keys = self._new_memo()
        self._uniform = UniformLines(self._keys, limits, min_uniform_lines)

    def parse(
        self, body: bytes, key_tags: KeyTags = NO_KEY_TAGS
    ) -> tuple[PointsByMeasurement, RefusedLines]:
        """Returns the well-formed lines by measurement, and the malformed ones."""
        body = _as_lines(body)
        parts: PointsByMeasurement = {}
        refusals = RefusedLines()
        for found in self._points(body, key_tags, refusals):
            for measurement, points in found.items():
                parts.setdefault(measurement, []).append(points)
                self._check(measurement, parts)
        return parts, refusals

    def _new_memo(self) -> Memo[SeriesKey | Fault]:
        return Memo(partial(series_key, limits=self._limits), max_key_bytes=64 * MIB)

    def _points(
        self, body: bytes, key_tags: KeyTags, refusals: RefusedLines
    ) -> Iterator[dict[str, Points]]:
        # The exact parser leaves ids in its series keys, which must not outlast the request.
        exact_keys = self._new_memo() if key_tags.keys else self._keys
        start, line, tried_to = 0, 1, 0
        while start < len(body):
            if start >= tried_to:
                tried_to = _lines_end(body, start, _BLOCKS_PER_STRETCH * self._block_bytes)
                if uniform := self._parse_stretch(body, start, tried_to, line, key_tags):
                    start, line = tried_to, line + sum(len(each.lines) for each in uniform.values())
                    yield uniform
                    continue
            exact = ExactLines(body, exact_keys, self._limits, refusals)
            end = _lines_end(body, start, self._block_bytes)
            if end - start >= self._min_fast_bytes:
                fast_points, start, line = self._parse_block(
                    body, start, end, line, key_tags, exact
                )
                yield fast_points
            else:
                # A few short lines, or one that is longer than a block.
                end = max(end, start + 1)
                while start < end:
                    reached = exact.read(start, line)
                    start, line = reached, line + body.count(b"\n", start, reached)
            yield exact.points()

    def _parse_stretch(
        self, body: bytes, start: int, end: int, line: int, key_tags: KeyTags
    ) -> dict[str, Points] | None:
        if end - start < self._min_fast_bytes:
            return None
        return self._uniform.cut(np.frombuffer(body, np.uint8, end - start, start), line, key_tags)

    def _parse_block(
        self, body: bytes, start: int, end: int, line: int, key_tags: KeyTags, exact: ExactLines
    ) -> _ParsedBlock:
        """Parses `body[start:end]` with `fast_lines`, leaving the irregular lines to `exact`.

        `line` is the number of the block's first line.
        """
        data = np.frombuffer(body, np.uint8, end - start, start)
        fast = FastLines(data, self._keys, self._limits, key_tags)
        within_strings = np.zeros(len(fast.line_starts), np.bool_)
        odd, reached, next_line = fast.odd_lines, start, line + len(fast.line_starts)
        for index, offset in zip(
            odd.tolist(), (fast.line_starts[odd] + start).tolist(), strict=True
        ):
            if offset >= reached:
                reached = exact.read(offset, line + index)
                after = index + body.count(b"\n", offset, reached)
                within_strings[index + 1 : after] = True
                next_line = max(next_line, line + after)
        return _ParsedBlock(fast.points(line, within_strings), max(end, reached), next_line)

    def _check(self, measurement: str, parts: PointsByMeasurement) -> None:
        """Raises `LimitError` if the lines so far name too many tables or have too many cells.

        Only the newest part of `measurement` is counted for cells. The whole request's cells are
        counted later, and this saves parsing the rest of one that is bound to fail.
        """
        check_tables(len(parts), self._limits)
        check_cells(parts[measurement][-1].cell_count, self._limits)


def _lines_end(body: bytes, start: int, max_bytes: int) -> int:
    """Returns the offset after the last whole line within `max_bytes` of `start`, or 0 if there is
    none.
    """
    return body.rfind(b"\n", start, start + max_bytes) + 1


def _as_lines(body: bytes) -> bytes:
    """Returns the body with no byte-order mark, and with a newline at its end."""
    if body.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        raise DataError("The line protocol is in UTF-16. Save it as UTF-8.")
    body = body.removeprefix(codecs.BOM_UTF8)
    return body if body.endswith(b"\n") else body + b"\n"

"""The index of a run: its chunks, cut into segments, each with its rows and its time range.

Segments are cut at round times, such as the hour, because that is where queries cut their buckets,
and a segment that lies inside a bucket need not be read.
"""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.calendar import Precision, Ticks
from kalends_common.files.disk import Bytes
from kalends_datanode.storage.rows.runs import (
    Positions,
    SeriesIds,
    SortedRun,
    expand_ranges,
    group_bounds,
    is_among,
)

MAX_GROUP_ROWS = 32_768
"""The most rows in one Parquet row group."""
MAX_GROUP_BYTES = 4 << 20
MIN_STRIPE_GROUPS, MAX_STRIPE_GROUPS = 4, 16
"""The least and the most row groups in a stripe, which is what a large scan decodes at a time.

Each stripe costs a scan some fixed time, so a file's are as long as memory allows.
"""

MAX_SEGMENT_ROWS = 1_024
ROWS_PER_CUT = 128
"""A run gets at most about one cut at a round time, such as the hour, for this many rows.

With more cuts, the index would be a large part of the file.
"""

SPARE_CUTS = 256
"""The cuts at round times that a run gets beyond `ROWS_PER_CUT`, if it may hold late rows.

Late rows are scattered in time, and without these one segment would span the gaps between them.
"""

_WIDTHS_S = (1, 10, 60, 600, 3_600, 6 * 3_600, 86_400, 7 * 86_400)
_SAMPLE_ROWS = 8_192


_VALUE_BYTES = 8


def rows_per_group(run: SortedRun) -> int:
    """Returns how many of a run's rows go into each Parquet row group."""
    return max(1, min(MAX_GROUP_ROWS, MAX_GROUP_BYTES * len(run) // run.nbytes))


@dataclass(frozen=True, eq=False)
class Segments:
    """The index of one sorted run, as arrays with an element for each segment.

    A segment is up to `MAX_SEGMENT_ROWS` consecutive rows of one series. Segments ascend by series
    and then time, and none crosses the edge of a row group.
    """

    series: SeriesIds
    bounds: Positions
    """The first row of each segment, followed by the number of rows in the run."""
    first: Ticks
    """The time of each segment's first row."""
    last: Ticks
    """The time of each segment's last row."""

    @classmethod
    def of(cls, run: SortedRun, group_rows: int, precision: Precision, spare_cuts: int) -> Self:
        """Cuts a run at its chunks' edges, at round times, and every `group_rows` rows.

        It makes about one cut at a round time for every `ROWS_PER_CUT` rows at most, plus
        `spare_cuts`.
        """
        is_start = np.zeros(len(run) + 1, np.bool_)
        if width := _width(run, precision, len(run) // ROWS_PER_CUT + spare_cuts):
            is_start[group_bounds(run.time // width)] = True
        is_start[run.bounds] = is_start[::group_rows] = True
        bounds = np.flatnonzero(is_start)
        if (extra := (np.diff(bounds) - 1) // MAX_SEGMENT_ROWS).any():
            steps = expand_ranges(np.ones(len(extra), np.intp), extra) * MAX_SEGMENT_ROWS
            bounds = np.sort(np.append(bounds, bounds[:-1].repeat(extra) + steps))
        series = run.series[run.bounds.searchsorted(bounds[:-1], side="right") - 1]
        return cls(series, bounds, run.time[bounds[:-1]], run.time[bounds[1:] - 1])

    def __len__(self) -> int:
        return len(self.series)

    @property
    def nbytes(self) -> int:
        return self.series.nbytes + self.bounds.nbytes + self.first.nbytes + self.last.nbytes

    def of_series(self, series: SeriesIds) -> Positions:
        """Returns the positions of the segments that belong to these series, which must ascend.

        The cost follows the number of series or of segments, whichever is less.
        """
        if len(series) > len(self):
            return np.flatnonzero(is_among(self.series, series))
        starts = self.series.searchsorted(series)
        return expand_ranges(starts, self.series.searchsorted(series, side="right") - starts)

    def encode(self) -> bytes:
        """Returns the matrix that a shard file stores as `FileIndex.segments`."""
        # A difference may wrap, and wraps back when it is summed.
        matrix = np.empty((4, len(self)), np.int64)
        matrix[0] = np.diff(self.series, prepend=0)
        matrix[1] = np.diff(self.bounds[1:], prepend=0)
        matrix[2] = np.diff(self.first, prepend=0)
        matrix[3] = self.last - self.first
        return encode_matrix(matrix)

    @classmethod
    def decode(cls, data: Bytes, count: int) -> Self:
        series, lengths, steps, spans = decode_matrix(data, 4, count)
        bounds, first = np.append(0, lengths.cumsum()), steps.cumsum()
        return cls(series.cumsum(dtype=np.int32), bounds, first, first + spans)


def _width(run: SortedRun, precision: Precision, max_cuts: int) -> int | None:
    """Returns the narrowest round width of time that cuts a run at most about `max_cuts` times."""
    widths = _widths(precision)
    if len(run) <= max_cuts:
        return widths[0]
    rows = np.arange(len(run))[1:] if len(run) <= _SAMPLE_ROWS else _sample(len(run))
    share = len(rows) / len(run)
    rows = rows[run.bounds[run.bounds.searchsorted(rows)] != rows]
    before, after = run.time[rows - 1], run.time[rows]

    def is_wide_enough(width: int) -> bool:
        return bool(np.count_nonzero(before // width != after // width) <= max_cuts * share)

    found = bisect_left(widths, True, key=is_wide_enough)
    return widths[found] if found < len(widths) else None


def _sample(count: int) -> Positions:
    """Picks row numbers at random, since a fixed stride could fall in step with the readings."""
    return np.sort(np.random.default_rng(0).integers(1, count, _SAMPLE_ROWS))


@cache
def _widths(precision: Precision) -> list[int]:
    """Returns the round widths of time in ticks, narrowest first. Each divides the next."""
    fractions = [10**digits for digits in range(precision.fraction_digits)]
    return [*fractions, *(width_s * precision.ticks_per_second for width_s in _WIDTHS_S)]


def encode_matrix(matrix: NDArray[np.int64]) -> bytes:
    """Compresses a matrix of int64 values, most of which are small, for a shard file's index.

    Each row is split by byte, so that the high bytes lie together and cost almost nothing.
    """
    values = np.ascontiguousarray(matrix, "<i8")
    planes = values.view(np.uint8).reshape(len(matrix), -1, _VALUE_BYTES).swapaxes(1, 2)
    data: bytes = pa.compress(planes.tobytes(), "zstd", asbytes=True)
    return data


def decode_matrix(data: Bytes, rows: int, columns: int) -> NDArray[np.int64]:
    """Returns the matrix of this shape that `encode_matrix` compressed."""
    planes = np.frombuffer(pa.decompress(data, rows * columns * _VALUE_BYTES, "zstd"), np.uint8)
    values = np.empty((rows, columns, _VALUE_BYTES), np.uint8)
    for byte, plane in enumerate(planes.reshape(rows, _VALUE_BYTES, columns).swapaxes(0, 1)):
        values[:, :, byte] = plane
    return values.view("<i8").reshape(rows, columns)

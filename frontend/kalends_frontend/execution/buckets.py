"""The two operators on time buckets that run in NumPy: `Bucket` and `Fill`."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import pairwise
from typing import TypeAlias

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.calendar import Buckets, Ticks
from kalends_common.columnar.arrays import as_array
from kalends_common.columnar.grouping import number_distinct
from kalends_common.limits import Limits
from kalends_frontend.plan.nodes import Bucket, Fill, FillMode, Span, outputs

_BATCH_ROWS = 1 << 18

_Cells: TypeAlias = NDArray[np.intp]
"""A matrix with a row for each group and a column for each bucket.

A cell holds the position of an input row, or -1 if there is none.
"""


def assign_buckets(node: Bucket, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yields each row once for every bucket that holds it, with that bucket's start.

    Buckets may overlap or leave gaps. A row with a NULL time is in none.
    """
    for unfiltered in batches:
        column = unfiltered.column(node.time.name)
        batch = unfiltered.filter(column.is_valid()) if column.null_count else unfiltered
        times = batch.column(node.time.name).to_numpy()
        # A row can lie in a great many buckets, so a batch is cut by what it will become.
        pieces = node.buckets.count_assignments(times).cumsum() // _BATCH_ROWS
        cuts = [0, *(np.flatnonzero(np.diff(pieces)) + 1), len(times)]
        for first, end in pairwise(cuts):
            rows, buckets = node.buckets.assign(times[first:end])
            starts = pa.array(node.buckets.starts[buckets])
            yield batch.take(rows + first).append_column(node.start.name, starts)


def fill(node: Fill, rows: pa.Table, limits: Limits) -> Iterator[pa.RecordBatch]:
    """Yields a row for every group and bucket, with the gaps filled as FILL's mode says."""
    if node.windows is None:
        yield _filled_rows(node, rows, limits)
        return
    window, *keys = node.keys
    rows = rows.sort_by(window.name)
    owners = rows[window.name].to_numpy()
    for start, end in zip(node.windows.starts.tolist(), node.windows.ends.tolist(), strict=True):
        first = owners.searchsorted(start)
        own = rows.slice(first, owners.searchsorted(start, "right") - first)
        if len(own) or not keys:
            buckets = _within(node.buckets, start, end)
            batch = _filled_rows(replace(node, keys=tuple(keys), buckets=buckets), own, limits)
            yield batch.add_column(1, window.name, pa.array(np.full(len(batch), start)))


def _within(buckets: Buckets | Span, start: int, end: int) -> Buckets | Span:
    """Returns the buckets of one window. An end that the rows are to set stays so."""
    if isinstance(buckets, Buckets):
        own = slice(*buckets.starts.searchsorted([start, end]))
        return Buckets(buckets.starts[own], buckets.ends[own])
    first = None if buckets.first is None else max(buckets.first, start)
    return Span(buckets.grid, first, None if buckets.last is None else min(buckets.last, end - 1))


def _filled_rows(node: Fill, rows: pa.Table, limits: Limits) -> pa.RecordBatch:
    if rows[node.time.name].null_count:
        rows = rows.filter(rows[node.time.name].is_valid())
    columns = dict(zip(rows.column_names, map(as_array, rows.columns), strict=True))
    times = columns[node.time.name].to_numpy()
    keys = [columns[key.name] for key in node.keys]
    groups, examples = number_distinct(keys, len(times))
    group_count = len(examples) if keys else 1
    starts = _bucket_starts(node, times, group_count, limits)

    cells = np.full((group_count, len(starts)), -1, dtype=np.intp)
    cells[groups, np.searchsorted(starts, times)] = np.arange(len(times))
    arrays = [
        pa.array(np.tile(starts, group_count)),
        *(key.take(np.repeat(examples, len(starts))) for key in keys),
        *(_filled(node.mode, columns[ref.name], cells, starts) for ref in node.filled),
        *(_take(columns[ref.name], cells) for ref in node.counts),
    ]
    return pa.record_batch(arrays, names=[ref.name for ref in outputs(node)])


def _bucket_starts(node: Fill, times: Ticks, group_count: int, limits: Limits) -> Ticks:
    """Returns the starts of the buckets to fill. An open end of the span is taken from `times`."""

    def check(count: int) -> None:
        total = count * max(group_count, 1)
        remedy = "Use wider buckets or a shorter range"
        limits.check("max_buckets", total, f"FILL's {total:,} buckets", remedy)

    if isinstance(node.buckets, Buckets):
        check(len(node.buckets))
        return node.buckets.starts
    grid, first, last = node.buckets.grid, node.buckets.first, node.buckets.last
    if len(times):
        first = int(times.min()) if first is None else first
        last = int(times.max()) if last is None else last
    if first is None or last is None:
        return times
    # The first bucket may start before a lower bound that is the only one.
    last = max(first, last)
    check(grid.count_between(first, last))
    return grid.starts_between(first, last)


def _filled(mode: FillMode, values: pa.Array, cells: _Cells, starts: Ticks) -> pa.Array:
    """Returns a column of FILL's output: `values` at each of `cells`, with gaps filled by `mode`.

    The result has all the buckets of one group, and then those of the next. `starts` has each
    bucket's start, for interpolation.
    """
    if mode is FillMode.NULL or not len(values):
        return _take(values, cells)
    known = (cells >= 0) & np.asarray(values.is_valid())[cells]
    buckets = np.arange(len(starts))
    # For each cell, the nearest bucket with a value at or before it, and later the one after.
    before = np.maximum.accumulate(np.where(known, buckets, -1), axis=1)
    previous = np.where(before >= 0, np.take_along_axis(cells, before, axis=1), -1)
    if mode is FillMode.PREVIOUS:
        return _take(values, previous)

    after = np.minimum.accumulate(np.where(known, buckets, len(starts))[:, ::-1], axis=1)[:, ::-1]
    between = (before >= 0) & (after < len(starts))
    after = np.where(between, after, 0)
    numbers = values.to_numpy(zero_copy_only=False)
    low, high = numbers[previous], numbers[np.take_along_axis(cells, after, axis=1)]
    ticks = starts.view(np.uint64)  # Differences past 63 bits do not wrap here.
    with np.errstate(all="ignore"):
        slope = (high - low) * ((ticks - ticks[before]) / (ticks[after] - ticks[before]))
        return pa.array(np.where(known, low, low + slope).ravel(), mask=~between.ravel())


def _take(values: pa.Array, cells: _Cells) -> pa.Array:
    return values.take(pa.array(cells.ravel(), mask=cells.ravel() < 0))

"""Turns rows as written into runs: sorted by series, time and key columns, one for each key.

This is the one place where rows with one key are merged. Pieces come oldest first; each field
takes the last value that is not NULL. In a table with no key nothing merges, and the rows of one
time stay in the order written.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from kalends_common.calendar import Ticks
from kalends_common.calendar.ranges import TimeRange, hull
from kalends_common.catalog.schema import Table
from kalends_common.columnar.arrays import Mask, wrapped
from kalends_common.kernels.sorting import stable_order, time_order
from kalends_datanode.storage.rows.narrowing import NarrowFields, narrow, widened
from kalends_datanode.storage.rows.runs import (
    Piece,
    Positions,
    SortedRun,
    concatenate_field,
    concatenate_held,
    expand_ranges,
    field_types,
    group_bounds,
    validity,
)

SPARSE_SHARD_ROWS = 2_048
"""Neighbouring shards with fewer rows than this share a run, and so a file."""

_MAX_PADDING = 4
_FREE_CELLS = 1 << 20


def sort_by_shard(
    pieces: Sequence[Piece], table: Table, *, are_narrow: bool = False
) -> list[SortedRun]:
    """Sorts rows into runs that each hold one shard, or a few sparse neighbouring ones.

    Pieces with very different fields go into separate runs, so two runs can hold one key. The later
    run then wins. Runs that `are_narrow` take less memory, and suit a reader that reads them once.
    """
    duration = table.shard_duration
    return [run for alike in _alike(pieces) for run in _sort(alike, table, duration, are_narrow)]


def merge(pieces: Sequence[Piece], table: Table) -> SortedRun:
    """Sorts all the rows of the pieces into one run, whatever their shards."""
    (run,) = _sort(pieces, table, None, are_narrow=False)
    return run


def merge_streams(streams: Sequence[Iterator[SortedRun]], table: Table) -> Iterator[SortedRun]:
    """Merges streams of runs that ascend by key into one that does too.

    The streams come oldest first. Only one run of each is held in memory at a time.
    """
    heads = {stream: run for stream in streams if (run := next(stream, None)) is not None}
    while heads:
        # No stream has a key up to this one that is still to come.
        key = min((run.series[-1], *_key_at(run, table, len(run) - 1)) for run in heads.values())
        pieces = []
        for stream, run in list(heads.items()):
            if count := _count_through(run, table, key):
                pieces.append(run.slice(0, count))
            rest = run.slice(count, len(run)) if count < len(run) else next(stream, None)
            if rest is None:
                del heads[stream]
            else:
                heads[stream] = rest
        yield pieces[0] if len(pieces) == 1 else merge(pieces, table)


def shards_of(piece: Piece, shard_duration: int) -> list[int]:
    """Returns the numbers of the shards that a piece has rows in, in ascending order."""
    first, last = (time // shard_duration for time in piece.times)
    return [first] if first == last else np.unique(piece.time // shard_duration).tolist()


def _key_at(run: SortedRun, table: Table, row: int) -> tuple[Any, ...]:
    """Returns a row's time and key columns, as Python values, which compare as Arrow's do."""
    return (run.time[row], *(run.fields[key.name][row].as_py() for key in table.keys))


def _count_through(run: SortedRun, table: Table, key: tuple[Any, ...]) -> int:
    """Counts the run's rows up to and including a key of series, time and key columns."""
    start = int(run.bounds[run.series.searchsorted(key[0])])
    stop = int(run.bounds[run.series.searchsorted(key[0], side="right")])
    return bisect_right(range(stop), key[1:], start, key=partial(_key_at, run, table))


def _alike(pieces: Sequence[Piece]) -> Iterator[Sequence[Piece]]:
    """Splits the pieces into consecutive groups, so that no group would be mostly NULLs as one run.

    A group ends where padding the fields that pieces lack would multiply its cells by more than
    `_MAX_PADDING`, beyond an allowance of `_FREE_CELLS`.
    """
    start = rows = cells = 0
    names: set[str] = set()
    for position, piece in enumerate(pieces):
        own_cells = len(piece) * (len(piece.fields) + 1)
        rows, cells = rows + len(piece), cells + own_cells
        names.update(piece.fields)
        if rows * (len(names) + 1) > _MAX_PADDING * cells + _FREE_CELLS:
            yield pieces[start:position]
            start, rows, cells, names = position, len(piece), own_cells, set(piece.fields)
    if pieces:
        yield pieces[start:]


def _sort(
    pieces: Sequence[Piece], table: Table, shard_duration: int | None, are_narrow: bool
) -> list[SortedRun]:
    series = np.concatenate([piece.row_series for piece in pieces])
    time = np.concatenate([piece.time for piece in pieces])
    types = field_types(pieces)
    order, repeats = time_order(series, time)
    joined = {key.name: concatenate_field(pieces, key.name, types[key.name]) for key in table.keys}
    if joined and repeats.any():
        _order_ties(order, repeats, list(joined.values()))
    is_repeat = None
    if table.is_keyed and repeats.any():
        is_repeat = np.empty(len(order), np.bool_)
        is_repeat[order] = repeats
    first, last = hull(piece.times for piece in pieces)
    orders = [order]
    if shard_duration is not None and first // shard_duration != last // shard_duration:
        orders = _by_shard(order, time, shard_duration)
    del order
    keys = [
        None if is_repeat is None else np.append(np.flatnonzero(~is_repeat[each]), len(each))
        for each in orders
    ]

    layouts = []
    for each, bounds in zip(orders, keys, strict=True):
        rows = _winners(each, bounds, None)
        chunks = group_bounds(series[rows])
        layouts.append((series[rows[chunks[:-1]]], chunks, time[rows]))
    del series, time

    # One field at a time, so that only it and the key columns are ever held three times over.
    fields: list[dict[str, pa.Array]] = [{} for _ in orders]
    for name, type_ in types.items():
        values = joined.pop(name) if name in joined else concatenate_held(pieces, name, type_)
        valid = validity(values) if is_repeat is not None and values.null_count else None
        for found, each, bounds in zip(fields, orders, keys, strict=True):
            ordered = values.take(wrapped(_winners(each, bounds, valid)))
            found[name] = narrow(ordered) if are_narrow else widened(ordered)
    return [
        SortedRun(*layout, NarrowFields(found) if are_narrow else found)
        for layout, found in zip(layouts, fields, strict=True)
    ]


def _order_ties(order: Positions, repeats: Mask, keys: Sequence[pa.Array]) -> None:
    """Refines both results of `time_order` by key columns, in place, comparing only tied rows."""
    tied = np.flatnonzero(repeats | np.append(repeats[1:], False))
    rows = pa.array(order[tied])
    columns = [pa.array((~repeats[tied]).cumsum()), *(values.take(rows) for values in keys)]
    names = [str(position) for position in range(len(columns))]
    ranked = pc.sort_indices(pa.record_batch(columns, names), [(n, "ascending") for n in names])
    order[tied] = rows.take(ranked).to_numpy()
    for column in columns[1:]:
        values = column.take(ranked)
        repeats[tied[1:]] &= np.asarray(pc.equal(values[1:], values[:-1]))


def _by_shard(order: Positions, time: Ticks, shard_duration: int) -> list[Positions]:
    """Splits the row numbers in `order` by the shard of their time, keeping their order in each.

    Neighbouring shards with under `SPARSE_SHARD_ROWS` rows each stay together, in groups of about
    that many.
    """
    shards = time[order]
    shards //= shard_duration
    # A chunk is the rows of one series in one shard, or of several that have no other between them.
    chunks = group_bounds(shards)
    starts, lengths, shards = chunks[:-1], np.diff(chunks), shards[chunks[:-1]]
    _, places = np.unique(shards, return_inverse=True)
    counts = np.bincount(places, lengths).astype(np.int64)
    dense = counts >= SPARSE_SHARD_ROWS
    filled = (counts.cumsum() - counts) // SPARSE_SHARD_ROWS
    opens = np.append(True, dense[1:] | dense[:-1] | (filled[1:] != filled[:-1]))
    groups = opens.cumsum(dtype=np.int32)[places]
    by_group = stable_order(groups)
    return [
        order[expand_ranges(starts[by_group[first:stop]], lengths[by_group[first:stop]])]
        for first, stop in pairwise(group_bounds(groups[by_group]).tolist())
    ]


def _winners(
    order: Positions, keys: Positions | None, valid: NDArray[np.bool_] | None
) -> Positions:
    """Returns the row that supplies each key's value: the last valid one, or any if none is.

    `keys` has the bounds of each key's rows in `order`, and is None if no key repeats. `valid` is
    None if every row has a value.
    """
    if keys is None:
        return order
    if valid is None:
        return order[keys[1:] - 1]
    # The sort is stable, so among the rows of one key a later row has a greater position.
    latest = np.maximum.reduceat(np.where(valid[order], order, -1), keys[:-1])
    return np.where(latest < 0, order[keys[:-1]], latest)


def shard_ranges(
    times: Sequence[TimeRange], shard_duration: int
) -> Iterator[tuple[TimeRange, list[int]]]:
    """Cuts time into ranges of whole shards, wherever one of `times` begins or ends.

    Yields each range, earliest first, with the positions in `times` of those that reach into it.
    Only files or runs that reach into the same range can hold the same key.
    """
    toggles: defaultdict[int, set[int]] = defaultdict(set)
    for position, (first, last) in enumerate(times):
        toggles[first // shard_duration].add(position)
        toggles[last // shard_duration + 1].add(position)
    inside: set[int] = set()
    for start, stop in pairwise(sorted(toggles)):
        inside ^= toggles[start]
        if inside:
            yield TimeRange(start * shard_duration, stop * shard_duration - 1), sorted(inside)

"""Sets of series ids, packed into bytes that can be compared, hashed and stored as they are.

Ids are dense, so a set is kept as runs of consecutive ids, or as a bitmap if that is smaller. Each
set has one encoding. `JournalBoxes.series_sets` in storage.proto gives both layouts.
"""

import struct
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np

from kalends_common.kernels.numbers import id_runs
from kalends_datanode.storage.rows.runs import SeriesIds, expand_ranges

SeriesSet: TypeAlias = bytes

ANY_SERIES: SeriesSet = b""
"""Stands for every series, where the ids are not known or were too many to keep."""

_RUN = struct.Struct("<ii")
_BITMAP_HEADER = struct.Struct("<i")
_ID = np.dtype("<i4")


def encode(ids: SeriesIds | None) -> SeriesSet:
    """Packs one or more ids, which may repeat and be in any order. None gives `ANY_SERIES`."""
    if ids is None:
        return ANY_SERIES
    return _pack(id_runs(np.ascontiguousarray(ids, np.int32)))


def decode(series: SeriesSet) -> SeriesIds:
    """Returns the ids of a set other than `ANY_SERIES`, in ascending order."""
    if len(series) == _RUN.size and not _is_bitmap(series):
        first, last = _RUN.unpack(series)
        return np.arange(first, last + 1, dtype=np.int32)
    if _is_bitmap(series):
        bits = np.unpackbits(np.frombuffer(series, np.uint8, offset=_BITMAP_HEADER.size))
        (header,) = _BITMAP_HEADER.unpack_from(series)
        ids: SeriesIds = np.flatnonzero(bits.view(np.bool_)).astype(np.int32) + ~header
        return ids
    edges = np.frombuffer(series, _ID)
    return _expand(edges[0::2], edges[1::2])


def count(series: SeriesSet) -> int:
    """Returns the number of ids in a set other than `ANY_SERIES`."""
    if _is_bitmap(series):
        return int.from_bytes(series[_BITMAP_HEADER.size :], "little").bit_count()
    if len(series) == _RUN.size:
        first, last = _RUN.unpack(series)
        return int(last - first + 1)
    edges = np.frombuffer(series, _ID)
    return int((edges[1::2] - edges[0::2] + 1).sum())


def union(sets: Iterable[SeriesSet]) -> SeriesSet:
    """Returns the series that are in any of one or more sets."""
    distinct = set(sets)
    if len(distinct) == 1:
        return distinct.pop()
    if ANY_SERIES in distinct:
        return ANY_SERIES
    edges = np.frombuffer(b"".join(each for each in distinct if not _is_bitmap(each)), _ID)
    singles = [decode(each) for each in distinct if _is_bitmap(each)]
    # Where runs overlap, it does not matter which first id is paired with which last.
    firsts = np.sort(np.concatenate([edges[0::2], *singles]))
    lasts = np.sort(np.concatenate([edges[1::2], *singles]))
    ends = (firsts[1:] - lasts[:-1] > 1).nonzero()[0]
    edges = np.empty(2 * len(ends) + 2, _ID)
    edges[0], edges[-1] = firsts[0], lasts[-1]
    edges[1:-1:2], edges[2::2] = lasts[ends], firsts[1:][ends]
    return _pack(edges)


def _is_bitmap(series: SeriesSet) -> bool:
    return bool(_BITMAP_HEADER.unpack_from(series)[0] < 0)


def _pack(edges: SeriesIds) -> SeriesSet:
    """Encodes the first and last id of each run. The runs ascend, with a gap after each."""
    least, greatest = int(edges[0]), int(edges[-1])
    if len(edges) == 2 or edges.nbytes <= _BITMAP_HEADER.size + (greatest - least) // 8 + 1:
        return edges.tobytes()
    toggles = np.zeros(greatest - least + 2, np.bool_)
    toggles[edges[0::2] - least] = toggles[edges[1::2] - least + 1] = True
    bits = np.logical_xor.accumulate(toggles[:-1])
    return _BITMAP_HEADER.pack(~least) + np.packbits(bits).tobytes()


def _expand(firsts: SeriesIds, lasts: SeriesIds) -> SeriesIds:
    starts = firsts.astype(np.intp)
    return expand_ranges(starts, lasts - starts + 1).astype(np.int32)

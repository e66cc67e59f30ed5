"""Builds the filter of a join's build side, in one pass over its keys and in bounded memory."""

import itertools
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.compute as pc

from kalends_common.catalog.types import Type
from kalends_common.limits import KIB, Limits
from kalends_common.plan.key_filters import bloom
from kalends_common.plan.key_filters.key_filter import KeyFilter
from kalends_common.plan.key_filters.ordinals import (
    Ordinal,
    bound_above,
    bound_below,
    ordinal_type,
    ordinals_of,
)

_PIECE_ROWS = 65_536
# Of a filter's budget, this much is left for its bounds and its framing.
_RESERVED_BYTES = 2 * KIB


def from_keys(
    keys: Iterable[pa.Array], type_: Type, limits: Limits, *, keeps_null: bool
) -> tuple[KeyFilter, int]:
    """Returns a filter that keeps the keys, and the number of keys.

    The filter lists the distinct keys if they fit in `limits`, and the number is then of those.
    Otherwise it has bounds and perhaps a bloom filter, and the number includes repeats. A NULL
    among the keys is ignored; `keeps_null` alone decides whether NULL is kept.
    """
    room_bytes = limits.max_filter_bytes - _RESERVED_BYTES
    max_list_bytes = min(limits.max_filter_list_bytes, room_bytes)
    pieces = _pieces(keys, type_)
    listed = pa.array([], ordinal_type(type_))
    count = 0
    for piece in pieces:
        count += len(piece)
        listed = pa.chunked_array([listed, piece]).unique()
        if listed.nbytes > max_list_bytes:
            break
    else:
        return KeyFilter.listing(type_, listed, keeps_null=keeps_null), len(listed)

    words = bloom.empty(room_bytes)
    count -= len(listed)  # The loop below counts the listed keys again.
    low, high = _bounds(listed)
    for piece in itertools.chain([listed], pieces):
        count += len(piece)
        bloom.add(words, piece)
        least, greatest = _bounds(piece)
        low, high = min(low, least), max(high, greatest)
    return KeyFilter.between(type_, low, high, bloom.fitted(words), keeps_null=keeps_null), count


def _pieces(keys: Iterable[pa.Array], type_: Type) -> Iterator[pa.Array]:
    """Yields the keys as ordinals, without NULLs, in arrays of about `_PIECE_ROWS`.

    Small arrays are joined, since `from_keys` goes over all its distinct keys again for each piece.
    """
    held: list[pa.Array] = []
    rows = size_bytes = 0
    for array in keys:
        for start in range(0, len(array), _PIECE_ROWS):
            held.append(ordinals_of(array.slice(start, _PIECE_ROWS), type_).drop_null())
            rows, size_bytes = rows + len(held[-1]) + 1, size_bytes + held[-1].nbytes
            if rows >= _PIECE_ROWS or size_bytes >= 8 * _PIECE_ROWS:
                yield from _joined(held)
                held, rows, size_bytes = [], 0, 0
    yield from _joined(held)


def _joined(arrays: list[pa.Array]) -> Iterator[pa.Array]:
    if any(map(len, arrays)):
        yield pa.concat_arrays(arrays)


def _bounds(ordinals: pa.Array) -> tuple[Ordinal, Ordinal]:
    extremes = pc.min_max(ordinals).as_py()
    return bound_below(extremes["min"]), bound_above(extremes["max"])

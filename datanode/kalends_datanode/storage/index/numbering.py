"""Numbers distinct byte strings, here called keys, from 0 in the order in which they are added.

A dict takes some 140 bytes a key, so only the newest keys are in one. The rest are *packed* into
arrays sorted by hash, at 20 bytes plus their own length. A matching hash is confirmed by comparing
the keys.
"""

from collections.abc import Callable, Sequence
from itertools import compress, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

MIN_RECENT_KEYS = 65_536

_PACK_SHARE = 16
"""Keys move from the dict to the arrays only once the arrays have under this many times as many."""


class KeyNumbering:
    """A compact map from byte strings to the numbers 0, 1, 2 and so on, in order of arrival."""

    def __init__(
        self, hash_: Callable[[bytes], int] = hash, min_recent: int = MIN_RECENT_KEYS
    ) -> None:
        self._hash, self._min_recent = hash_, min_recent
        self._recent: dict[bytes, int] = {}
        self._colliding: dict[bytes, int] = {}
        """The numbers of the packed keys whose hash an earlier key already had."""
        self._packed = pa.array([], pa.large_binary())
        """All but the recent keys, each at the position that is its number."""
        self._hashes = np.empty(0, np.int64)
        self._numbers = np.empty(0, np.int32)

    def find(self, keys: Sequence[bytes]) -> NDArray[np.int32]:
        """Returns each key's number, or -1 for a key that was never added."""
        numbers = _look_up(self._recent, keys)
        if len(self._packed) and (missing := numbers < 0).any():
            numbers[missing] = self._find_packed(list(compress(keys, missing.tolist())))
        return numbers

    def add(self, keys: Sequence[bytes]) -> None:
        """Gives the next numbers to these keys, which must be distinct and new."""
        first = len(self._packed) + len(self._recent)
        self._recent.update(zip(keys, range(first, first + len(keys)), strict=True))
        # Packing copies all that is packed, so it waits for a share of that.
        if len(self._recent) > max(self._min_recent, len(self._packed) // _PACK_SHARE):
            self._pack()

    def _find_packed(self, keys: Sequence[bytes]) -> NDArray[np.int32]:
        places = np.searchsorted(self._hashes, self._hashes_of(keys))
        candidates = self._numbers[np.minimum(places, len(self._numbers) - 1)]
        same = pc.equal(self._packed.take(candidates), pa.array(keys, pa.large_binary()))
        others = _look_up(self._colliding, keys) if self._colliding else np.int32(-1)
        return np.where(same, candidates, others)

    def _pack(self) -> None:
        keys, first = list(self._recent), len(self._packed)
        hashes, positions = np.unique(self._hashes_of(keys), return_index=True)
        places = np.searchsorted(self._hashes, hashes)
        is_new = places == np.searchsorted(self._hashes, hashes, side="right")
        collides = np.ones(len(keys), np.bool_)
        collides[positions[is_new]] = False
        self._colliding |= {keys[at]: first + at for at in np.flatnonzero(collides).tolist()}
        self._hashes = np.insert(self._hashes, places[is_new], hashes[is_new])
        self._numbers = np.insert(self._numbers, places[is_new], first + positions[is_new])
        self._packed = pa.concat_arrays([self._packed, pa.array(keys, pa.large_binary())])
        self._recent = {}

    def _hashes_of(self, keys: Sequence[bytes]) -> NDArray[np.int64]:
        return np.fromiter(map(self._hash, keys), np.int64, len(keys))


def _look_up(numbers: dict[bytes, int], keys: Sequence[bytes]) -> NDArray[np.int32]:
    return np.fromiter(map(numbers.get, keys, repeat(-1)), np.int32, len(keys))

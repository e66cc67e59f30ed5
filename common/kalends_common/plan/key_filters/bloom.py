"""A bloom filter of ordinals. One node builds it and others probe it, so the hash may never change.

With all arithmetic modulo 2**64, and `mix` as below:

    the hash of an int64 x      mix(x + STEP)
    the hash of n bytes         mix(n + the sum of mix(word[i] + (i + 1) * STEP)), over their
                                little-endian 8-byte words, the last of them padded with zeros

A key lives in one 64-bit word, so that a probe is one read: number `(hash >> 32) * words >> 32`.
It sets the five bits there that the hash's five lowest groups of six bits name.
"""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Words = NDArray[np.uint64]

_STEP = np.uint64(0x9E3779B97F4A7C15)
_BITS_PER_KEY = 5
_ONE = np.uint64(1)

# The shares of set bits at which about 1 in 1,000 and 3 in 4 absent keys pass.
_AMPLE_FILL = 0.2
_USELESS_FILL = 0.95


def empty(max_bytes: int) -> Words:
    """Returns an empty filter of at most `max_bytes`.

    The number of words is rounded down, by under a sixteenth, so that `fitted` can halve it many
    times.
    """
    words = max(max_bytes, 0) // 8
    spare_bits = max(words.bit_length() - 5, 0)
    return np.zeros(words >> spare_bits << spare_bits, np.uint64)


def add(words: Words, ordinals: pa.Array) -> None:
    """Sets the bits of each ordinal in `words`. No ordinal may be NULL."""
    if len(words):
        np.bitwise_or.at(words, *_places(hashes(ordinals), len(words)))


def may_contain(words: Words, ordinals: pa.Array) -> NDArray[np.bool_]:
    """Returns which ordinals may have been added. No ordinal may be NULL."""
    positions, bits = _places(hashes(ordinals), len(words))
    found: NDArray[np.bool_] = words[positions] & bits == bits
    return found


def fitted(words: Words) -> Words | None:
    """Returns the filter, halved in size for as long as at most a fifth of its bits are then set.

    Returns None if it has no words, or if over 95% of its bits are set, when it would pass most
    absent keys.
    """
    if not len(words) or _fill(words) > _USELESS_FILL:
        return None
    while len(words) % 2 == 0 and _fill(halved := words[0::2] | words[1::2]) <= _AMPLE_FILL:
        words = halved
    return words


def hashes(ordinals: pa.Array) -> Words:
    """Returns each ordinal's hash, as the module's docstring defines it."""
    if ordinals.type == pa.int64():
        return _mix(ordinals.to_numpy().view(np.uint64) + _STEP)
    return _hashes_of_bytes(ordinals) if len(ordinals) else np.empty(0, np.uint64)


def _mix(x: Words) -> Words:
    """Applies the finaliser of SplitMix64 in place, and returns its argument."""
    x ^= x >> np.uint64(30)
    x *= np.uint64(0xBF58476D1CE4E5B9)
    x ^= x >> np.uint64(27)
    x *= np.uint64(0x94D049BB133111EB)
    x ^= x >> np.uint64(31)
    return x


def _hashes_of_bytes(ordinals: pa.Array) -> Words:
    _, offsets, data = ordinals.buffers()
    edges = np.frombuffer(offsets, np.int32, len(ordinals) + 1, 4 * ordinals.offset)
    edges = edges.astype(np.int64)
    padded = np.zeros(edges[-1] - edges[0] + 8, np.uint8)
    padded[:-8] = np.frombuffer(data or b"", np.uint8)[edges[0] : edges[-1]]
    word_at_byte: Words = np.ndarray(len(padded) - 7, "<u8", padded, strides=(1,))

    lengths = np.diff(edges)
    counts = (lengths + 7) >> 3
    ends = np.cumsum(counts)
    numbers = np.arange(ends[-1]) - np.repeat(ends - counts, counts)
    words = word_at_byte[np.repeat(edges[:-1] - edges[0], counts) + 8 * numbers]
    ragged = np.flatnonzero(lengths & 7)
    words[ends[ragged] - 1] &= (_ONE << (8 * (lengths[ragged] & 7)).view(np.uint64)) - _ONE

    sums = np.zeros(len(words) + 1, np.uint64)
    np.cumsum(_mix(words + (numbers + 1).view(np.uint64) * _STEP), out=sums[1:])
    return _mix(sums[ends] - sums[ends - counts] + lengths.view(np.uint64))


def _places(hashed: Words, word_count: int) -> tuple[NDArray[np.int64], Words]:
    """Returns, for each hash, the position of its word and the bits that it sets there."""
    half = np.uint64(32)
    positions = ((hashed >> half) * np.uint64(word_count) >> half).view(np.int64)
    bits = np.zeros_like(hashed)
    for group in range(_BITS_PER_KEY):
        bits |= _ONE << (hashed >> np.uint64(6 * group) & np.uint64(63))
    return positions, bits


def _fill(words: Words) -> float:
    """Returns the share of the bits that are set."""
    return float(np.bitwise_count(words).mean()) / 64

"""A page of `DELTA_BINARY_PACKED` integers, laid out so that zstd can compress it.

Arrow packs each block's deltas as tightly as it can, in 3 bits say, counted from the block's least.
Then a byte means something else in every place, and zstd, which codes bytes, gains little. The
encoding also allows more bits than are needed, and any lesser base. Here deltas take half a byte or
whole bytes, and the page's usual delta is in the middle of their range. So equal deltas are equal
bytes, and a slowly changing reading comes close to its entropy.
"""

from typing import NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_datanode.storage.shard.parquet import thrift
from kalends_datanode.storage.shard.parquet.thrift import ThriftField, ThriftType, varint, zigzag

# The least that is allowed, since the jump from one series to the next widens its whole block.
_BLOCK_VALUES = 128
_WIDTHS = (4, 8, 16, 32)
_HALF_RANGES = np.array([1 << width - 1 for width in _WIDTHS])
_MAX_USUAL_DELTA = 1 << 62
_SAMPLE_DELTAS = 255
_CODEC = pa.Codec("zstd", 3)

_DATA_PAGE, _RLE, _DELTA_BINARY_PACKED = 0, 3, 5


class EncodedPage(NamedTuple):
    """One Parquet data page, ready to be written."""

    data: bytes
    """The page's header, followed by its compressed body."""
    uncompressed_bytes: int


def encode(values: NDArray[np.int64]) -> EncodedPage | None:
    """Encodes values as a page of a nullable `INT64` column that has no NULL in this page.

    Returns None if there are fewer than two values, or their deltas vary too widely.
    """
    if len(values) < 2 or (blocks := _blocks(values[1:] - values[:-1])) is None:
        return None
    levels = varint(len(values) << 1) + b"\1"  # One run, which says that each value is there.
    head = varint(_BLOCK_VALUES) + varint(1) + varint(len(values)) + zigzag(int(values[0]))
    body = b"".join((len(levels).to_bytes(4, "little"), levels, head, *blocks))
    compressed: bytes = _CODEC.compress(body, asbytes=True)
    details = _numbers(len(values), _DELTA_BINARY_PACKED, _RLE, _RLE)
    header = thrift.encode(
        _numbers(_DATA_PAGE, len(body), len(compressed))
        | {5: ThriftField(ThriftType.STRUCT, details)}
    )
    return EncodedPage(header + compressed, len(header) + len(body))


def _blocks(deltas: NDArray[np.int64]) -> list[bytes] | None:
    """Packs deltas into blocks of one miniblock each. Arithmetic wraps, as it does in a reader."""
    sample = np.sort(deltas[:: len(deltas) // _SAMPLE_DELTAS + 1])
    if abs(usual := int(sample[len(sample) // 2])) > _MAX_USUAL_DELTA:
        return None
    offsets = np.zeros((-(-len(deltas) // _BLOCK_VALUES), _BLOCK_VALUES), np.int64)
    np.subtract(deltas, usual, out=offsets.reshape(-1)[: len(deltas)])
    reach = np.maximum(offsets.max(axis=1), ~offsets.min(axis=1))
    choices = _HALF_RANGES.searchsorted(reach, side="right")
    if choices.max() == len(_WIDTHS):
        return None
    blocks = np.empty(len(offsets), object)
    for choice in np.flatnonzero(np.bincount(choices)).tolist():
        width, half_range, chosen = _WIDTHS[choice], int(_HALF_RANGES[choice]), choices == choice
        packed = offsets[chosen].astype(f"<u{max(width // 8, 1)}") + half_range
        if width == 4:
            packed = packed[:, 0::2] | packed[:, 1::2] << 4
        head = np.frombuffer(zigzag(usual - half_range) + bytes([width]), np.uint8)
        rows = np.hstack([np.tile(head, (len(packed), 1)), packed.view(np.uint8)])
        blocks[chosen] = rows.view(f"V{rows.shape[1]}").ravel().astype(object)
    found: list[bytes] = blocks.tolist()
    return found


def _numbers(*values: int) -> thrift.Struct:
    return {id_: ThriftField(ThriftType.I32, value) for id_, value in enumerate(values, 1)}

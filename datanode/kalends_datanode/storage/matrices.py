"""How the index of a shard file stores int64 values, most of which are small."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_common.files.disk import Bytes

_WIDTH = 8


def encode(matrix: NDArray[np.int64]) -> bytes:
    """Each row is split by byte, so that the high bytes lie together and cost almost nothing."""
    planes = matrix.astype("<i8").view(np.uint8).reshape(len(matrix), -1, _WIDTH).swapaxes(1, 2)
    data: bytes = pa.compress(planes.tobytes(), "zstd", asbytes=True)
    return data


def decode(data: Bytes, rows: int, columns: int) -> NDArray[np.int64]:
    planes = np.frombuffer(pa.decompress(data, rows * columns * _WIDTH, "zstd"), np.uint8)
    values = np.empty((rows, columns, _WIDTH), np.uint8)
    for byte, plane in enumerate(planes.reshape(rows, _WIDTH, columns).swapaxes(0, 1)):
        values[:, :, byte] = plane
    return values.view("<i8").reshape(rows, columns)

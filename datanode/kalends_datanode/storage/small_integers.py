"""Holds the integers of a batch in as few bytes as they need, while it waits in a memtable.

Most readings are small, and the copy costs about what fresh pages for eight bytes of each would.
Whoever reads a field gets it as it was written.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from kalends_datanode.storage.columns import shrunk
from kalends_datanode.storage.runs import Batch

MIN_ROWS = 1_024

_Narrow = NDArray[np.signedinteger]


def narrowed(batch: Batch) -> Batch:
    """The same rows. They are copied only if at least half of the fields shrink."""
    if len(batch) < MIN_ROWS:
        return batch
    narrow = {name: _narrow(values) for name, values in batch.fields.items()}
    if 2 * sum(values is not None for values in narrow.values()) < max(len(narrow), 1):
        return batch
    # The rest is copied too, or it would keep alive the one buffer in which it all arrived.
    held = {
        name: pa.concat_arrays([batch.fields[name]]) if values is None else values
        for name, values in narrow.items()
    }
    return Batch(batch.row_series, batch.time.copy(), _Widening(held))


def _narrow(field: pa.Array) -> _Narrow | None:
    if field.type != pa.int64() or field.null_count:
        return None
    values = shrunk(field.to_numpy())
    return values if values.itemsize < 8 else None


class _Widening(Mapping[str, pa.Array]):
    def __init__(self, held: Mapping[str, pa.Array | _Narrow]) -> None:
        self._held = held

    def __getitem__(self, name: str) -> pa.Array:
        values = self._held[name]
        return pa.array(values.astype(np.int64)) if isinstance(values, np.ndarray) else values

    def __contains__(self, name: object) -> bool:
        return name in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

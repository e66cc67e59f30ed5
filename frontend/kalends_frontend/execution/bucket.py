"""Puts rows into buckets that may overlap or leave holes."""

from collections.abc import Iterable, Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

from kalends.errors import DataError
from kalends_frontend.plan.nodes import Bucket

_BATCH_ROWS = 1 << 18


def assign_buckets(node: Bucket, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for whole in batches:
        column = whole.column(node.time.name)
        batch = whole.filter(column.is_valid()) if column.null_count else whole
        times = batch.column(node.time.name).to_numpy()
        if node.window and ((times < node.window.first) | (times > node.window.last)).any():
            raise DataError(
                "The body groups by a time that lies outside its window. "
                "Group by the source's own time, and shift the edges with BOUNDARY."
            )
        # A row can lie in a great many buckets, so a batch is cut by what it will become.
        pieces = node.buckets.count_assignments(times).cumsum() // _BATCH_ROWS
        cuts = [0, *(np.flatnonzero(np.diff(pieces)) + 1), len(times)]
        for first, end in pairwise(cuts):
            rows, buckets = node.buckets.assign(times[first:end])
            starts = pa.array(node.buckets.starts[buckets])
            yield batch.take(rows + first).append_column(node.start.name, starts)

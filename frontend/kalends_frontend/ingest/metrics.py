"""The metrics of writes. A request that writes to three tables counts as three writes."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import Counter, Histogram

from kalends.errors import BY_CODE
from kalends_common import rpc
from kalends_common.monitoring.metrics import REGISTRY, SECONDS
from kalends_common.monitoring.timing import OK, code_of

REFUSED_LINES = Counter(
    "kalends_refused_lines", "Lines of line protocol that were refused as bad.", registry=REGISTRY
)
OVERWRITTEN_LINES = Counter(
    "kalends_overwritten_lines",
    "Lines of line protocol that lost a value to a later line of their request with the same key.",
    registry=REGISTRY,
)
_ROWS = Counter("kalends_written_rows", "Rows acknowledged as durable.", registry=REGISTRY)
_WRITES = Counter(
    "kalends_writes", "Writes sent to datanodes, by error code or OK.", ["code"], registry=REGISTRY
)
_DURATIONS = Histogram(
    "kalends_write_duration_seconds",
    "From sending a write to datanodes until all had made it durable.",
    buckets=SECONDS,
    registry=REGISTRY,
)
_BY_CODE = {code: _WRITES.labels(code) for code in (OK, *BY_CODE)}


@contextmanager
def counting_write(rows: int) -> Iterator[None]:
    """Wraps the sending of one table's rows, and counts its outcome, rows and duration."""
    started_s = time.perf_counter()
    try:
        yield
    except Exception as error:
        if not isinstance(error, rpc.StaleCatalogError):  # That one is planned and sent again.
            _BY_CODE[code_of(error)].inc()
        raise
    _BY_CODE[OK].inc()
    _ROWS.inc(rows)
    _DURATIONS.observe(time.perf_counter() - started_s)

"""How much of the engine's memory is taken, across all the queries of this process."""

import pyarrow as pa

from kalends.errors import Error, LimitError
from kalends_common.engine.failures import OUT_OF_MEMORY
from kalends_common.engine.sandbox import Cursor

_IN_USE = "SELECT CAST(sum(memory_usage_bytes) AS BIGINT) FROM duckdb_memory()"


def is_out_of_memory(error: Error) -> bool:
    """Whether the engine ran out, here or in a scan whose error has come through a call."""
    return error.message == OUT_OF_MEMORY


def holds_more_than(max_bytes: int) -> bool:
    try:
        (batch,) = Cursor().run(_IN_USE, {}, pa.schema([("bytes", pa.int64())]))
    except LimitError:
        return True
    return bool(batch["bytes"][0].as_py() > max_bytes)

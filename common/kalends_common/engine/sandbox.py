"""The process's one DuckDB, which can reach no file, URL, extension or Python object."""

import atexit
import functools
import inspect
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from contextvars import ContextVar
from typing import Any

import duckdb
import pyarrow as pa

from kalends.errors import Error, LimitError
from kalends_common.engine.dialect import render_type
from kalends_common.engine.errors import OUT_OF_MEMORY, inside_duckdb, translated
from kalends_common.engine.udfs import UDF_PREFIX, UDFS, Udf
from kalends_common.files.scratch import scratch_folder

_BATCH_ROWS = 65_536
_FLUSH_DIVISOR = 4

_SETTINGS = {
    "enable_external_access": "false",
    "python_enable_replacements": "false",
    "autoinstall_known_extensions": "false",
    "autoload_known_extensions": "false",
    "allow_community_extensions": "false",
    # The parser has enforced `max_depth`, and one of its levels can become several here.
    "max_expression_depth": "100000",
    # An input is a stream of unknown length that can be read once. So the planner orders the
    # joins, and no plan may count on few rows or on reading an input twice.
    "disabled_optimizers": (
        "'join_order, build_side_probe_side, window_self_join, self_join_aggregate'"
    ),
    "asof_loop_join_threshold": "0",
    "nested_loop_join_threshold": "0",
    "merge_join_threshold": "0",
    "allowed_configs": (
        "['memory_limit', 'allocator_flush_threshold', "
        "'allocator_bulk_deallocation_flush_threshold']"
    ),
    "lock_configuration": "true",
}

_opening = threading.Lock()

_MEMORY_IN_USE = "SELECT CAST(sum(memory_usage_bytes) AS BIGINT) FROM duckdb_memory()"


@functools.cache
def _open() -> duckdb.DuckDBPyConnection:
    until_exit = ExitStack()
    atexit.register(until_exit.close)
    spill = until_exit.enter_context(scratch_folder("spill"))
    # An internal error in one query must not take the engine from all the others.
    database = duckdb.connect(
        config={"temp_directory": str(spill), "disable_database_invalidation": True}
    )
    for name, udf in UDFS.items():
        parameters: Any = [render_type(type_) for type_ in (*udf.columns, *udf.constants)]
        options: Any = {"type": "arrow", "null_handling": "special"}
        result: Any = render_type(udf.result)
        database.create_function(UDF_PREFIX + name, _callback(udf), parameters, result, **options)
    for name, value in _SETTINGS.items():
        database.execute(f"SET GLOBAL {name} = {value}")
    return database


def _callback(udf: Udf) -> Callable[..., pa.Array]:
    def call(*arguments: pa.ChunkedArray) -> pa.Array:
        with inside_duckdb():
            return udf(arguments)

    # DuckDB counts the parameters.
    count = len(udf.columns) + len(udf.constants)
    parameters = [
        inspect.Parameter(f"p{n}", inspect.Parameter.POSITIONAL_ONLY) for n in range(count)
    ]
    call.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return call


def _connect() -> duckdb.DuckDBPyConnection:
    with _opening:
        return _open().cursor()


def limit_memory(max_bytes: int) -> None:
    """Sets the memory, across all queries, past which DuckDB spills or fails."""
    with _connect() as connection:
        connection.execute(f"SET memory_limit = '{max_bytes}B'")
        # After a task that took this much, its allocator gives back what has been freed.
        for name in ("allocator_flush_threshold", "allocator_bulk_deallocation_flush_threshold"):
            connection.execute(f"SET {name} = '{max_bytes // _FLUSH_DIVISOR}B'")


class Interruptible:
    """A `with` block that gives a function, with which any thread can stop what it evaluates."""

    cursor: "EngineCursor | None" = None
    """The cursor that was made last inside the block."""

    def __enter__(self) -> Callable[[], None]:
        self._token = _interruptible.set(self)
        return self._interrupt

    def __exit__(self, *_: object) -> None:
        _interruptible.reset(self._token)

    def _interrupt(self) -> None:
        if self.cursor is not None:
            self.cursor.interrupt()


_interruptible: ContextVar[Interruptible | None] = ContextVar("interruptible", default=None)


class EngineCursor:
    """A connection to DuckDB, which runs one query and then closes."""

    def __init__(self) -> None:
        self._connection = _connect()
        if (scope := _interruptible.get()) is not None:
            scope.cursor = self

    def run(
        self,
        sql: str,
        inputs: Mapping[str, tuple[pa.Schema, Iterable[pa.RecordBatch]]],
        schema: pa.Schema,
    ) -> Iterator[pa.RecordBatch]:
        """Runs the SQL, and yields the result's batches with the schema `schema`.

        `inputs` has the schema and batches of each table that the SQL names. Each is read once, as
        the query needs it.
        """
        with translated(), self._connection as connection:
            for name, (input_schema, batches) in inputs.items():
                reader = pa.RecordBatchReader.from_batches(input_schema, _guarded(batches))
                # As a bare stream, so that DuckDB does its own filtering and not through Arrow.
                connection.register(name, reader.__arrow_c_stream__())
            for batch in connection.sql(sql).to_arrow_reader(_BATCH_ROWS):
                yield pa.RecordBatch.from_arrays(batch.columns, schema=schema)

    def interrupt(self) -> None:
        """Stops the query, from any thread. It does nothing if the query has finished."""
        try:
            self._connection.interrupt()
        except duckdb.ConnectionException:
            return  # It has finished.


def _guarded(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    with inside_duckdb():
        yield from batches


def is_out_of_memory(error: Error) -> bool:
    """Returns whether an error says that the engine ran out of memory, on any node."""
    return error.message == OUT_OF_MEMORY


def holds_more_than(max_bytes: int) -> bool:
    """Returns whether the process's queries together use more of DuckDB's memory than this."""
    try:
        (batch,) = EngineCursor().run(_MEMORY_IN_USE, {}, pa.schema([("bytes", pa.int64())]))
    except LimitError:
        return True
    return bool(batch["bytes"][0].as_py() > max_bytes)

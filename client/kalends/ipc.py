"""Converts between Arrow tables and the bytes of an IPC stream."""

import pyarrow as pa


def encode(data: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema) as writer:
        writer.write(data)
    return bytes(sink.getvalue().to_pybytes())


def decode(data: bytes | memoryview) -> pa.Table:
    """Returns the table in an IPC stream. The table shares its memory with `data`."""
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()

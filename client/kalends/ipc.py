"""Converts between Arrow tables and the bytes of an IPC stream."""

import pyarrow as pa

# Without options, Arrow reads the environment for each stream, which may ask for an old format.
_WRITING = pa.ipc.IpcWriteOptions()


def encode(data: pa.Table | pa.RecordBatch) -> bytes:
    sink = pa.BufferOutputStream()
    write(data, sink)
    return bytes(sink.getvalue().to_pybytes())


def write(data: pa.Table | pa.RecordBatch, sink: pa.NativeFile) -> None:
    with pa.ipc.new_stream(sink, data.schema, options=_WRITING) as writer:
        writer.write(data)


def decode(data: bytes | memoryview) -> pa.Table:
    """Returns the table in an IPC stream. The table shares its memory with `data`."""
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()

"""Converts between Arrow tables and the bytes of an IPC stream."""

import pyarrow as pa

# Without options, Arrow reads the environment for each stream, which may ask for an old format.
_WRITING = pa.ipc.IpcWriteOptions()


def encode(data: pa.Table | pa.RecordBatch) -> bytes:
    return bytes(encode_to_buffer(data).to_pybytes())


def encode_to_buffer(data: pa.Table | pa.RecordBatch) -> pa.Buffer:
    """Does what `encode` does, and spares the copy into Python's memory."""
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, data.schema, options=_WRITING) as writer:
        writer.write(data)
    return sink.getvalue()


def decode(data: bytes | memoryview) -> pa.Table:
    """Returns the table in an IPC stream. The table shares its memory with `data`."""
    return pa.ipc.open_stream(pa.py_buffer(data)).read_all()

"""Two refinements of uvicorn's handling of a connection, for what ASGI cannot express."""

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from kalends_common.limits import KIB

ABORT = "kalends.abort"
"""The key, in an ASGI scope, of a function that drops the connection with its unsent bytes."""

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 256 * KIB
CLIENT_TIMEOUT_S = 5.0


class CorkedProtocol(HttpToolsProtocol):
    """An HTTP connection that sends a response's head with its body, to wake the client once.

    It also puts `ABORT` in the scope of each request.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport)))

    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast(dict[str, Any], self.scope)[ABORT] = self.transport.abort


class BoundedProtocol(CorkedProtocol):
    """A connection to a node that keeps data, whose files and memory HTTP must not use up.

    The connection is dropped if `MAX_CONNECTIONS` are open already, if it sends more than
    `MAX_REQUEST_BYTES`, or if the client takes `CLIENT_TIMEOUT_S` to ask or to read the response.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._received_bytes = 0
        self._timer = self.loop.call_later(CLIENT_TIMEOUT_S, transport.abort)
        if len(self.connections) > MAX_CONNECTIONS:
            transport.abort()

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        if self._received_bytes > MAX_REQUEST_BYTES:
            self.transport.abort()
        else:
            super().data_received(data)

    def on_headers_complete(self) -> None:
        super().on_headers_complete()
        self._timer.cancel()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._timer = self.loop.call_later(CLIENT_TIMEOUT_S, self.transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._timer.cancel()
        super().connection_lost(exc)


class _Corked:
    """A transport that holds a response's head until the next write or the loop's next turn."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head = b""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self._head:
            self._release(data)
        elif data[:7] == b"HTTP/1.":
            self._head = bytes(data)
            asyncio.get_running_loop().call_soon(self._release)
        else:
            self._transport.write(data)

    def close(self) -> None:
        self._release()
        self._transport.close()

    def _release(self, *rest: bytes) -> None:
        head, self._head = self._head, b""
        if head and not self._transport.is_closing():
            self._transport.writelines([head, *rest])

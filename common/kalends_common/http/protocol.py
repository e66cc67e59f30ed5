"""Refinements of uvicorn's handling of a connection, for what ASGI cannot express."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

CONNECTION = "kalends.connection"
"""The key of a request's `Connection` in its ASGI scope."""


@dataclass
class Connection:
    """What the requests on one connection share."""

    abort: Callable[[], None]
    """Drops the connection and any unsent bytes. Call it on the event loop."""
    is_quick: bool = False
    """Whether its last request was quick, so that the next one is likely to be."""


class CorkedProtocol(HttpToolsProtocol):
    """An HTTP connection that sends a response's head with its body, to wake the client once.

    It also puts `CONNECTION` in the scope of each request.
    """

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(cast(asyncio.Transport, _Corked(transport)))
        self._connection = Connection(transport.abort)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast(dict[str, Any], self.scope)[CONNECTION] = self._connection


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

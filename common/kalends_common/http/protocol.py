"""Gives routes the connection that a request came on, which ASGI cannot express."""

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


class HttpProtocol(HttpToolsProtocol):
    """An HTTP connection that puts its `Connection` in the scope of each request."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._connection = Connection(transport.abort)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        cast(dict[str, Any], self.scope)[CONNECTION] = self._connection

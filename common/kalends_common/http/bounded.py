"""The HTTP listener of a node that keeps data, whose files and memory HTTP must not use up.

A connection counts against the limit from when it is accepted until it is closed. That includes its
TLS handshake, which uvicorn's own listener would finish out of sight.
"""

import asyncio
import socket
from contextlib import suppress
from typing import Any

import uvicorn

from kalends_common.http.protocol import HttpProtocol
from kalends_common.limits import KIB

MAX_CONNECTIONS = 64
MAX_REQUEST_BYTES = 256 * KIB
CLIENT_TIMEOUT_S = 5.0
"""How long a client may take to shake hands, to send its request, and to read the response."""

_ACCEPT_RETRY_S = 0.1


class BoundedServer(uvicorn.Server):
    """A server that accepts connections itself, and drops those past `MAX_CONNECTIONS`."""

    def __init__(self, config: uvicorn.Config) -> None:
        super().__init__(config)
        self._acceptors: list[asyncio.Task[None]] = []
        self._connections: set[asyncio.Task[None]] = set()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._acceptors = [asyncio.create_task(self._accept(each)) for each in sockets or []]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Stops accepting and drops unfinished handshakes. Requests under way may still finish."""
        tasks = [*self._acceptors, *self._connections]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        await super().shutdown(sockets)

    async def _accept(self, listener: socket.socket) -> None:
        listener.setblocking(False)
        while True:
            try:
                client, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError:  # The client has left, or the process is out of file descriptors.
                await asyncio.sleep(_ACCEPT_RETRY_S)
                continue
            if len(self._connections) >= MAX_CONNECTIONS:
                client.close()
                continue
            connection = asyncio.create_task(self._serve_client(client))
            self._connections.add(connection)
            connection.add_done_callback(self._connections.discard)

    async def _serve_client(self, client: socket.socket) -> None:
        """Hands an accepted socket to a protocol, and returns once the connection has closed."""
        protocol = _BoundedProtocol(self.config, self.server_state, app_state={})
        with suppress(OSError):  # The client left, stalled, or does not speak TLS.
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: protocol,
                client,
                ssl=self.config.ssl,
                ssl_handshake_timeout=CLIENT_TIMEOUT_S if self.config.ssl else None,
            )
            await protocol.closed.wait()


class _BoundedProtocol(HttpProtocol):
    """A connection for one request, which is dropped if its client is slow or sends too much."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.closed = asyncio.Event()
        self._received_bytes = 0
        self._request_timer: asyncio.TimerHandle | None = None
        self._response_timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._request_timer = self.loop.call_later(CLIENT_TIMEOUT_S, transport.abort)

    def data_received(self, data: bytes) -> None:
        self._received_bytes += len(data)
        if self._received_bytes > MAX_REQUEST_BYTES:
            self.transport.abort()
        else:
            super().data_received(data)

    def on_message_complete(self) -> None:
        super().on_message_complete()
        if self._request_timer:
            self._request_timer.cancel()

    def pause_writing(self) -> None:
        super().pause_writing()
        self._start_response_timer()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._start_response_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        for timer in (self._request_timer, self._response_timer):
            if timer:
                timer.cancel()
        self.closed.set()
        super().connection_lost(exc)

    def _start_response_timer(self) -> None:
        if self._response_timer is None:
            self._response_timer = self.loop.call_later(CLIENT_TIMEOUT_S, self.transport.abort)

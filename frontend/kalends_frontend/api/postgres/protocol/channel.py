"""Reads and writes whole messages on a client's socket.

A length is checked before its bytes are read.
"""

import select
import socket
import ssl
import time
from contextlib import suppress

from kalends_common.limits import KIB, Limits
from kalends_frontend.api.postgres.protocol.messages import violation

_CHUNK_BYTES = 64 * KIB
_MAX_OPENING_BYTES = 10_000
_LINGER_S = 2.0
_HANG_UP = getattr(select, "POLLRDHUP", select.POLLHUP)


class PgChannel:
    """A client's socket, with buffers. Its methods raise `OSError` once the client has gone."""

    def __init__(self, connected: socket.socket, limits: Limits) -> None:
        self._socket, self._limits = connected, limits
        self._received, self._unsent = bytearray(), bytearray()
        self.deadline: float | None = None
        """The time on the monotonic clock after which a read raises `TimeoutError`, or None."""

    @property
    def is_encrypted(self) -> bool:
        return isinstance(self._socket, ssl.SSLSocket)

    @property
    def peer_address(self) -> str:
        return str(self._socket.getpeername()[0])

    def read_opening(self) -> bytes:
        """Returns the body of a connection's first message, which has no kind byte."""
        return self._read_small()

    def read_credentials(self) -> bytes:
        """Returns the body of the next message, which must be a password or a step of SASL."""
        if (kind := self._read(1)) != b"p":
            raise violation(f"A message of the kind {kind!r} came in place of a password")
        return self._read_small()

    def read_message(self) -> tuple[bytes, bytes | None]:
        """Returns a message's kind byte and its body.

        A body that is over `max_sql_bytes` by more than 10,000 bytes is discarded, and given as
        None.
        """
        kind, size = self._read(1), self._read_size()
        if size <= self._limits.max_sql_bytes + _MAX_OPENING_BYTES:
            return kind, self._read(size)
        while size:
            size -= len(self._read(min(size, _CHUNK_BYTES)))
        return kind, None

    def send(self, *messages: bytes) -> None:
        """Buffers the messages, and flushes them only if the buffer is full."""
        for message in messages:
            self._unsent += message
        if len(self._unsent) >= _CHUNK_BYTES:
            self.flush()

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, bytearray()
        try:
            self._socket.sendall(unsent)
        except OSError as error:  # One kind, to tell it from an error of the statement's own.
            raise ConnectionResetError from error

    def encrypt(self, context: ssl.SSLContext) -> None:
        """Accepts the client's request for TLS, and makes the handshake."""
        if self._received:  # They would pass for bytes that came through the encryption.
            raise violation("The client sent more before TLS began")
        self.send(b"S")
        self.flush()
        self._socket = context.wrap_socket(self._socket, server_side=True)

    def has_hung_up(self) -> bool:
        """Returns whether the client has closed its end. Any thread may call this."""
        with suppress(OSError, ValueError):
            watch = select.poll()
            watch.register(self._socket, _HANG_UP)
            return bool(watch.poll(0))
        return False

    def interrupt(self) -> None:
        """Makes a blocked read or write fail. Any thread may call this."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        """Sends what is buffered, waits up to `_LINGER_S` for the client to hang up, and closes.

        Closing with input unread would reset the connection, and the client could then lose the
        last error that it was sent.
        """
        with suppress(OSError), self._socket:
            self.deadline = time.monotonic() + _LINGER_S
            self._socket.settimeout(_LINGER_S)
            self.flush()
            self._socket.shutdown(socket.SHUT_WR)
            while True:
                self._read(_CHUNK_BYTES)

    def _read_small(self) -> bytes:
        if (size := self._read_size()) > _MAX_OPENING_BYTES:
            raise violation(f"A message before login has over {_MAX_OPENING_BYTES:,} bytes")
        return self._read(size)

    def _read_size(self) -> int:
        size = int.from_bytes(self._read(4), signed=True) - 4
        if size < 0:
            raise violation("A message has a negative length")
        return size

    def _read(self, size: int) -> bytes:
        while len(self._received) < size:
            left_s = None if self.deadline is None else self.deadline - time.monotonic()
            if left_s is not None and left_s <= 0:
                raise TimeoutError
            if left_s != self._socket.gettimeout():
                self._socket.settimeout(left_s)
            if not (chunk := self._socket.recv(_CHUNK_BYTES)):
                raise ConnectionResetError
            self._received += chunk
        data = bytes(self._received[:size])
        del self._received[:size]
        return data

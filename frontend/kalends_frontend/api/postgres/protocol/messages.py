"""Decodes the messages that a PostgreSQL client sends. Malformed bytes raise only `PgError`."""

import struct
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias, TypeVar

from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState

_T = TypeVar("_T")

_CANCEL, _TLS, _GSS = (1234 << 16 | code for code in (5678, 5679, 5680))
_MAJOR_VERSION = 3


@dataclass(frozen=True)
class Startup:
    """StartupMessage, which names the user, the database and any settings."""

    minor_version: int
    parameters: dict[str, str]


@dataclass(frozen=True)
class EncryptionRequest:
    """SSLRequest if `is_tls`, and otherwise GSSENCRequest."""

    is_tls: bool


@dataclass(frozen=True)
class CancelRequest:
    """A request, on a new connection, to cancel the statement of the connection that has
    this key.
    """

    key: bytes


@dataclass(frozen=True)
class Query:
    """A message of the simple protocol, which runs each statement in its text."""

    text: str


@dataclass(frozen=True)
class Parse:
    """A message that prepares a statement.

    A type oid of 0 leaves that parameter's type to the server.
    """

    name: str
    text: str
    type_oids: tuple[int, ...]


@dataclass(frozen=True)
class Bind:
    """A message that makes a portal from a prepared statement and values for its parameters."""

    portal: str
    statement: str
    binary_parameters: tuple[bool, ...]
    values: tuple[bytes | None, ...]
    binary_results: tuple[bool, ...]


@dataclass(frozen=True)
class Describe:
    """A message that asks for the types of a prepared statement or of a portal."""

    is_portal: bool
    name: str


@dataclass(frozen=True)
class Execute:
    """A message that asks for a portal's next `max_rows` rows, or for all if that is None."""

    portal: str
    max_rows: int | None


@dataclass(frozen=True)
class Close:
    """A message that drops a prepared statement or a portal."""

    is_portal: bool
    name: str


@dataclass(frozen=True)
class Flush:
    """A message that asks for the buffered replies to be sent."""


@dataclass(frozen=True)
class Sync:
    """A message that ends a series of extended-protocol messages. ReadyForQuery answers it."""


Opening: TypeAlias = Startup | EncryptionRequest | CancelRequest
Message: TypeAlias = Query | Parse | Bind | Describe | Execute | Close | Flush | Sync


class FieldReader:
    """Reads the fields of one message's body, in order."""

    def __init__(self, data: bytes) -> None:
        self._data, self._at = data, 0

    def take(self, size: int) -> bytes:
        if not 0 <= size <= len(self._data) - self._at:
            raise violation("A message is shorter than its fields")
        self._at += size
        return self._data[self._at - size : self._at]

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._at)

    def number(self, code: str) -> int:
        """Reads a big-endian integer, whose type `code` gives in the notation of `struct`."""
        value: int = struct.unpack("!" + code, self.take(struct.calcsize(code)))[0]
        return value

    def text(self) -> str:
        """Reads a UTF-8 string that ends with a NUL."""
        data = self.take(self._data.find(b"\0", self._at) - self._at)
        self.take(1)
        return decoded(data)

    def value(self) -> bytes | None:
        """Reads a length and that many bytes, or returns None for a NULL."""
        size = self.number("i")
        return None if size == -1 else self.take(size)

    def counted(self, one: Callable[[], _T]) -> tuple[_T, ...]:
        """Reads a 16-bit count, and then that many items with `one`."""
        return tuple(one() for _ in range(self.number("H")))

    def choice(self, size: int, no: bytes, yes: bytes, what: str) -> bool:
        """Reads `size` bytes, and returns True if they equal `yes` or False if they equal `no`.

        Any others are a protocol violation, whose message says that they are not `what`.
        """
        if (given := self.take(size)) not in (no, yes):
            raise violation(f"{given!r} is not {what}")
        return given == yes

    def end(self) -> None:
        """Checks that the message has no more bytes."""
        if self.rest():
            raise violation("A message is longer than its fields")


def opening(data: bytes) -> Opening:
    """Decodes the first message of a connection, which has no kind byte."""
    body = FieldReader(data)
    version = body.number("I")
    if version == _CANCEL:
        return CancelRequest(body.rest())
    if version in (_TLS, _GSS):
        return EncryptionRequest(is_tls=version == _TLS)
    major, minor = divmod(version, 1 << 16)
    if major != _MAJOR_VERSION:
        message = f"The client speaks version {major}.{minor} of the protocol. Use version 3."
        raise PgError(SqlState.NOT_SUPPORTED, message)
    parameters = {name: body.text() for name in iter(body.text, "")}
    body.end()
    return Startup(minor, parameters)


def message(kind: bytes, data: bytes) -> Message:
    """Decodes a message that comes after login."""
    body = FieldReader(data)
    read = _fields(kind, body)
    body.end()
    return read


def expand_formats(formats: tuple[bool, ...], count: int) -> tuple[bool, ...]:
    """Returns whether each of `count` values is binary, from the formats in a Bind message.

    If `formats` is empty, all are text. If it has one entry, that applies to all.
    """
    if len(formats) <= 1:
        return (any(formats),) * count
    if len(formats) != count:
        raise violation(f"Bind gives {len(formats)} formats for {count} values")
    return formats


def decoded(data: bytes) -> str:
    """Decodes a client's UTF-8, or raises the error that PostgreSQL's clients expect."""
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        problem = f"Byte {error.start + 1} of a statement, name or value is not UTF-8. Send UTF-8."
        raise PgError(SqlState.BAD_ENCODING, problem) from None


def violation(problem: str) -> PgError:
    """Returns the error for bytes that break the protocol."""
    return PgError(SqlState.PROTOCOL_VIOLATION, f"{problem}. Use a PostgreSQL client on this port.")


def _fields(kind: bytes, body: FieldReader) -> Message:
    def formats() -> tuple[bool, ...]:
        return body.counted(lambda: body.choice(2, b"\0\0", b"\0\1", "a format"))

    match kind:
        case b"Q":
            return Query(body.text())
        case b"P":
            return Parse(body.text(), body.text(), body.counted(lambda: body.number("I")))
        case b"B":
            return Bind(body.text(), body.text(), formats(), body.counted(body.value), formats())
        case b"D" | b"C":
            is_portal = body.choice(1, b"S", b"P", "a statement or a portal")
            name = body.text()
            return Describe(is_portal, name) if kind == b"D" else Close(is_portal, name)
        case b"E":
            portal, max_rows = body.text(), body.number("i")
            return Execute(portal, max_rows if max_rows > 0 else None)
        case b"H":
            return Flush()
        case b"S":
            return Sync()
    raise violation(f"This server takes no message of the kind {kind!r}")

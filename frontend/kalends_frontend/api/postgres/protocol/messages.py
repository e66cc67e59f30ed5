"""What a client sends, from bytes. Any bytes give a message or a `PgError`."""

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
    minor_version: int
    parameters: dict[str, str]


@dataclass(frozen=True)
class EncryptionRequest:
    is_tls: bool


@dataclass(frozen=True)
class CancelRequest:
    key: bytes


@dataclass(frozen=True)
class Query:
    text: str


@dataclass(frozen=True)
class Parse:
    name: str
    text: str
    type_oids: tuple[int, ...]


@dataclass(frozen=True)
class Bind:
    portal: str
    statement: str
    binary_parameters: tuple[bool, ...]
    values: tuple[bytes | None, ...]
    binary_results: tuple[bool, ...]


@dataclass(frozen=True)
class Describe:
    is_portal: bool
    name: str


@dataclass(frozen=True)
class Execute:
    portal: str
    max_rows: int | None


@dataclass(frozen=True)
class Close:
    is_portal: bool
    name: str


@dataclass(frozen=True)
class Flush:
    pass


@dataclass(frozen=True)
class Sync:
    pass


Opening: TypeAlias = Startup | EncryptionRequest | CancelRequest
Message: TypeAlias = Query | Parse | Bind | Describe | Execute | Close | Flush | Sync


class FieldReader:
    """Reads the fields of one message in order."""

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
        """`code` is one of `struct`'s."""
        value: int = struct.unpack("!" + code, self.take(struct.calcsize(code)))[0]
        return value

    def text(self) -> str:
        data = self.take(self._data.find(b"\0", self._at) - self._at)
        self.take(1)
        return decoded(data)

    def value(self) -> bytes | None:
        size = self.number("i")
        return None if size == -1 else self.take(size)

    def counted(self, one: Callable[[], _T]) -> tuple[_T, ...]:
        return tuple(one() for _ in range(self.number("H")))

    def choice(self, size: int, no: bytes, yes: bytes, what: str) -> bool:
        if (given := self.take(size)) not in (no, yes):
            raise violation(f"{given!r} is not {what}")
        return given == yes

    def end(self) -> None:
        if self.rest():
            raise violation("A message is longer than its fields")


def opening(data: bytes) -> Opening:
    """The first message of a connection, which has no kind."""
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
    body = FieldReader(data)
    read = _fields(kind, body)
    body.end()
    return read


def each_format(formats: tuple[bool, ...], count: int) -> tuple[bool, ...]:
    """No format means text for all, and one is for all."""
    if len(formats) <= 1:
        return (any(formats),) * count
    if len(formats) != count:
        raise violation(f"Bind gives {len(formats)} formats for {count} values")
    return formats


def decoded(data: bytes) -> str:
    try:
        return data.decode()
    except UnicodeDecodeError as error:
        problem = f"Byte {error.start + 1} of a statement, name or value is not UTF-8. Send UTF-8."
        raise PgError(SqlState.BAD_ENCODING, problem) from None


def violation(problem: str) -> PgError:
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
            return (Describe if kind == b"D" else Close)(is_portal, body.text())
        case b"E":
            return Execute(body.text(), max(body.number("i"), 0) or None)
        case b"H":
            return Flush()
        case b"S":
            return Sync()
    raise violation(f"This server takes no message of the kind {kind!r}")

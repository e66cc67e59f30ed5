"""Encodes the messages that the server sends, except DataRow, which `rows` encodes."""

import enum
import struct
from collections.abc import Sequence

from kalends.errors import Error
from kalends_frontend.api.postgres.protocol import errors, wire_types
from kalends_frontend.execution.result import ResultColumn


class Authentication(enum.IntEnum):
    """The codes of the Authentication messages that this server sends."""

    OK = 0
    PASSWORD = 3
    SASL = 10
    SASL_CONTINUE = 11
    SASL_FINAL = 12


def _message(kind: bytes, *parts: bytes) -> bytes:
    body = b"".join(parts)
    return kind + struct.pack("!i", len(body) + 4) + body


def _text(text: str) -> bytes:
    """Encodes a string field. A NUL is replaced, or it would end the field and forge the next."""
    return text.replace("\0", "\ufffd").encode(errors="replace") + b"\0"


PARSE_COMPLETE, BIND_COMPLETE, CLOSE_COMPLETE = _message(b"1"), _message(b"2"), _message(b"3")
NO_DATA, EMPTY_QUERY, PORTAL_SUSPENDED = _message(b"n"), _message(b"I"), _message(b"s")


def authentication(step: Authentication, data: bytes = b"") -> bytes:
    return _message(b"R", struct.pack("!i", step), data)


def only_version_3_0(unknown_options: Sequence[str]) -> bytes:
    """Returns NegotiateProtocolVersion, for a client that asked for a later minor version or
    options.
    """
    counts = struct.pack("!ii", 3 << 16, len(unknown_options))
    return _message(b"v", counts, *map(_text, unknown_options))


def backend_key(key: bytes) -> bytes:
    return _message(b"K", key)


def parameter_status(name: str, value: str) -> bytes:
    return _message(b"S", _text(name), _text(value))


def ready(transaction_status: bytes) -> bytes:
    return _message(b"Z", transaction_status)


def complete(tag: str) -> bytes:
    return _message(b"C", _text(tag))


def parameter_description(oids: Sequence[int]) -> bytes:
    return _message(b"t", struct.pack(f"!H{len(oids)}I", len(oids), *oids))


def row_description(columns: Sequence[ResultColumn], binary: Sequence[bool]) -> bytes:
    fields = []
    for (name, type_), is_binary in zip(columns, binary, strict=True):
        wire, modifier = wire_types.of(type_), wire_types.modifier_of(type_)
        fields += [
            _text(name),
            struct.pack("!IhIhih", 0, 0, wire.oid, wire.size, modifier, is_binary),
        ]
    return _message(b"T", struct.pack("!h", len(columns)), *fields)


def warning(message: str) -> bytes:
    return _report(b"N", S="WARNING", V="WARNING", C="01000", M=message)


def error(cause: Error, offset: int | None = None, detail: str = "") -> bytes:
    """Returns an ErrorResponse.

    `offset` is the error's position in the query's text, counted from 0.
    """
    state, position = errors.sqlstate(cause), "" if offset is None else str(offset + 1)
    return _report(b"E", S="ERROR", V="ERROR", C=state, M=cause.message, P=position, D=detail)


def fatal(cause: Error) -> bytes:
    """Returns the ErrorResponse that is sent just before the connection is closed."""
    return _report(b"E", S="FATAL", V="FATAL", C=errors.sqlstate(cause), M=cause.message)


def _report(kind: bytes, **fields: str) -> bytes:
    return _message(kind, *(_text(code + text) for code, text in fields.items() if text), b"\0")

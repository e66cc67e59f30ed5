"""Decodes the values of a Bind message. A value of no stated type is text, which SQL converts."""

import struct
import uuid
from decimal import Decimal

from kalends_common.calendar import UTC, Calendar, Precision
from kalends_frontend.api.postgres.protocol import wire_types
from kalends_frontend.api.postgres.protocol.errors import PgError, SqlState
from kalends_frontend.api.postgres.protocol.messages import FieldReader, decoded
from kalends_frontend.api.postgres.protocol.wire_types import WireType
from kalends_frontend.sql import array_literals
from kalends_frontend.sql.syntax import Parameter, TimestampText

TRUTHS = {
    **dict.fromkeys(("t", "true", "y", "yes", "on", "1"), True),
    **dict.fromkeys(("f", "false", "n", "no", "off", "0"), False),
}
_LAYOUTS = {"bool": "?", "int2": "h", "int4": "i", "int8": "q", "oid": "I"}
_LAYOUTS |= {"float4": "f", "float8": "d", "date": "i", "timestamp": "q", "timestamptz": "q"}
_MICROS = Calendar(UTC, Precision.US)
_MAX_EXPONENT = 1_000


def decode(number: int, oid: int, data: bytes | None, is_binary: bool) -> Parameter:
    """Returns the value of the parameter `$number`, whose PostgreSQL type is `oid`."""
    if data is None:
        return None
    wire = wire_types.TEXT if oid in wire_types.UNSTATED else wire_types.BY_OID.get(oid)
    element = wire_types.BY_ARRAY_OID.get(oid)
    try:
        if not is_binary:
            return _from_text(wire or wire_types.TEXT, decoded(data))
        if wire is not None:
            return _from_binary(wire, data)
        if element is not None:
            return _array(element, FieldReader(data))
    except (ValueError, ArithmeticError, LookupError, struct.error):
        raise PgError(
            SqlState.BAD_BINARY if is_binary else SqlState.BAD_TEXT,
            f"${number}, {data[:40]!r}, is not of its stated type, "
            f"{wire.sql_name if wire else 'array'}. Correct the value or the type.",
        ) from None
    message = f"${number} has the type {oid}, which Kalends cannot read. Send it as text."
    raise PgError(SqlState.NOT_SUPPORTED, message)


def _from_text(wire: WireType, text: str) -> Parameter:
    match wire:
        case wire_types.BOOL:
            return TRUTHS[text.strip().lower()]
        case wire_types.INT2 | wire_types.INT4 | wire_types.INT8 | wire_types.OID:
            return int(text)
        case wire_types.FLOAT4 | wire_types.FLOAT8:
            return float(text)
        case wire_types.NUMERIC:
            return _number(Decimal(text))
        case wire_types.DATE:  # pgJDBC adds an offset, which a date ignores.
            return TimestampText(text.strip().partition(" ")[0])
        case wire_types.TIMESTAMP | wire_types.TIMESTAMPTZ:
            return TimestampText(text)
    return text


def _from_binary(wire: WireType, data: bytes) -> Parameter:
    match wire:
        case wire_types.NUMERIC:
            return _number(wire_types.unpack_numeric(data))
        case wire_types.UUID:
            return str(uuid.UUID(bytes=data))
        case wire_types.INTERVAL:
            micros, days, months = struct.unpack("!qii", data)
            return f"{months} months {days} days {micros} microseconds"
        case _ if wire.name not in _LAYOUTS:
            return decoded(data)
    (value,) = struct.unpack("!" + _LAYOUTS[wire.name], data)
    if wire.category != "D":
        plain: Parameter = value
        return plain
    micros = value * 86_400 * 10**6 if wire is wire_types.DATE else value
    text = _MICROS.format(micros + wire_types.EPOCH_S * 10**6)
    return TimestampText(text if wire is wire_types.TIMESTAMPTZ else text.removesuffix("Z"))


def _number(value: Decimal) -> Decimal | float:
    """Returns `value`, as a float if it is not finite or its exponent reaches ±`_MAX_EXPONENT`."""
    return value if value.is_finite() and abs(value.adjusted()) < _MAX_EXPONENT else float(value)


def _array(element: WireType, body: FieldReader) -> str:
    """Decodes a binary array into an array literal, which is what `= ANY` takes."""
    dimensions, _has_nulls, _element = (body.number("i") for _ in range(3))
    if dimensions not in (0, 1):
        raise ValueError
    count, _first = (body.number("i"), body.number("i")) if dimensions else (0, 0)
    texts = []
    for _ in range(count):
        data = body.value()
        value = None if data is None else _from_binary(element, data)
        texts.append(value.text if isinstance(value, TimestampText) else value)
    body.end()
    return array_literals.render(texts)

"""PostgreSQL's types, which of them stands for each of ours, and the binary form of `numeric`."""

import struct
from decimal import Decimal
from typing import NamedTuple

from kalends_common.catalog.types import Kind, Type


class WireType(NamedTuple):
    """A PostgreSQL type, as its row in `pg_type` describes it."""

    oid: int
    array_oid: int
    name: str
    sql_name: str
    size: int
    """The size of a value in bytes, or -1 if that varies."""
    category: str
    """The type's `typcategory`, such as `N` for numbers and `D` for dates and timestamps."""


ALL = (
    BOOL := WireType(16, 1000, "bool", "boolean", 1, "B"),
    NAME := WireType(19, 1003, "name", "name", 64, "S"),
    INT8 := WireType(20, 1016, "int8", "bigint", 8, "N"),
    INT2 := WireType(21, 1005, "int2", "smallint", 2, "N"),
    INT4 := WireType(23, 1007, "int4", "integer", 4, "N"),
    TEXT := WireType(25, 1009, "text", "text", -1, "S"),
    OID := WireType(26, 1028, "oid", "oid", 4, "N"),
    FLOAT4 := WireType(700, 1021, "float4", "real", 4, "N"),
    FLOAT8 := WireType(701, 1022, "float8", "double precision", 8, "N"),
    BPCHAR := WireType(1042, 1014, "bpchar", "character", -1, "S"),
    VARCHAR := WireType(1043, 1015, "varchar", "character varying", -1, "S"),
    DATE := WireType(1082, 1182, "date", "date", 4, "D"),
    TIMESTAMP := WireType(1114, 1115, "timestamp", "timestamp without time zone", 8, "D"),
    TIMESTAMPTZ := WireType(1184, 1185, "timestamptz", "timestamp with time zone", 8, "D"),
    INTERVAL := WireType(1186, 1187, "interval", "interval", 16, "T"),
    NUMERIC := WireType(1700, 1231, "numeric", "numeric", -1, "N"),
    UUID := WireType(2950, 2951, "uuid", "uuid", 16, "U"),
)
BY_OID = {each.oid: each for each in ALL}
BY_ARRAY_OID = {each.array_oid: each for each in ALL}

UNSTATED = (0, 705)
"""The oids by which a client leaves a parameter's type to the server."""

EPOCH_S = 946_684_800
"""The start of the year 2000 in Unix time, from which binary dates and timestamps count."""

_OF_KIND = {
    Kind.NULL: TEXT,
    Kind.BOOLEAN: BOOL,
    Kind.BIGINT: INT8,
    Kind.UBIGINT: NUMERIC,
    Kind.DOUBLE: FLOAT8,
    Kind.DECIMAL: NUMERIC,
    Kind.STRING: TEXT,
    Kind.TIMESTAMP: TIMESTAMPTZ,
}
_UBIGINT_DIGITS = 20
_MODIFIER_BASE = 4


def of(type_: Type) -> WireType:
    """Returns the PostgreSQL type that clients see for a type of Kalends."""
    return _OF_KIND[type_.kind]


def modifier_of(type_: Type) -> int:
    """Returns a numeric's digits and scale, packed as PostgreSQL's `typmod`, or -1 for
    other types.
    """
    if of(type_) is not NUMERIC:
        return -1
    return ((type_.digits or _UBIGINT_DIGITS) << 16 | type_.scale) + _MODIFIER_BASE


def spelled(wire: WireType, modifier: int) -> str:
    """Returns a type's name in SQL, such as `numeric(18,3)`. `modifier` is from `modifier_of`."""
    if wire is not NUMERIC or modifier < _MODIFIER_BASE:
        return wire.sql_name
    return "numeric({},{})".format(*divmod(modifier - _MODIFIER_BASE, 1 << 16))


_NUMERIC_HEADER = struct.Struct("!HhHH")
_POSITIVE, _NEGATIVE = 0, 0x4000
_NOT_FINITE = {0xC000: "NaN", 0xD000: "Infinity", 0xF000: "-Infinity"}
_GROUP_DIGITS = 4


def unpack_numeric(data: bytes) -> Decimal:
    """Decodes a binary `numeric`, which is a weight, a sign, a scale, and digits in base 10,000.

    Raises `struct.error` or `ValueError` for bytes that are not one.
    """
    count, weight, sign, scale = _NUMERIC_HEADER.unpack_from(data)
    if sign in _NOT_FINITE:
        return Decimal(_NOT_FINITE[sign])
    groups = struct.unpack(f"!{count}H", data[_NUMERIC_HEADER.size :])
    if sign not in (_POSITIVE, _NEGATIVE) or max(groups, default=0) >= 10**_GROUP_DIGITS:
        raise ValueError
    digits = "".join(f"{group:04}" for group in groups)
    length = max(0, _GROUP_DIGITS * (weight + 1) + scale)
    minus = "-" if sign == _NEGATIVE else ""
    return Decimal(f"{minus}0{digits.ljust(length, '0')[:length]}e-{scale}")

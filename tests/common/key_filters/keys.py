"""Random keys of every SQL type, and SQL's order of them in plain Python."""

import math
import struct
from decimal import Decimal

import pyarrow as pa

from kalends.v1 import filters_pb2
from kalends_common.catalog.types import (
    BIGINT,
    BOOLEAN,
    DOUBLE,
    NULL,
    STRING,
    TIMESTAMP,
    UBIGINT,
    Kind,
    decimal,
)
from kalends_common.plan.key_filters import KeyFilter

TYPES = [
    *(NULL, BOOLEAN, BIGINT, UBIGINT, DOUBLE, STRING, TIMESTAMP),
    *(decimal(5, 2), decimal(18, 0), decimal(19, 4), decimal(38, 10)),
]

_NEGATIVE_NAN = struct.unpack("<d", struct.pack("<Q", 0xFFF8_0000_0000_0123))[0]
_DOUBLES = [0.0, -0.0, math.nan, _NEGATIVE_NAN, math.inf, -math.inf, 5e-324, -5e-324, 1.7e308]
_PREFIXES = ["", "", "", "meter-", "é" * 127 + "a", "z" * 255, "z" * 256, "\U0010ffff" * 70]


def draw(random, type_, count, nulls=0.1):
    return [None if random.random() < nulls else _one(random, type_) for _ in range(count)]


def _one(random, type_):
    match type_.kind:
        case Kind.NULL:
            return None
        case Kind.BOOLEAN:
            return random.random() < 0.5
        case Kind.UBIGINT:
            return _integer(random, 0, 2**64 - 1)
        case Kind.DOUBLE:
            return random.choice([random.choice(_DOUBLES), random.randint(-400, 400) / 4])
        case Kind.DECIMAL:
            most = 10**type_.digits - 1
            return Decimal(f"{_integer(random, -most, most)}e-{type_.scale}")
        case Kind.STRING:
            tail = random.choices("ab\0é\U0010ffff", k=random.choice([0, 1, 2, 3, 9]))
            return random.choice(_PREFIXES) + "".join(tail)
    return _integer(random, -(2**63), 2**63 - 1)


def _integer(random, least, most):
    near = random.choice([least, most, 0, 0, 2**63, -(2**64), random.randint(least, most)])
    return min(max(near + random.randint(-40, 40), least), most)


def rank(value):
    """Equal and ordered as SQL's values are."""
    if isinstance(value, float):
        return (1, 0.0) if math.isnan(value) else (0, value)
    return value.encode() if isinstance(value, str) else value


def array(values, type_):
    """A slice, as scans and joins hand over: it starts in the midst of its buffers."""
    return pa.array([*values[-3:], *values, None], type_.arrow).slice(len(values[-3:]), len(values))


def sent(payload):
    """The filter as a datanode receives it."""
    data = payload.to_proto().SerializeToString()
    return KeyFilter.from_proto(filters_pb2.KeyFilter.FromString(data))

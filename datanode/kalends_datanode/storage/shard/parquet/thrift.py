"""Thrift's compact protocol, in which Parquet writes its footer and its page headers.

It knows no schema, and writes back whatever it has read. Parquet has no maps, so nor has this.
"""

from enum import IntEnum
from itertools import islice
from typing import Any, NamedTuple, TypeAlias


class ThriftType(IntEnum):
    """The type codes of Thrift's compact protocol that Parquet uses."""

    TRUE = 1
    FALSE = 2
    I8 = 3
    I16 = 4
    I32 = 5
    I64 = 6
    BINARY = 8
    LIST = 9
    STRUCT = 12


class ThriftField(NamedTuple):
    """One field of a struct: its `ThriftType` and its value."""

    kind: int
    value: Any
    """An int, bytes, a `ThriftList` or a `Struct`. A boolean has None: its kind is its value."""


class ThriftList(NamedTuple):
    """A list of values that all have one `ThriftType`."""

    kind: int
    values: list[Any]


Struct: TypeAlias = dict[int, ThriftField]
"""A struct's fields, in ascending order of field id."""

_STOP = 0
_LONG = 15
"""The greatest number that fits in the four bits beside a type code.

A step between field ids of up to this goes there. So does a list's length below this, and this
value itself means that the length follows as a varint.
"""


def decode(data: bytes) -> Struct:
    return _Reader(data).struct()


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _write(out, ThriftType.STRUCT, struct)
    return bytes(out)


def varint(number: int) -> bytes:
    """Encodes a number that is not negative, seven bits to a byte, lowest bits first."""
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    out.append(number)
    return bytes(out)


def zigzag(number: int) -> bytes:
    """Encodes a signed number of up to 64 bits as a varint, in which small magnitudes are short."""
    return varint(number << 1 ^ number >> 63)


class _Reader:
    def __init__(self, data: bytes) -> None:
        self._bytes = iter(data)

    def struct(self) -> Struct:
        struct, id_ = {}, 0
        while (head := next(self._bytes)) != _STOP:
            step, kind = divmod(head, 16)
            id_ = id_ + step if step else self._zigzag()
            struct[id_] = ThriftField(kind, self._value(kind) if kind > ThriftType.FALSE else None)
        return struct

    def _value(self, kind: int) -> Any:
        match kind:
            case ThriftType.I64 | ThriftType.I32 | ThriftType.I16:
                return self._zigzag()
            case ThriftType.STRUCT:
                return self.struct()
            case ThriftType.BINARY:
                return bytes(islice(self._bytes, self._varint()))
            case ThriftType.LIST:
                count, kind = divmod(next(self._bytes), 16)
                count = self._varint() if count == _LONG else count
                return ThriftList(kind, [self._value(kind) for _ in range(count)])
            case ThriftType.I8 | ThriftType.TRUE | ThriftType.FALSE:
                return next(self._bytes)
        raise ValueError(f"Thrift's type {kind} is not read.")

    def _varint(self) -> int:
        number = shift = 0
        while (byte := next(self._bytes)) > 0x7F:
            number |= (byte & 0x7F) << shift
            shift += 7
        return number | byte << shift

    def _zigzag(self) -> int:
        number = self._varint()
        return number >> 1 ^ -(number & 1)


def _write(out: bytearray, kind: int, value: Any) -> None:
    match kind:
        case ThriftType.I64 | ThriftType.I32 | ThriftType.I16:
            out += zigzag(value)
        case ThriftType.STRUCT:
            last = 0
            for id_, field in value.items():
                if 0 < id_ - last <= _LONG:
                    out.append((id_ - last) << 4 | field.kind)
                else:
                    out.append(field.kind)
                    out += zigzag(id_)
                if field.kind > ThriftType.FALSE:
                    _write(out, *field)
                last = id_
            out.append(_STOP)
        case ThriftType.BINARY:
            out += varint(len(value)) + value
        case ThriftType.LIST:
            out.append(min(len(value.values), _LONG) << 4 | value.kind)
            if len(value.values) >= _LONG:
                out += varint(len(value.values))
            for each in value.values:
                _write(out, value.kind, each)
        case _:
            out.append(value)

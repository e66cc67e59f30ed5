"""The SQL types, and the one Arrow type that carries each inside a cluster."""

import enum
import functools
from dataclasses import dataclass

import pyarrow as pa

from kalends.errors import SemanticError
from kalends.v1 import catalog_pb2

MAX_DIGITS = 38
"""The most digits that a DECIMAL can have, which is what 128 bits hold."""


class Kind(enum.Enum):
    """A SQL type without its parameters. NULL is the type of a bare NULL, and of no column."""

    NULL = enum.auto()
    BOOLEAN = enum.auto()
    BIGINT = enum.auto()
    UBIGINT = enum.auto()
    DOUBLE = enum.auto()
    DECIMAL = enum.auto()
    STRING = enum.auto()
    TIMESTAMP = enum.auto()

    # Every expression's hash comes down to this, and `Enum` computes its own in Python.
    __hash__ = object.__hash__


_ARROW = {
    Kind.NULL: pa.null(),
    Kind.BOOLEAN: pa.bool_(),
    Kind.BIGINT: pa.int64(),
    Kind.UBIGINT: pa.uint64(),
    Kind.DOUBLE: pa.float64(),
    Kind.STRING: pa.string(),
    # Plain ticks, so that no library can apply a zone or a range of its own to them.
    Kind.TIMESTAMP: pa.int64(),
}
_NUMBERS = {kind: catalog_pb2.Type.Kind.Value(kind.name) for kind in Kind}
_TYPES: dict[tuple[Kind, int, int], "Type"] = {}
_KINDS = {number: kind for kind, number in _NUMBERS.items()}


@dataclass(frozen=True, eq=False)
class Type:
    """A SQL type. Only a DECIMAL has `digits` and a `scale`.

    Each type is one object, so that comparing or hashing it calls no Python.
    """

    kind: Kind
    digits: int = 0
    scale: int = 0

    def __new__(cls, kind: Kind, digits: int = 0, scale: int = 0) -> "Type":
        return _TYPES.setdefault((kind, digits, scale), super().__new__(cls))

    def __reduce__(self) -> tuple[object, ...]:
        return Type, (self.kind, self.digits, self.scale)

    def __str__(self) -> str:
        if self.kind is Kind.DECIMAL:
            return f"DECIMAL({self.digits},{self.scale})"
        return self.kind.name

    @functools.cached_property
    def arrow(self) -> pa.DataType:
        """The Arrow type that carries the values inside a cluster."""
        if self.kind is Kind.DECIMAL:
            return pa.decimal128(self.digits, self.scale)
        return _ARROW[self.kind]

    @property
    def is_integer(self) -> bool:
        return self.kind in (Kind.BIGINT, Kind.UBIGINT)

    @property
    def is_numeric(self) -> bool:
        return self.is_integer or self.kind in (Kind.DOUBLE, Kind.DECIMAL)

    def to_proto(self) -> catalog_pb2.Type:
        return catalog_pb2.Type(kind=_NUMBERS[self.kind], digits=self.digits, scale=self.scale)

    @staticmethod
    def from_proto(message: catalog_pb2.Type) -> "Type":
        if message.kind not in _KINDS:
            raise ValueError(f"There is no type of kind {message.kind}")
        return Type(_KINDS[message.kind], message.digits, message.scale)


NULL = Type(Kind.NULL)
BOOLEAN = Type(Kind.BOOLEAN)
BIGINT = Type(Kind.BIGINT)
UBIGINT = Type(Kind.UBIGINT)
DOUBLE = Type(Kind.DOUBLE)
STRING = Type(Kind.STRING)
TIMESTAMP = Type(Kind.TIMESTAMP)


def decimal(digits: int, scale: int) -> Type:
    """Returns the type DECIMAL(digits, scale), or raises `SemanticError` if there is none."""
    if not (1 <= digits <= MAX_DIGITS and 0 <= scale <= digits):
        raise SemanticError(
            f"DECIMAL({digits},{scale}) is not a type. "
            f"Give it 1 to {MAX_DIGITS} digits, and a scale of at most that many."
        )
    return Type(Kind.DECIMAL, digits, scale)

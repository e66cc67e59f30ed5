"""Finds the types of a statement's parameters and columns, for a client that has given
no values.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from decimal import Decimal

from kalends.errors import SemanticError
from kalends_common.catalog.types import BIGINT, TIMESTAMP, Type
from kalends_common.catalog.users import Right
from kalends_frontend.api.postgres.protocol import wire_types
from kalends_frontend.sql import syntax
from kalends_frontend.sql.binder import Context
from kalends_frontend.sql.syntax import FunctionCall, Node, Operation, Parameter, Placeholder

_WIDTH = "1h"
# Arguments that must have a value for a query to be bound, by position. No type depends on them.
_REQUIRED_ARGUMENTS: dict[str, dict[int, str]] = {
    **{name: {0: "hour"} for name in ("date_trunc", "date_diff", "date_part")},
    "date_bin": {0: _WIDTH},
    "strftime": {1: "%Y"},
    "to_timestamp": {1: "yyyy"},
}
_SAMPLES: dict[wire_types.WireType, Parameter] = {
    wire_types.BOOL: True,
    **dict.fromkeys((wire_types.INT2, wire_types.INT4, wire_types.INT8, wire_types.OID), 1),
    **dict.fromkeys((wire_types.FLOAT4, wire_types.FLOAT8), 1.0),
    wire_types.NUMERIC: Decimal(1),
    wire_types.INTERVAL: "1 hour",
    **{each: syntax.TimestampText("2000-01-01") for each in wire_types.ALL if each.category == "D"},
}


def parameter_types(context: Context, tree: syntax.Statement, stated: Sequence[int]) -> list[int]:
    """Returns each parameter's type oid, given the oids that the client `stated`.

    A parameter whose type it left open takes that of what it is compared with or stored in, or else
    is text. In `WHERE time > $1`, `$1` is a `timestamptz`.
    """
    found = dict(_Inference(context, tree).oids())
    return [
        found.get(number, wire_types.TEXT.oid) if oid in wire_types.UNSTATED else oid
        for number, oid in enumerate(stated, 1)
    ]


def samples(tree: syntax.Statement, oids: Sequence[int]) -> list[Parameter]:
    """Returns a made-up value for each parameter, whose PostgreSQL types are `oids`.

    With them, the statement can be bound to learn its result columns before the client has sent the
    real values.
    """
    needed: list[tuple[Node | None, str | None]] = []
    for node in _walk(tree):
        if isinstance(node, FunctionCall) and (wanted := _REQUIRED_ARGUMENTS.get(node.name)):
            needed += ((argument, wanted.get(n)) for n, argument in enumerate(node.arguments))
        elif isinstance(node, syntax.Bucketing):
            needed += ((node.width, _WIDTH), (node.step, _WIDTH))
    texts = {node.number: text for node, text in needed if text and isinstance(node, Placeholder)}
    return [_sample(oid, texts.get(number)) for number, oid in enumerate(oids, 1)]


def _sample(oid: int, text: str | None) -> Parameter:
    """Returns a made-up value of the PostgreSQL type `oid`.

    For a string type, or one that is unknown, it returns the argument `text`. None is NULL.
    """
    if oid in wire_types.BY_ARRAY_OID:
        return "{}"
    return _SAMPLES.get(wire_types.BY_OID.get(oid, wire_types.TEXT), text)


class _Inference:
    """Infers the types of a statement's parameters from the syntax around them."""

    def __init__(self, context: Context, tree: syntax.Statement) -> None:
        self._tree = tree
        self._tables: dict[syntax.TableName, dict[str, Type]] = {}
        selects = [part for part in _walk(tree) if isinstance(part, syntax.Select)]
        local_names = {(each.alias or "").casefold() for select in selects for each in select.named}
        local_names |= {select.into.name.casefold() for select in selects if select.into}
        for name in _walk(tree):
            if isinstance(name, syntax.TableName) and name.name.casefold() not in local_names:
                is_written = isinstance(tree, syntax.Insert) and name is tree.table
                right = Right.WRITE if is_written else Right.READ
                with suppress(SemanticError):  # It is a system table, or binding will refuse it.
                    columns = context.table(name, right).visible.values()
                    self._tables[name] = {column.name.casefold(): column.type for column in columns}

    def oids(self) -> Iterator[tuple[int, int]]:
        """Yields the number and the type oid of each parameter whose context implies a type."""
        for part in _walk(self._tree):
            for node, oid in self._expected_types(part):
                if isinstance(node, Placeholder):
                    yield node.number, oid

    def _expected_types(self, part: object) -> Iterator[tuple[Node | None, int]]:
        """Yields the children of a node for which it implies a type, each with that type's oid."""
        match part:
            case syntax.Cast(_, operand, type_):
                yield operand, wire_types.of(type_).oid
            case syntax.Select():
                yield from ((node, wire_types.INT8.oid) for node in (part.limit, part.offset))
            case syntax.Bucketing(range=(start, end)):
                yield from ((node, wire_types.TIMESTAMPTZ.oid) for node in (start, end))
            case syntax.TableAsOf(instant=instant):
                yield instant, wire_types.TIMESTAMPTZ.oid
            case syntax.Insert(table, names, syntax.Values(_, rows)):
                types = self._tables.get(table, {})
                listed = [name.name.casefold() for name in names] or types
                pairs = (pair for row in rows for pair in zip(row, listed, strict=False))
                yield from (
                    (n, wire_types.of(types[name]).oid) for n, name in pairs if name in types
                )
            case Operation(_, operator, operands) if operator != "||":
                if other_type := next(filter(None, map(self._type_of, operands)), None):
                    is_shift = other_type == TIMESTAMP and operator in ("+", "-")
                    wire = wire_types.INTERVAL if is_shift else wire_types.of(other_type)
                    oid = wire.array_oid if operator == "in list" else wire.oid
                    yield from ((operand, oid) for operand in operands)

    def _type_of(self, node: Node) -> Type | None:
        """Returns the type of an expression, or None if it cannot be told without binding."""
        match node:
            case syntax.Name(_, name):
                tables = self._tables.values()
                return next((t[name.casefold()] for t in tables if name.casefold() in t), None)
            case syntax.Cast(_, _, type_):
                return type_
            case FunctionCall(_, "now"):
                return TIMESTAMP
            case FunctionCall(_, "count") | syntax.Constant(_, int()):
                return BIGINT
            case FunctionCall(_, "sum" | "min" | "max" | "first" | "last", (argument,)):
                return self._type_of(argument)
        return None


def _walk(tree: object) -> Iterator[object]:
    """Yields each node of a syntax tree once, even if it has several parents.

    BETWEEN and CASE use one operand in several comparisons, so without this, nesting them would
    take exponential time.
    """
    pending, seen = [tree], set()
    while pending:
        part = pending.pop()
        if isinstance(part, tuple):
            pending += part
        elif dataclasses.is_dataclass(part) and id(part) not in seen:
            seen.add(id(part))
            yield part
            pending += (getattr(part, field.name) for field in dataclasses.fields(part))

"""The aggregates, `row_number` and the sorting of a catalog query."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from kalends_common.catalog.types import BIGINT, BOOLEAN, STRING, Type
from kalends_frontend.api.postgres.catalog.expressions import (
    Row,
    Scope,
    Value,
    constant,
    derived,
    holds,
)
from kalends_frontend.api.postgres.catalog.values import as_text, hashed
from kalends_frontend.sql.syntax import FunctionCall, Node, Operation, Star

_AGGREGATES: dict[str, tuple[Type | None, Callable[..., Any]]] = {
    "count": (BIGINT, len),
    "min": (None, min),
    "max": (None, max),
    "sum": (None, sum),
    "bool_and": (BOOLEAN, all),
    "bool_or": (BOOLEAN, any),
    "array_agg": (STRING, lambda values: [as_text(each) for each in values]),
    "string_agg": (STRING, lambda values, mark: mark.join(map(as_text, values))),
}


class SortKey(NamedTuple):
    value: Value
    descending: bool


def in_order(rows: Iterable[Row], keys: Sequence[SortKey]) -> list[Row]:
    """As in PostgreSQL, NULL is greater than any value."""
    ordered = list(rows)
    for value, descending in reversed(keys):
        pairs = [(value.of(row), row) for row in ordered]
        pairs.sort(key=lambda pair: (pair[0] is None, pair[0]), reverse=descending)
        ordered = [row for _, row in pairs]
    return ordered


class Groups:
    """A group is its first row, which also holds all its rows under an id of their own."""

    def __init__(self, rows: Scope, keys: Iterable[Value]) -> None:
        self._scope, self._keys, self._id = rows, list(keys), next(rows.run.ids)
        self._is_grouped = bool(self._keys)
        self._numberings: list[tuple[int, list[Value], list[SortKey]]] = []

    def collect(self, call: FunctionCall) -> Value | None:
        if call.name == "row_number" and call.over:
            id_, compile_ = next(self._scope.run.ids), self._scope.compile
            order = [SortKey(compile_(item.key), item.descending) for item in call.over.order]
            self._numberings.append((id_, list(map(compile_, call.over.partition)), order))
            return Value(lambda row: row[id_], BIGINT)
        if call.name in _AGGREGATES and call.arguments and not call.over:
            self._is_grouped = True
            return self._aggregate(call)
        return None

    def apply(self, rows: Iterable[Row], nothing: Row, having: Value) -> Iterable[Row]:
        """`nothing` is the row that stands for a group without any."""
        if self._is_grouped:
            groups = _partitions(rows, self._keys) or ([] if self._keys else [[]])
            rows = [(group[0] if group else nothing) | {self._id: group} for group in groups]
        rows = (row for row in rows if holds(having, row))
        for id_, partition, order in self._numberings:
            parts = _partitions(in_order(rows, order), partition)
            rows = [row | {id_: number} for part in parts for number, row in enumerate(part, 1)]
        return rows

    def _aggregate(self, call: FunctionCall) -> Value:
        scope, nodes, order = self._scope, list(call.arguments), []
        if isinstance(last := nodes[-1], Operation) and last.operator == "order by":
            nodes.pop()
            order = [self._sort_key(key) for key in last.operands]
        value, *others = (constant(1) if isinstance(n, Star) else scope.compile(n) for n in nodes)
        condition = scope.compile(call.filter) if call.filter else constant(True)
        type_, combine = _AGGREGATES[call.name]

        def compute(group: Row) -> Any:
            rows = in_order((row for row in group[self._id] if holds(condition, row)), order)
            found = [each for row in rows if (each := value.of(row)) is not None]
            if call.distinct:
                found = list({hashed(each): each for each in found}.values())
            constants = [other.of(group) for other in others]
            scope.run.spend(len(rows), found + constants * len(found))
            return combine(found, *constants) if found or call.name == "count" else None

        return derived(compute, type_ or value.type, value, condition, *others)

    def _sort_key(self, node: Node) -> SortKey:
        assert isinstance(node, Operation)
        return SortKey(self._scope.compile(node.operands[0]), node.operator == "desc")


def _partitions(rows: Iterable[Row], keys: Sequence[Value]) -> list[list[Row]]:
    parts: dict[Any, list[Row]] = defaultdict(list)
    for row in rows:
        parts[tuple(hashed(key.of(row)) for key in keys)].append(row)
    return list(parts.values())

"""The FROM of a catalog query. Conditions are tested early, and equalities are looked up."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kalends_frontend.api.postgres.catalog.expressions import (
    STEPS_TO_KEEP_A_ROW,
    Row,
    Run,
    Value,
    holds,
)
from kalends_frontend.api.postgres.catalog.tables import Record
from kalends_frontend.api.postgres.catalog.values import hashed


class Condition(NamedTuple):
    test: Value
    sides: tuple[Value, Value] | None
    """Of an equality."""


@dataclass
class Source:
    run: Run
    id: int
    records: Callable[[Row], Iterable[Record]]
    reads: frozenset[int] = frozenset()
    """The other sources that its records depend on."""
    conditions: list[Condition] = field(default_factory=list)

    @property
    def ids(self) -> frozenset[int]:
        return frozenset({self.id})

    def require(self, condition: Condition) -> None:
        self.conditions.append(condition)

    def rows(self, outer: Row) -> Iterator[Row]:
        rows = ({**outer, self.id: record} for record in self.records(outer))
        return _passing(self.run, rows, self.conditions)


class Join:
    def __init__(
        self, left: Source | Join, right: Source | Join, on: list[Condition], *, is_outer: bool
    ) -> None:
        self.run: Run = left.run
        self.ids: frozenset[int] = left.ids | right.ids
        self.reads: frozenset[int] = (left.reads | right.reads).union(*(c.test.sources for c in on))
        self._left, self._right, self._on, self._is_outer = left, right, on, is_outer
        self._afterwards: list[Condition] = []

    def require(self, condition: Condition) -> None:
        """Of the WHERE clause."""
        read = condition.test.sources & self.ids
        if read <= self._left.ids:
            self._left.require(condition)
        elif self._is_outer:
            self._afterwards.append(condition)
        elif read <= self._right.ids:
            self._right.require(condition)
        else:
            self._on.append(condition)

    def rows(self, outer: Row) -> Iterator[Row]:
        return _passing(self.run, self._joined(outer), self._afterwards)

    def _joined(self, outer: Row) -> Iterator[Row]:
        is_lateral, keys = bool(self._right.reads & self._left.ids), self._keys()
        index: dict[Any, list[Row]] = defaultdict(list)
        if not is_lateral:
            for row in self._right.rows(outer):
                index[tuple(hashed(key.of(row)) for _, key in keys)].append(row)
            if not (index or self._is_outer):
                return
        for row in self._left.rows(outer):
            wanted = tuple(hashed(key.of(row)) for key, _ in keys)
            others = self._right.rows(row) if is_lateral else index.get(wanted, ())
            is_matched = False
            for pair in _passing(self.run, (row | other for other in others), self._on):
                is_matched = True
                yield pair
            if self._is_outer and not is_matched:
                yield row | dict.fromkeys(self._right.ids)

    def _keys(self) -> list[tuple[Value, Value]]:
        """Each equality between the two inputs, with the left's side first."""
        return [
            (one, other)
            for condition in self._on
            if condition.sides
            for one, other in (condition.sides, condition.sides[::-1])
            if _reads_only(one, self._left) and _reads_only(other, self._right)
        ]


def _reads_only(value: Value, input_: Source | Join) -> bool:
    return bool(value.sources) and value.sources <= input_.ids


def _passing(run: Run, rows: Iterable[Row], conditions: list[Condition]) -> Iterator[Row]:
    for row in rows:
        run.spend(1 + len(row) // 8)
        if all(holds(condition.test, row) for condition in conditions):
            run.spend(STEPS_TO_KEEP_A_ROW + len(row))
            yield row
